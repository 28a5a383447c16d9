"""The `fatwood` command."""

from __future__ import annotations

import argparse
import errno
import os
import sys
import warnings
from collections.abc import Sequence

import fatwood
from fatwood._cli import convert, demo, diff, export, inspect, verify
from fatwood._cli.common import Exit, complain, emit
from fatwood._cli.errors import as_json, explain

COMMANDS = {"export": export, "inspect": inspect, "convert": convert, "verify": verify, "diff": diff, "demo": demo}
JSON = "print one JSON object, also for an error"
CODES = """exit codes:
  0  done; the files are sound, or the same
  1  the files differ or were not compared in full, with --strict some tensors have no checksums,
     or the model cannot be exported
  2  the arguments are wrong
  3  a file is damaged, or is no checkpoint
  4  the system or a server refused
  130, 141  interrupted; the output was closed"""


class UsageError(Exception):
    """What `--json` reports when argparse rejects the arguments."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fatwood",
        description="Export torch models, and inspect, convert, check and compare checkpoints.",
        epilog=CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"fatwood {fatwood.__version__}")
    parser.add_argument("--json", action="store_true", help=JSON)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        own = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(own)
        own.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help=JSON)
    return parser


def _is_closed_pipe(error: Exception) -> bool:
    """Windows' C library reports a write to one as an invalid argument. An error of a file would name that."""
    is_invalid = isinstance(error, OSError) and (error.errno, error.filename) == (errno.EINVAL, None)
    return isinstance(error, BrokenPipeError) or (os.name == "nt" and is_invalid and not sys.stdout.isatty())


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        options = _parser().parse_args(arguments)
    except SystemExit as stop:
        if stop.code and "--json" in arguments:
            emit(as_json(UsageError("the arguments are wrong; see --help"), argparse.Namespace()))
        raise
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
            code: Exit = COMMANDS[options.command].run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        complain("interrupted")
        return Exit.INTERRUPTED
    except (fatwood.Error, OSError, ImportError, MemoryError, UnicodeError) as error:
        if _is_closed_pipe(error):
            # Whoever read the output has seen enough. The flush at exit must not fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return Exit.CLOSED
        message = explain(error, options)
        # Only an export's error has lines of its own. Any other line break came from a file.
        first, *rest = message.split("\n") if isinstance(error, fatwood.ExportError) else [message]
        complain(f"error: {first}", *rest)
        if options.json:
            emit(as_json(error, options))
        return Exit.of(error)
    return code
