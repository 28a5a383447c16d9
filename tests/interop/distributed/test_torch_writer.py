"""Folders that torch's own `FileSystemWriter` wrote, against what `dcp_to_torch_save` makes of them."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._extension import StreamTransformExtension
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import fatwood as fw
import torch_writer_ranks as ranks
from fatwood._cli import main
from fatwood.distributed import StorageReader
from oracle import TORCH_DTYPES, assert_identical, noise

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled", "ignore:TypedStorage")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """All are made by one set of ranks, since those are slow to start."""
    folder, env = tmp_path_factory.mktemp("ranks"), {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [sys.executable, ranks.__file__, folder], env=env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return folder


def by_torch(folder):
    dcp_to_torch_save(folder, path := folder.with_suffix(".pt"))
    return path


def training_state():
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(4, 3)).sum().backward()
    optimizer.step()
    values = {"step": 7, "run": "first", "nothing": None, "huge": 2**80, "bytes": b"\xff", "array": np.arange(3)}
    nested = {"a.b": [None, {"c": torch.ones(1)}, [torch.zeros(2), 1.5]], "pair": (torch.randn(2), "text")}
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), **values, **nested}


@pytest.mark.parametrize("way", ranks.WRITERS)
def test_what_four_ranks_saved_is_whole(way, folders):
    expected = {f"model.{name}": tensor for name, tensor in ranks.whole().items()}
    expected |= {f"rank{rank}": torch.tensor(rank) for rank in range(ranks.COUNT)}
    store = fw.open(folders / way)
    assert_identical(fw.load(store), expected)
    assert (store.scalars, store.ignored) == ({"step": 7}, {})
    assert torch.equal(store.get_snapshot("model.grid")[3:, 1::2].torch(), expected["model.grid"][3:, 1::2])
    assert fw.verify(folders / way).unchecked == (list(store) if way == "safetensors" else ["model.none"])
    # Torch's own reader cannot put the other two together.
    if way not in ("safetensors", "no_collectives"):
        assert_identical(fw.load(folders / way, key="model"), torch.load(by_torch(folders / way))["model"])


def test_the_commands_take_it(folders, tmp_path, capsys):
    folder, copy = str(folders / "default"), str(tmp_path / "copy.safetensors")
    commands = [["inspect", folder], ["verify", folder], ["convert", folder, copy], ["diff", folder, copy]]
    for command in [*commands, ["diff", folder, str(folders / "threads")]]:
        assert main(command) == 0
    assert "distcp" in capsys.readouterr().out
    assert_identical(fw.load(copy, key="model"), ranks.whole())


def test_it_loads_into_the_tensors_of_a_model(folders):
    state = {"model": {name: torch.zeros_like(tensor) for name, tensor in ranks.whole().items()}}
    dcp.load(state, storage_reader=StorageReader(folders / "default"))
    assert_identical(state["model"], ranks.whole())


def test_a_training_state_reads_as_the_file_that_torch_converts_it_to(tmp_path):
    dcp.save(training_state(), checkpoint_id=(folder := tmp_path / "run"))
    ours, theirs = fw.open(folder), fw.open(by_torch(folder))
    assert list(ours) == list(theirs)
    assert_identical(fw.load(ours), {name: tensor.torch() for name, tensor in fw.load(theirs).items()})
    assert (ours.scalars, ours.metadata, ours.ignored) == (theirs.scalars, theirs.metadata, theirs.ignored)


def described(value):
    """`value` with its types and its order, in a form that `==` compares."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return type(value), value.dtype, value.tolist()
    if isinstance(value, dict | list | tuple):
        return type(value), [*map(described, value.items() if isinstance(value, dict) else value)]
    return type(value), value


def test_a_tree_and_its_conversion_keep_the_nesting_and_the_values(tmp_path):
    dcp.save(training_state(), checkpoint_id=(folder := tmp_path / "run"))
    expected = torch.load(by_torch(folder), weights_only=False)
    assert described(fw.torch.load(folder)) == described(expected)
    assert described(fw.torch.load(folder, key="optimizer")) == described(expected["optimizer"])
    fw.convert(folder, tmp_path / "copy.bpk")
    assert described(fw.torch.load(tmp_path / "copy.bpk")) == described(expected)
    assert main(["diff", str(folder), str(tmp_path / "copy.bpk")]) == 0


@pytest.mark.parametrize("flattens", [True, False])
def test_every_dtype_and_any_strides(flattens, tmp_path):
    state = {str(dtype): noise((2, 3), dtype) for dtype in TORCH_DTYPES}
    state |= {"turned": torch.randn(3, 2).T, "cut": torch.randn(9)[1::2], "one": torch.tensor(2)}
    dcp.save(state, checkpoint_id=tmp_path, planner=dcp.DefaultSavePlanner(flatten_state_dict=flattens))
    assert_identical(fw.load(tmp_path), state)


def test_a_stream_transform_is_refused_by_name(tmp_path):
    class Unchanged(StreamTransformExtension):
        registry_name = staticmethod(lambda: "stream.own")
        from_descriptor = staticmethod(lambda version: Unchanged())
        transform_to = transform_from = staticmethod(lambda stream: stream)

        def get_descriptor(self):
            return "stream.own/1"

    dcp.save({"w": torch.ones(2)}, storage_writer=dcp.FileSystemWriter(tmp_path, _extensions=[Unchanged()]))
    with pytest.raises(fw.FormatError, match=r"stream\.own/1"):
        fw.load(tmp_path)
