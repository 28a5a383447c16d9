"""Walks, copies and flattens what models take and give: containers, dataclasses, and objects such as caches."""

from __future__ import annotations

import copy
import dataclasses
import enum
import types
from collections.abc import Callable, Collection, Iterator, MutableMapping
from typing import Any

import torch

Path = tuple[Any, ...]

_DEEPEST = 12


class Attribute(str):
    """A key in a path that names an attribute, not an item."""


class Field(Attribute):
    """An attribute of a dataclass."""


def is_opaque(obj: object) -> bool:
    """Whether it is an object of some class of the model's, which the exported package cannot have."""
    if callable(obj) or isinstance(obj, torch.Tensor | torch.SymInt | torch.SymFloat | enum.Enum | types.ModuleType):
        return False
    return hasattr(obj, "__dict__") and not isinstance(obj, list | tuple | MutableMapping | str) and not _is_record(obj)


def _is_record(obj: object) -> bool:
    return dataclasses.is_dataclass(type(obj)) and not isinstance(obj, torch.nn.Module)


def children(obj: Any) -> dict[Any, Any] | None:
    """What a container holds, by key. A leaf gives None."""
    if isinstance(obj, list | tuple):
        return dict(enumerate(obj))
    if isinstance(obj, MutableMapping):
        return dict(obj.items())
    if _is_record(obj):
        return {Field(field.name): getattr(obj, field.name, None) for field in dataclasses.fields(obj)}
    return {Attribute(key): value for key, value in vars(obj).items()} if is_opaque(obj) else None


def walk(obj: object, path: Path = (), within: tuple[int, ...] = ()) -> Iterator[tuple[Path, Any]]:
    """The object and all that it holds, each with its path."""
    yield path, obj
    if id(obj) not in within and len(within) < _DEEPEST:
        for key, child in (children(obj) or {}).items():
            yield from walk(child, (*path, key), (*within, id(obj)))


def tensors(obj: object) -> list[Any]:
    return [leaf for _, leaf in walk(obj) if isinstance(leaf, torch.Tensor)]


def dicts(obj: object) -> dict[Path, Any]:
    """The dicts that have several keys, by their paths. Those in an opaque object are its own affair."""
    found = {path: item for path, item in walk(obj) if isinstance(item, dict) and not is_inside_opaque(path)}
    return {path: item for path, item in found.items() if len(item) > 1 and not isinstance(item, Record)}


def fields_of(obj: object) -> tuple[str, ...]:
    """The names of a named tuple's items, or nothing."""
    return tuple(getattr(obj, "__match_args__", ())) if isinstance(obj, tuple) else ()


def rebuilt(obj: Any, change: Callable[[Path, Any], Any], path: Path = (), within: tuple[int, ...] = ()) -> Any:
    """A copy of the containers, with `change(path, leaf)` in place of each leaf."""
    items = children(obj)
    if items is None:
        return change(path, obj)
    if id(obj) in within or len(within) >= _DEEPEST:
        return obj
    items = {key: rebuilt(child, change, (*path, key), (*within, id(obj))) for key, child in items.items()}
    if isinstance(obj, tuple):
        return like(obj, list(items.values()))
    result = copy.copy(obj)
    for key, value in items.items():
        if isinstance(key, Attribute):
            object.__setattr__(result, key, value)
        else:
            result[key] = value
    return result


class Record(dict[str, Any]):
    """The flat form of a dataclass, or of a dict whose items are attributes too."""


def flattened(obj: Any, counters: Collection[str]) -> Any:
    """The form that the exported package takes or gives in place of `obj`: tuples, lists and dicts.

    An opaque object becomes its tensors, and those of its integers that `counters` names, nested as it has them. So a
    key-value cache becomes a list of pairs, and an empty one None.
    """
    if is_opaque(obj):
        return _state(obj, counters, (), ())
    items = children(obj)
    if items is None:
        return obj
    items = {key: flattened(child, counters) for key, child in items.items()}
    if isinstance(obj, list):
        return list(items.values())
    if isinstance(obj, tuple):
        return like(obj, list(items.values()))
    return Record({str(key): value for key, value in items.items()}) if _is_record(obj) else items


def like(original: Any, items: list[Any]) -> Any:
    """A list or a tuple of the same type as `original`."""
    return original._make(items) if hasattr(original, "_make") else type(original)(items)


def _state(obj: Any, counters: Collection[str], path: Path, within: tuple[int, ...]) -> Any:
    items = children(obj)
    if items is None or id(obj) in within:
        return obj if isinstance(obj, torch.Tensor) or (is_number(obj) and path[-1] in counters) else None
    if not tensors(obj):
        return None
    states = [_state(child, counters, (*path, key), (*within, id(obj))) for key, child in items.items()]
    if isinstance(obj, list):
        return states
    kept = tuple(state for state in states if state is not None)
    return kept[0] if len(kept) == 1 else kept


def is_number(obj: object) -> bool:
    return isinstance(obj, int | float) and not isinstance(obj, bool | enum.Enum)


def is_inside_opaque(path: Path) -> bool:
    return any(type(key) is Attribute for key in path)
