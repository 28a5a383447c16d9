"""A parameter or a buffer of ours, and torch's tensor over the same memory."""

from __future__ import annotations

import threading
from typing import Any

import torch

from fatwood import _native
from fatwood._errors import Error, InvalidTypeError, InvalidValueError
from fatwood._native import Buffer, Parameter, Tensor


def share(tensor: Tensor) -> Any:
    """Torch's tensor over the memory of ours, whose checksums are checked first."""
    tensor._check()
    return tensor.torch()


def _place(tensor: Any) -> object:
    """What changes when either library gives a tensor other memory. None if it has none that can be addressed."""
    try:
        return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
    except (RuntimeError, Error):
        return None


class Pair:
    """Either side may get new memory at any time, without telling us. The other follows at the next `update`."""

    def __init__(self, slot: Tensor, tensor: Any) -> None:
        self.slot, self.tensor = slot, tensor
        self.holders = 0
        """The number of names under which it is registered, which is more than one if it is tied."""
        self.is_shared = False
        """False while torch's tensor is somewhere that we cannot view, such as on the meta device."""
        self._trains, self._lock = slot.requires_grad, threading.RLock()
        self._note_places()

    @classmethod
    def of_slot(cls, name: str, slot: Tensor) -> Pair:
        pair = cls(slot, _trainable(name, slot))
        pair.is_shared = True
        return pair

    @classmethod
    def of_tensor(cls, tensor: Any, persistent: bool) -> Pair:
        empty = _native.zeros(0)
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        pair = cls(Parameter(empty) if is_parameter else Buffer(empty, persistent=persistent), tensor)
        pair.retarget(tensor)
        return pair

    def retarget(self, tensor: Any) -> None:
        """Makes the slot view the memory of `tensor`, if it can."""
        self.tensor = tensor
        self.is_shared = type(tensor) in (torch.Tensor, torch.nn.Parameter) and self._view(tensor)
        self._note_places()

    def pin(self) -> None:
        """Keeps torch from freeing the memory that the slot views, as it would to move it to another process.

        Only for a tensor whose storage nobody else manages.
        """
        tensor = self.tensor
        if self.is_shared and tensor.is_cpu and not tensor.is_shared() and not tensor.is_inference():
            tensor.data = self.slot.torch()

    def _view(self, tensor: Any) -> bool:
        if not (tensor.is_cpu or tensor.is_cuda) or _place(tensor) is None:
            return False
        try:
            view = _native.from_dlpack(tensor.detach())
        except (Error, BufferError):
            return False
        self.slot.data = view
        return bool(tensor.numel() == 0 or view.data_ptr() == tensor.data_ptr())

    def _note_places(self) -> None:
        self._ours, self._theirs = _place(self.slot), _place(self.tensor)
        # While the memory is held, no other can get its address and pass for it.
        self._held = self.slot.detach()

    def update(self, name: str) -> None:
        """Brings the side that did not change up to date."""
        with self._lock:
            self._update(name)

    def _update(self, name: str) -> None:
        tensor = self.tensor
        ours_changed, theirs_changed = _place(self.slot) != self._ours, _place(tensor) != self._theirs
        if ours_changed and (theirs_changed or not self.is_shared):
            raise InvalidValueError(
                f"{name!r} got new values both in the original module and in the wrapped one; "
                "drop the wrapped module, and wrap the original again"
            )
        if ours_changed:
            self._adopt(_trainable(name, self.slot))
        elif theirs_changed:
            self.retarget(tensor)
        if isinstance(self.slot, Buffer):
            if tensor.grad_fn is not None:  # It was updated in place from an activation.
                tensor.detach_()
        elif tensor.requires_grad != self._trains and self.slot.is_floating_point():
            self._trains = self.slot.requires_grad = tensor.requires_grad
        elif self.slot.requires_grad != self._trains and tensor.is_floating_point():
            self._trains = tensor.requires_grad = self.slot.requires_grad

    def _adopt(self, memory: Any) -> None:
        """Keeps the tensor object, which an optimizer may hold."""
        tensor = self.tensor
        if (memory.dtype, memory.shape, memory.device) != (tensor.dtype, tensor.shape, tensor.device):
            tensor.grad = None
        tensor.data = memory
        self._note_places()

    def release(self) -> None:
        """Gives the slot the last values of a wrapped module that is gone."""
        if _place(self.slot) != self._ours:
            return
        if _place(self.tensor) != self._theirs:
            self.retarget(self.tensor)
        if not self.is_shared and not self.tensor.is_meta:
            self._view(self.tensor.detach().cpu().clone())


def _trainable(name: str, slot: Tensor) -> Any:
    if slot.is_quantized:
        raise InvalidTypeError(
            f"{name!r} is quantized, and torch can neither read nor train it in place; "
            "first run: for tensor in module.parameters(): tensor.set_data(tensor.dequantize())"
        )
    # A tensor made in inference mode could never be trained.
    with torch.inference_mode(False):
        return share(slot)
