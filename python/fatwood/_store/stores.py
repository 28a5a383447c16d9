"""`Store` and `BurnpackStore`, and the load and the save that every entry point ends in."""

from __future__ import annotations

import os
import sys
from _collections_abc import Mapping  # Python has loaded this already, and `collections.abc` is slow to import.

from fatwood import _native
from fatwood._errors import InvalidKeyError, InvalidTypeError
from fatwood._native import TensorSnapshot
from fatwood._state_dict import StateDict
from fatwood._store.file_objects import for_file_or_bytes
from fatwood._store.locations import for_path, wait_for_saves

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Self, Unpack

    from fatwood._native import ApplyResult
    from fatwood._typing import BytesLike, Layout, Path, Source, State, StoreOptions
    from fatwood.nn import Module


_SAVE_OPTIONS = {
    "metadata", "default_metadata", "scalars", "overwrite", "durable", "to_adapter", "bool_store", "format",
    "max_shard_size",
}  # fmt: skip


class Store(Mapping[str, TensorSnapshot]):
    """A lazy mapping from the names in a file to snapshots, as `open` returns it. Tensors outlive it."""

    __module__ = "fatwood"
    # Comparing contents, as a Mapping does, would read the file.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, native: _native.Store) -> None:
        self._native = native

    def __getitem__(self, name: str) -> TensorSnapshot:
        snapshot = self.get_snapshot(name) if isinstance(name, str) else None
        if snapshot is None:
            raise InvalidKeyError(name)
        return snapshot

    def __iter__(self) -> Iterator[str]:
        return iter(self._native.keys())

    def __len__(self) -> int:
        return self._native.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the file. Tensors and snapshots that came from it stay valid."""
        self._native.close()

    @property
    def metadata(self) -> dict[str, str]:
        """The file's metadata: strings by name."""
        return self._native.metadata()

    @property
    def scalars(self) -> dict[str, float]:
        """The file's scalars: numbers by name, such as a step or a learning rate."""
        return self._native.scalars()

    @property
    def layout(self) -> Layout | None:
        """The layout that the file records or its format implies; None for a safetensors file that Burn wrote."""
        return self._native.layout()

    @property
    def format(self) -> str:
        """One of "burnpack", "safetensors", "pytorch", "torchscript", "distcp", "npz", "npy", "gguf" and "onnx"."""
        return self._native.format()

    @property
    def files(self) -> list[str]:
        """The files that hold the tensors: one, or the shards."""
        return self._native.files()

    @property
    def ignored(self) -> dict[str, str]:
        """All that the file holds beside its tensors, metadata and scalars: types by name."""
        return dict(self._native.ignored())

    def _repr_html_(self) -> str:
        from fatwood._display import html

        return html.of_store(self._native)

    def get_snapshot(self, name: str) -> TensorSnapshot | None:
        """The snapshot of the tensor called `name`, if there is one."""
        return self._native.get_snapshot(name)

    def get_all_snapshots(self) -> dict[str, TensorSnapshot]:
        """A snapshot for each name: remapped, and not filtered."""
        return {snapshot.full_path: snapshot for snapshot in self._native.get_all_snapshots()}

    def apply_to(self, module: Module) -> ApplyResult:
        """Loads into `module`, all or nothing."""
        if not hasattr(module, "_describe"):
            raise InvalidTypeError(f"expected a fatwood.nn.Module, not {type(module).__name__}")
        return apply(self._native, module, takes_options=False)

    def collect_from(self, state: State) -> None:
        """Saves a module, a mapping of tensors or some snapshots, all or nothing."""
        self._wait_for_saves()
        write(self._native, state)

    def _wait_for_saves(self) -> None:
        # `open` does not record its source's path, so any background save might be writing to it.
        wait_for_saves(None)


