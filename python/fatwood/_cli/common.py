"""What the commands share: exit codes, output, the progress bar, and the choice of tensors."""

from __future__ import annotations

import argparse
import contextlib
import enum
import json
import math
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import fatwood
from fatwood._display.text import printable, shortened

if TYPE_CHECKING:
    from fatwood._typing import Progress

SOURCE = "a file, an index of shards, a folder or a URL"


class Exit(enum.IntEnum):
    DONE = 0
    NEGATIVE = 1
    USAGE = 2
    DAMAGED = 3
    REFUSED = 4
    INTERRUPTED = 130
    CLOSED = 141

    @classmethod
    def of(cls, error: BaseException) -> Exit:
        if isinstance(error, fatwood.FormatError):
            return cls.DAMAGED
        if isinstance(error, fatwood.ExportError):
            return cls.NEGATIVE
        return cls.REFUSED if isinstance(error, OSError | ImportError | MemoryError) else cls.USAGE


def say(line: str = "") -> None:
    """Every line passes through here or `complain`, so nothing from a file can steer the terminal."""
    print(printable(line))


def complain(message: str, *more_lines: str) -> None:
    print(f"fatwood: {printable(message)}", *map(printable, more_lines), sep="\n", file=sys.stderr)


def table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Prints `rows` in columns. One very wide cell does not push the others aside."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths: dict[int, int] = {}
    for row in rows:
        for column, cell in enumerate(row[:-1]):
            widths[column] = max(widths.get(column, 0), min(len(cell), 80))
    for row in rows:
        say(indent + "  ".join(cell.ljust(widths.get(column, 0)) for column, cell in enumerate(row)).rstrip())


def emit(result: dict[str, Any]) -> None:
    """Prints strict JSON, in which a number that is not finite is a string."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strict(item) for key, item in value.items()}
        if isinstance(value, list):
            return [strict(item) for item in value]
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(strict(result)).replace("\x7f", "\\u007f"))


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Progress | None]:
    """What to pass as `progress=`: a bar on a terminal, and otherwise nothing."""
    if not sys.stderr.isatty():
        yield None
        return

    from tqdm import tqdm

    with tqdm(desc=shortened(title, 40), unit="B", unit_scale=True, leave=False, dynamic_ncols=True) as bar:

        def report(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield report


def add_folder_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--subfolder", metavar="NAME", help="the checkpoint in this folder of the source, such as unet")
    parser.add_argument("--variant", metavar="NAME", help="this variant of a folder's checkpoint, such as fp16")


def in_folder(options: argparse.Namespace) -> dict[str, Any]:
    return {"subfolder": options.subfolder, "variant": options.variant}


def add_selection(parser: argparse.ArgumentParser) -> None:
    add_folder_options(parser)
    parser.add_argument("--key", metavar="PATH", help="only the part under this dotted path, such as state_dict")
    parser.add_argument(
        "--filter", action="append", default=[], metavar="REGEX", help="only the tensors that match; repeatable"
    )
    parser.add_argument(
        "--exclude", action="append", default=[], metavar="REGEX", help="leave out the tensors that match; repeatable"
    )


def chosen(options: argparse.Namespace) -> fatwood.PathFilter | None:
    wanted = fatwood.PathFilter().with_regex(*options.filter) if options.filter else None
    if not options.exclude:
        return wanted
    unwanted = fatwood.PathFilter().with_regex(*options.exclude)
    return fatwood.PathFilter().with_predicate(
        lambda path, _: (wanted is None or wanted.matches(path)) and not unwanted.matches(path)
    )
