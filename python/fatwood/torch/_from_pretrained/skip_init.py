"""Building a module without random initialization, on this thread alone and with nothing patched."""

from __future__ import annotations

from collections.abc import Callable, Iterable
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
    """Skips the random fills of parameters, whose memory is then never touched.

    Unlike on the meta device, buffers get their values, which matters for those that no file holds.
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
        self, function: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _RANDOM_FILLS and isinstance(
            target := args[0] if args else kwargs["tensor"], torch.nn.Parameter
        ):
            self._targets.append(target)
            if self._positions is None or len(self._targets) - 1 in self._positions:
                return target
        return function(*args, **kwargs)
