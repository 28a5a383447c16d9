"""Reading a file of many small tensors, where the index is the cost."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import ztensor
from safetensors import safe_open

import fatwood as fw
from benches import libraries as lib
from benches.harness import OURS, Row
from benches.workspace import SMALL_COUNT, Dataset, Loader


def read_one(data: Dataset) -> Row:
    data.warm_files()
    name = list(data.arrays)[SMALL_COUNT // 2]

    # Each returns a copy, so that closing the file and freeing its index are timed for all alike.
    def with_fatwood(path: Path) -> dict[str, Any]:
        with fw.open(path) as store:
            return {name: store[name].to_tensor().numpy().copy()}

    def with_safetensors(path: Path, backend: str) -> dict[str, Any]:
        with safe_open(path, framework="np", backend=backend) as file:
            return {name: file.get_tensor(name)}

    def with_ztensor(path: Path) -> dict[str, Any]:
        with ztensor.open(str(path)) as source:
            return {name: np.from_dlpack(source[name]).copy()}

    loaders: list[Loader] = [
        (OURS, "open", with_fatwood),
        ("safetensors", "NumPy, mmap", lambda path: with_safetensors(path, "mmap")),
        ("safetensors", "NumPy, pread", lambda path: with_safetensors(path, "pread")),
        ("ztensor", "open", with_ztensor),
        ("torch", "mmap", lambda path: {name: lib.torch_mapped(path)[name].clone()}),
    ]
    variants = data.variants(loaders, expected={name: data.arrays[name]})
    return Row(f"{SMALL_COUNT:,} small tensors: open and read one", 3, variants)


def load_all(data: Dataset) -> Row:
    data.warm_files()
    loaders: list[Loader] = [
        (OURS, "own tensors", fw.load),
        (OURS, "NumPy views", lib.fatwood_views),
        ("safetensors", "NumPy, mmap", safetensors.numpy.load_file),
        ("safetensors", "NumPy, pread", lambda path: safetensors.numpy.load_file(path, backend="pread")),
        ("safetensors", "torch, mmap", lib.safetensors_mapped),
        ("ztensor", "DLPack views", lib.ztensor_views),
        ("torch", "mmap", lib.torch_mapped),
    ]
    # A ztensor handle names a tensor's bytes, as a snapshot does, and is not yet an array.
    handles = replace(data.loading(("ztensor", "lazy handles", _ztensor_handles)), ranked=False)
    return Row(f"{SMALL_COUNT:,} small tensors: load all", 3, [*data.variants(loaders), handles])


def _ztensor_handles(path: Path) -> dict[str, Any]:
    return dict(ztensor.open(str(path)).items())
