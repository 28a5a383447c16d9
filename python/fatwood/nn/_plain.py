"""Identity, Flatten and Dropout."""

from __future__ import annotations

from fatwood._errors import InvalidValueError
from fatwood._native.ops import flatten
from fatwood.nn import functional as F
from fatwood.nn._layer import Layer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, ClassVar

    from fatwood._native import Tensor
    from fatwood._typing import TensorLike


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Layer):
    """Merges the dimensions from `start_dim` to `end_dim`."""

    _repr_fields = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: TensorLike) -> Tensor:
        return flatten(input, self.start_dim, self.end_dim)


class _Dropout(Layer):
    _repr_fields = ("p", "inplace")
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise InvalidValueError(f"the probability of dropping an element must be from 0 to 1, not {p}")
        self.p, self.inplace = p, inplace

    def forward(self, input: TensorLike) -> Tensor:
        return type(self)._function(input, self.p, self.training, self.inplace)


class Dropout(_Dropout):
    """In training mode, zeroes each element with probability `p` and scales the others up to keep the mean."""

    _function = F.dropout
