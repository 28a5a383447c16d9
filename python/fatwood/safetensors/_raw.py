"""Saving and loading by address and by bytes, beneath any framework."""

from __future__ import annotations

from fatwood import _native
from fatwood._errors import Error
from fatwood.safetensors._errors import SafetensorError, translated

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from fatwood._typing import BytesLike, Path

_WRITING = "Error while serializing: "
_READING = "Error while deserializing: "


class TensorSpec:
    """A tensor to `serialize`, by the address of its row-major bytes. The caller keeps those alive during the save."""

    __module__ = "fatwood.safetensors"
    __slots__ = ("_given", "_spelled")

    def __init__(self, *, dtype: str, shape: Sequence[int], data_ptr: int, data_len: int) -> None:
        try:
            self._spelled = _native.spell_for_safetensors(dtype, shape)
        except Error as error:
            raise translated(error) from error
        self._given = dtype, tuple(shape), data_ptr, data_len

    @property
    def dtype(self) -> str:
        """The dtype as a file spells it, such as "F32"."""
        return self._spelled[0]

    @property
    def shape(self) -> list[int]:
        """The shape as a file spells it, which counts both numbers in each byte of `float4_e2m1fn_x2`."""
        return list(self._spelled[1])

    @property
    def data_ptr(self) -> int:
        """The address of the first byte."""
        return self._given[2]

    @property
    def data_len(self) -> int:
        """The number of bytes."""
        return self._given[3]

    def __repr__(self) -> str:
        return (
            f"TensorSpec(dtype={self.dtype!r}, shape={self.shape}, data_ptr={self.data_ptr}, data_len={self.data_len})"
        )


def serialize(tensor_dict: dict[str, TensorSpec], metadata: dict[str, str] | None = None) -> bytes:
    """The bytes of a file, exactly as the official package gives them. They have no checksums."""
    return to_bytes(_addresses(tensor_dict), metadata)


def serialize_file(tensor_dict: dict[str, TensorSpec], filename: Path, metadata: dict[str, str] | None = None) -> None:
    """Saves a file with checksums, all or nothing."""
    to_file(_addresses(tensor_dict), filename, metadata)


def deserialize(bytes: BytesLike) -> list[tuple[str, dict[str, Any]]]:
    """Each tensor's name, with a dict of its "shape", its "dtype" and a `bytearray` of its "data"."""
    try:
        return _native.deserialize_safetensors(bytes)
    except Error as error:
        raise translated(error, _READING) from error


def to_bytes(tensors: dict[str, Any], metadata: dict[str, str] | None) -> bytes:
    try:
        return _native.serialize_safetensors(tensors, metadata)
    except Error as error:
        raise translated(error, _WRITING) from error


def to_file(tensors: dict[str, Any], filename: Path, metadata: dict[str, str] | None) -> None:
    try:
        _native.save_safetensors(tensors, filename, metadata)
    except Error as error:
        raise translated(error, _WRITING) from error
    except OSError as error:
        raise SafetensorError(f"{_WRITING}I/O error: {error}") from error


def from_bytes(data: BytesLike, convert: Callable[[_native.Tensor], Any]) -> dict[str, Any]:
    """A checked copy of each tensor in `data`, as `convert` makes it."""
    try:
        return {name: convert(tensor) for name, tensor in _native.SafetensorsFile.from_bytes(data).tensors().items()}
    except Error as error:
        raise translated(error, _READING) from error


def _addresses(specs: dict[str, TensorSpec]) -> dict[str, Any]:
    if not isinstance(specs, dict):
        raise TypeError(f"expected a dict from names to TensorSpecs, not {type(specs).__name__}")
    for name, spec in specs.items():
        if not isinstance(spec, TensorSpec):
            raise TypeError(f"tensor {name!r}: expected a TensorSpec, not {type(spec).__name__}")
    return {name: spec._given for name, spec in specs.items()}
