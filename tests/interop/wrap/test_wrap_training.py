"""A wrapped module trains as its torch twin does, and the original always saves what was trained."""

import copy
import gc
import io
import weakref

import pytest
import torch
import torch.nn.utils.prune
from wrap_models import IDS, Calls, assert_saves, tagger, train

import fatwood as fw
from fatwood import nn


@pytest.fixture
def model():
    fw.manual_seed(0)
    return tagger(fw)


@pytest.fixture
def wrapped(model):
    return fw.torch.wrap(model)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bpk"


def test_a_model_with_ties_and_batch_norm_follows_the_losses_of_its_torch_twin(model, wrapped, path):
    twin = tagger(torch)
    twin.load_state_dict({name: tensor.torch() for name, tensor in model.state_dict().items()})
    losses = train(wrapped, 20)
    assert losses == pytest.approx(train(twin, 20), rel=1e-4)
    assert losses[-1] < losses[0] / 2
    model.save(path)
    torch.testing.assert_close(fw.torch.load_file(path), dict(twin.state_dict()), rtol=1e-3, atol=1e-4)
    assert model.norm.num_batches_tracked.item() == 20
    torch.testing.assert_close(model.eval()(IDS.numpy()).torch(), twin.eval()(IDS), rtol=1e-3, atol=1e-3)


def test_names_ties_and_memory_are_the_originals(model, wrapped):
    assert isinstance(wrapped, torch.nn.Module)
    for listing in ("named_parameters", "named_buffers", "named_modules"):
        assert list(dict(getattr(wrapped, listing)())) == list(dict(getattr(model, listing)()))
    assert [(name, one.data_ptr()) for name, one in wrapped.state_dict().items()] == [
        (name, one.data_ptr()) for name, one in model.state_dict().items()
    ]
    assert wrapped.head.weight is wrapped.embed.weight
    assert wrapped.blocks[0] is wrapped.blocks[1]
    assert isinstance(wrapped.head, nn.Linear)
    assert fw.torch.wrap(wrapped) is wrapped


def test_only_parameters_that_ask_for_it_get_gradients(model):
    model.positions.weight.requires_grad = False
    wrapped = fw.torch.wrap(model)
    model.norm.bias.requires_grad = False
    wrapped(IDS).sum().backward()
    assert [name for name, one in wrapped.named_parameters() if one.grad is None] == ["positions.weight", "norm.bias"]
    assert not any(buffer.requires_grad for buffer in wrapped.buffers())


def test_the_padding_row_gets_no_gradient():
    wrapped = fw.torch.wrap(nn.Embedding(3, 2, padding_idx=1))
    wrapped(torch.tensor([0, 1, 2])).sum().backward()
    assert wrapped.weight.grad.tolist() == [[1, 1], [0, 0], [1, 1]]


def test_the_mode_starts_as_the_originals_and_is_then_its_own():
    model = nn.Sequential(nn.Dropout(0.5)).eval()
    wrapped, x = fw.torch.wrap(model), torch.ones(200)
    assert wrapped(x).all()
    assert not wrapped.train()(x).all()
    assert not model[0].training


@pytest.mark.parametrize("in_place", [False, True])
def test_a_buffer_that_forward_updates_reaches_the_original_without_a_gradient(in_place):
    def forward(self, x):
        if in_place:
            self.total += x * self.weight
        else:
            self.total = self.total + x * self.weight
        return x * self.weight

    model = Calls(forward)
    model.total = fw.Buffer.zeros(3)
    wrapped = fw.torch.wrap(model)
    for _ in range(2):
        wrapped(torch.ones(3)).sum().backward()
    assert model.total.tolist() == [2, 4, 6]
    assert not wrapped.total.requires_grad
    model(fw.ones(3))
    wrapped(torch.ones(3))
    assert model.total.tolist() == wrapped.total.tolist() == [4, 8, 12]


def test_training_mapped_weights_leaves_their_file_alone(model, path, tmp_path):
    model.save(path)
    before = path.read_bytes()
    model.load(path)
    assert model.embed.weight.storage_kind == "mapped"
    train(wrapped := fw.torch.wrap(model))
    assert_saves(model, wrapped, tmp_path / "trained.bpk")
    assert path.read_bytes() == before != (tmp_path / "trained.bpk").read_bytes()
    assert_saves(model, wrapped, path)


def test_weights_in_read_only_memory_train(model, path):
    model.save(path)
    data = path.read_bytes()
    model.load(data)
    train(wrapped := fw.torch.wrap(model))
    assert data == path.read_bytes()
    assert_saves(model, wrapped, path)


