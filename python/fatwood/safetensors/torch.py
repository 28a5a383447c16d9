"""`safetensors.torch`: dicts of torch's tensors and whole models, to and from files and bytes.

Programs and tests match the official package's messages, so the refusals that it words are worded alike here.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from fatwood import _native
from fatwood.cuda._pipeline import has_pipeline
from fatwood.safetensors import TensorSpec, _raw, deserialize, safe_open, serialize, serialize_file
from fatwood.safetensors._frameworks import torch_converter
from fatwood.safetensors._sharing import (
    _end_ptr,
    _find_shared_tensors,
    _is_complete,
    _remove_duplicate_names,
    storage_ptr,
    storage_size,
)

if TYPE_CHECKING:
    from fatwood._typing import BytesLike, Path

__all__ = [
    "TensorSpec", "_end_ptr", "_find_shared_tensors", "_is_complete", "_remove_duplicate_names", "deserialize", "load",
    "load_file", "load_model", "safe_open", "save", "save_file", "save_model", "serialize", "serialize_file",
    "storage_ptr", "storage_size",
]  # fmt: skip

# Libraries import these two tables. Older releases of torch lack some of the dtypes.
_TYPES: dict[str, torch.dtype] = {
    code: getattr(torch, name) for code, name in _native.safetensors_dtypes() if hasattr(torch, name)
}
_SIZE = {dtype: dtype.itemsize for dtype in _TYPES.values()}
_NAMES = {dtype: str(dtype).removeprefix("torch.") for dtype in _TYPES.values()}
_PLAIN = (torch.Tensor, torch.nn.Parameter)


def save(tensors: dict[str, torch.Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """The bytes of a file, exactly as the official package gives them. They have no checksums."""
    held = _checked(tensors)
    return _raw.to_bytes(_sources(held), metadata)


def save_file(tensors: dict[str, torch.Tensor], filename: Path, metadata: dict[str, str] | None = None) -> None:
    """Saves a file with checksums, all or nothing. The tensors must be dense and contiguous, and must not overlap."""
    held = _checked(tensors)
    _raw.to_file(_sources(held), filename, metadata)


def load(data: BytesLike) -> dict[str, torch.Tensor]:
    """Checked, writable copies of the tensors in the bytes of a file."""
    return _raw.from_bytes(data, torch_converter())


def load_file(filename: Path, device: str | int = "cpu", *, backend: str = "mmap") -> dict[str, torch.Tensor]:
    """The tensors of a file. On the CPU they are unchecked views of it, and with `backend="pread"` checked copies."""
    with safe_open(filename, "pt", device, backend=backend) as file:
        return file.get_tensors()


def save_model(
    model: torch.nn.Module, filename: Path, metadata: dict[str, str] | None = None, force_contiguous: bool = True
) -> None:
    """Saves the state dict of `model`, with one name for shared memory. The metadata maps each other name to that."""
    state = model.state_dict()
    dropped = {name: kept for kept, names in _remove_duplicate_names(state).items() for name in names}
    stored = {name: one.contiguous() if force_contiguous else one for name, one in state.items() if name not in dropped}
    try:
        save_file(stored, filename, dropped | (metadata or {}) if dropped else metadata)
    except _NotContiguousError as error:
        raise ValueError(f"{error}, or use save_model(..., force_contiguous=True)") from None


def load_model(
    model: torch.nn.Module, filename: Path, strict: bool = True, device: str | int = "cpu", *, backend: str = "mmap"
) -> tuple[set[str], list[str]]:
    """Copies a file into `model`, and returns the missing and the unexpected names. With `strict`, any is an error.

    The file needs just one of the names that share memory in the model. It is checked before the model changes.
    """
    with safe_open(filename, "pt", device, backend=backend) as file:
        stored = file._get_checked_tensors()
    duplicates = _remove_duplicate_names(model.state_dict(), preferred_names=stored)
    aliases = [name for names in duplicates.values() for name in names]
    not_loaded, unused = model.load_state_dict(stored, strict=False)
    not_loaded = set(not_loaded)
    missing, unexpected = not_loaded.difference(aliases), [*unused, *(n for n in aliases if n not in not_loaded)]
    if strict and (missing or unexpected):
        lines = [f"Error(s) in loading state_dict for {type(model).__name__}:"]
        for kind, names in ("Missing", sorted(missing)), ("Unexpected", sorted(unexpected)):
            if names:
                lines.append(f"    {kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in names))
        raise RuntimeError("\n".join(lines))
    return missing, unexpected


def _to_ndarray(tensor: torch.Tensor) -> tuple[Any, torch.Tensor]:
    """The tensor's bytes as a NumPy array, and the tensor on the CPU that holds them. Diffusers calls this."""
    tensor = tensor.detach().cpu().contiguous()
    return tensor.reshape(-1).view(torch.uint8).numpy(), tensor


class _NotContiguousError(ValueError):
    """The one refusal that `save_model` has a remedy for."""


def _checked(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A copy of the dict, which keeps the tensors alive during a save, unless the official package would refuse it."""
    if not isinstance(tensors, dict):
        raise ValueError(f"Expected a dict of [str, torch.Tensor] but received {type(tensors)}")
    tensors = dict(tensors)
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            raise ValueError(f"Key `{name}` is invalid, expected torch.Tensor but received {type(tensor)}")
    if sparse := [name for name, tensor in tensors.items() if tensor.layout != torch.strided]:
        raise ValueError(
            f"You are trying to save a sparse tensors: `{sparse}` which this library does not support. You can make it "
            "a dense tensor before saving with `.to_dense()` but be aware this might make a much larger file than "
            "needed."
        )
    if shared := [group for group in _find_shared_tensors(tensors) if len(group) > 1]:
        raise RuntimeError(
            f"Some tensors share memory, which they would not after a load: {shared}. Use save_model, or clone() them"
        )
    for name, tensor in tensors.items():
        if not tensor.is_contiguous():
            raise _NotContiguousError(f"You are trying to save a non contiguous tensor: `{name}`. Call contiguous()")
    return tensors


def _sources(tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    return {name: _source(tensor) for name, tensor in tensors.items()}


def _source(tensor: torch.Tensor) -> Any:
    """A plain tensor's address, which is far quicker to pass. Any other goes through DLPack, and its checks."""
    if not tensor.is_cpu:
        return tensor if has_pipeline(tensor.device.type) else tensor.cpu()
    if type(tensor) in _PLAIN and tensor.dtype in _NAMES and not (tensor.is_conj() or tensor.is_neg()):
        start, size = storage_ptr(tensor), tensor.nbytes
        if start and tensor.data_ptr() + size <= start + storage_size(tensor):
            return _NAMES[tensor.dtype], tensor.shape, tensor.data_ptr(), size
    return tensor
