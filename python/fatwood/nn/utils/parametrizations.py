"""Ready-made parametrizations."""

from __future__ import annotations

from fatwood.nn._module import Module
from fatwood.nn.utils._weight_norm import magnitudes, scaled
from fatwood.nn.utils.parametrize import register_parametrization

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    from fatwood._native import Tensor

    M = TypeVar("M", bound=Module)

__all__ = ["weight_norm"]


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        self.dim = dim

    def forward(self, magnitude: Tensor, direction: Tensor) -> Tensor:
        return scaled(magnitude, direction)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return magnitudes(weight, self.dim), weight


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Stores `name` as its magnitudes, `parametrizations.name.original0`, and its direction, `original1`."""
    return register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