@pytest.mark.parametrize("loads_first", [True, False])
def test_damaged_weights_are_refused_before_torch_reads_them(model, path, loads_first):
    model.save(path)
    data = bytearray(path.read_bytes())
    data[data.index(model.positions.weight.numpy().tobytes())] ^= 1
    path.write_bytes(data)
    wrapped = None if loads_first else fw.torch.wrap(model)
    model.load(path)
    with pytest.raises(fw.ChecksumError, match=r"positions\.weight"):
        fw.torch.wrap(model) if loads_first else wrapped(IDS)


def test_a_load_after_wrapping_reaches_the_wrapped_module_and_its_optimizer(model, wrapped, path):
    optimizer = torch.optim.SGD(wrapped.parameters(), lr=0.05)
    model.save(path)
    first = train(wrapped, optimizer=optimizer)
    model.load(path)
    assert train(wrapped, optimizer=optimizer) == first
    wrapped.load(path)
    assert wrapped.state_dict()["norm.num_batches_tracked"] == 0


def replace_data(wrapped):
    torch.nn.utils.vector_to_parameters(
        torch.nn.utils.parameters_to_vector(wrapped.parameters()) / 2, wrapped.parameters()
    )


CHANGES = {
    "double": lambda wrapped: wrapped.double(),
    "bfloat16 and back": lambda wrapped: wrapped.to(torch.bfloat16).to(torch.float32),
    "shared memory": lambda wrapped: wrapped.double().share_memory(),
    "data": replace_data,
    "load_state_dict": lambda wrapped: wrapped.load_state_dict(tagger(torch).state_dict()),
    "assign": lambda wrapped: wrapped.load_state_dict(tagger(torch).state_dict(), assign=True),
    "load_model": lambda wrapped: fw.torch.load_model(wrapped, saved_bytes(tagger(fw)), assign=True),
    "untying": lambda wrapped: setattr(wrapped.head, "weight", torch.nn.Parameter(torch.ones(11, 8))),
    "a fatwood layer": lambda wrapped: setattr(wrapped, "head", nn.Linear(8, 11)),
    "a wrapped layer": lambda wrapped: setattr(wrapped, "head", fw.torch.wrap(nn.Linear(8, 11))),
}


def saved_bytes(module):
    (store := fw.BurnpackStore.from_bytes()).collect_from(module)
    return store.get_bytes()


@pytest.mark.parametrize("change", CHANGES)
def test_the_original_follows_a_change_of_the_wrapped_module(model, wrapped, path, change):
    CHANGES[change](wrapped)
    train(wrapped)
    assert_saves(model, wrapped, path)
    assert len(list(model.parameters())) == len(list(wrapped.parameters()))


def test_the_wrapped_module_follows_a_change_of_the_original(model, wrapped, path):
    model.head = nn.Linear(8, 11)
    model.blocks.append(nn.Linear(8, 8))
    del model.blocks[0]
    nn.utils.parametrizations.weight_norm(model.positions)
    model.double()
    train(wrapped)
    assert wrapped.blocks[1].weight.grad.dtype == torch.float64
    assert_saves(model, wrapped, path)


def test_a_cast_keeps_tied_buffers_tied(path):
    model = nn.Sequential(nn.BatchNorm1d(2), nn.BatchNorm1d(2))
    model[1].running_mean = model[0].running_mean
    wrapped = fw.torch.wrap(model).double()
    assert model[0].weight.dtype == fw.float64
    assert wrapped[0].running_mean is wrapped[1].running_mean
    wrapped(torch.rand(4, 2, dtype=torch.float64))
    assert_saves(model, wrapped, path)


def test_two_wrapped_modules_of_one_original_stay_in_step(model, wrapped, path):
    other = fw.torch.wrap(model)
    train(other.double())
    assert_saves(model, wrapped, path)
    assert_saves(model, other, path)


@pytest.mark.parametrize("read", [lambda one: next(one.parameters()), lambda one: copy.deepcopy(one).embed.weight])
def test_each_way_to_the_originals_state_sees_memory_that_torch_swapped(model, wrapped, read):
    replace_data(wrapped)
    assert read(model).tolist() == wrapped.embed.weight.tolist()


def test_the_last_change_of_a_dropped_wrapped_module_is_saved(model):
    expected = (model.embed.weight / 2).tolist()
    wrapped = fw.torch.wrap(model)
    replace_data(wrapped)
    gone = weakref.ref(wrapped)
    del wrapped
    assert gone() is None
    assert model.state_dict()["embed.weight"].tolist() == expected


