"""`save` and `load`, in place of `torch.save` and `torch.load`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from fatwood import _store

if TYPE_CHECKING:
    from collections.abc import Mapping

    from fatwood._typing import Format, Path, Progress, Source, Writable
    from fatwood.torch._values import MapLocation


def save(
    obj: object,
    f: Path | Writable,
    *,
    metadata: Mapping[str, str] | None = None,
    overwrite: bool = True,
    durable: bool = True,
    format: Format | None = None,
    max_shard_size: int | str | None = None,
    progress: Progress | None = None,
    storage_options: Mapping[str, Any] | None = None,
    pickle_protocol: int | None = None,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """`torch.save` without pickle: it takes what `fatwood.save_tree` does, and replaces the file, all or nothing.

    The file has just the name that you give. It is Burnpack if that ends in `.bpk`, and otherwise safetensors, so read
    it with `fatwood.torch.load`. The last two arguments are torch's, and change nothing.
    """
    from fatwood._tree.functions import write

    is_burnpack = isinstance(f, str | os.PathLike) and os.fsdecode(f).lower().endswith(".bpk")
    options = {
        "metadata": metadata,
        "overwrite": overwrite,
        "durable": durable,
        "format": format or ("burnpack" if is_burnpack else "safetensors"),
        "auto_extension": False,
        "max_shard_size": max_shard_size,
        "progress": progress,
        "storage_options": storage_options,
    }
    write(obj, f, options, torch_prefix="")


def load(
    f: Source,
    map_location: MapLocation = None,
    pickle_module: object = None,
    *,
    encoding: str | None = None,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    key: str | None = None,
    subfolder: str | None = None,
    variant: str | None = None,
    verify: bool | None = None,
    progress: Progress | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """`torch.load` for any checkpoint: `fatwood.load_tree`, with torch's tensors on the devices that they had.

    Nothing in the file is executed, and `pickle_module`, `encoding` and `weights_only` change nothing. `key` is the
    dotted path of one branch.

    Tensors are checked, can be written to, and keep their values whatever happens to the file. By default those of a
    path are mapped as with `protect=True`, and `mmap=False` reads them. `mmap=True` neither protects nor checks them.
    """
    from fatwood._tree.build import Builder
    from fatwood.torch._values import TorchBuilder

    is_protected = mmap is None and isinstance(f, str | os.PathLike) and not _store.is_url(f)
    options = {
        "key": key,
        "subfolder": subfolder,
        "variant": variant,
        "zero_copy": None if mmap or is_protected else False,
        "protect": is_protected or None,
        # Torch gets only a pointer, so nothing would check a mapped tensor later.
        "verify": True if verify is None and is_protected else verify,
        "progress": progress,
        "storage_options": storage_options,
    }
    builder = Builder(torch=TorchBuilder(map_location))
    return builder.load(_store.for_source(f, options).reading_quantized())
