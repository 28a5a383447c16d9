"""Copying into torch's tensors. Torch never reads a mapping here, since that kills it if the file is truncated."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch

from fatwood import _native
from fatwood._errors import InvalidValueError
from fatwood._native import TensorSnapshot
from fatwood.cuda._pipeline import has_pipeline
from fatwood.torch._tree import about, has_memory, repeats_elements


def dtype_of(snapshot: TensorSnapshot) -> torch.dtype:
    """The dtype that torch gets the snapshot in. A quantized one is dequantized."""
    return getattr(torch, str(snapshot.dtype), torch.float32)


def read(snapshots: Sequence[TensorSnapshot]) -> list[torch.Tensor]:
    """Each snapshot in new memory of torch's own, which a module may keep and resize."""
    tensors = [torch.empty(one.shape, dtype=dtype_of(one), device="cpu") for one in snapshots]
    _native.fill([(snapshot, [], tensor) for snapshot, tensor in zip(snapshots, tensors, strict=True)])
    return tensors


def require_writable(name: str, tensor: torch.Tensor) -> None:
    """Raises unless `copy_into` can write to `tensor`."""
    if not has_memory(tensor):
        _native.require_memory(name, tensor)
    if repeats_elements(tensor):
        reason = f"several elements of tensor {name!r} share one location"
    elif tensor.is_inference() and not torch.is_inference_mode_enabled():
        reason = f"tensor {name!r} was made in inference mode, and torch writes to it only there"
    else:
        return
    raise about(name, InvalidValueError(f"{reason}; pass assign=True"))


def copy_into(pairs: Iterable[tuple[torch.Tensor, TensorSnapshot]]) -> None:
    """Writes each snapshot over the tensor beside it. A vector of one element fits a scalar."""
    fills: list[tuple[TensorSnapshot, list[int], torch.Tensor]] = []
    for own, new in pairs:
        if is_plain(own):
            if not own.is_inference():
                torch.autograd.graph.increment_version(own)  # So that autograd notices, as it would after `copy_`.
            fills.append((new, [], own if own.ndim else own.detach().view(new.shape)))
        else:
            # Our cast warns of an overflow, and torch's would not.
            is_cast = own.dtype in (torch.float16, torch.bfloat16, torch.float32)
            with torch.no_grad():
                own.copy_(read([new.to(own.dtype) if is_cast else new])[0].reshape(own.shape))
    _native.fill(fills, interruptible=False)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether writing to its memory is all that `copy_` would do, and we can do that."""
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and can_fill(tensor)


def can_fill(tensor: torch.Tensor) -> bool:
    """Whether we can write the tensor's elements. Those that transformers maps from a file may be misaligned."""
    is_ours = tensor.is_cpu or has_pipeline(tensor.device.type)
    return is_ours and not (tensor.is_neg() or tensor.is_conj() or tensor.data_ptr() % tensor.element_size())
