"""Derives calls at other sizes from the examples, to find more of the model's branches and to check the package."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from fatwood.torch._export import nested
from fatwood.torch._export.calls.examples import Arguments
from fatwood.torch._export.calls.shapes import Declared, Dimension, Shapes, structure

_MOST_DRAWS = 40


class Symbol(NamedTuple):
    """Dimensions that are equal in every example, and so change together."""

    sizes: tuple[int, ...]
    name: str | int | None


class Probe(NamedTuple):
    arguments: Arguments
    changed: set[Dimension]
    """The variable dimensions at a size that no example has."""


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


def with_other_values(arguments: Arguments) -> Arguments:
    """The same sizes with other values, which shows a result that was taken for a constant."""

    def change(_: nested.Path, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        rolled = leaf.flatten().roll(1).reshape(leaf.shape)
        return rolled * 0.75 if leaf.is_floating_point() else rolled

    return nested.rebuilt(arguments, change)  # type: ignore[no-any-return]


class Family:
    """Examples that differ only in sizes and values."""

    def __init__(self, shapes: Shapes, examples: list[Arguments], *, by_axis: bool) -> None:
        self.shapes, self.base = shapes, examples[-1]
        measured = [shapes.sizes(example) for example in examples]
        self.symbols: dict[Symbol, list[Dimension]] = {}
        loose: dict[Symbol, list[Dimension]] = {}
        for dimension in measured[-1]:
            sizes = tuple(each.get(dimension, measured[-1][dimension]) for each in measured)
            declared = shapes.declared.get(dimension) if len(set(sizes)) == 1 else None
            symbol = Symbol(sizes, dimension[1] if by_axis else declared and declared.name)
            if dimension in shapes.variable:
                self.symbols.setdefault(symbol, []).append(dimension)
            if dimension[1] is None or dimension[0][0] in shapes.optional:
                loose.setdefault(symbol, []).append(dimension)
        # The length of a mask is that of the new tokens plus that of the cache.
        self.sums: dict[Symbol, tuple[Symbol, Symbol]] = {}
        for total, new, past in itertools.product(list(self.symbols), list(self.symbols), loose):
            is_sum = all(a == b + c for a, b, c in zip(total.sizes, new.sizes, past.sizes, strict=True))
            if is_sum and total != new and new != past:
                self.sums.setdefault(total, (new, past))
        for symbol, dimensions in loose.items():
            if symbol in self.symbols or any(symbol in terms for terms in self.sums.values()):
                self.symbols[symbol] = list(dict.fromkeys(self.symbols.get(symbol, []) + dimensions))
        self._free = [symbol for symbol in self.symbols if symbol not in self.sums]
        self._axes = [symbol for symbol in self._free if any(axis is not None for _, axis in self.symbols[symbol])]

    def steps(self) -> Iterator[Probe]:
        """Other sizes, best first. A step along the line through two examples keeps multiples and sums as they are."""
        choices = [
            {s: 2 * s.sizes[-1] - s.sizes[0] if len(set(s.sizes)) > 1 else 2 * s.sizes[0] for s in self._free},
            {s: 2 * s.sizes[0] - s.sizes[-1] if len(set(s.sizes)) > 1 else s.sizes[0] // 2 for s in self._free},
        ]
        for symbol in self._free:
            least, most = min(symbol.sizes), max(symbol.sizes)
            sizes = (2 * most - least, (least + most) // 2, 2 * most, most + 1, least // 2, least - 1)
            choices += [{symbol: size} for size in sizes]
        return self._probes(choices)

    def edges(self) -> Iterator[Probe]:
        """The sizes that code most often branches on: 1, and one more than a round number."""
        groups = [*([symbol] for symbol in self._axes), self._axes]
        ones = [dict.fromkeys(group, 1) for group in groups]
        return self._probes(ones + [{symbol: max(symbol.sizes) + 1 for symbol in group} for group in groups])

    def draws(self) -> Iterator[Probe]:
        """Random sizes around the examples', which are the same in every export."""
        generator = random.Random(0)

        def draw(symbol: Symbol) -> int:
            unit = generator.choice([1, math.gcd(*symbol.sizes, 32)])
            size = generator.randint(1, max(symbol.sizes) * 3 // 2 + 1)
            return 1 if generator.random() < 0.1 else math.ceil(size / unit) * unit

        return self._probes({symbol: draw(symbol) for symbol in self._axes} for _ in range(_MOST_DRAWS))

    def _probes(self, choices: Iterable[dict[Symbol, int]]) -> Iterator[Probe]:
        tried = set(zip(*(symbol.sizes for symbol in self.symbols), strict=True))
        for choice in choices:
            chosen = {symbol: choice.get(symbol, symbol.sizes[-1]) for symbol in self.symbols}
            chosen |= {total: chosen[new] + chosen[past] for total, (new, past) in self.sums.items()}
            sizes = {dimension: size for symbol, size in chosen.items() for dimension in self.symbols[symbol]}
            if tuple(chosen.values()) not in tried and all(self._allows(*item) for item in sizes.items()):
                tried.add(tuple(chosen.values()))
                changed = {dimension for dimension, size in sizes.items() if size not in self.shapes.seen[dimension]}
                yield Probe(_resized(self.base, sizes), changed & self.shapes.variable)

    def _allows(self, dimension: Dimension, size: int) -> bool:
        declared = self.shapes.declared.get(dimension, Declared(None))
        return size in self.shapes.seen[dimension] or max(declared.least, 1) <= size <= declared.most


def families(shapes: Shapes, *, by_axis: bool = False) -> list[Family]:
    """The families that have a variable dimension. `by_axis` takes equal sizes on different axes for a coincidence."""
    groups: dict[tuple[Any, ...], list[Arguments]] = {}
    for example in shapes.method.examples:
        key = tuple(structure(shapes.flat(example, item.name)) for item in shapes.method.parameters)
        groups.setdefault(key, []).append(example)
    return [family for examples in groups.values() if (family := Family(shapes, examples, by_axis=by_axis)).symbols]
