"""`fatwood.safetensors.torch` gives what the official module gives."""

import copy
import itertools
import warnings

import pytest
import safetensors.torch as official
import torch
from safetensors import SafetensorError

import fatwood as fw
import fatwood.safetensors.torch as ours
from support import flip, mapped_file

BOTH = [official, ours]
BACKENDS = ["mmap", "pread"]


def noise(dtype, *shape):
    limit = 2 if dtype == torch.bool else 256
    return torch.randint(limit, (*shape[:-1], shape[-1] * dtype.itemsize), dtype=torch.uint8).view(dtype)


STATE = {
    **{str(dtype): noise(dtype, 3, 4) for dtype in official._SIZE},
    "large": torch.randn(300, 7, 70),
    "scalar": torch.tensor(1.5),
    "empty": torch.zeros(2, 0),
}


def described(tensor):
    data = tensor.contiguous().reshape(-1).clone().view(torch.uint8) if tensor.numel() else torch.zeros(0)
    return type(tensor), tensor.dtype, tensor.shape, tensor.device, tensor.requires_grad, data.numpy().tobytes()


def items(state):
    return [(name, described(tensor)) for name, tensor in state.items()]


def outcome(call, *arguments, **options):
    try:
        result = call(*arguments, **options)
    except Exception as error:
        return type(error)
    return described(result) if isinstance(result, torch.Tensor) else result


def misalign(path):
    """Moves the data by one byte, as in files from before the official package padded its index."""
    data = path.read_bytes()
    length = int.from_bytes(data[:8], "little")
    path.write_bytes((length + 1).to_bytes(8, "little") + data[8 : 8 + length] + b" " + data[8 + length :])


@pytest.fixture(params=["official", "ours", "misaligned"])
def file(request, path):
    (official if request.param == "official" else ours).save_file(STATE, path)
    if request.param == "misaligned":
        misalign(path)
    return path


def test_every_dtype_is_saved_as_the_same_bytes():
    state = STATE | {"parameter": torch.nn.Parameter(torch.ones(2)), "part": torch.arange(9)[3:5]}
    assert ours.save(state, {"format": "pt"}) == official.save(state, {"format": "pt"})
    assert ours._SIZE == official._SIZE
    assert ours._TYPES.items() >= official._TYPES.items()
    assert ours._to_ndarray(STATE["large"])[0].tobytes() == official._to_ndarray(STATE["large"])[0].tobytes()


@pytest.mark.parametrize("backend", BACKENDS)
def test_loads_give_the_same_tensors(backend, file):
    expected = items(official.load_file(file))
    with torch.device("meta"):
        found = ours.load_file(file, backend=backend)
    assert items(found) == expected
    assert (mapped_file(found["large"]) == str(file)) == (backend == "mmap")
    assert items(ours.load(file.read_bytes())) == expected
    assert ours.save(found) == official.save(STATE)
    assert (ours.safe_open(file, "np").get_slice("large")[5:, 1] == STATE["large"][5:, 1].numpy()).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_writes_reach_what_they_do_in_the_official_package(backend, file):
    def seen(package):
        with package.safe_open(file, "pt", backend=backend) as opened:
            opened.get_tensor("large")[0] = 7
            part = opened.get_slice("large")
            later = [opened.get_tensor("large"), package.load_file(file)["large"]]
        return [described(tensor) for tensor in (*later, part[:2])]

    assert seen(ours) == seen(official)


@pytest.mark.parametrize("is_aligned", [True, False])
def test_each_index_gives_torchs_result_or_exception(is_aligned, path):
    whole = torch.randn(6, 5, 4)
    official.save_file({"a": whole}, path)
    if not is_aligned:
        misalign(path)
    entries = [0, -1, 9, True, slice(None), slice(-3, 99, 2), slice(4, 1), slice(None, None, -1), ..., None, 1.5]
    entries += [[], [3, 0], torch.tensor(1), torch.tensor([[1], [0]]), whole[:, 0, 0] > 0, slice(torch.tensor(2))]
    part = ours.safe_open(path, "pt").get_slice("a")
    for key in [*entries, *itertools.product(entries, repeat=2), (), (0, 0, 0), (0, 0, 0, 0)]:
        assert outcome(part.__getitem__, key) == outcome(whole.__getitem__, key), key


def test_the_same_tensors_are_refused(path):
    base = torch.zeros(4, 4)
    with warnings.catch_warnings(action="ignore"):
        sparse = base.to_sparse()
    states = [[base], {"a": 1}, {"a": sparse}, {"a": base.T}, {"a": base, "b": base[1]}, {"a": base.to("meta")}]
    states += [{"a": base[:2], "b": base[2:]}, {"a": base[:0], "b": base[:0]}]
    for state in states:
        found, expected = (outcome(package.save_file, state, path) for package in (ours, official))
        assert found is expected or issubclass(found, expected), state


