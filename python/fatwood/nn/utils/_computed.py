"""Attributes of one module that are computed each time they are read.

A property belongs to a class, so such a module gets a subclass of its own class. Other modules pay nothing.
"""

from __future__ import annotations

from functools import cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from fatwood.nn._module import Module

    # Called as `compute(module, name)`. Pickle stores it, so it is a function at the top of a module.
    Compute = Callable[[Any, str], Any]
    Computed = tuple[tuple[str, Compute], ...]


def computed(module: Module) -> dict[str, Compute]:
    """The module's computed attributes."""
    return dict(vars(type(module)).get("_computed", ()))


def set_computed(module: Module, name: str, compute: Compute | None) -> None:
    """Makes `name` a computed attribute, or with None an ordinary one again."""
    old = computed(module)
    base = type(module).__bases__[0] if old else type(module)
    new = tuple((key, function) for key, function in {**old, name: compute}.items() if function is not None)
    object.__setattr__(module, "__class__", _subclass(base, new) if new else base)


@cache
def _subclass(base: type, attributes: Computed) -> type:
    def reduce(self: Module, protocol: int) -> tuple[object, ...]:
        return _restore, (base, attributes), self.__getstate__()

    members = {name: _property(name, compute) for name, compute in attributes}
    same = {key: getattr(base, key) for key in ("__module__", "__qualname__", "__doc__")}
    return type(base.__name__, (base,), {**members, **same, "_computed": attributes, "__reduce_ex__": reduce})


def _property(name: str, compute: Compute) -> property:
    def refuse(module: Module, value: object) -> None:
        raise AttributeError(f"{type(module).__name__}.{name} is computed from other tensors, so set those instead")

    return property(lambda module: compute(module, name), refuse)


def _restore(base: type, attributes: Computed) -> object:
    cls: Any = _subclass(base, attributes)
    return cls.__new__(cls)
