"""A run's results as Markdown and as JSON."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict

from benches.harness import RowResult, Timing

SUMMARY = ("work", "fatwood, ms", "fastest peer, ms", "that peer", "ratio", "target", "result", "limit, ms")
DETAIL = ("row", "library", "variant", "ms", "time against fatwood's")


def as_markdown(results: Mapping[str, RowResult], setup: str, rounds: int) -> str:
    blocks = [
        setup,
        f"Times are medians, with the fastest and slowest in brackets. Interleaved rounds after a warm-up: {rounds}. "
        "The ratio is the time of the fastest peer's fastest variant over that of fatwood's fastest.",
        table(SUMMARY, map(_summary, results.values())),
        *(note for result in results.values() for note in _notes(result)),
        "### Every variant",
        table(DETAIL, (line for name, result in results.items() for line in _details(name, result))),
    ]
    return "\n\n".join(blocks)


def as_json(results: Mapping[str, RowResult], setup: str, rounds: int) -> str:
    rows = {name: {**asdict(row), "ratio": row.ratio, "verdict": row.verdict} for name, row in results.items()}
    return json.dumps({"setup": setup, "rounds": rounds, "rows": rows}, indent=2) + "\n"


def _summary(row: RowResult) -> Sequence[str]:
    peer = f"{row.peer.library}: {row.peer.label}"
    limit = f"{_milliseconds(row.limit.median)}: {row.limit.label}" if row.limit else ""
    return (
        row.title,
        _spread(row.ours),
        _spread(row.peer),
        peer,
        _times(row.ratio),
        f"{row.target:g}x",
        row.verdict,
        limit,
    )


def _notes(row: RowResult) -> Iterator[str]:
    for caveat in row.caveats:
        yield f"**{row.title}:** {caveat}"
    if row.memory_limit is not None:
        ours, peer = (_megabytes(timing.private_bytes or 0) for timing in (row.ours, row.peer))
        yield (
            f"**{row.title}:** private memory grows by {ours} with fatwood, against a limit of "
            f"{_megabytes(row.memory_limit)}, and by {peer} with {row.peer.library}."
        )
    if row.peak_share is not None:
        ours, peer = (_megabytes(timing.peak_bytes or 0) for timing in (row.ours, row.leanest_peer))
        yield (
            f"**{row.title}:** memory peaks at {ours} with fatwood, against a limit of {row.peak_share:g} of the "
            f"{peer} of {row.leanest_peer.library}: {row.leanest_peer.label}."
        )


def _details(name: str, row: RowResult) -> Iterator[Sequence[str]]:
    for timing in sorted(row.timings, key=lambda timing: timing.median):
        label = timing.label if timing.ranked else f"{timing.label} (not ranked)"
        if timing.peak_bytes:
            label += f", peak {_megabytes(timing.peak_bytes)}"
        yield name, timing.library, label, _spread(timing), _times(timing.median / row.ours.median)


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *lines))


def _spread(timing: Timing) -> str:
    median, fastest, slowest = map(_milliseconds, (timing.median, min(timing.seconds), max(timing.seconds)))
    return f"{median} ({fastest} to {slowest})"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def _megabytes(count: int) -> str:
    return f"{count / 1e6:.2f} MB"


def _times(ratio: float) -> str:
    return f"{ratio:.2f}x"
