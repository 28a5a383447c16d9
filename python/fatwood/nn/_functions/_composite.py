"""What makes a composition of operations behave as one of torch's functions."""

from __future__ import annotations

from functools import wraps

from fatwood._compat import loaded_torch
from fatwood._native import Tensor, adopt_arrays, torch_scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Tensor])


def composite(function: Function) -> Function:
    """Lets `function` take NumPy arrays, and round only once in half precision.

    Given a torch tensor it calls torch's function of the same name, since the gradient of a composition can be wrong
    where its parts have kinks.
    """

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        values = adopt_arrays((*args, *kwargs.values()))

        def run(target: Callable[..., Any], convert: Callable[[Tensor], Any]) -> Any:
            given = [convert(value) if _is_ours(value) else value for value in values]
            return target(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))

        torch = loaded_torch()
        if (scope := torch_scope()) is not None:
            return run(getattr(torch.nn.functional, function.__name__), scope.adopt)
        if torch is not None and any(isinstance(value, torch.Tensor) for value in values):
            return run(getattr(torch.nn.functional, function.__name__), lambda tensor: tensor.detach().torch())
        dtypes = {value.dtype for value in values if _is_ours(value) and value.is_floating_point()}
        if len(dtypes) == 1 and (dtype := dtypes.pop()).itemsize == 2:
            return run(function, lambda tensor: tensor.float() if tensor.is_floating_point() else tensor).to(dtype)
        return run(function, lambda tensor: tensor)

    return call  # type: ignore[return-value]


def _is_ours(value: object) -> bool:
    # Under `fatwood.torch.wrap`, `isinstance` accepts torch's tensors too.
    return Tensor in type(value).__mro__