def test_lazy_signs_and_freed_storage_are_never_saved_as_wrong_values():
    value, freed = torch.tensor([1 + 2j]), torch.ones(1000)
    loaded = official.load(ours.save({"conj": value.conj(), "neg": value.clone().conj().imag}))
    assert (loaded["conj"].item(), loaded["neg"].item()) == (1 - 2j, -2)
    freed.untyped_storage().resize_(8)
    with pytest.raises(SafetensorError, match="resized to 8"):
        ours.save({"freed": freed})


def test_the_helpers_agree_on_every_way_to_share():
    base = torch.zeros(12)
    views = [base, base.view(3, 4), base[:2], base[1:5], base[6:], base[::3], base[:0], base.to("meta"), base.clone()]
    for helper in ("storage_ptr", "storage_size", "_end_ptr", "_is_complete"):
        assert [getattr(ours, helper)(one) for one in views] == [getattr(official, helper)(one) for one in views]
    choices = [{}, {"preferred_names": ["c"]}, {"discard_names": ["a"]}, {"discard_names": ["a", "b", "c"]}]
    for tensors in itertools.product(views, repeat=3):
        state = dict(zip("bca", tensors, strict=True))
        assert ours._find_shared_tensors(state) == official._find_shared_tensors(state)
        for options in choices:
            found, expected = (outcome(package._remove_duplicate_names, state, **options) for package in BOTH)
            assert found == expected


def model(names, *, tied=False):
    layers = torch.nn.ModuleDict({name: torch.nn.Linear(3, 3) for name in names})
    if tied:
        layers[names[-1]].weight = layers[names[0]].weight
    return layers


@pytest.mark.parametrize("metadata", [None, {"b.weight": "mine", "format": "pt"}])
@pytest.mark.parametrize("tied", [False, True])
def test_models_are_saved_and_loaded_alike(tied, metadata, tmp_path):
    saved = model("ab", tied=tied)
    saved["a"].weight.data = saved["a"].weight.data.T
    if tied:  # The official package cannot tell where a transposed tensor ends.
        saved["a"].weight.data = saved["a"].weight.data.contiguous()
    files = [tmp_path / "official", tmp_path / "ours"]
    for package, file in zip(BOTH, files, strict=True):
        package.save_model(saved, file, copy.copy(metadata))
    expected, found = (official.safe_open(file, "pt") for file in files)
    assert (found.metadata(), items(found.get_tensors())) == (expected.metadata(), items(expected.get_tensors()))

    def loaded(package, target, strict):
        try:
            result = package.load_model(target, files[0], strict)
        except RuntimeError as error:
            result = str(error)
        return result, items(target.state_dict())

    for names, is_tied, strict in itertools.product(["ab", "ba", "ac"], [False, True], [False, True]):
        target = model(names, tied=is_tied)
        assert loaded(ours, copy.deepcopy(target), strict) == loaded(official, target, strict)


def test_a_model_that_is_not_contiguous_gets_advice(path):
    layer = torch.nn.Linear(3, 3)
    layer.weight.data = layer.weight.data.T
    with pytest.raises(ValueError, match=r"`weight`.*force_contiguous=True"):
        ours.save_model(layer, path, force_contiguous=False)


def test_damage_is_found_before_a_model_changes_and_is_not_saved_again(path):
    ours.save_model(model("ab"), path)
    flip(path, -1)
    target = model("ab")
    before = items(target.state_dict())
    for backend in BACKENDS:
        with pytest.raises(fw.ChecksumError, match=r"b\.weight"):
            ours.load_model(target, path, backend=backend)
    assert items(target.state_dict()) == before
    with pytest.raises(SafetensorError, match="damaged"):
        ours.save_file(ours.load_file(path), path.with_name("again"))


def test_misaligned_memory_is_stored_once_for_all_its_names(path):
    tensor = torch.frombuffer(bytearray(range(81)), dtype=torch.complex64, offset=1)
    module = torch.nn.Module()
    for name, view in {"a": tensor, "b": tensor.detach(), "conj": tensor.conj()}.items():
        module.register_buffer(name, view)
    for save, state in (fw.save, module.state_dict()), (fw.torch.save_model, module):
        save(state, path := path.with_suffix(".safetensors"), overwrite=True)
        assert list(official.load_file(path)) == ["a", "conj"]
        assert torch.equal(fw.torch.load_file(path)["b"], tensor)
