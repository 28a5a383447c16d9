"""The state of a thread while it runs a method of a wrapped module."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import GeneratorType
from typing import Any

import numpy as np
import torch
import torch.utils.checkpoint

from fatwood import _native
from fatwood._compat.generators import resumed_by
from fatwood._errors import InvalidTypeError
from fatwood._native import Device, DType, Parameter, Tensor, swap_torch_scope, torch_scope
from fatwood._store import warn_caller
from fatwood.torch._wrap.counterparts import counterpart, torch_dtype
from fatwood.torch._wrap.pair import share

_LEFT_ALONE = frozenset({torch.Tensor, torch.nn.Parameter, torch.Size, int, float, bool, str, type(None)})

running: set[Scope] = set()
"""The scopes of all threads."""


@contextmanager
def suspended() -> Iterator[None]:
    """A block in which our functions and tensors are their ordinary selves."""
    outer = swap_torch_scope(None)
    try:
        yield
    finally:
        swap_torch_scope(outer)


def map_nested(convert: Callable[[Any], Any], value: Any, left_alone: frozenset[type] = _LEFT_ALONE) -> Any:
    """Converts what is in nested lists, tuples, dicts and slices. One in which nothing changes is not copied."""
    cls = type(value)
    if cls in left_alone:
        return value
    if cls not in (tuple, list, dict, slice):
        return convert(value)
    items = value.values() if cls is dict else (value.start, value.stop, value.step) if cls is slice else value
    converted = [map_nested(convert, item, left_alone) for item in items]
    if all(new is old for new, old in zip(converted, items, strict=True)):
        return value
    if cls is dict:
        return dict(zip(value, converted, strict=True))
    return slice(*converted) if cls is slice else cls(converted)


class Scope:
    """Lasts for one outermost call of a wrapped module's method. Our native functions call it in their own place."""

    def __init__(self) -> None:
        self.module: Any = None
        """The wrapped module whose method is running."""
        self.device: Any = None
        """Where new tensors go."""
        self._updated: set[int] = set()
        self._trees: list[Any] = []
        self._constants: dict[tuple[int, Any], tuple[Tensor, Any]] = {}

    def __call__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return counterpart(function)(self.device, *self.convert(args), **self.convert(kwargs))

    def convert(self, value: Any) -> Any:
        """`value`, with torch's tensors, dtypes and devices in place of ours and of NumPy's arrays."""
        return map_nested(self._convert_one, value)

    def _convert_one(self, value: Any) -> Any:
        cls = type(value)
        if cls is DType:
            return torch_dtype(value)
        return torch.device(str(value)) if cls is Device else self.adopt(value)

    def adopt(self, value: Any) -> Any:
        """Torch's tensor for a tensor of ours or an array, on the current device. Anything else stays as it is."""
        if not issubclass(type(value), (Tensor, np.ndarray)):
            return value
        # One object for the whole call, so that autograd sees what is done to it in place.
        key = (value._identity if isinstance(value, Tensor) else id(value), self.device)
        if key not in self._constants:
            with suspended():
                self._constants[key] = value, self._share(value)
        return self._constants[key][1]

    def _share(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            (value,) = _native.adopt_arrays((value,))
            if isinstance(value, np.ndarray):
                return value
        for pairs in self._trees:
            if (pair := pairs.by_slot.get(value._identity)) is not None:
                return pair.tensor
        if isinstance(value, Parameter) and value.requires_grad and torch.is_grad_enabled():
            warn_caller(
                f"a Parameter of shape {value.shape} is not registered in the wrapped module, so it gets no gradient; "
                "assign it or its layer to a module, or set its requires_grad to False"
            )
        return share(value.dequantize()).detach().to(self.device)

    def enter(self, module: Any, args: tuple[Any, ...]) -> None:
        """Makes `module` the current one. At first sight, it and all under it catch up with their originals."""
        if id(module) not in self._updated:
            with suspended():
                for one in module._wrap_update_all():
                    self._updated.add(id(one))
                    if one._wrap_link is not None and one._wrap_link.pairs not in self._trees:
                        self._trees.append(one._wrap_link.pairs)
        self.module, self.device = module, module._wrap_device_for(args, self.device)

    def bind(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, made to run in a scope of the current module when torch's backward pass calls it."""
        return bind(self.module, function)

    def checkpoint(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Torch's activation checkpointing, whose second run of `function` gets a scope too."""
        if options.get("use_reentrant") is None:
            options["use_reentrant"] = False
        return torch.utils.checkpoint.checkpoint(self.bind(function), *args, **options)


def run(module: Any, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls `function` as a method of the wrapped `module`, in this thread's scope or else in a new one."""
    if torch.compiler.is_dynamo_compiling():  # It cannot see into our native functions.
        return torch.compiler.disable(run)(module, function, args, kwargs)
    scope = torch_scope()
    if scope is None:
        result = _run_outermost(module, function, args, kwargs)
        if type(result) is GeneratorType:
            return resumed_by(lambda resume, value: run(module, resume, (value,), {}), result)
        return result
    if scope.module is module:
        return function(*args, **kwargs)
    outer = scope.module, scope.device
    try:
        scope.enter(module, args)
        return function(*args, **kwargs)
    finally:
        scope.module, scope.device = outer


def _run_outermost(module: Any, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = Scope()
    scope.enter(module, (*args, *kwargs.values()))

    def adopt_ours(value: Any) -> Any:
        return scope.adopt(value) if issubclass(type(value), Tensor) else value

    try:
        running.add(scope)
        swap_torch_scope(scope)
        kwargs = {name: adopt_ours(value) for name, value in kwargs.items()}
        return map_nested(adopt_ours, function(*map(adopt_ours, args), **kwargs))
    finally:
        swap_torch_scope(None)
        running.discard(scope)


def bind(module: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, made to `run` for `module` wherever it is called."""

    @wraps(function, updated=())
    def bound(*args: Any, **kwargs: Any) -> Any:
        return run(module, function, args, kwargs)

    return bound


def guard_gradient(tensor: Any) -> None:
    """Called before we compute on the memory of a torch tensor that requires grad, which ends its graph."""
    if not torch.is_grad_enabled():
        return
    if torch_scope() is not None:
        raise InvalidTypeError(
            "this call has no torch counterpart, so the wrapped module would lose a gradient in it; "
            "detach() the tensor if that is intended"
        )
    if torch._C._current_graph_task_id() != -1:
        raise InvalidTypeError(
            "torch's backward pass called a fatwood function, which would lose a gradient; "
            "use fatwood.utils.checkpoint instead of torch's, or give that a method of the module"
        )
    if running and tensor.grad_fn is not None:
        warn_caller(
            "a fatwood function on another thread than a wrapped module's forward gets no gradient; "
            "have the thread call a method of the module, or detach() the tensor"
        )
