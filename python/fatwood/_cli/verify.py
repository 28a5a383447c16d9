"""Check every checksum of some checkpoints."""

from __future__ import annotations

import argparse
from typing import Any

import fatwood
from fatwood._cli.common import SOURCE, Exit, add_folder_options, complain, emit, in_folder, progress_bar, say
from fatwood._cli.errors import as_json, explain
from fatwood._display.text import format_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="source", help=SOURCE)
    parser.add_argument("--strict", action="store_true", help="fail if any tensor has no checksum")
    add_folder_options(parser)


def run(options: argparse.Namespace) -> Exit:
    results: list[dict[str, Any]] = []
    worst = Exit.DONE
    for source in options.sources:
        try:
            with progress_bar(source) as progress:
                found = fatwood.verify(source, progress=progress, **in_folder(options))
        except (fatwood.Error, OSError) as error:
            complain(f"error: {explain(error, options)}")
            results.append({"source": source, "ok": False, **as_json(error, options)})
            worst = max(worst, Exit.of(error))
            continue
        is_ok = not (options.strict and found.unchecked)
        results.append({"source": source, "ok": is_ok, "verified": found.verified, "unchecked": found.unchecked})
        worst = max(worst, Exit.DONE if is_ok else Exit.NEGATIVE)
        if not options.json:
            rest = f", {len(found.unchecked):,} without checksums" if found.unchecked else ""
            say(f"{source}: {format_count(len(found.verified), 'tensor')} verified{rest}")
    if options.json:
        emit({"ok": worst == Exit.DONE, "results": results})
    return worst
