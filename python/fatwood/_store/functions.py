"""The functions on checkpoints: `save`, `load`, `open`, `open_resource`, `verify` and `convert`."""

from __future__ import annotations

import os
import sys

from fatwood._errors import Error, InvalidValueError, Remedy
from fatwood._state_dict import StateDict
from fatwood._store.locations import for_resource, for_saving
from fatwood._store.stores import Store, for_source, warn_caller, with_read_options, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from types import ModuleType
    from typing import Any, Literal, Unpack

    from fatwood import _native
    from fatwood._native import Verification
    from fatwood._typing import (
        AdapterLike,
        ApplyOptions,
        BoolStore,
        Change,
        Devices,
        DTypeLike,
        Filter,
        Format,
        Layout,
        LayoutName,
        Path,
        Progress,
        Remap,
        Sizes,
        Source,
        State,
    )


def save(
    state: State,
    path: Path,
    *,
    metadata: Mapping[str, str] | None = None,
    overwrite: bool = False,
    durable: bool = True,
    layout: Layout | None = None,
    scalars: Mapping[str, float] | None = None,
    filter: Filter | None = None,
    to_adapter: AdapterLike | None = None,
    bool_store: BoolStore | None = None,
    default_metadata: bool = True,
    auto_extension: bool | None = True,
    format: Format | None = None,
    max_shard_size: int | str | None = None,
    progress: Progress | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Saves a module, a mapping of tensors, NumPy arrays or DLPack producers, or some snapshots.

    The path or URL holds the old checkpoint or the whole new one, whatever happens. Its extension picks the format:
    `.safetensors`, or else Burnpack, and a path without one gets `.bpk`. With `max_shard_size`, such as "5GB", it saves
    shards and their index. Without `durable`, it returns before the file is on the disk. A model for Burn needs
    `layout="burn"`.
    """
    options = {
        "metadata": metadata,
        "overwrite": overwrite,
        "durable": durable,
        "layout": layout,
        "scalars": scalars,
        "filter": filter,
        "to_adapter": to_adapter,
        "bool_store": bool_store,
        "default_metadata": default_metadata,
        "auto_extension": auto_extension,
        "format": format,
        "max_shard_size": max_shard_size,
        "progress": progress,
        "storage_options": storage_options,
    }
    write(for_saving(path, options), state)


def load(
    source: Source,
    *,
    device: Devices | None = None,
    dtype: DTypeLike | None = None,
    zero_copy: bool | None = None,
    verify: bool | None = None,
    protect: bool | None = None,
    layout: Layout | None = None,
    filter: Filter | None = None,
    remap: Remap | None = None,
    from_adapter: AdapterLike | None = None,
    auto_extension: bool | None = None,
    key: str | None = None,
    subfolder: str | None = None,
    variant: str | None = None,
    progress: Progress | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> StateDict:
    """The tensors of a path, a URL, a bytes-like object, a binary file object or a `Store`, as they are stored.

    The format is detected from the content: Burnpack, safetensors, PyTorch, NumPy, GGUF, ONNX, or an index of shards.
    A folder is searched for its checkpoint: in its `subfolder`, and of a `variant` such as "fp16", if those are given.
    `key` selects a part of a nested checkpoint, such as "state_dict".

    `device` is a device or a mapping from paths to devices; by default a `Store`'s own, or else the CPU. `dtype` casts
    the floating-point ones. `zero_copy=True` maps or raises, and `False` reads into owned memory; by default it copies
    only where it must. `verify=True` checks every checksum now, and `False` none; by default a mapped tensor is checked
    when fatwood first reads it. `protect=True` keeps mapped tensors whole if their file is overwritten in place.
    """
    options = {
        "device": device,
        "dtype": dtype,
        "zero_copy": zero_copy,
        "verify": verify,
        "protect": protect,
        "layout": layout,
        "filter": filter,
        "remap": remap,
        "from_adapter": from_adapter,
        "auto_extension": auto_extension,
        "key": key,
        "subfolder": subfolder,
        "variant": variant,
        "progress": progress,
        "storage_options": storage_options,
    }
    state = StateDict()
    for_source(source, options).load_into(state)
    return state


def open(source: Source, **options: Unpack[ApplyOptions]) -> Store:
    """Reads the index of `source`, and nothing else yet. It takes the options of `load` and of `Module.load`."""
    return _read_index(for_source(source, options, lazily=True))


def open_resource(package: str | ModuleType, name: str | os.PathLike[str], **options: Unpack[ApplyOptions]) -> Store:
    """Opens the file `name` of an installed `package`, mapping it in place. `name` may have folders, joined by "/".

    In a package that is imported from a zip, a stored member is mapped too, and a compressed one is read.
    """
    parts = os.fspath(name).split("/")
    if any(part in ("", ".", "..") or os.sep in part for part in parts):
        raise InvalidValueError(f"a resource is named by a relative path inside its package, not {name!r}")
    if isinstance(package, str):
        __import__(package)
        package = sys.modules[package]
    return _read_index(with_read_options(for_resource(package, parts), options))


def _read_index(store: _native.Store) -> Store:
    """Reads the index now, so that a bad file fails on opening and not on first use."""
    store.count()
    return Store(store)


def verify(
    source: Source,
    *,
    subfolder: str | None = None,
    variant: str | None = None,
    progress: Progress | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Verification:
    """Checks every checksum of `source`. Damage raises `ChecksumError`; the result lists tensors without one.

    A file in Hugging Face's cache is also checked against the hash that names it.
    """
    options = {"subfolder": subfolder, "variant": variant, "progress": progress, "storage_options": storage_options}
    return for_source(source, options).verify()


def convert(
    source: Source,
    path: Path,
    *,
    subfolder: str | None = None,
    variant: str | None = None,
    key: str | None = None,
    remap: Remap | None = None,
    filter: Filter | None = None,
    layout: LayoutName | None = None,
    kinds: Mapping[str, str] | None = None,
    dtype: DTypeLike | None = None,
    quantize: Literal[4, 8] | None = None,
    block: Sizes | None = None,
    burn: str = "0.21",
    quantize_filter: Filter | None = None,
    metadata: Mapping[str, str] | None = None,
    overwrite: bool = False,
    durable: bool = True,
    format: Format | None = None,
    max_shard_size: int | str | None = None,
    zero_copy: Literal[False] | None = None,
    progress: Progress | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> list[Change]:
    """Streams any checkpoint into a Burnpack or safetensors one, all or nothing, and lists what that changed.

    Nested state keeps its nesting, unless its tensors are renamed, filtered or change their layout.
    The steps run in the order of the arguments. To change the `layout`, `kinds` maps patterns of paths to kinds of
    layer, such as `{r"fc\\d": "Linear"}`; it is an error if no pattern matches a weight that might be affected.
    `quantize` gives the bits for the matrices that `quantize_filter` chooses, by default all that are called `weight`.
    Each gets a scale for about 32 values, unless `block` says otherwise; `block=0` gives one for the whole tensor.
    It warns if quantizing causes a large error, or a cast overflows.
    The source is never mapped, so `zero_copy=False` changes nothing.
    """
    if quantize is None and (block is not None or quantize_filter is not None):
        raise InvalidValueError(
            "a block and a choice of tensors are options of quantizing; say how many bits are wanted"
        )
    reading = {
        "subfolder": subfolder,
        "variant": variant,
        "key": key,
        "remap": remap,
        "filter": filter,
        "zero_copy": zero_copy,
        "storage_options": storage_options,
    }
    saving = {
        "metadata": metadata,
        "overwrite": overwrite,
        "durable": durable,
        "format": format,
        "max_shard_size": max_shard_size,
        "progress": progress,
        "storage_options": storage_options,
    }
    target, store = for_saving(path, saving), for_source(source, reading)
    try:
        changes, warnings = target.convert(store, dtype, layout, kinds or {}, quantize, block, burn, quantize_filter)
    except Error as error:
        _advise_for_convert(error, is_quantizing=quantize is not None)
        raise
    warn_caller(*warnings)
    return changes


def _advise_for_convert(error: Error, *, is_quantizing: bool) -> None:
    """Rewords the advice to call `dequantize()`, since the caller of `convert` has no tensor to call it on."""
    old = error.remedy
    if old is None or old.name not in ("dequantize", "dequantize_or_use_burnpack"):
        return
    if old.name == "dequantize":
        text = 'dequantize it first, in a conversion of its own with dtype="float32"'
    else:
        text = "save to a .bpk file, or " + (
            "leave out quantize=" if is_quantizing else 'dequantize it with dtype="float32"'
        )
    error.remedy = Remedy(old.name, text)
    error.args = (str(error).removesuffix(str(old)) + text,)
