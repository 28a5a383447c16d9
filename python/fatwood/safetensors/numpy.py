"""`safetensors.numpy`: dicts of NumPy arrays, to and from files and bytes."""

from __future__ import annotations

from fatwood import _native
from fatwood.safetensors import TensorSpec, _raw, deserialize, safe_open, serialize, serialize_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from numpy.typing import NDArray

    from fatwood._typing import BytesLike, Path

__all__ = [
    "TensorSpec", "deserialize", "load", "load_file", "safe_open", "save", "save_file", "serialize", "serialize_file",
]  # fmt: skip


def save(tensor_dict: Mapping[str, NDArray[Any]], metadata: dict[str, str] | None = None) -> bytes:
    """The bytes of a file, exactly as the official package gives them. They have no checksums."""
    return _raw.to_bytes(_arrays(tensor_dict), metadata)


def save_file(tensor_dict: Mapping[str, NDArray[Any]], filename: Path, metadata: dict[str, str] | None = None) -> None:
    """Saves a file with checksums, all or nothing. The arrays may have any strides and byte order."""
    _raw.to_file(_arrays(tensor_dict), filename, metadata)


def load(data: BytesLike) -> dict[str, NDArray[Any]]:
    """Checked, writable copies of the arrays in the bytes of a file."""
    return _raw.from_bytes(data, _native.Tensor.numpy)


def load_file(filename: Path, *, backend: str = "mmap") -> dict[str, NDArray[Any]]:
    """Checked, writable copies of the arrays in a file."""
    with safe_open(filename, "np", backend=backend) as file:
        return file.get_tensors()


def _arrays(tensors: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    arrays = dict(tensors.items())
    for name, array in arrays.items():
        if not hasattr(array, "dtype"):
            raise TypeError(f"tensor {name!r}: expected a NumPy array, not {type(array).__name__}")
    return arrays
