"""The plain attributes of a wrapped module: whatever is not a parameter, a buffer or a child."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import torch

from fatwood import nn
from fatwood._errors import InvalidTypeError
from fatwood._native import Buffer, Parameter, Tensor
from fatwood._store import warn_caller
from fatwood.torch._wrap.link import Pairs
from fatwood.torch._wrap.pair import share
from fatwood.torch._wrap.scope import map_nested

_TORCH_ATTRIBUTES = frozenset(vars(torch.nn.Module())) - {"training"}
LINK_ATTRIBUTES = ("_wrap_original", "_wrap_link", "_wrap_wrapper")


def copy_attributes(wrapped: Any, wrapped_by_id: Mapping[int, Any], pairs: Pairs) -> None:
    """Gives a wrapped module the plain attributes of its original."""
    original = wrapped._wrap_linked_original()
    for name, value in vars(original).items():
        if name != "_roles" and name not in original._roles:
            label = f"{type(original).__name__}.{name}"
            if name in _TORCH_ATTRIBUTES or name in LINK_ATTRIBUTES:
                raise InvalidTypeError(f"a wrapped module needs the name of {label} itself")
            wrapped.__dict__[name] = _Translation(label, wrapped_by_id, pairs)(value)


def move_attributes(wrapped: Any, device: Any) -> None:
    """Moves the attributes' tensors from the module's last device. They keep their dtypes, as in fatwood's `to`."""
    old, attributes = wrapped._wrap_device, wrapped.__dict__

    def move(one: Any) -> Any:
        return one.to(device) if isinstance(one, torch.Tensor) and one.device == old and not one.is_meta else one

    if device != old:
        for name in attributes.keys() - _TORCH_ATTRIBUTES:
            attributes[name] = map_nested(move, attributes[name], left_alone=frozenset({torch.nn.Parameter}))
        attributes["_wrap_device"] = device


class _Translation:
    """Makes one attribute of an original refer to the wrapped tree instead."""

    def __init__(self, label: str, wrapped_by_id: Mapping[int, Any], pairs: Pairs) -> None:
        self._label, self._wrapped, self._pairs = label, wrapped_by_id, pairs

    def __call__(self, value: Any) -> Any:
        return map_nested(self._one, value)

    def _one(self, value: Any) -> Any:
        if isinstance(value, nn.Module):
            return self._wrapped.get(id(value), value)
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, MethodType) and (owner := self._wrapped.get(id(value.__self__))) is not None:
            scoped: Any = getattr(type(owner), value.__name__, None)
            is_of_class = getattr(scoped, "__wrapped__", None) is value.__func__
            return MethodType(scoped if is_of_class else value.__func__, owner)
        if type(value) is partial:
            return partial(self(value.func), *self(value.args), **self(value.keywords))
        return self._closure(value) if isinstance(value, FunctionType) else value

    def _tensor(self, tensor: Tensor) -> Any:
        # The scope finds the current tensor for a member, and warns of a parameter that is none.
        if isinstance(tensor, Parameter | Buffer):
            return tensor
        with torch.inference_mode(False):
            shared = share(tensor.dequantize()).detach()
        trained = (pair.tensor for pair in self._pairs.by_slot.values() if pair.tensor.requires_grad)
        if any(0 <= shared.data_ptr() - one.data_ptr() < one.nbytes for one in trained):
            warn_caller(f"{self._label} is a view of a parameter, and passes it no gradient; take the view in forward")
        return shared

    def _closure(self, function: FunctionType) -> FunctionType:
        """A lambda made in `__init__` would otherwise see the original's mode."""
        old = function.__closure__ or ()
        cells = list(old)
        for index, cell in enumerate(old):
            with suppress(ValueError):  # The variable has no value yet.
                if (wrapped := self._wrapped.get(id(cell.cell_contents))) is not None:
                    cells[index] = CellType(wrapped)
        if all(one is other for one, other in zip(cells, old, strict=True)):
            return function
        copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, tuple(cells))
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy
