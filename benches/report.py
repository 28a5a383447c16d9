"""A run's results as JSON, and as the Markdown tables of `docs/benchmarks.md`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple

from benches.harness import RowResult, Timing
from benches.rows import EXPORTED, MODELS, RUNTIMES, SECTIONS
from benches.tables import megabytes, milliseconds, spread, table, times

FASTEST_PEER = ("work", "fatwood, ms", "fastest peer, ms", "that peer", "ratio", "baseline, ms")
EVERY_PEER = ("work", "fatwood, ms", "peer, ms", "that peer", "ratio")
EVERY_VARIANT = ("row", "library", "variant", "ms", "ratio")


def as_markdown(results: Mapping[str, RowResult], extras: Sequence[str], setup: str, rounds: int) -> str:
    blocks = [
        setup,
        f"Times are medians, with the fastest and slowest in brackets. Interleaved rounds after a warm-up: {rounds}. "
        "A ratio is the peer's time divided by fatwood's, so above 1 means that fatwood is faster.",
    ]
    for heading, names in SECTIONS.items():
        rows = [row for name, row in results.items() if name in names]
        if not rows:
            continue
        if names in (MODELS, EXPORTED, RUNTIMES):
            summary = table(EVERY_PEER, (line for row in rows for line in _every_peer(row)))
        else:
            summary = table(FASTEST_PEER, map(_fastest_peer, rows))
        blocks += [f"## {heading}", summary, *(note for row in rows for note in _notes(row))]
    blocks += extras
    if results:
        lines = (line for name, row in results.items() for line in _every_variant(name, row))
        blocks += ["## Every variant", table(EVERY_VARIANT, lines)]
    return "\n\n".join(blocks)


def as_json(results: Mapping[str, RowResult], setup: str, rounds: int) -> str:
    rows = {name: {**asdict(row), "ratio": row.ratio} for name, row in results.items()}
    return json.dumps({"setup": setup, "rounds": rounds, "rows": rows}, indent=2) + "\n"


def _fastest_peer(row: RowResult) -> Sequence[str]:
    baseline = f"{milliseconds(row.baseline.median)}: {row.baseline.label}" if row.baseline else ""
    return (
        row.title,
        spread(row.ours.seconds),
        spread(row.fastest_peer.seconds),
        _name(row.fastest_peer),
        times(row.ratio),
        baseline,
    )


def _every_peer(row: RowResult) -> Iterator[Sequence[str]]:
    for number, peer in enumerate(row.peers):
        first_cells = ("", "") if number else (row.title, spread(row.ours.seconds))
        yield *first_cells, spread(peer.seconds), _name(peer), times(peer.median / row.ours.median)


def _every_variant(name: str, row: RowResult) -> Iterator[Sequence[str]]:
    for timing in sorted(row.timings, key=lambda timing: timing.median):
        label = f"{timing.label} (for reference only)" if timing.reference_only else timing.label
        yield name, timing.library, label, spread(timing.seconds), times(timing.median / row.ours.median)


def _notes(row: RowResult) -> Iterator[str]:
    for caveat in row.caveats:
        yield f"**{row.title}:** {caveat}"
    if row.ours.private_bytes is not None:
        ours, peer = (megabytes(timing.private_bytes or 0) for timing in (row.ours, row.fastest_peer))
        yield (
            f"**{row.title}:** private memory grows by {ours} with fatwood, "
            f"and by {peer} with {row.fastest_peer.library}."
        )
    if row.ours.peak_bytes is not None:
        peaks = ((_name(timing), f"{(timing.peak_bytes or 0) / 1e6:.0f}") for timing in (row.ours, *row.peers))
        yield table((row.title, "peak memory, MB"), peaks)
    if row.ours.installed is not None:
        yield table(
            ("installed", "libraries, MB", "model and tokenizer, MB", "in all, MB"),
            (_sizes(timing) for timing in (row.ours, row.fastest_peer)),
        )


def _sizes(timing: Timing) -> Sequence[str]:
    sizes = astuple(timing.installed)
    return _name(timing), *(f"{size / 1e6:.0f}" for size in (*sizes, sum(sizes)))


def _name(timing: Timing) -> str:
    return f"{timing.library}: {timing.label}"
