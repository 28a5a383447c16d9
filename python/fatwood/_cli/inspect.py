"""Show a checkpoint's tensors as a tree, from its index alone."""

from __future__ import annotations

import argparse
import math
import sys
from typing import Any

import fatwood
from fatwood._cli import plain_values
from fatwood._cli.common import SOURCE, Exit, add_selection, chosen, emit, in_folder, progress_bar, say, table
from fatwood._display import tree
from fatwood._display.text import format_count, format_size, shortened

LABEL_WIDTH = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help=SOURCE)
    parser.add_argument(
        "--stats", action="store_true", help="read the values, and add range, NaN counts and a histogram"
    )
    parser.add_argument("--all", action="store_true", help="do not fold layers that are alike, or shorten metadata")
    add_selection(parser)


def describe(options: argparse.Namespace) -> dict[str, Any]:
    store = fatwood.open(options.source, key=options.key, filter=chosen(options), **in_folder(options))
    entries = store._native.entries()
    tensors: list[dict[str, Any]] = [
        {
            "name": snapshot.full_path,
            "dtype": snapshot.dtype and str(snapshot.dtype),
            "shape": snapshot.shape,
            "bytes": snapshot.data_len,
            "tied_to": None if tied_to is None else entries[tied_to][0].full_path,
            "remark": remark,
        }
        for snapshot, tied_to, remark in entries
    ]
    distinct = [(tensor, entry[0]) for tensor, entry in zip(tensors, entries, strict=True) if entry[1] is None]
    if options.stats:
        with progress_bar("reading") as progress:
            found = store._native.configured({"progress": progress}).summarize([snapshot for _, snapshot in distinct])
        stats = {tensor["name"]: own for (tensor, _), own in zip(distinct, found, strict=True)}
        for tensor in tensors:
            tensor["stats"] = stats[tensor["name"] if tensor["tied_to"] is None else tensor["tied_to"]]
    return {
        "format": store.format,
        "layout": store.layout,
        "files": store.files,
        "elements": sum(math.prod(tensor["shape"]) for tensor, _ in distinct),
        "bytes": sum(tensor["bytes"] for tensor, _ in distinct),
        "metadata": store.metadata,
        "scalars": store.scalars,
        "ignored": store.ignored,
        **({"values": _values(store, options)} if store._native.has_tree() else {}),
        "tensors": tensors,
    }


def _values(store: fatwood.Store, options: argparse.Namespace) -> dict[str, str]:
    """A short text for each plain value of a tree."""
    texts = {name: kind if literal is None else literal for name, kind, literal in store._native.tree_values()}
    return plain_values.chosen(texts, options.key, chosen(options))


def run(options: argparse.Namespace) -> Exit:
    found = describe(options)
    if options.json:
        emit(found)
        return Exit.DONE
    layout = found["layout"][""] + ", with exceptions" if isinstance(found["layout"], dict) else found["layout"]
    shards = f" in {len(found['files'])} shards" if len(found["files"]) > 1 else ""
    say(f"{found['format']}{shards}, layout {layout or 'unknown'}")
    counts = format_count(len(found["tensors"]), "tensor"), format_count(found["elements"], "element")
    say(", ".join([*counts, format_size(found["bytes"])]))
    if found["tensors"]:
        say()
        is_unicode = (sys.stdout.encoding or "").lower().startswith("utf")
        table(tree.rows(found["tensors"], fold=not (options.all or options.stats), unicode=is_unicode))
    for title in ("metadata", "scalars", "values" if "values" in found else "ignored"):
        if found[title]:
            say()
            say(title)
            width = sys.maxsize if options.all else LABEL_WIDTH
            table([(key, shortened(str(value), width)) for key, value in found[title].items()], indent="  ")
    return Exit.DONE
