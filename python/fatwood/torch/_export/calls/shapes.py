"""Finds which dimensions of a method's arguments vary: by its examples, and by `dynamic_shapes`."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from fatwood._errors import InvalidTypeError, InvalidValueError
from fatwood.torch._export import nested
from fatwood.torch._export.calls.examples import Arguments, Method

Dimension = tuple[nested.Path, int | None]
"""The path of a tensor among the arguments, and one of its axes. An integer argument has no axis."""


class Declared(NamedTuple):
    """A dimension that `dynamic_shapes` calls variable."""

    name: str | None
    least: int = 0
    most: int = sys.maxsize


def structure(flat: Any) -> tuple[Any, ...]:
    """All that tells a flattened argument from another, but for sizes and values."""

    def kind(leaf: Any) -> object:
        if isinstance(leaf, torch.Tensor):
            return leaf.dtype, leaf.ndim
        if nested.children(leaf) is not None:
            return isinstance(leaf, dict)
        return leaf.__class__ if nested.is_number(leaf) else repr(leaf)

    return tuple((path, kind(leaf)) for path, leaf in nested.walk(flat))


class Shapes:
    """The dimensions of one method's arguments."""

    def __init__(self, method: Method, dynamic_shapes: object, counters: Collection[str]) -> None:
        self.method, self.counters = method, counters
        self.reads_order = False
        """Whether the order of the keys in a dict matters to the method."""
        self.declared: dict[Dimension, Declared] = {}
        for key, spec in _by_parameter(method, dynamic_shapes).items():
            for example in method.examples:
                paths = {id(leaf): path for path, leaf in nested.walk(example)}
                for tensor, axis, declared in _declarations(key, self.flat(example, key), spec):
                    self.declared[paths[id(tensor)], axis] = declared
        seen: dict[Dimension, set[int]] = {}
        for example in method.examples:
            for dimension, size in self.sizes(example).items():
                seen.setdefault(dimension, set()).add(size)
        self.seen = seen
        self.variable = {dimension for dimension, sizes in seen.items() if len(sizes) > 1} | set(self.declared)
        self.optional = {item.name for item in method.parameters if len(self.structures(item.name)) > 1}
        """The arguments that differ in more than sizes, such as a cache. They have too few examples to fix a size."""

    def flat(self, arguments: Arguments, key: str) -> Any:
        return nested.flattened(arguments.get(key), self.counters)

    def structures(self, key: str) -> list[tuple[Any, ...]]:
        return list(dict.fromkeys(structure(self.flat(example, key)) for example in self.method.examples))

    def is_traced_number(self, path: nested.Path, leaf: object) -> bool:
        return nested.is_number(leaf) and (not nested.is_inside_opaque(path) or path[-1] in self.counters)

    def sizes(self, arguments: Arguments) -> dict[Dimension, int]:
        sizes: dict[Dimension, int] = {}
        for path, leaf in nested.walk(arguments):
            if isinstance(leaf, torch.Tensor):
                sizes |= {(path, axis): size for axis, size in enumerate(leaf.shape)}
            elif type(leaf) is int and self.is_traced_number(path, leaf):
                sizes[path, None] = leaf
        return sizes

    def is_fixed(self, dimension: Dimension) -> bool:
        return dimension not in self.variable and dimension[0][0] not in self.optional


def describe(dimension: Dimension) -> str:
    (key, *rest), axis = dimension
    path = key + "".join(f".{part}" if isinstance(part, nested.Attribute) else f"[{part!r}]" for part in rest)
    return str(path) if axis is None else f"dimension {axis} of {path}"


def _by_parameter(method: Method, dynamic_shapes: object) -> dict[str, Any]:
    names = [item.name for item in method.parameters]
    if dynamic_shapes is None:
        return {}
    if isinstance(dynamic_shapes, list | tuple):
        if len(dynamic_shapes) == 1 < len(names) and names[0] == "arg_0":
            dynamic_shapes = dynamic_shapes[0]  # Torch nests the entries for `*args`.
        elif names == ["arg_0"] and isinstance(dynamic_shapes[0], tuple) and isinstance(dynamic_shapes[0][0], dict):
            dynamic_shapes = dynamic_shapes[0]
        if len(dynamic_shapes) != len(names):
            raise InvalidValueError(f"dynamic_shapes needs an entry for each of {', '.join(names)}")
        return dict(zip(names, dynamic_shapes, strict=True))
    if not isinstance(dynamic_shapes, Mapping):
        raise InvalidTypeError(
            'dynamic_shapes maps arguments to their variable dimensions, as {"x": {0: "batch"}} does'
        )
    if unknown := [key for key in dynamic_shapes if key not in names]:
        raise InvalidValueError(f"dynamic_shapes names {unknown[0]!r}, but {method.name}() is given {', '.join(names)}")
    return dict(dynamic_shapes)


def _declarations(key: str, flat: Any, spec: Any) -> Iterator[tuple[Any, int, Declared]]:
    """Each tensor's variable axes. An entry follows its argument's nesting, or one dict of axes serves it all."""
    entries = nested.children(spec) if isinstance(spec, list | tuple | dict) else None
    if spec is None or not nested.tensors(flat):
        return
    if entries is None:
        raise InvalidTypeError(f'the entry for {key} in dynamic_shapes is a dict such as {{0: "batch"}}, not {spec!r}')
    if isinstance(flat, torch.Tensor):
        for axis, dim in entries.items():
            if not isinstance(axis, int) or not -flat.ndim <= axis < flat.ndim:
                raise InvalidValueError(f"dynamic_shapes names dimension {axis!r} of {key}, which has {flat.ndim}")
            if declared := _declared(dim):
                yield flat, axis % flat.ndim, declared
        return
    is_shared = isinstance(spec, dict) and all(isinstance(axis, int) for axis in spec)
    for position, child in (nested.children(flat) or {}).items():
        yield from _declarations(key, child, spec if is_shared else entries.get(position))


def _declared(dim: Any) -> Declared | None:
    """Reads a name, or one of `torch.export`'s dimensions."""
    if dim is None or type(dim) is int or dim is False or dim == torch.export.Dim.STATIC:
        return None
    bounds = {key: bound for key in ("min", "max") if isinstance(bound := getattr(dim, key, None), int)}
    name = dim if isinstance(dim, str) else getattr(dim, "__name__", None)
    return Declared(name, bounds.get("min", 0), bounds.get("max", sys.maxsize))
