"""Derives a wrapped module's class, which has the original's methods on top of torch's base classes."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from types import FunctionType, new_class
from typing import Any

import torch

from fatwood.torch._wrap.scope import bind, run

_SPECIAL_METHODS_IN_SCOPE = ("__call__", "__getitem__", "__iter__")


class _Front:
    """Comes before the original's class, to undo what would break a derived class or a torch module."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init_subclass__(cls) -> None:
        """The original's own may register each subclass, or ask for arguments."""


def derive(original: type, base: type) -> type:
    """A subclass of both. `super()` works in the original's methods, and from its topmost class leads to `base`."""
    bases = (_Front, base) if issubclass(base, original) else (_Front, original, base)
    namespace: dict[str, Any] = {"__module__": "fatwood.torch", "__doc__": original.__doc__, "_wraps": original}
    namespace["__reduce_ex__"] = base.__reduce_ex__
    derived = new_class(original.__name__, bases, exec_body=lambda body: body.update(namespace))
    seen = set(vars(derived))
    for cls in derived.__mro__[1:]:
        for name, attribute in vars(cls).items():
            is_own = cls in original.__mro__ and cls not in base.__mro__ and name not in seen
            may_compute = not name.startswith("__") or name in _SPECIAL_METHODS_IN_SCOPE
            if is_own and may_compute and (scoped := _in_scope(attribute, derived)) is not None:
                setattr(derived, name, scoped)
        seen.update(vars(cls))
    return derived


def _in_scope(attribute: Any, derived: type) -> object:
    if isinstance(attribute, FunctionType):
        return _method(attribute, derived)
    if isinstance(attribute, property):
        return attribute.fget and attribute.getter(_method(attribute.fget, derived))
    is_method_like = hasattr(type(attribute), "__get__") and not hasattr(type(attribute), "__set__")
    return _Descriptor(attribute) if is_method_like else None


def _method(function: Callable[..., Any], derived: type) -> Callable[..., Any]:
    @wraps(function)
    def method(*args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], derived):
            return run(args[0], function, args, kwargs)
        return function(*args, **kwargs)

    return method


class _Descriptor:
    """For static and class methods, cached properties and the like."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self._inner.__get__(None, owner)
        value = run(instance, self._inner.__get__, (instance, owner), {})
        return bind(instance, value) if callable(value) and not isinstance(value, torch.nn.Module | type) else value


class Unshadowed:
    """Lets a member be found although the class has an attribute of its name. Torch looks in the class first."""

    def __init__(self, cls: type, name: str) -> None:
        self._cls, self._name, self._own = cls, name, vars(cls).get(name)

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is not None:
            for members in (instance._parameters, instance._buffers, instance._modules):
                if self._name in members:
                    return members[self._name]
        if self._own is not None:
            return self._own.__get__(instance, owner)
        return getattr(super(self._cls, owner if instance is None else instance), self._name)