def test_wrapping_keeps_nothing_alive():
    model = tagger(fw)
    train(wrapped := fw.torch.wrap(model))
    references = [weakref.ref(one) for one in (model, wrapped, wrapped.embed.weight, model.embed.weight)]
    del model, wrapped
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def test_a_save_is_refused_while_the_weights_are_out_of_reach(model, wrapped, path):
    wrapped.to("meta")
    assert wrapped.head.weight is wrapped.embed.weight
    for read in (lambda: fw.save(model, path), model.state_dict, model.collect):
        with pytest.raises(ValueError, match="on meta, where fatwood cannot read it"):
            read()
    wrapped.to_empty(device="cpu").load_state_dict(tagger(torch).state_dict())
    assert_saves(model, wrapped, path)


@pytest.mark.parametrize(
    "change",
    [
        lambda wrapped: setattr(wrapped, "head", torch.nn.Linear(8, 11)),
        lambda wrapped: wrapped.blocks.append(torch.nn.Linear(8, 8)),
        lambda wrapped: setattr(wrapped, "extra", torch.nn.Parameter(torch.ones(1))),
        lambda wrapped: torch.nn.utils.prune.l1_unstructured(wrapped.positions, "weight", 0.5),
        lambda wrapped: torch.nn.utils.parametrizations.weight_norm(wrapped.blocks[0][0]),
    ],
)
def test_a_save_is_refused_once_the_wrapped_module_has_state_of_its_own(model, wrapped, path, change):
    change(wrapped)
    train(wrapped)
    with pytest.raises(ValueError, match="save_model"):
        model.save(path)
    fw.torch.save_model(wrapped, path)
    assert fw.load(path).keys() == wrapped.state_dict().keys()


def test_the_original_runs_with_the_memory_that_an_update_assigned():
    class Reader(nn.Module):
        def __init__(self):
            self.child = nn.Linear(2, 2)

        def forward(self, x):
            return x + self.child.bias

    model = Reader()
    wrapped = fw.torch.wrap(model)
    wrapped.child.bias.data = torch.ones(2)
    assert model(fw.ones(2)).tolist() == [2, 2]


def test_new_values_on_both_sides_are_an_error(model, wrapped):
    model.norm.bias.set_data(fw.ones(8))
    wrapped.norm.bias.data = torch.zeros(8)
    with pytest.raises(ValueError, match="both in the original module and in the wrapped one"):
        wrapped(IDS)


def test_quantized_weights_are_refused_with_a_way_out(path):
    model = nn.Linear(32, 32)
    fw.save({"weight": model.weight.quantize(), "bias": model.bias}, path)
    model.load(path)
    with pytest.raises(TypeError, match=r"Linear\.weight' is quantized.*set_data"):
        fw.torch.wrap(model)
    for tensor in model.parameters():
        tensor.set_data(tensor.dequantize())
    assert all(parameter.requires_grad for parameter in fw.torch.wrap(model).parameters())


def through_pickle(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_pickle])
def test_a_copy_of_a_wrapped_module_is_independent(duplicate, path):
    model = nn.Sequential(nn.Embedding(11, 8), nn.utils.weight_norm(nn.Linear(8, 8)), nn.Linear(8, 11))
    model[2].weight = model[0].weight
    wrapped, before = fw.torch.wrap(model), model[0].weight.tolist()
    other = duplicate(wrapped)
    losses = train(other)
    assert model[0].weight.tolist() == before
    assert train(wrapped) == losses
    assert copy.deepcopy(model)[0].weight.tolist() == other[2].weight.tolist()
    with pytest.raises(TypeError, match="save_model"):
        fw.save(other, path)


def test_torchs_functional_tools_leave_the_original_alone(model):
    del model.blocks[1]  # Torch does not restore a module that appears twice.
    wrapped = fw.torch.wrap(model.eval())
    before = model.embed.weight.tolist()
    doubled = {name: one.detach() * 2 for name, one in wrapped.named_parameters()}
    gradients = torch.func.grad(lambda state: torch.func.functional_call(wrapped, state, (IDS,)).sum())(doubled)
    assert gradients["norm.weight"].any()
    assert model.state_dict()["embed.weight"].tolist() == before


def test_a_module_wrapped_in_inference_mode_still_trains(model):
    with torch.inference_mode():
        wrapped = fw.torch.wrap(model)
        wrapped.eval()(IDS)
    losses = train(wrapped.train())
    assert losses[-1] < losses[0]


def test_what_is_no_fatwood_module_is_refused():
    with pytest.raises(TypeError, match=r"not torch\.nn\.modules\.linear\.Linear"):
        fw.torch.wrap(torch.nn.Linear(1, 1))
