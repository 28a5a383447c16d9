"""Names for annotations. Only type checkers import this, since importing `typing` would double our start-up time."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NotRequired, Protocol, TypeAlias, TypedDict

import numpy.typing as npt

from fatwood._adapters import Adapter
from fatwood._native import Device, KeyRemapper, PathFilter, Tensor, TensorSnapshot
from fatwood._store import Store
from fatwood.nn import Module


class Readable(Protocol):
    def read(self) -> bytes: ...


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


class BytesLike(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


Path: TypeAlias = str | os.PathLike[str] | os.PathLike[bytes]
Source: TypeAlias = Path | BytesLike | Readable | Store
State: TypeAlias = Module | Mapping[str, Any] | Iterable[TensorSnapshot]

DTypeLike: TypeAlias = Any
"""A fatwood dtype, its name, or a NumPy or torch dtype."""
DeviceLike: TypeAlias = Device | str | int
Devices: TypeAlias = DeviceLike | Mapping[str, DeviceLike]
TensorLike: TypeAlias = Tensor | npt.NDArray[Any]
Operand: TypeAlias = TensorLike | float
Sizes: TypeAlias = int | Sequence[int]

LayoutName: TypeAlias = Literal["pytorch", "burn"]
Layout: TypeAlias = LayoutName | Mapping[str, LayoutName]
Format: TypeAlias = Literal["burnpack", "safetensors"]
Progress: TypeAlias = Callable[[int, int], object]
"""Called as `progress(done_bytes, total_bytes)`."""
BoolStore: TypeAlias = Literal["native", "u8", "u32"]

Criterion: TypeAlias = PathFilter | str | Callable[[str, str], bool]
Filter: TypeAlias = Criterion | Sequence[Criterion]
Remap: TypeAlias = KeyRemapper | Mapping[str, str] | Sequence[tuple[str, str]]
Adapted: TypeAlias = TensorSnapshot | Iterable[TensorSnapshot]
AdapterStep: TypeAlias = Adapter | Callable[[TensorSnapshot], Adapted]
AdapterLike: TypeAlias = AdapterStep | Sequence[AdapterStep]


class ReadOptions(TypedDict, total=False):
    device: Devices | None
    dtype: DTypeLike | None
    zero_copy: bool | None
    verify: bool | None
    protect: bool | None
    layout: Layout | None
    filter: Filter | None
    remap: Remap | None
    from_adapter: AdapterLike | None
    auto_extension: bool | None
    key: str | None
    subfolder: str | None
    variant: str | None
    progress: Progress | None
    storage_options: Mapping[str, Any] | None


class ApplyOptions(ReadOptions, total=False):
    allow_partial: bool | None
    validate: bool | None


class SaveOptions(TypedDict, total=False):
    metadata: Mapping[str, str] | None
    default_metadata: bool
    scalars: Mapping[str, float] | None
    overwrite: bool
    durable: bool
    layout: Layout | None
    filter: Filter | None
    to_adapter: AdapterLike | None
    bool_store: BoolStore | None
    auto_extension: bool | None
    format: Format | None
    max_shard_size: int | str | None
    progress: Progress | None
    storage_options: Mapping[str, Any] | None


class Change(TypedDict):
    """What `convert` did to some stored tensors, or to another value. The name is None if they became no tensor.

    A quantized tensor has its `block`, and its `error`: the norm of the difference over the norm of the original.
    """

    sources: list[str]
    name: str | None
    steps: list[str]
    block: NotRequired[list[int] | None]
    error: NotRequired[float]


class StoreOptions(ApplyOptions, SaveOptions, total=False):
    pass
