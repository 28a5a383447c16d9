"""`fw.torch.save` and `fw.torch.load`, beside `torch.save` and `torch.load`."""

import io
import random

import numpy as np
import pytest
import safetensors.torch
import torch
import torch_tree
from torch import nn
from torch.optim import lr_scheduler

import fatwood as fw
from support import ROOT, assert_same, assert_same_tree, flip, golden, run_python

GOLDEN = ROOT / "tests/golden/tree-v2"


def trained():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(5, 4), nn.BatchNorm1d(4), nn.Linear(4, 5))
    model[2].weight = model[0].weight
    optimizer = torch.optim.AdamW(model.parameters())
    take_step(model, optimizer)
    return model, optimizer


def take_step(model, optimizer):
    optimizer.zero_grad()
    model(torch.arange(5)).square().sum().backward()
    optimizer.step()


@pytest.fixture(scope="module")
def checkpoint():
    model, optimizer = trained()
    schedulers = [
        lr_scheduler.MultiStepLR(optimizer, [3, 3, 7]),
        lr_scheduler.ReduceLROnPlateau(optimizer),
        lr_scheduler.LambdaLR(optimizer, lambda step: 1),
        lr_scheduler.OneCycleLR(optimizer, 0.1, 10),
    ]
    schedulers.append(lr_scheduler.SequentialLR(optimizer, [lr_scheduler.LinearLR(optimizer), schedulers[0]], [2]))
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "schedulers": [scheduler.state_dict() for scheduler in schedulers],
        "scaler": torch.amp.GradScaler("cpu").state_dict(),
        "random": [random.getstate(), np.random.get_state(), np.random.PCG64(1).state, torch.get_rng_state()],
        "buffer": nn.Buffer(torch.ones(2), persistent=False),
        **torch_tree.tree(),
        "plain": golden.plain_values(),
    }


def through_torch(tree, **options):
    torch.save(tree, file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize("name", ["run.pt", "run", "run.bpk", "run.safetensors"])
def test_a_checkpoint_comes_back_as_torch_gives_it(checkpoint, tmp_path, name):
    fw.torch.save("an older one", tmp_path / name)
    fw.torch.save(checkpoint, tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    found = fw.torch.load(tmp_path / name, weights_only=True)
    assert_same_tree(found, torch.load(io.BytesIO(through_torch(checkpoint)), weights_only=False))
    assert found["model"]["2.weight"].data_ptr() == found["model"]["0.weight"].data_ptr()
    assert found["tensors"][1].stride()[1:] == checkpoint["tensors"][1].stride()[1:]


@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 4}, {"_use_new_zipfile_serialization": False}], ids=str)
def test_a_file_of_torchs_loads_and_converts_with_its_nesting_and_types(checkpoint, tmp_path, options):
    # No written format has complex128, and torch's legacy format has no float8.
    checkpoint = checkpoint | {"dtypes": checkpoint["dtypes"][:2]}
    old = through_torch(checkpoint, **options)
    fw.convert(old, tmp_path / "new.bpk")
    for source in (io.BytesIO(old), tmp_path / "new.bpk"):
        found = fw.torch.load(source)
        assert_same_tree(found, checkpoint)
        assert found["tensors"][1].is_contiguous(memory_format=torch.channels_last)


def test_save_tree_gives_torchs_types_back_and_other_files_give_fatwoods(tmp_path):
    assert_same_tree(fw.load_tree(GOLDEN / "torch.bpk"), torch_tree.tree())
    assert_same_tree(fw.torch.load(GOLDEN / "torch.pt"), torch_tree.tree())
    for source in (GOLDEN / "torch.pt", through_torch(torch_tree.tree())):
        others = [fw.Size([1, 2, 3, 4]), fw.float16, fw.Device("cuda:1"), "2.1.0"]
        assert_same_tree(fw.load_tree(source, key="others"), others)
        assert_same_tree(fw.load_tree(source, key="trained.1"), fw.Parameter(fw.ones(2), False))
    fw.save_tree([fw.ones(2), np.ones(2)], tmp_path / "own.bpk")
    assert_same_tree(fw.torch.load(tmp_path / "own.bpk"), [torch.ones(2), np.ones(2)])


def test_a_file_of_torchs_tensors_loads_without_importing_torch():
    code = "import sys, fatwood as fw; print(fw.load_tree(sys.argv[1])['empty'].shape, 'torch' in sys.modules)"
    assert run_python(code, GOLDEN / "torch.pt") == "(0, 2) False"


def test_the_official_reader_sees_the_tensors_under_their_paths(checkpoint, tmp_path):
    fw.torch.save(checkpoint, tmp_path / "run.pt")
    flat = safetensors.torch.load_file(tmp_path / "run.pt")
    assert_same(flat["optimizer.state.0.exp_avg"], checkpoint["optimizer"]["state"][0]["exp_avg"])
    assert_same(flat["model.1.running_mean"], checkpoint["model"]["1.running_mean"])


