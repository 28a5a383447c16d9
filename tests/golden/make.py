"""Writes one of everything into a new folder: `torchrun --nproc-per-node 2 tests/golden/make.py FOLDER`."""

import pickle
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor

import fatwood as fw
from fatwood.distributed import StorageWriter
from support import golden

folder = Path(sys.argv[1])
dist.init_process_group("gloo")
if dist.get_rank() == 0:
    folder.mkdir()
    for name, (state, options) in golden.files().items():
        (folder / name).parent.mkdir(exist_ok=True)
        fw.save(state, folder / name, **options)
    (folder / "tensor.pickle").write_bytes(pickle.dumps(golden.pickled(), 4))
dist.barrier()
mesh, grid = dist.init_device_mesh("cpu", (2,)), torch.from_numpy(golden.GRID)
state = {
    "model": {
        "rows": distribute_tensor(grid, mesh, [Shard(0)]),
        "columns": distribute_tensor(grid, mesh, [Shard(1)]),
        "whole": grid,
    }
}
dcp.save({**state, "step": 7, "betas": (0.5, b"ab", torch.float16)}, storage_writer=StorageWriter(folder / "ranks"))
dist.destroy_process_group()
