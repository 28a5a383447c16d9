"""What the benchmarks' command lines share."""

import argparse
import sys
from pathlib import Path

import fatwood._native


def parse_with_outputs(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds `--json` and `--dir`, and parses the arguments."""
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample to FILE")
    parser.add_argument(
        "--dir", type=Path, default=Path("target/bench"), help="a folder on a real disk (default: %(default)s)"
    )
    arguments = parser.parse_args()
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder {arguments.json.parent}")
    return arguments


def require_linux_and_a_release(*, allow_debug: bool = False) -> None:
    if sys.platform != "linux":
        sys.exit("The benchmarks need Linux, to control the page cache and to account for memory.")
    if fatwood._native.DEBUG_BUILD and not allow_debug:
        sys.exit("This is a debug build of fatwood, whose timings mean nothing. Build it with --release.")
