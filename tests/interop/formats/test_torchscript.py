"""Archives that `torch.jit.save` wrote, against what `torch.jit.load` makes of them."""

import pytest
import torch
from torch import nn

import fatwood as fw
from fatwood._cli import main
from oracle import TORCH_DTYPES, assert_identical, noise
from support import mapped_file

pytestmark = pytest.mark.filterwarnings("ignore")


class Cache:
    def __init__(self):
        self.keys = torch.randn(2)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4, bias=False)
        self.again = self.first
        self.layers = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 4))
        self.layers[1].weight = self.first.weight
        self.rnn = nn.LSTM(4, 2)
        self.register_parameter("é x-y", nn.Parameter(torch.randn(3, 2).T))
        self.register_buffer("transient", torch.randn(4), persistent=False)
        self.register_buffer("row", self.first.weight.data[1])
        self.register_buffer("nothing", None)
        self.plain, self.table, self.cache = torch.randn(4), {"a": [torch.randn(1)]}, Cache()

    def forward(self, x):
        return self.rnn(self.layers(self.again(self.first(x))) + self.transient + self.plain)[0]


class Restoring(nn.Linear):
    @torch.jit.export
    def __getstate__(self):
        return self.weight, self.bias, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[torch.Tensor, torch.Tensor, bool]):
        self.weight, self.bias, self.training = state


def saved(module, folder):
    torch.jit.save(module, str(folder / "net.pt"))
    return folder / "net.pt"


@pytest.mark.parametrize("how", ["scripted", "traced", "mobile"])
def test_it_has_the_names_order_values_and_ties_of_the_state_dict(how, tmp_path):
    model, path = Net().eval(), tmp_path / "net.pt"
    module = torch.jit.script(model) if how == "scripted" else torch.jit.trace(model, torch.ones(3, 4))
    (module._save_for_lite_interpreter if how == "mobile" else module.save)(str(path), _extra_files={"notes": "text"})
    expected, state, store = torch.jit.load(path).state_dict(), fw.load(path), fw.open(path)
    assert list(state) == list(expected)
    assert_identical(state, expected)
    assert state["first.weight"] is state["again.weight"] is state["layers.1.weight"]
    assert mapped_file(state["row"]) == str(path)
    assert fw.verify(path).verified == list(expected)
    others = ["plain", "table.a.0", "cache.keys"] if how == "scripted" else ["CONSTANTS.c0", "net/traced_inputs.pkl"]
    assert set(store.ignored) == {"<root>", "net/extra/notes", *others}


@pytest.mark.parametrize("preserved", [[], ["training"], ["1"]])
def test_a_frozen_module_gives_its_constants(preserved, tmp_path):
    module = torch.jit.script(nn.Sequential(nn.Linear(4, 3), nn.LayerNorm(3)).eval())
    path = saved(torch.jit.freeze(module, preserved), tmp_path)
    loaded = torch.jit.load(path)
    constants = {f"CONSTANTS.{name}": value for name, value in loaded.code_with_constants[1].const_mapping.items()}
    assert len(constants) >= 2
    assert_identical(fw.load(path), loaded.state_dict() | constants)


def test_a_traced_function_gives_its_constants(tmp_path):
    scale = torch.randn(3)
    path = saved(torch.jit.trace(lambda x: x * scale, torch.ones(3)), tmp_path)
    assert_identical(fw.load(path), {"CONSTANTS.c0": scale})


def test_every_dtype(tmp_path):
    model = nn.Module()
    for number, dtype in enumerate(TORCH_DTYPES):
        model.register_buffer(f"b{number}", noise((2, 3), dtype))
    model.register_buffer("none", torch.zeros(0, 2))
    assert_identical(fw.load(saved(torch.jit.script(model), tmp_path)), model.state_dict())


def test_a_state_that_code_restores_is_named_by_position(tmp_path):
    model = nn.Sequential(Restoring(2, 3))
    assert_identical(fw.load(saved(torch.jit.script(model), tmp_path)), {"0.0": model[0].weight, "0.1": model[0].bias})


def test_a_quantized_weight_is_refused_by_name_and_the_rest_loads(tmp_path):
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2)))
    path, packed = saved(torch.jit.script(model), tmp_path), "0._packed_params._packed_params"
    with pytest.raises(fw.FormatError, match=rf"{packed}\.0.*quantized"):
        fw.load(path)
    expected = torch.jit.load(path).state_dict() | {f"{packed}.1": model[0].bias()}
    assert_identical(fw.load(path, filter=r"(1|weight|bias)$"), expected)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: torch.randn(2, dtype=torch.complex64).conj(), "lazy view"),
        (lambda: torch.randn(2, dtype=torch.complex64).conj().imag, "lazy view"),
        (lambda: torch.eye(2).to_sparse(), "sparse"),
        (lambda: torch.ones(2, device="meta"), "meta device"),
    ],
    ids=["conjugated", "negated", "sparse", "meta"],
)
def test_a_tensor_whose_storage_is_not_its_values_is_refused_by_name(make, reason, tmp_path):
    (model := nn.Module()).register_buffer("odd", make())
    with pytest.raises(fw.FormatError, match=f"odd.*{reason}"):
        fw.load(saved(torch.jit.script(model), tmp_path))


def test_the_flatbuffer_form_is_refused_by_name(tmp_path):
    torch.jit.save_jit_module_to_flatbuffer(torch.jit.script(nn.Linear(2, 2)), path := str(tmp_path / "net.ptl"))
    with pytest.raises(fw.FormatError, match="flatbuffer"):
        fw.load(path)


def test_the_commands_take_it(tmp_path, capsys):
    path, copy = str(saved(torch.jit.script(Net()), tmp_path)), str(tmp_path / "copy.bpk")
    for command in (["inspect", path], ["verify", path], ["convert", path, copy], ["diff", path, path]):
        assert main(command) == 0
    assert "torchscript" in capsys.readouterr().out
    assert_identical(fw.load(copy), torch.jit.load(path).state_dict())