@pytest.mark.parametrize("mmap", [None, False, True])
def test_an_optimizer_updates_what_was_loaded_while_the_file_is_replaced(tmp_path, mmap):
    (model, optimizer), (resumed, other), path = trained(), trained(), tmp_path / "run.pt"
    take_step(model, optimizer)
    fw.torch.save([model.state_dict(), optimizer.state_dict()], path)
    states, saved = fw.torch.load(path, mmap=mmap), path.read_bytes()
    resumed.load_state_dict(states[0]), other.load_state_dict(states[1])
    for change in (lambda: None, lambda: fw.torch.save(other.state_dict(), path), path.unlink):
        change()
        take_step(model, optimizer), take_step(resumed, other)
        assert saved is None or path.read_bytes() == saved
        saved = None
    assert_same_tree([resumed.state_dict(), other.state_dict()], [model.state_dict(), optimizer.state_dict()])


def test_a_load_checks_the_values_and_outlives_torch_rewriting_the_file(tmp_path):
    torch.save(torch.ones(10_000), path := tmp_path / "run.pt")
    loaded, read = fw.torch.load(path), fw.torch.load(path, mmap=False)
    flip(path, 20_000)
    for options in ({}, {"mmap": False}, {"mmap": True, "verify": True}):
        with pytest.raises(fw.ChecksumError):
            fw.torch.load(path, **options)
    torch.save(None, path)
    assert loaded.sum() == read.sum() == 10_000


@pytest.fixture
def from_gpu(monkeypatch):
    """A file that torch wrote with one tensor from the CPU, and one that it says came from a GPU."""
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7" if storage.nbytes() > 8 else "cpu")
        return through_torch([torch.ones(2), torch.arange(6.0).reshape(2, 3).T[1:], np.ones(1)])


@pytest.mark.parametrize(
    "map_location",
    [
        "cpu",
        torch.device("meta"),
        {"cuda:7": "cpu"},
        {"cuda:7": "cpu", "cpu": "meta"},
        lambda storage, location: storage,
        lambda storage, location: storage.clone() if location == "cuda:7" else None,
    ],
    ids=["name", "device", "dict", "dict of two", "identity", "function"],
)
def test_map_location_places_each_tensor_as_torch_does(from_gpu, map_location, path):
    expected = torch.load(io.BytesIO(from_gpu), map_location, weights_only=False)
    fw.convert(from_gpu, path)
    for source in (from_gpu, path):
        found = fw.torch.load(source, map_location)
        assert [(one.device, one.shape) for one in found] == [(one.device, one.shape) for one in expected]
        assert_same_tree(*([one for one in tree if str(one.device) != "meta"] for tree in (found, expected)))


@pytest.mark.skipif(torch.cuda.device_count() > 7, reason="it needs a GPU to be absent")
def test_a_missing_gpu_is_an_error_that_names_map_location(from_gpu):
    with pytest.raises(RuntimeError, match=r'cuda:7.*map_location="cpu"'):
        fw.torch.load(from_gpu)
    assert fw.load_tree(from_gpu)[1].device == "cpu"


def test_the_arguments_have_torchs_names(tmp_path):
    fw.torch.save(obj=[3], f=tmp_path / "run.pt")
    assert fw.torch.load(f=tmp_path / "run.pt", map_location="cpu", weights_only=True) == [3]


def test_file_objects_are_written_and_read_at_their_position(tmp_path):
    with open(tmp_path / "run", "wb") as file:
        file.write(b"head")
        fw.torch.save({"w": torch.ones(2)}, file)
    with open(tmp_path / "run", "rb") as file:
        file.seek(4)
        assert_same_tree(fw.torch.load(file), {"w": torch.ones(2)})


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize(
    ("make", "way_out", "kind"),
    [
        (lambda: nn.Linear(1, 1), r"state_dict\(\)", "Linear"),
        (lambda: torch.Generator(), r"get_state\(\)", "Generator"),
        (lambda: torch.ones(2).to_sparse(), r"to_dense\(\)", "sparse"),
        (lambda: torch.ones(2, device="meta"), "meta device", "meta"),
        (lambda: torch.ones(2).as_subclass(Tagged), "as_subclass", "Tagged"),
    ],
)
def test_what_only_pickle_holds_is_named_on_saving_and_on_loading(tmp_path, make, way_out, kind):
    tree = {"step": 1, "extra": [make()]}
    with pytest.raises(fw.Error, match=rf'cannot save "extra\.0".*{way_out}'):
        fw.torch.save(tree, tmp_path / "run.pt")
    assert not list(tmp_path.iterdir())
    with pytest.raises(fw.FormatError, match=rf'"extra\.0" cannot be loaded.*{kind}'):
        fw.torch.load(through_torch(tree))
    assert fw.torch.load(through_torch(tree), key="step") == 1
