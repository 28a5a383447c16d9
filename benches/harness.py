"""What a row of the benchmark is, and how its variants are timed against each other."""

import gc
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from benches import memory

OURS = "fatwood"
LIMIT = "the machine"


@dataclass(frozen=True)
class Variant:
    """One library's way to do a row's work. Only `run` is timed."""

    library: str
    label: str
    run: Callable[[], Any]
    check: Callable[[Any], None]
    """Raises unless what `run` returned is right."""
    before: Callable[[], None] = lambda: None
    after: Callable[[], None] = lambda: None
    ranked: bool = True
    """False for a variant that the target is not set against, and that is shown for reference alone."""
    peak_bytes: Callable[[], int] | None = None
    """Measures the peak memory of a whole process that does the work."""


@dataclass(frozen=True)
class Row:
    """One piece of work, and the ways to do it."""

    title: str
    target: float
    """How many times as fast as the fastest peer fatwood should be."""
    variants: Sequence[Variant]
    self_timed: bool = False
    """Whether each library's `run` returns its own duration in seconds."""
    memory_limit: int | None = None
    """The bytes of private memory that fatwood should stay under, where that is part of the target."""
    peak_share: float | None = None
    """The share of the leanest peer's peak memory that fatwood may take, where that is part of the target."""
    caveats: set[str] = field(default_factory=set)
    """Reasons to distrust the timings, which the variants add while they run."""


@dataclass(frozen=True)
class Timing:
    """What was measured of one variant."""

    library: str
    label: str
    ranked: bool
    seconds: list[float]
    private_bytes: int | None
    peak_bytes: int | None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


@dataclass(frozen=True)
class RowResult:
    """What was measured of one row."""

    title: str
    target: float
    memory_limit: int | None
    peak_share: float | None
    caveats: list[str]
    timings: list[Timing]

    @property
    def ours(self) -> Timing:
        return min((t for t in self.timings if t.ranked and t.library == OURS), key=lambda t: t.median)

    @property
    def peer(self) -> Timing:
        return min((t for t in self.timings if t.ranked and t.library != OURS), key=lambda t: t.median)

    @property
    def limit(self) -> Timing | None:
        return next((t for t in self.timings if t.library == LIMIT), None)

    @property
    def ratio(self) -> float:
        return self.peer.median / self.ours.median

    @property
    def leanest_peer(self) -> Timing:
        return min((t for t in self.timings if t.ranked and t.library != OURS), key=lambda t: t.peak_bytes or 0)

    @property
    def verdict(self) -> str:
        if self.caveats:
            return "unknown"
        fits = self.memory_limit is None or (self.ours.private_bytes or 0) < self.memory_limit
        if self.peak_share is not None:
            fits &= (self.ours.peak_bytes or 0) <= self.peak_share * (self.leanest_peer.peak_bytes or 0)
        return "met" if fits and self.ratio >= self.target else "missed"


def measure(row: Row, rounds: int, *, settle: bool) -> RowResult:
    """Checks every variant in a warm-up round, then times them in turn, each round starting one variant later."""
    for variant in row.variants:
        _warm_up(variant)

    count = len(row.variants)
    seconds: list[list[float]] = [[] for _ in range(count)]
    for first in range(rounds):
        for turn in range(count):
            index = (first + turn) % count
            seconds[index].append(
                _time(
                    row.variants[index],
                    self_timed=row.self_timed and row.variants[index].library != LIMIT,
                    settle=settle,
                )
            )

    timings = [
        Timing(
            v.library,
            v.label,
            v.ranked,
            samples,
            None if row.memory_limit is None else _private_growth(v),
            v.peak_bytes() if v.peak_bytes else None,
        )
        for v, samples in zip(row.variants, seconds, strict=True)
    ]
    return RowResult(row.title, row.target, row.memory_limit, row.peak_share, sorted(row.caveats), timings)


def _warm_up(variant: Variant) -> None:
    gc.collect()
    variant.before()
    try:
        variant.check(variant.run())
    except Exception as error:
        error.add_note(f"in the variant {variant.library}: {variant.label}")
        raise
    variant.after()


def _time(variant: Variant, *, self_timed: bool, settle: bool) -> float:
    gc.collect()
    variant.before()
    if settle:
        memory.settle()
    gc.disable()
    try:
        start = time.perf_counter()
        result = variant.run()  # Held, so that freeing it is not timed.
        elapsed = time.perf_counter() - start
    finally:
        gc.enable()
    variant.after()
    return float(result) if self_timed else elapsed


def _private_growth(variant: Variant) -> int:
    gc.collect()
    variant.before()
    memory.release_free_heap()
    start = memory.private_bytes()
    result = variant.run()
    growth = memory.private_bytes() - start
    del result
    variant.after()
    return max(growth, 0)
