"""The calls into each library that more than one row makes."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import ztensor

import fatwood as fw
from benches.checks import Arrays

Tensors = dict[str, torch.Tensor]

ZTENSOR_MIN_ALIGN = 4096


def fatwood_views(path: Path, **options: Any) -> Arrays:
    return {name: tensor.numpy() for name, tensor in fw.load(path, **options).items()}


def safetensors_mapped(path: Path) -> Tensors:
    """Only safetensors' torch interface maps: its NumPy one copies."""
    return safetensors.torch.load_file(path)


def torch_mapped(path: Path) -> Tensors:
    tensors: Tensors = torch.load(path, mmap=True, weights_only=True)
    return tensors


def torch_read(path: Path) -> Tensors:
    tensors: Tensors = torch.load(path, weights_only=True)
    return tensors


def torch_save(tensors: Tensors, path: Path, *, crc: bool = True, zipped: bool = True) -> None:
    previous = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(crc)
    try:
        torch.save(tensors, path, _use_new_zipfile_serialization=zipped)
    finally:
        torch.serialization.set_crc32_options(previous)


def ztensor_views(path: Path) -> Arrays:
    with ztensor.open(str(path)) as source:
        return {name: np.from_dlpack(tensor) for name, tensor in source.items()}


def ztensor_mapped(path: Path) -> Tensors:
    with ztensor.open(str(path)) as source:
        return {name: torch.from_dlpack(tensor) for name, tensor in source.items()}


def ztensor_save(arrays: Arrays, path: Path, *, align: int | None = None) -> None:
    """Writes float32 arrays straight through the writer, which skips the conversions of `ztensor.numpy.save_file`."""
    with ztensor.Writer(str(path), canonical=align is None, align=align) as writer:
        for name in sorted(arrays) if align is None else arrays:
            array = arrays[name]
            writer.add(name, array.data.cast("B"), array.shape, "f32")


def as_arrays(tensors: Tensors) -> Arrays:
    return {name: tensor.numpy() for name, tensor in tensors.items()}
