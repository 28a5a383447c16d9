"""Compare two checkpoints of any formats: names, shapes, dtypes, the largest error and plain values."""

from __future__ import annotations

import argparse
from typing import Any

import fatwood
from fatwood._cli import plain_values
from fatwood._cli.common import SOURCE, Exit, add_selection, chosen, emit, in_folder, progress_bar, say, table
from fatwood._display.text import format_count, format_shape, shortened
from fatwood._errors import InvalidValueError

VALUE_WIDTH = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", help=SOURCE)
    parser.add_argument("second", help="another")
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="X",
        help="allow errors up to this, and other dtypes; by default the bits must match",
    )
    add_selection(parser)
    parser.add_argument(
        "--second-key", metavar="PATH", help="the second's part, if that is not --key; '' for all of it"
    )
    for name in ("subfolder", "variant"):
        parser.add_argument(
            f"--second-{name}", metavar="NAME", help=f"the second's, if that is not --{name}; '' for none"
        )
    parser.add_argument(
        "--tensors-only", action="store_true", help="pass over metadata, scalars and what a load ignores"
    )


def _open(options: argparse.Namespace, keys: tuple[str | None, str | None]) -> list[fatwood.Store]:
    first = fatwood.open(options.first, key=keys[0], filter=chosen(options), **in_folder(options))
    # The advice for a wrong key depends on which file lacks it.
    options.is_opening_second = True
    own = {"subfolder": options.second_subfolder, "variant": options.second_variant}
    second = in_folder(options) | {name: value for name, value in own.items() if value is not None}
    return [first, fatwood.open(options.second, key=keys[1], filter=chosen(options), **second)]


def compare(options: argparse.Namespace) -> dict[str, Any]:
    keys = (options.key, options.key if options.second_key is None else options.second_key)
    stores = _open(options, keys)
    first, second = ({snapshot.full_path: snapshot for snapshot, _, _ in store._native.entries()} for store in stores)
    values, unread = ([], {}) if options.tensors_only else plain_values.collect(stores, keys, chosen(options))
    if not (first or second or values or unread) and any(stores):
        raise InvalidValueError("the filter chooses no tensor in either checkpoint")
    shared = [name for name in first if name in second]
    same_shape = [name for name in shared if first[name].shape == second[name].shape]
    with progress_bar("comparing") as progress:
        pairs = [(first[name], second[name]) for name in same_shape]
        outcomes = dict(
            zip(same_shape, stores[0]._native.configured({"progress": progress}).compare(pairs), strict=True)
        )

    different = []
    for name in shared:
        is_identical, error = outcomes.get(name, (False, None))
        is_close = options.tolerance is not None and error is not None and error <= options.tolerance
        if not is_identical and not is_close:
            pair = (first[name], second[name])
            different.append(
                {
                    "name": name,
                    "shapes": [one.shape for one in pair],
                    "dtypes": [str(one.dtype) for one in pair],
                    "error": error,
                }
            )
    errors = {name: error for name, (_, error) in outcomes.items() if error}
    worst = max(errors, key=errors.__getitem__, default=None)
    layouts = [store.layout for store in stores]
    different_values = [
        {"name": name, "values": pair}
        for name, pair in values
        if not plain_values.agree(pair[0], pair[1], options.tolerance)
    ]
    return {
        "same": len(shared) == len(first) == len(second)
        and not (different or different_values or unread)
        and (None in layouts or layouts[0] == layouts[1]),
        "compared": len(shared),
        "only_in_first": [name for name in first if name not in second],
        "only_in_second": [name for name in second if name not in first],
        "different": different,
        "different_values": different_values,
        "not_compared": [{"name": name, "types": types} for name, types in unread.items()],
        "largest_error": 0.0 if worst is None else errors[worst],
        "largest_error_in": worst,
        "layouts": layouts,
    }


def _describe_difference(difference: dict[str, Any]) -> str:
    (shape, other_shape), (dtype, other_dtype) = difference["shapes"], difference["dtypes"]
    ways = [f"shape {format_shape(shape)} against {format_shape(other_shape)}"] * (shape != other_shape)
    ways += [f"{dtype} against {other_dtype}"] * (dtype != other_dtype)
    ways += [f"largest error {difference['error']:.3g}"] if difference["error"] else []
    return ", ".join(ways) or "other bits"


def _describe_values(first: object, second: object) -> str:
    if first is None or second is None:
        side, value = ("second", second) if first is None else ("first", first)
        return f"{shortened(repr(value), VALUE_WIDTH)}, only in the {side}"
    return f"{shortened(repr(first), VALUE_WIDTH)} against {shortened(repr(second), VALUE_WIDTH)}"


def _describe_unread(types: list[str | None]) -> str:
    side = "" if None not in types else f", only in the {'first' if types[0] else 'second'}"
    return f"not compared, being {' against '.join(dict.fromkeys(filter(None, types)))}{side}"


def run(options: argparse.Namespace) -> Exit:
    found = compare(options)
    if options.json:
        emit(found)
    else:
        rows = [(name, f"only in the {side}") for side in ("first", "second") for name in found[f"only_in_{side}"]]
        rows += [(difference["name"], _describe_difference(difference)) for difference in found["different"]]
        values = [(one["name"], _describe_values(*one["values"])) for one in found["different_values"]]
        unread = [(one["name"], _describe_unread(one["types"])) for one in found["not_compared"]]
        table(rows + values + unread)
        if None not in found["layouts"] and found["layouts"][0] != found["layouts"][1]:
            say("the layouts differ: {} against {}".format(*found["layouts"]))
        summary = f"{format_count(found['compared'] - len(found['different']), 'tensor')} alike, {len(rows):,} not"
        summary += f"; {format_count(len(values), 'plain value')} not alike" * bool(values)
        summary += f"; {format_count(len(unread), 'object')} not compared" * bool(unread)
        where = found["largest_error_in"]
        say(summary if where is None else f"{summary}; the largest error is {found['largest_error']:.3g}, in {where}")
        if values or unread:
            say("--tensors-only compares nothing but the tensors")
    return Exit.DONE if found["same"] else Exit.NEGATIVE
