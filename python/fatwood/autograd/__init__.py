"""Custom functions, as model files define them. Only torch calls their `backward`, under `fatwood.torch.wrap`."""

from __future__ import annotations

from functools import cache

from fatwood._compat import loaded_torch
from fatwood._native import torch_scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from fatwood._native import Tensor

__all__ = ["Function", "Variable"]


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """The wrapper of older model files: a tensor over the memory of `data`."""
    return data.detach().requires_grad_(requires_grad)


class _Context:
    """Takes what a `forward` leaves for a backward pass that will not come."""

    def __init__(self, inputs: int) -> None:
        self.needs_input_grad = (False,) * inputs

    def save_for_backward(self, *tensors: object) -> None:
        pass

    mark_dirty = mark_non_differentiable = save_for_forward = set_materialize_grads = save_for_backward


class Function:
    """A function with a gradient of its own. Define the static methods `forward` and `backward`, and call `apply`."""

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Computes the result. It gets a context first, unless the class defines `setup_context`."""
        raise NotImplementedError("a Function must define forward()")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        """Saves in `ctx` what `backward` needs."""

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Gives a gradient for each input."""
        raise NotImplementedError("a Function must define backward() to be trained through")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Calls `forward`. On torch's tensors, it also records `backward` as the gradient."""
        torch = loaded_torch()
        if torch is not None and any(isinstance(value, torch.Tensor) for value in args):
            return _in_torch(cls, torch).apply(*args)  # type: ignore[arg-type]
        return _forward(cls, _Context(len(args)), args)


def _forward(cls: type[Function], ctx: object, args: tuple[Any, ...]) -> Any:
    if cls.setup_context is Function.setup_context:
        return cls.forward(ctx, *args)
    output = cls.forward(*args)
    cls.setup_context(ctx, args, output)
    return output


@cache
def _in_torch(cls: type[Function], torch: Any) -> Any:
    def forward(ctx: Any, *args: Any) -> Any:
        scope = torch_scope()
        ctx._backward = cls.backward if scope is None else scope.bind(cls.backward)
        return _forward(cls, ctx, args)

    def backward(ctx: Any, *gradients: Any) -> Any:
        return ctx._backward(ctx, *gradients)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(cls.__name__, (torch.autograd.Function,), methods)
