"""Forks four ranks, which save with torch's own writer in each of its ways: `torch_writer_ranks.py FOLDER`."""

import multiprocessing
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._shard.sharded_tensor import init_from_local_shards
from torch.distributed._shard.sharded_tensor.shard import Shard as LocalShard
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

COUNT = 4
WRITERS = {
    "default": {},
    "file_per_chunk": {"single_file_per_rank": False},
    "threads": {"thread_count": 3},
    "safetensors": {"serialization_format": SerializationFormat.SAFETENSORS},
    "no_collectives": {},
}
# One placement is on a line of ranks, and two are on a square.
TENSORS = {
    "rows": ((701, 30), [Shard(0)]),
    "columns": ((5, 11), [Shard(1)]),
    "last": ((2, 3, 5), [Shard(2)]),
    "tiny": ((1, 2), [Shard(0)]),
    "none": ((0, 3), [Shard(0)]),
    "same": ((5,), [Replicate()]),
    "grid": ((9, 7), [Shard(0), Shard(1)]),
    "turned_grid": ((3, 1), [Shard(1), Shard(0)]),
    "twice": ((9, 2), [Shard(0), Shard(0)]),
    "hybrid": ((6, 3), [Replicate(), Shard(0)]),
    "sharded_tensor": ((8, 3), None),
}


def whole():
    generator = torch.Generator().manual_seed(0)
    tensors = {name: torch.randn(shape, generator=generator) for name, (shape, _) in TENSORS.items()}
    return tensors | {"columns": tensors["columns"].bfloat16()}


def run(rank, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/rendezvous", rank=rank, world_size=COUNT)
    meshes, model = {1: init_device_mesh("cpu", (COUNT,)), 2: init_device_mesh("cpu", (2, 2))}, {}
    for name, tensor in whole().items():
        if placements := TENSORS[name][1]:
            model[name] = distribute_tensor(tensor, meshes[len(placements)], placements)
        else:
            part = LocalShard.from_tensor_and_offsets(tensor[2 * rank : 2 * rank + 2].clone(), [2 * rank, 0], rank)
            model[name] = init_from_local_shards([part], *tensor.shape)
    state = {"model": model, "step": 7, f"rank{rank}": torch.tensor(rank)}
    for name, options in WRITERS.items():
        writer = dcp.FileSystemWriter(folder / name, sync_files=False, **options)
        dcp.save(state, storage_writer=writer, use_collectives=name != "no_collectives")
    dist.destroy_process_group()


if __name__ == "__main__":
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run, args=(rank, Path(sys.argv[1])), daemon=True) for rank in range(COUNT)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(200)
    sys.exit(any(rank.exitcode != 0 for rank in ranks))
