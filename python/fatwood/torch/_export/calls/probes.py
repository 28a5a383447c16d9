"""Derives calls at other sizes from the examples, to find more of the model's branches and to check the package."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from fatwood.torch._export import nested
from fatwood.torch._export.calls.examples import Arguments
from fatwood.torch._export.calls.shapes import Declared, Dimension, Shapes, structure


class Symbol(NamedTuple):
    """Dimensions that are equal in every example, and so change together."""

    sizes: tuple[int, ...]
    name: str | None


class Probe(NamedTuple):
    arguments: Arguments
    changed: set[Dimension]
    """The variable dimensions at a size that no example has."""
    is_edge: bool
    """Whether it is worth a try even when its dimensions have been checked: code often branches on odd sizes and 1."""


def _resized(arguments: Arguments, sizes: dict[Dimension, int]) -> Arguments:
    """Repeats or cuts the values of each tensor, which keeps ids in range and masks meaningful."""

    def resize(path: nested.Path, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return sizes.get((path, None), leaf)
        for axis, size in enumerate(leaf.shape):
            wanted = sizes.get((path, axis), size)
            if wanted != size and size:
                leaf = leaf.index_select(axis, torch.arange(wanted) % size)
        return leaf

    return nested.rebuilt(arguments, resize)  # type: ignore[no-any-return]


class _Family:
    """Examples that differ only in sizes and values."""

    def __init__(self, shapes: Shapes, examples: list[Arguments]) -> None:
        self.shapes, self.base = shapes, examples[-1]
        measured = [shapes.sizes(example) for example in examples]
        self.symbols: dict[Symbol, list[Dimension]] = {}
        loose: dict[Symbol, list[Dimension]] = {}
        for dimension in measured[-1]:
            sizes = tuple(each.get(dimension, measured[-1][dimension]) for each in measured)
            declared = shapes.declared.get(dimension) if len(set(sizes)) == 1 else None
            symbol = Symbol(sizes, declared and declared.name)
            if dimension in shapes.variable:
                self.symbols.setdefault(symbol, []).append(dimension)
            if dimension[1] is None or dimension[0][0] in shapes.optional:
                loose.setdefault(symbol, []).append(dimension)
        # The length of a mask is that of the new tokens plus that of the cache.
        self.sums: dict[Symbol, tuple[Symbol, Symbol]] = {}
        for total, new, past in itertools.product(list(self.symbols), list(self.symbols), loose):
            is_sum = all(a == b + c for a, b, c in zip(total.sizes, new.sizes, past.sizes, strict=True))
            if is_sum and total not in loose and total != new and new != past:
                self.sums.setdefault(total, (new, past))
        for symbol, dimensions in loose.items():
            if symbol in self.symbols or any(symbol in terms for terms in self.sums.values()):
                self.symbols[symbol] = list(dict.fromkeys(self.symbols.get(symbol, []) + dimensions))

    def choices(self) -> Iterator[tuple[dict[Symbol, int], bool]]:
        """Sizes to try, best first. A step along the line through two examples keeps multiples and sums as they are."""
        free = [symbol for symbol in self.symbols if symbol not in self.sums]
        yield {s: 2 * s.sizes[-1] - s.sizes[0] if len(set(s.sizes)) > 1 else 2 * s.sizes[0] for s in free}, False
        yield {s: 2 * s.sizes[0] - s.sizes[-1] if len(set(s.sizes)) > 1 else s.sizes[0] // 2 for s in free}, False
        for symbol in free:
            least, most = min(symbol.sizes), max(symbol.sizes)
            for size in (2 * most - least, (least + most) // 2, 2 * most, most + 1, least // 2, least - 1):
                yield {symbol: size}, False
        axes = [symbol for symbol in free if any(axis is not None for _, axis in self.symbols[symbol])]
        for group in [*([symbol] for symbol in axes), axes]:
            yield dict.fromkeys(group, 1), True
            yield {symbol: max(symbol.sizes) + 1 for symbol in group}, True

    def probes(self) -> Iterator[Probe]:
        tried = {tuple(sizes) for sizes in zip(*(symbol.sizes for symbol in self.symbols), strict=True)}
        for choice, is_edge in self.choices():
            chosen = {symbol: choice.get(symbol, symbol.sizes[-1]) for symbol in self.symbols}
            chosen |= {total: chosen[new] + chosen[past] for total, (new, past) in self.sums.items()}
            sizes = {dimension: size for symbol, size in chosen.items() for dimension in self.symbols[symbol]}
            if tuple(chosen.values()) in tried or not all(self._allows(*item) for item in sizes.items()):
                continue
            if is_edge:
                tried.add(tuple(chosen.values()))
            changed = {dimension for dimension, size in sizes.items() if size not in self.shapes.seen[dimension]}
            yield Probe(_resized(self.base, sizes), changed & self.shapes.variable, is_edge)

    def _allows(self, dimension: Dimension, size: int) -> bool:
        declared = self.shapes.declared.get(dimension, Declared(None))
        return size in self.shapes.seen[dimension] or max(declared.least, 1) <= size <= declared.most


def probes(shapes: Shapes) -> Iterator[Probe]:
    families: dict[tuple[Any, ...], list[Arguments]] = {}
    for example in shapes.method.examples:
        key = tuple(structure(shapes.flat(example, item.name)) for item in shapes.method.parameters)
        families.setdefault(key, []).append(example)
    for examples in families.values():
        family = _Family(shapes, examples)
        if family.symbols:
            yield from family.probes()
