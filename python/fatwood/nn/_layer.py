"""The base class and helpers of the built-in layers."""

from __future__ import annotations

from fatwood._errors import InvalidValueError
from fatwood.nn._module import Module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import ClassVar

    from fatwood._native import Tensor


class Layer(Module):
    """A module whose `repr` shows the attributes that `_repr_fields` names."""

    _repr_fields: ClassVar[tuple[str, ...]] = ()

    def extra_repr(self) -> str:
        values = {name: getattr(self, name) for name in self._repr_fields}
        if "bias" in values:
            values["bias"] = values["bias"] is not None and values["bias"] is not False
        return ", ".join(f"{name}={value!r}" for name, value in values.items())


def as_tuple(value: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(value) if hasattr(value, "__len__") else (value,)  # type: ignore[arg-type]


def for_each_dimension(name: str, value: int | Sequence[int], dims: int) -> tuple[int, ...]:
    values = as_tuple(value)
    if len(values) not in (1, dims):
        raise InvalidValueError(f"{name} must be one integer or {dims}, not {value!r}")
    return values * (dims // len(values))


def init_bound(fan_in: int) -> float:
    """The bound of the uniform distribution that PyTorch draws a layer's initial weights from."""
    return float(fan_in**-0.5) if fan_in > 0 else 0.0


def redraw(fan_in: int, *tensors: Tensor | None) -> None:
    """Fills the tensors in place from that uniform distribution."""
    from fatwood.nn import init

    for tensor in tensors:
        if tensor is not None:
            init.uniform_(tensor, -init_bound(fan_in), init_bound(fan_in))


def refill(value: float, *tensors: Tensor | None) -> None:
    """Fills the tensors in place with `value`."""
    from fatwood.nn import init

    for tensor in tensors:
        if tensor is not None:
            init.constant_(tensor, value)


def dense(tensor: Tensor) -> Tensor:
    """`tensor`, dequantized only if it must be: in a wrapped module that would be torch's method, with no gradient."""
    return tensor.dequantize() if tensor.is_quantized else tensor
