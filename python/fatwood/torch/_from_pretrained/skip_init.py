"""Building a module without random initialization, on this thread alone and with nothing patched."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import torch

# The other functions of `torch.nn.init` end in these.
_RANDOM_FILLS = {
    torch.nn.init.uniform_,
    torch.nn.init.normal_,
    torch.nn.init.trunc_normal_,
    torch.nn.init.kaiming_uniform_,
    torch.Tensor.uniform_,
    torch.Tensor.normal_,
}


class SkipInit(torch.overrides.TorchFunctionMode):
    """Skips the random fills of parameters, and at first gives those of torch's own layers no memory.

    Unlike under `torch.device("meta")`, buffers get their values, which matters for those that no file holds.
    """

    def __init__(self, positions: set[int] | None = None) -> None:
        super().__init__()
        self._positions = positions
        self._targets: list[torch.Tensor] = []

    def only_for(self, parameters: Iterable[torch.Tensor]) -> SkipInit:
        """A mode to build the same module again, which initializes all but the counterparts of `parameters`."""
        skipped = set(map(id, parameters))
        return SkipInit({position for position, target in enumerate(self._targets) if id(target) in skipped})

    def __torch_function__(
        self, function: Callable[..., Any], _types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.empty and self._positions is None and _is_torch_layer(sys._getframe(1)):
            return function(*args, **kwargs | {"device": "meta"})
        if function in _RANDOM_FILLS and isinstance(
            target := args[0] if args else kwargs["tensor"], torch.nn.Parameter
        ):
            self._targets.append(target)
            if self._positions is None or len(self._targets) - 1 in self._positions:
                return target
        return function(*args, **kwargs)


def _is_torch_layer(frame: FrameType) -> bool:
    """Torch's layers call `torch.empty` only for their parameters."""
    return str(frame.f_globals.get("__name__")).startswith("torch.nn.modules.")
