"""`save_tree` and `load_tree`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from fatwood import _native, _store
from fatwood._tree.build import Builder
from fatwood._tree.reduce import reduce

if TYPE_CHECKING:
    from collections.abc import Mapping

    from fatwood._typing import DeviceLike, Format, Path, Progress, Source, Writable


def save_tree(
    tree: object,
    path: Path | Writable,
    *,
    metadata: Mapping[str, str] | None = None,
    overwrite: bool = False,
    durable: bool = True,
    format: Format | None = None,
    max_shard_size: int | str | None = None,
    progress: Progress | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Saves nested state, such as a training checkpoint: containers, plain values, tensors and NumPy arrays.

    Nothing is pickled. Any other object is a `TypeError` that names its path, and nothing is written. Other readers see
    the tensors under dotted names. `path` may also be a binary file object, and the options are those of `save`.
    """
    options = {
        "metadata": metadata,
        "overwrite": overwrite,
        "durable": durable,
        "format": format,
        "max_shard_size": max_shard_size,
        "progress": progress,
        "storage_options": storage_options,
    }
    write(tree, path, options)


def load_tree(
    source: Source,
    *,
    key: str | None = None,
    subfolder: str | None = None,
    variant: str | None = None,
    device: DeviceLike | None = None,
    zero_copy: bool | None = False,
    verify: bool | None = None,
    progress: Progress | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """What `save_tree` saved, with the same types. It also reads what `torch.save` wrote, and executes nothing.

    The tensors of other files are fatwood's, and a flat file is one dict. `key` is the dotted path of one branch, which
    is then all that is read. Tensors are checked and read into their own memory, on `device` if you give one;
    `zero_copy=None` or `True` maps them as `load` does.
    """
    options = {
        "key": key,
        "subfolder": subfolder,
        "variant": variant,
        "zero_copy": zero_copy,
        "verify": verify,
        "progress": progress,
        "storage_options": storage_options,
    }
    return Builder(device).load(_store.for_source(source, options))


def contents_of(tree: object, store: _native.Store, torch_prefix: str = "torch.") -> _native.Contents:
    return store.contents_of_tree(tree, partial(reduce, torch_prefix=torch_prefix))


def write(tree: object, path: Any, options: Mapping[str, object], torch_prefix: str = "torch.") -> None:
    """Saves `tree` to a path, a URL or a binary file object."""
    is_file = hasattr(path, "write")
    store = _native.Store.from_bytes(None).configured(options) if is_file else _store.for_saving(path, options)
    _store.warn_caller(*store.write(contents_of(tree, store, torch_prefix)))
    if is_file:
        rest: Any = memoryview(store.get_bytes())
        # A raw file may take only a part, and an object that does not count takes all.
        while rest and isinstance(count := path.write(rest), int):
            rest = rest[count:]
