"""The command line."""

import argparse
import fnmatch
import sys
import tempfile
from pathlib import Path

import fatwood
from benches import command, compare, machine, report
from benches.harness import RowResult, measure
from benches.rows import DROP_IN, EXPORTED, PRETRAINED, ROWS, RUNTIMES, TRAINING, bounds, runtimes, traffic
from benches.workspace import Workspace

# Measurements that have no peer and no rounds. Each gives its own Markdown.
EXTRAS = {"traffic": traffic.quarter_of_the_rows, "refusals": bounds.refusals, "growth": bounds.growth}
EXTRAS["run-accuracy"] = runtimes.accuracy
NAMES = [*ROWS, *EXTRAS]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benches", description="Time fatwood beside its peers, or beside another build of itself."
    )
    parser.add_argument(
        "--only", nargs="+", metavar="NAME", help=f"rows to run, by name or by a pattern with *: {', '.join(NAMES)}"
    )
    parser.add_argument("--rounds", type=int, default=7, metavar="N", help="timed rounds (default: %(default)s)")
    parser.add_argument(
        "--no-memory-reset",
        "--unsettled",
        dest="reset_memory",
        action="store_false",
        help="leave memory as the previous run left it",
    )
    parser.add_argument(
        "--against", type=Path, metavar="DIR", help="compare with the build in DIR/fatwood, instead of with the peers"
    )
    arguments = command.parse_with_outputs(parser)
    if arguments.only:
        if unknown := [pattern for pattern in arguments.only if not fnmatch.filter(NAMES, pattern)]:
            parser.error(f"--only: there is no row {unknown[0]}")
        arguments.only = [name for pattern in arguments.only for name in fnmatch.filter(NAMES, pattern)]
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.against:
        if not any(arguments.against.glob("fatwood/_native*.so")):
            parser.error(f"--against: there is no built fatwood package in {arguments.against}")
        if untimed := [name for name in arguments.only or () if name not in compare.ROWS]:
            parser.error(f"--against compares times, and {untimed[0]} measures none")
    return arguments


def against_peers(arguments: argparse.Namespace, folder: Path) -> tuple[str, str]:
    """The report as Markdown and as JSON."""
    workspace = Workspace(folder)
    results: dict[str, RowResult] = {}
    extras: list[str] = []
    for name in dict.fromkeys(arguments.only or NAMES):
        print(f"{name} ...", file=sys.stderr, flush=True)
        if name in EXTRAS:
            extras.append(EXTRAS[name](workspace))
        else:
            results[name] = measure(ROWS[name](workspace), arguments.rounds, reset_memory=arguments.reset_memory)
    setup = machine.describe(folder, machine.PEERS)
    return (
        report.as_markdown(results, extras, setup, arguments.rounds),
        report.as_json(results, setup, arguments.rounds),
    )


def against_a_build(arguments: argparse.Namespace, folder: Path) -> tuple[str, str]:
    """The report as Markdown and as JSON."""
    this, other = Path(fatwood.__file__).parents[1], arguments.against.resolve()
    # An older build may lack what these rows call.
    names = dict.fromkeys(
        arguments.only or (name for name in ROWS if name not in DROP_IN | EXPORTED | PRETRAINED | RUNTIMES | TRAINING)
    )
    results = compare.measure(this, other, names, folder, arguments.rounds, reset_memory=arguments.reset_memory)
    setup = f"{machine.describe(folder)} This build: {this}. The other: {other}."
    return compare.as_markdown(results, setup, arguments.rounds), compare.as_json(results, setup, arguments.rounds)


def main() -> None:
    arguments = parse_arguments()
    command.require_linux_and_a_release()
    arguments.dir.mkdir(parents=True, exist_ok=True)
    run = against_a_build if arguments.against else against_peers
    with tempfile.TemporaryDirectory(dir=arguments.dir) as folder:
        markdown, json = run(arguments, Path(folder).resolve())
    print(markdown)
    if arguments.json:
        arguments.json.write_text(json, encoding="utf-8")


if __name__ == "__main__":
    main()
