"""Padding. `padding` is one amount for all sides, or those before and after each dimension, the last first."""

from __future__ import annotations

from fatwood._errors import InvalidValueError
from fatwood.nn import functional as F
from fatwood.nn._layer import Layer, as_tuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import ClassVar

    from fatwood._native import Tensor
    from fatwood._typing import Sizes, TensorLike


class _Pad(Layer):
    _repr_fields: ClassVar[tuple[str, ...]] = ("padding",)
    _dims: ClassVar[int]
    _mode: ClassVar[str]
    value: float | None = None

    def __init__(self, padding: Sizes) -> None:
        self.padding = as_tuple(padding) * (1 if hasattr(padding, "__len__") else 2 * self._dims)

    def forward(self, input: TensorLike) -> Tensor:
        dims = len(self.padding) // 2
        if self._mode != "constant" and input.ndim - dims not in (1, 2):
            ranks = f"{dims + 1} or {dims + 2}"
            raise InvalidValueError(f"{type(self).__name__} takes {ranks} dimensions, not shape {list(input.shape)}")
        return F.pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    _repr_fields = ("padding", "value")
    _mode = "constant"

    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad1d(_ConstantPad):
    """Pads the last dimension with `value`."""

    _dims = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two dimensions with `value`."""

    _dims = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three dimensions with `value`."""

    _dims = 3


class ZeroPad1d(_Pad):
    """Pads the last dimension with zeros."""

    _dims, _mode, value = 1, "constant", 0.0


class ZeroPad2d(_Pad):
    """Pads the last two dimensions with zeros."""

    _dims, _mode, value = 2, "constant", 0.0


class ZeroPad3d(_Pad):
    """Pads the last three dimensions with zeros."""

    _dims, _mode, value = 3, "constant", 0.0


class ReflectionPad1d(_Pad):
    """Pads the last dimension with the elements next to each edge, mirrored."""

    _dims, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two dimensions with the elements next to each edge, mirrored."""

    _dims, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three dimensions with the elements next to each edge, mirrored."""

    _dims, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last dimension with copies of the element at each edge."""

    _dims, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two dimensions with copies of the element at each edge."""

    _dims, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three dimensions with copies of the element at each edge."""

    _dims, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads the last dimension with the elements at the opposite edge."""

    _dims, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two dimensions with the elements at the opposite edge."""

    _dims, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads the last three dimensions with the elements at the opposite edge."""

    _dims, _mode = 3, "circular"
