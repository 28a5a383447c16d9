"""Files that torch writes, compared with what torch reads from them."""

import argparse
import contextlib
import io
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import fatwood as fw
from oracle import TORCH_DTYPES, assert_identical, noise
from support import normal, pt

WAYS = {
    "zip": {},
    "legacy": {"_use_new_zipfile_serialization": False},
    "protocol 1": {"pickle_protocol": 1},
    "legacy, protocol 1": {"_use_new_zipfile_serialization": False, "pickle_protocol": 1},
    "protocol 5": {"pickle_protocol": 5},
    "legacy, protocol 4": {"_use_new_zipfile_serialization": False, "pickle_protocol": 4},
}


@pytest.fixture(params=WAYS.values(), ids=WAYS)
def saved(request, tmp_path):
    def save(value):
        torch.save(value, tmp_path / "a file.ckpt", **request.param)
        return tmp_path / "a file.ckpt"

    return save


class Marked(torch.Tensor):
    pass


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(5, 4), nn.Linear(4, 5)
        self.head.weight = self.embedding.weight
        self.body = nn.Sequential(nn.Conv2d(2, 3, 1, bias=False), nn.ReLU(), nn.BatchNorm2d(3), nn.LSTM(2, 2))
        self.again, self.extras = self.body[2], nn.ParameterList([torch.randn(2)])
        self.register_buffer("kept", torch.randn(2))
        self.register_buffer("transient", torch.randn(2), persistent=False)
        self.plain = torch.randn(2)


@pytest.mark.parametrize("zero_copy", [None, False])
def test_every_dtype_and_view_loads_bit_for_bit(zero_copy, saved):
    state = {f"{dtype}{shape}": noise(shape, dtype) for dtype in TORCH_DTYPES for shape in [(), (0, 2), (3, 5)]}
    grid, tagged = torch.randn(6, 8, 10), nn.Parameter(torch.randn(2))
    tagged.note = "an attribute"
    state |= {
        "grid": grid,
        "turned": grid.permute(2, 0, 1),
        "part": grid[1:, ::3, 4],
        "repeated": grid[0, 0].expand(3, -1),
    }
    state |= {"windows": grid[0, 0].unfold(0, 4, 2), "tagged": tagged, "marked": torch.randn(2).as_subclass(Marked)}
    state |= {"halves": (words := noise((4,), torch.uint32)).view(torch.uint16), "words": words}
    found = fw.load(saved(state), zero_copy=zero_copy)
    assert_identical(found, state)
    assert list(found) == list(state)


def test_a_zip_is_mapped_with_its_strides_and_checked_by_its_crcs(tmp_path):
    grid = torch.randn(4, 6)
    torch.save({"grid": grid, "part": grid.T[2:]}, path := tmp_path / "a.pt")
    state = fw.load(path, zero_copy=True, verify=True)
    assert (state["part"].stride(), state["part"].data_ptr() - state["grid"].data_ptr()) == ((1, 6), 8)
    assert fw.verify(path).verified == ["grid", "part"]
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"grid": grid}, path)
    finally:
        torch.serialization.set_crc32_options(True)
    assert fw.verify(path).unchecked == ["grid"]


def test_a_whole_module_gives_its_state_dict(saved):
    model = Net()
    found = fw.load(saved(model))
    assert_identical(found, model.state_dict())
    assert list(found) == list(model.state_dict())
    assert found["head.weight"] is found["embedding.weight"]
    assert list(fw.open(saved(model)).ignored) == ["<root>", "transient", "plain"]
    assert fw.open(saved(model.state_dict())).ignored == {}


class FromTpu:
    def __init__(self, array, dtype):
        self.arguments = array, dtype, "cpu", False  # Torch cannot move a legacy file's "xla:0" to the CPU.

    def __reduce_ex__(self, protocol):
        return torch._utils._rebuild_device_tensor_from_numpy, self.arguments


def test_arrays_and_tensors_from_a_tpu_load_as_in_torch(saved):
    grid = torch.randn(3, 4).numpy()
    state = {str(dtype): FromTpu(grid.T, dtype) for dtype in (torch.float32, torch.bfloat16, torch.float16)}
    path = saved(state | {"count": FromTpu(np.array(3), torch.int64), "array": grid, "turned": grid.T})
    expected = torch.load(path, weights_only=False)
    assert_identical(fw.load(path), {name: torch.as_tensor(value) for name, value in expected.items()})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("write", [pt.legacy, pt.tar])
def test_the_formats_that_torch_no_longer_writes_load_as_in_torch(write, tmp_path):
    part = pt.Storage(normal(20)).part(3, 12)
    state = {"root": part.root.view((4, 5), (5, 1)), "view": part.view((2, 3), (1, 4), 1), "bare": part}
    (path := tmp_path / "a.pth").write_bytes(write(state | {"count": pt.tensor(np.arange(3))}))
    expected = torch.load(path, weights_only=False)
    assert_identical(fw.load(path), expected | {"bare": torch.tensor(expected["bare"].tolist())})


