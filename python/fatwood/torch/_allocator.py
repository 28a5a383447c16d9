"""Loading into GPU memory from torch's allocator, which torch can then count, reuse and share with other processes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar
from weakref import WeakValueDictionary

import torch

from fatwood import _native
from fatwood._errors import CudaError, CudaOutOfMemoryError

T = TypeVar("T")


class Allocator:
    """Gives each new tensor on a GPU a storage of its own, and knows it again by its address."""

    def __init__(self) -> None:
        # Our tensors own the blocks, so an allocator that outlives its loads keeps no memory.
        self._blocks: WeakValueDictionary[int, torch.Tensor] = WeakValueDictionary()

    def run(self, work: Callable[[], T]) -> T:
        """Calls `work`, whose loads allocate here. A failure leaves nothing allocated."""
        return _native.with_allocator(self._allocate, work)

    def _allocate(self, index: int, lengths: list[int]) -> tuple[list[tuple[int, torch.Tensor]], int]:
        with torch.cuda.device(index):
            if torch.cuda.is_current_stream_capturing():
                raise CudaError("a load cannot be part of a CUDA graph; do it before the capture, or on another thread")
            stream = torch.cuda.current_stream().cuda_stream
        device = torch.device("cuda", index)
        try:
            tensors = [torch.empty(length, dtype=torch.uint8, device=device) for length in lengths]
        except torch.cuda.OutOfMemoryError as error:
            raise CudaOutOfMemoryError(f"cannot allocate {sum(lengths)} bytes on {device}: {error}") from None
        blocks = [(tensor.data_ptr(), tensor) for tensor in tensors]
        self._blocks.update(blocks)
        return blocks, stream

    def to_torch(self, tensor: _native.Tensor) -> torch.Tensor:
        """`tensor.torch()`, but over torch's own storage if it was allocated here."""
        block = self._blocks.get(tensor.data_ptr()) if self._blocks and tensor.is_cuda else None
        if block is None or tensor.nbytes != block.numel() or not block.numel() or not tensor.is_contiguous():
            return tensor.torch()
        dtype = getattr(torch, str(tensor.dtype), None)
        return tensor.torch() if dtype is None else block.view(dtype).view(tensor.shape).detach()
