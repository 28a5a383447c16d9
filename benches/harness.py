"""What a row of the benchmark is, and how its variants are timed against each other."""

import gc
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from benches import memory

OURS = "fatwood"
BASELINE = "baseline"


@dataclass(frozen=True)
class Installed:
    """The bytes on the disk of the libraries, and of the model with its tokenizer."""

    runtime: int
    model: int


@dataclass(frozen=True)
class Variant:
    """One library's way to do a row's work. Only `run` is timed."""

    library: str
    label: str
    run: Callable[[], Any]
    check: Callable[[Any], None]
    """Raises unless what `run` returned is right."""
    before: Callable[[], object] = lambda: None
    after: Callable[[], object] = lambda: None
    reference_only: bool = False
    """Whether the variant is listed but never counts as the fastest peer."""
    peak_bytes: Callable[[], int] | None = None
    """Measures the peak memory of a whole process that does the work."""
    installed: Installed | None = None


@dataclass(frozen=True)
class Row:
    """One piece of work, and the ways to do it."""

    title: str
    variants: Sequence[Variant]
    self_timed: bool = False
    """Whether each library's `run` returns its own duration in seconds."""
    fresh: bool = False
    """Whether every `run`, the baseline's too, starts a process and returns its duration. Memory is never reset."""
    measure_private: bool = False
    """Whether to also measure how much a run adds to the process's private memory."""
    caveats: set[str] = field(default_factory=set)
    """Reasons to distrust the timings, which the variants add while they run."""


@dataclass(frozen=True)
class Timing:
    """What was measured of one variant."""

    library: str
    label: str
    reference_only: bool
    seconds: list[float]
    private_bytes: int | None
    peak_bytes: int | None
    installed: Installed | None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


@dataclass(frozen=True)
class RowResult:
    """What was measured of one row."""

    title: str
    caveats: list[str]
    timings: list[Timing]

    @property
    def ours(self) -> Timing:
        return min((t for t in self.timings if t.library == OURS), key=lambda t: t.median)

    @property
    def peers(self) -> list[Timing]:
        """Fastest first."""
        return sorted((t for t in self.timings if t.library not in (OURS, BASELINE)), key=lambda t: t.median)

    @property
    def fastest_peer(self) -> Timing:
        return next(t for t in self.peers if not t.reference_only)

    @property
    def baseline(self) -> Timing | None:
        return min((t for t in self.timings if t.library == BASELINE), key=lambda t: t.median, default=None)

    @property
    def ratio(self) -> float:
        return self.fastest_peer.median / self.ours.median


def measure(row: Row, rounds: int, *, reset_memory: bool) -> RowResult:
    """Checks every variant in a warm-up round, then times them in turn, each round starting one variant later."""
    for variant in row.variants:
        warm_up(variant)

    count = len(row.variants)
    seconds: list[list[float]] = [[] for _ in range(count)]
    for first in range(rounds):
        for turn in range(count):
            index = (first + turn) % count
            seconds[index].append(time_once(row, row.variants[index], reset_memory=reset_memory))
    return summarize(row, seconds)


def warm_up(variant: Variant) -> None:
    """Runs a variant once, untimed, and checks its result."""
    gc.collect()
    variant.before()
    try:
        variant.check(variant.run())
    except Exception as error:
        error.add_note(f"in the variant {variant.library}: {variant.label}")
        raise
    variant.after()


def time_once(row: Row, variant: Variant, *, reset_memory: bool) -> float:
    """The seconds that one run takes."""
    gc.collect()
    variant.before()
    if reset_memory and not row.fresh:
        memory.reset()
    elapsed, result = timed(variant.run)
    variant.after()
    return float(result) if row.fresh or (row.self_timed and variant.library != BASELINE) else elapsed


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that `call` takes, and its result. Neither a garbage collection nor freeing the result is timed."""
    gc.disable()
    try:
        start = time.perf_counter()
        result = call()
        return time.perf_counter() - start, result
    finally:
        gc.enable()


def summarize(row: Row, seconds: Sequence[list[float]]) -> RowResult:
    """Combines each variant's samples with its memory use, which is measured in a further, untimed run."""
    timings = [
        Timing(
            variant.library,
            variant.label,
            variant.reference_only,
            samples,
            _private_growth(variant) if row.measure_private else None,
            variant.peak_bytes() if variant.peak_bytes else None,
            variant.installed,
        )
        for variant, samples in zip(row.variants, seconds, strict=True)
    ]
    return RowResult(row.title, sorted(row.caveats), timings)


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