def test_each_load_of_a_stream_stops_where_torch_does(tmp_path):
    with open(tmp_path / "a.pt", "wb") as file:
        for size in (3, 0, 5000):
            torch.save({"w": torch.randn(size), "b": torch.randn(2)}, file, _use_new_zipfile_serialization=False)
    with open(file.name, "rb") as ours, open(file.name, "rb") as theirs:
        for _ in range(3):
            assert_identical(fw.load(ours), torch.load(theirs))
            assert ours.tell() == theirs.tell()


@pytest.mark.parametrize("size", [3, 300])
def test_a_stream_of_zip_archives_never_gives_a_later_one(size):
    torch.save({"w": torch.zeros(3)}, file := io.BytesIO())
    torch.save({"w": torch.ones(size)}, file)
    with contextlib.suppress(fw.FormatError):
        assert fw.load(file.getvalue())["w"].tolist() == [0, 0, 0]


def test_a_training_checkpoint_gives_its_parts_by_key_and_lists_ignored_objects(saved):
    model = nn.Linear(3, 2)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5])
    model(torch.ones(3)).sum().backward()
    optimizer.step()
    others = {
        "args": argparse.Namespace(device=torch.device("cpu")),
        "loss": np.float64(0.25),
        "rng": np.random.RandomState(0).get_state(),
    }
    path = saved({"state_dict": model.state_dict(), "optimizer": optimizer.state_dict(), "live": schedule, **others})
    assert_identical(fw.load(path, key="state_dict"), model.state_dict())
    assert_identical(fw.load(path, key="optimizer.state.1"), optimizer.state[model.bias])
    assert_identical(fw.load(path, key="live.optimizer.state.1"), optimizer.state[model.bias])
    store = fw.open(path)
    assert store.scalars == {"loss": 0.25}
    assert store["rng.1"].to_tensor().tolist() == others["rng"][1].tolist()
    listed = {
        "args": "argparse.Namespace",
        "rng.0": "str",
        "live.milestones": "collections.Counter",
        "optimizer.param_groups.0.lr": "float",
        "live.optimizer.state.<key 1>": "torch.Tensor, as a key",
    }
    assert {name: store.ignored.get(name) for name in listed} == listed


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: torch.eye(3).to_sparse(), "sparse"),
        (lambda: nn.Parameter(torch.eye(3).to_sparse_csr()), "sparse"),
        (lambda: torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8), "quantized"),
        (lambda: torch.empty(3, device="meta"), "meta"),
        (lambda: torch.ones(3, dtype=torch.complex64).conj(), "lazy view"),
        (lambda: torch.ones(3, dtype=torch.complex64).conj().imag, "lazy view"),
        (lambda: torch.zeros(3, dtype=torch.complex32), "complex32"),
        (lambda: nn.LazyLinear(3).weight, "lazy module"),
    ],
)
def test_an_unsupported_tensor_is_named_and_can_be_filtered_out(make, words, saved):
    path = saved({"odd": make(), "plain": (plain := torch.randn(3))})
    with pytest.raises(fw.FormatError, match=f'"odd.*{words}'):
        fw.load(path)
    assert_identical(fw.load(path, filter="plain"), {"plain": plain})


@pytest.mark.filterwarnings("ignore")
def test_packed_quantized_weights_are_refused_by_name(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2))
    torch.save(torch.ao.quantization.quantize_dynamic(model), tmp_path / "b.pt")
    with pytest.raises(fw.FormatError, match=r"_packed_params.*quantized"):
        fw.load(tmp_path / "b.pt")


def test_a_zip64_archive_past_4_gib_loads(tmp_path):
    state = {"large": torch.zeros((1 << 32) + 64, dtype=torch.uint8), "after": torch.randn(3)}
    state["large"][-1] = 7
    torch.save(state, path := tmp_path / "a.pt")
    found = fw.load(path, verify=True, zero_copy=True)
    path.unlink()
    assert (found["large"][-1].item(), found["after"].tolist()) == (7, state["after"].tolist())


def test_a_recompressed_archive_loads(tmp_path):
    torch.save(state := Net().state_dict(), file := io.BytesIO())
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(tmp_path / "a.pt", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert_identical(fw.load(tmp_path / "a.pt"), state)


@pytest.mark.filterwarnings("ignore")
def test_compiled_and_traced_modules_and_tensor_attributes_load(tmp_path):
    model, scaled = nn.Sequential(nn.Linear(2, 2)), torch.ones(2, dtype=torch.int8).as_subclass(Marked)
    scaled.scale = torch.tensor(0.5)
    for wrapped in (torch.compile(model, backend="eager"), torch.fx.symbolic_trace(model)):
        torch.save(wrapped, tmp_path / "a.pt")
        assert_identical(fw.load(tmp_path / "a.pt"), wrapped.state_dict())
    torch.save({"w": scaled}, tmp_path / "a.pt")
    assert_identical(fw.load(tmp_path / "a.pt"), {"w": scaled, "w.scale": scaled.scale})
    torch.save(torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.LSTM(2, 2))), tmp_path / "a.pt")
    with pytest.raises(fw.FormatError, match="quantized"):
        fw.load(tmp_path / "a.pt")
