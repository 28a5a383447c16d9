"""Torch's own types in a tree: taking them apart, and making them again on the right device."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch

from fatwood import _native
from fatwood._errors import CudaError, InvalidTypeError, InvalidValueError
from fatwood._tree.reduce import Reduced, tensor_state
from fatwood.cuda._pipeline import has_pipeline
from fatwood.torch._allocator import Allocator

MapLocation: TypeAlias = str | int | torch.device | Mapping[str, str] | Callable[[Any, str], Any] | None


def reduce(value: Any) -> Reduced | None:
    """The class, the value and the state of one of torch's objects, if a tree can hold it."""
    kind = type(value)
    if kind is torch.Tensor or kind is torch.nn.Parameter:
        device = value.device
        # A tensor on the meta device gets its own error.
        source = value if device.type in ("cpu", "cuda", "meta") else value.cpu()
        return (
            kind.__name__,
            _native.from_dlpack(source),
            tensor_state(value, device=device.type != "cpu" and str(device)),
        )
    if kind is torch.Size:
        return "Size", list(value), None
    if kind in (torch.dtype, torch.device, torch.torch_version.TorchVersion):
        return kind.__name__, str(value).removeprefix("torch."), None
    return None


def _device(name: Any) -> torch.device:
    try:
        return torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise InvalidValueError(f"{name!r} is no device: {error}") from None


class TorchBuilder:
    """Makes torch's objects for one load, with `map_location` as `torch.load` takes it."""

    def __init__(self, map_location: MapLocation) -> None:
        if not (isinstance(map_location, str | int | torch.device | Mapping | None) or callable(map_location)):
            raise InvalidTypeError(f"map_location is a device, a dict or a function, not {type(map_location).__name__}")
        self._map_location, self.allocator = map_location, Allocator()

    def place(self, location: str | None) -> str:
        """Where to read a tensor that was saved from `location`. Torch moves it on from the CPU to other devices."""
        if callable(self._map_location):
            return "cpu"
        target = self._target(location)
        return str(target) if has_pipeline(target.type) else "cpu"

    def _target(self, location: str | None) -> torch.device:
        saved, given = location or "cpu", self._map_location
        wanted = given.get(saved, saved) if isinstance(given, Mapping) else given
        wanted = saved if wanted is None or callable(wanted) else wanted
        target = _device(f"cuda:{wanted}" if isinstance(wanted, int) else wanted)
        if target.type != "cuda":
            return target
        if (target.index or 0) >= torch.cuda.device_count():
            raise CudaError(
                f"a tensor that was saved from {saved} is to go to {target}, but torch has no such GPU; "
                'pass map_location="cpu" to fatwood.torch.load, or device="cpu" to another load'
            )
        return target if target.index is not None else torch.device("cuda", torch.cuda.current_device())

    def build(self, kind: str, value: Any, state: dict[str, Any]) -> object:
        """The instance of one of the classes that torch shares with fatwood."""
        if kind == "Size":
            return torch.Size(value)
        if kind == "device":
            return _device(value)
        if kind == "TorchVersion":
            return torch.torch_version.TorchVersion(value)
        if kind == "dtype":
            # Not `getattr`, which would import the submodule of that name.
            if not isinstance(dtype := vars(torch).get(value), torch.dtype):
                raise InvalidValueError(f"this torch has no dtype {value!r}")
            return dtype
        tensor = self._moved(self.allocator.to_torch(value.dequantize()), state.get("device"))
        requires_grad = bool(state.get("requires_grad")) and (tensor.is_floating_point() or tensor.is_complex())
        tensor = (
            torch.nn.Parameter(tensor, requires_grad) if kind == "Parameter" else tensor.requires_grad_(requires_grad)
        )
        vars(tensor).update(state.get("attributes") or {})
        return tensor

    def _moved(self, tensor: torch.Tensor, location: str | None) -> torch.Tensor:
        if callable(self._map_location):
            own = tensor.untyped_storage()
            if (storage := self._map_location(own, location or "cpu")) is own:
                return tensor
            if storage is not None:
                moved = torch.empty(0, dtype=tensor.dtype, device=storage.device)
                return moved.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        elif location is None and self._map_location is None:
            return tensor
        return tensor.to(self._target(location))
