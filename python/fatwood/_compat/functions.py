"""Small functions at the top of torch's namespace."""

from __future__ import annotations

from fatwood._native import Device, DType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeVar

    from fatwood._native import Tensor

    T = TypeVar("T")


def unchanged(value: T, /) -> T:
    return value


def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is float64, float32, float16 or bfloat16."""
    return input.is_floating_point()


def get_default_dtype() -> DType:
    """float32, always."""
    return DType("float32")


def get_default_device() -> Device:
    """The CPU, always."""
    return Device("cpu")


def compile(model: Any = None, **options: Any) -> Any:
    """Returns `model` as it is, or without one a decorator that does. The options only tune torch's compiler."""
    return unchanged if model is None else model


def _assert(condition: object, message: str) -> None:
    """Like `assert`, but `python -O` keeps it."""
    if not condition:
        raise AssertionError(message)
