"""Stream any checkpoint into a .bpk or .safetensors one, and print what changed."""

from __future__ import annotations

import argparse
from collections.abc import Callable

import fatwood
from fatwood import _store
from fatwood._cli.common import SOURCE, Exit, add_selection, chosen, complain, emit, in_folder, progress_bar, say, table
from fatwood._display.text import format_count, format_shape

DTYPES = ["float64", "float32", "float16", "bfloat16", "f64", "f32", "f16", "bf16"]
KINDS = {
    "linear": ("Linear", "linear layers, whose weights are transposed"),
    "embedding": ("Embedding", "embeddings, and any other layers that are the same in both layouts"),
    # BatchNorm's tensor names include those of every other norm.
    "norm": ("BatchNorm", "norms, whose weight and bias are Burn's gamma and beta"),
}


def _pair(text: str) -> tuple[str, str]:
    """Splits at the last equals sign, since a pattern may contain one."""
    left, separator, right = text.rpartition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"{text!r} has no equals sign")
    return left, right


def _of_kind(kind: str) -> Callable[[str], tuple[str, str]]:
    return lambda pattern: (pattern, kind)


def _metadata_entry(text: str) -> tuple[str, str]:
    _pair(text)
    key, _, value = text.partition("=")
    return key, value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help=SOURCE)
    parser.add_argument("target", help="a path or a URL, whose extension picks the format")
    add_selection(parser)
    parser.add_argument(
        "--rename",
        action="append",
        default=[],
        type=_pair,
        metavar="REGEX=TEXT",
        help="rename, before --filter applies; repeatable",
    )
    parser.add_argument(
        "--renumber", action="store_true", help="close the gaps in lists of layers, which Burn does not have"
    )
    parser.add_argument("--dtype", choices=DTYPES, help="cast the floating-point tensors")

    quantizing = parser.add_argument_group("quantizing")
    quantizing.add_argument(
        "--quantize", type=int, choices=[8, 4], metavar="BITS", help="8 or 4; for the matrices called weight"
    )
    quantizing.add_argument(
        "--quantize-only", action="append", metavar="REGEX", help="for the matrices that match instead; repeatable"
    )
    quantizing.add_argument(
        "--block",
        type=int,
        nargs="+",
        metavar="N",
        help="the values that share a scale; by default about 32, 0 for all",
    )
    quantizing.add_argument(
        "--burn", choices=["0.21", "0.22"], default="0.21", help="the release of Burn that must read them"
    )

    layout = parser.add_argument_group(
        "layout",
        "A file does not say what its layers are, so patterns must. They are repeatable, and the first match counts.",
    )
    layout.add_argument("--layout", choices=["burn", "pytorch"], help="whose names and shapes the target follows")
    layout.add_argument("--from-layout", choices=["burn", "pytorch"], help="the source's, whatever it records")
    for flag, (kind, meaning) in KINDS.items():
        layout.add_argument(
            f"--{flag}",
            dest="kinds",
            action="append",
            default=[],
            type=_of_kind(kind),
            metavar="REGEX",
            help=meaning,
        )
    layout.add_argument(
        "--kind",
        dest="kinds",
        action="append",
        type=_pair,
        metavar="REGEX=KIND",
        help="others: MultiheadAttention, PReLU",
    )

    saving = parser.add_argument_group("saving")
    saving.add_argument("--overwrite", action="store_true", help="replace the target if it exists")
    saving.add_argument(
        "--format", choices=["burnpack", "safetensors"], help="for a target whose extension does not say"
    )
    saving.add_argument("--max-shard-size", metavar="SIZE", help="write shards of up to this size, such as 5GB")
    saving.add_argument(
        "--metadata",
        action="append",
        default=[],
        type=_metadata_entry,
        metavar="KEY=TEXT",
        help="add metadata; repeatable",
    )


def _unmatched(rules: list[tuple[str, str]], names: list[str]) -> list[str]:
    """The patterns that match nothing. Each sees the names as the rules before it leave them."""
    unmatched = []
    for pattern, replacement in rules:
        if not any(map(fatwood.PathFilter().with_regex(pattern).matches, names)):
            unmatched.append(pattern)
        # One at a time, since only the final names must differ.
        rule = fatwood.KeyRemapper().add_pattern(pattern, replacement)
        names = [rule.remap([name])[0] for name in names]
    return unmatched


def run(options: argparse.Namespace) -> Exit:
    remap = fatwood.KeyRemapper()
    for pattern, replacement in options.rename:
        remap = remap.add_pattern(pattern, replacement)
    kinds: dict[str, str] = {}
    for pattern, kind in options.kinds:
        kinds.setdefault(pattern, kind)
    source = options.source
    if options.from_layout:
        source = fatwood.open(source, layout=options.from_layout, **in_folder(options))
    if options.rename:
        store = fatwood.open(source, key=options.key, **in_folder(options))
        for pattern in _unmatched(options.rename, list(store)):
            complain(f"warning: the pattern '{pattern}' of --rename matches no tensor's name")
        # A pipe can be read only once, while a URL is opened again so that it can be downloaded into a cache.
        source = source if _store.is_url(source) else store
    with progress_bar("converting") as progress:
        changes = fatwood.convert(
            source,
            options.target,
            key=options.key,
            remap=remap.renumber() if options.renumber else remap,
            filter=chosen(options),
            layout=options.layout,
            kinds=kinds,
            dtype=options.dtype,
            quantize=options.quantize,
            block=options.block,
            burn=options.burn,
            quantize_filter=options.quantize_only,
            metadata=dict(options.metadata),
            overwrite=options.overwrite,
            format=options.format,
            max_shard_size=options.max_shard_size,
            progress=progress,
            **in_folder(options),
        )
    if options.json:
        emit({"target": options.target, "changes": changes})
        return Exit.DONE
    rows = []
    for change in changes:
        steps = [f"renamed to {change['name']}" if step == "renamed" else step for step in change["steps"]]
        if "error" in change:
            scales = f"blocks of {format_shape(change['block'])}" if change["block"] else "one scale"
            steps += [scales, f"error {change['error']:.2%}"]
        rows.append((", ".join(change["sources"]), ", ".join(steps)))
    table(rows)
    say(f"wrote {options.target}, with {format_count(len(changes), 'change')}")
    return Exit.DONE
