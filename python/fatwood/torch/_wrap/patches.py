"""Makes our tensors, dtypes and devices act as torch's on a thread that is in a scope.

The patches are applied when a module is first wrapped, so a program that wraps none pays nothing for them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from types import GetSetDescriptorType, ModuleType
from typing import Any

import torch

import fatwood
from fatwood import _native
from fatwood._native import Buffer, Device, DType, Parameter, Switch, Tensor, torch_scope
from fatwood.torch._wrap.counterparts import torch_dtype
from fatwood.torch._wrap.scope import guard_gradient

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
_OPERATORS = {f"__{form}{name}__" for name in _ARITHMETIC for form in ("", "r", "i")} | {
    f"__{name}__" for name in "neg pos abs invert eq ne lt le gt ge getitem setitem".split()
}
# These describe or set up the tensor itself, and compute nothing.
_NOT_ROUTED = frozenset(
    "data data_ptr dim dtype element_size is_contiguous is_floating_point is_quantized nbytes ndim numel numpy "
    "requires_grad requires_grad_ shape size stride".split()
)


@cache
def apply() -> None:
    _native.set_gradient_guard(guard_gradient)
    for name, ours in list(vars(Tensor).items()):
        if name in _OPERATORS or not (name.startswith("_") or name in _NOT_ROUTED):
            if isinstance(ours, GetSetDescriptorType) and hasattr(torch.Tensor, name):
                setattr(Tensor, name, Switch(ours, _attribute(name)))
            elif hasattr(torch.Tensor, name):
                setattr(Tensor, name, Switch(ours, _method(name)))
    for cls in (Tensor, DType, Device):
        cls.__torch_function__ = Switch(None, classmethod(_torch_function))  # type: ignore[union-attr]
    for tensor_class in (Tensor, Parameter, Buffer):
        _native.set_metaclass(tensor_class, _TensorClass)
    dtypes = {name: _dtype(value) for name, value in vars(fatwood).items() if isinstance(value, DType)}
    formats = {
        name: _switched(ours, theirs)
        for name, ours in vars(fatwood).items()
        if isinstance(theirs := vars(torch).get(name), torch.memory_format)
    }
    fatwood.__class__ = type("module", (ModuleType,), dtypes | formats)


def _method(name: str) -> Callable[..., Any]:
    def method(self: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        scope = torch_scope()
        if name == "dequantize":  # Converting has done that, and torch's method has no gradient.
            return scope.adopt(self)
        return getattr(scope.adopt(self), name)(*scope.convert(args), **scope.convert(kwargs))

    return method


def _attribute(name: str) -> property:
    return property(lambda self: getattr(torch_scope().adopt(self), name))


def _torch_function(cls: type, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
    """Torch calls this when one of its functions or methods meets an object of ours."""
    scope = torch_scope()
    converted = scope.convert((args, kwargs or {}))
    if converted[0] is args and (not kwargs or converted[1] is kwargs):
        return NotImplemented
    return function(*converted[0], **converted[1])


def _dtype(ours: DType) -> property:
    """`fatwood.float32` is torch's in a scope, so that `x.dtype is fatwood.float32` holds there too."""
    return _switched(ours, torch_dtype(ours) if hasattr(torch, str(ours)) else ours)


def _switched(ours: object, theirs: object) -> property:
    return property(lambda _: ours if torch_scope() is None else theirs)


class _TensorClass(type):
    def __instancecheck__(cls, instance: object) -> bool:
        if type.__instancecheck__(cls, instance):
            return True
        if torch_scope() is None or not isinstance(instance, torch.Tensor):
            return False
        if cls is Parameter:
            return isinstance(instance, torch.nn.Parameter)
        if cls is Buffer:
            return any(instance is buffer for buffer in torch_scope().module.buffers())
        return cls is Tensor