class BurnpackStore(Store):
    """A store with Burn's options as keywords. It opens its file on first use, and again after it saves."""

    __module__ = "fatwood"
    _path: Path | None = None

    @classmethod
    def from_file(cls, path: Path, **options: Unpack[StoreOptions]) -> Self:
        """A store for the file at a path or a URL, which need not exist yet."""
        store = cls(for_path(path, options, lazily=True))
        store._path = path
        return store

    @classmethod
    def from_bytes(cls, data: BytesLike | None = None, **options: Unpack[StoreOptions]) -> Self:
        """A store whose tensors borrow `data`, read-only; without data, an empty one to save into."""
        return cls(_native.Store.from_bytes(data).configured(options))

    @classmethod
    def from_static(cls, data: BytesLike, **options: Unpack[StoreOptions]) -> Self:
        """Burn's name for a store over bytes that are never copied. In Python, `from_bytes` does the same."""
        return cls.from_bytes(data, **options)

    def get_bytes(self) -> bytes:
        """The bytes of the file, for a store that is in memory."""
        return self._native.get_bytes()

    def _wait_for_saves(self) -> None:
        if self._path is not None:
            wait_for_saves(self._path)


def _refuse_save_options(options: Mapping[str, object]) -> None:
    for option in _SAVE_OPTIONS.intersection(options):
        raise InvalidTypeError(f"{option}= is an option for saving, not for loading")


def with_read_options(store: _native.Store, options: Mapping[str, object]) -> _native.Store:
    """`store` configured with `options`. An option that is only for saving is an error."""
    _refuse_save_options(options)
    return store.configured({option: value for option, value in options.items() if option != "storage_options"})


def for_source(source: Source, options: Mapping[str, object], *, lazily: bool = False) -> _native.Store:
    """A store that reads `source`. A `Store` keeps its own value for each option that is None here."""
    # Test for a string first, since isinstance with an abstract class such as PathLike or Store is slow.
    if isinstance(source, str) or isinstance(source, os.PathLike):  # noqa: SIM101
        _refuse_save_options(options)
        return for_path(source, options, lazily=lazily)
    if isinstance(source, Store):
        return with_read_options(source._native, options)
    return with_read_options(for_file_or_bytes(source), options)


def contents_of(state: State) -> _native.Contents:
    """The tensors of anything that can be saved, with its metadata, scalars and layout."""
    if isinstance(state, Store):
        return state._native.contents()
    if isinstance(state, StateDict):
        return _native.Contents.of_mapping(state, state.metadata, state.scalars, state.layout)
    if isinstance(state, Mapping):
        return _native.Contents.of_mapping(state, {}, {}, None)
    if hasattr(state, "_describe"):
        return _native.Contents.of_module(state)
    if hasattr(state, "state_dict") and hasattr(state, "named_modules"):
        raise InvalidTypeError(f"{type(state).__name__} is a torch module; fatwood.torch.save_model saves those")
    if hasattr(state, "__iter__") and not hasattr(state, "shape") and not isinstance(state, str | bytes):
        snapshots = list(state)
        if all(isinstance(snapshot, TensorSnapshot) for snapshot in snapshots):
            return _native.Contents.of_snapshots(snapshots)
    kinds = "a fatwood.nn.Module, a mapping from names to tensors, or a list of snapshots"
    raise InvalidTypeError(f"a state is {kinds}, not {type(state).__name__}")


def apply(store: _native.Store, module: object, *, takes_options: bool = True) -> ApplyResult:
    """Loads into `module`. `takes_options` says whether the user's call does, which decides how a hint is worded."""
    return warn_if_nothing_applied(store, store.apply_to(module, takes_options))


def warn_if_nothing_applied(store: _native.Store, result: ApplyResult) -> ApplyResult:
    """Returns `result`, with a warning if the store has tensors but none was applied."""
    if not result.applied and store.count():
        warn_caller(f"none of the source's tensors was loaded: {_why_nothing_applied(result)}")
    return result


def _why_nothing_applied(result: ApplyResult) -> str:
    if result.errors:
        return "those that the module has names for do not fit; print the result to see why"
    if result.missing:
        return "it has none of the names that the module asks for; print the result, and see remap= and key="
    if result.skipped:
        return f"filter= matches none of the module's paths, such as {result.skipped[0]!r}"
    return "the module has no state; layers in a plain list or dict need a ModuleList or a ModuleDict"


def write(store: _native.Store, state: State) -> None:
    warn_caller(*store.write(contents_of(state)))


def warn_caller(*messages: str) -> None:
    """Issues each message as a warning that points at the nearest stack frame outside this package."""
    if not messages:
        return
    import warnings

    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fatwood."):
        frame, level = frame.f_back, level + 1
    for message in messages:
        warnings.warn(message, stacklevel=level)
