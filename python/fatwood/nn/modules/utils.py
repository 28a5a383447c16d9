"""Sizes as tuples: a number is repeated for each dimension, and a sequence keeps its items."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def _ntuple(n: int) -> Callable[[Any], tuple[Any, ...]]:
    return lambda size: tuple(size) if isinstance(size, Iterable) else (size,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, range(1, 5))
