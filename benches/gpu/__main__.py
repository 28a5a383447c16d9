"""The command line, and the order of the trials."""

import argparse
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import packages_distributions
from itertools import groupby
from pathlib import Path
from typing import Any

import fatwood as fw
from benches import command, machine
from benches.gpu import trials
from benches.gpu.checkpoints import ARCHITECTURES, Checkpoint
from benches.gpu.devices import IS_STAND_IN
from benches.gpu.process import TrialError, isolated
from benches.gpu.report import LIMIT, Report, Result
from benches.gpu.routes import ROUTES, SAVE, Route
from benches.gpu.trials import Samples, Settings

DEPTHS = (8, 32, 128)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benches.gpu", description="Time loads onto a GPU, beside each peer that is installed."
    )
    add = parser.add_argument
    add("--models", nargs="+", choices=list(ARCHITECTURES), default=list(ARCHITECTURES), help="(default: all)")
    add("--scale", type=float, default=0.5, help="of each model; at 1 the 7B has 14.5 GB (default: %(default)s)")
    add("--only", nargs="+", metavar="TEXT", help="run the rows whose work or loader contains any TEXT, such as fw.")
    add("--warm-only", action="store_true", help="leave out the cold rows")
    add("--later", type=int, default=5, metavar="N", help="the most runs after the first (default: %(default)s)")
    add("--threads", type=int, default=fw.get_num_threads(), metavar="N", help="fatwood's (default: %(default)s)")
    add("--device", default="cuda:0", help="a GPU, or cpu to try the loaders without one (default: %(default)s)")
    add("--timeout", type=float, default=90, metavar="SECONDS", help="for each row (default: %(default)s)")
    arguments = command.parse_with_outputs(parser)
    if min(arguments.scale, arguments.later, arguments.threads, arguments.timeout) <= 0:
        parser.error("--scale, --later, --threads and --timeout must be positive")
    if not re.fullmatch(r"cpu|cuda:\d+", arguments.device):
        parser.error("--device must be cpu, or a GPU with its index, such as cuda:0")
    arguments.routes = [
        route for route in ROUTES if any(text in f"{route.work} {route.label}" for text in arguments.only or [""])
    ]
    if not arguments.routes:
        parser.error("--only matches no row")
    return arguments


@dataclass
class ModelRun:
    """The trials of one checkpoint."""

    checkpoint: Checkpoint
    settings: Settings
    report: Report
    timeout: float
    with_cold: bool
    has_direct_reads: bool = False

    def run(self, routes: Sequence[Route], parent: Path) -> None:
        self.report.start_model(self.checkpoint)
        self._row(LIMIT, "warm", "one pinned copy", False, trials.time_pinned_copy, self.checkpoint)
        for suffix, group in groupby(routes, lambda route: route.suffix):
            same_format = list(group)
            if loads := [route for route in same_format if route.work != SAVE]:
                with tempfile.TemporaryDirectory(dir=parent) as folder:
                    self._loads(loads, Path(folder, self.checkpoint.name + suffix))
            for route in same_format:
                if route.work == SAVE:
                    with tempfile.TemporaryDirectory(dir=parent) as folder:
                        self._route(route, Path(folder, self.checkpoint.name + suffix), "")
        self.report.end_model(self.checkpoint)

    def _loads(self, routes: Sequence[Route], path: Path) -> None:
        try:
            isolated(trials.write_file, self.settings, self.checkpoint, path, timeout=self.timeout)
        except TrialError as error:
            for route in routes:
                reason = f"writing {path.name}: {error}"
                self.report.add(
                    Result(self.checkpoint.name, route.work, "", route.label, route.is_ours, Samples(), reason)
                )
            return
        for route in routes:
            self._route(route, path, "warm")
        cold = [route for route in routes if route.cold and self.with_cold]
        if cold and not self.has_direct_reads:
            self.has_direct_reads = True
            for depth in DEPTHS:
                self._row(LIMIT, "cold", f"direct reads, {depth} deep", False, trials.time_direct_reads, path, depth)
        for route in cold:
            self._route(route, path, "cold")

    def _route(self, route: Route, path: Path, cache: str) -> None:
        arguments = self.checkpoint, path, route, cache == "cold"
        self._row(route.work, cache, route.label, route.is_ours, trials.time_route, *arguments)

    def _row(
        self, work: str, cache: str, loader: str, is_ours: bool, trial: Callable[..., Samples], *arguments: Any
    ) -> None:
        try:
            samples, reason = isolated(trial, self.settings, *arguments, timeout=self.timeout), None
        except TrialError as error:
            samples, reason = Samples(), str(error)
        self.report.add(Result(self.checkpoint.name, work, cache, loader, is_ours, samples, reason))


def describe(card: str, routes: Sequence[Route], has_torch: bool, threads: int, folder: Path) -> str:
    missing = {name for route in routes for name in route.missing(has_torch)}
    distributions = packages_distributions()
    modules = sorted({"numpy", *(name for route in routes for name in route.needs)} - missing)
    packages = [package for module in modules for package in distributions.get(module, [])[:1]]
    setup = f"**{card}.** {machine.describe(folder, packages)} fatwood's threads: {threads}."
    if missing:
        setup += f" Rows are left out for lack of: {', '.join(sorted(missing))}."
    return setup


def main() -> None:
    arguments = parse_arguments()
    command.require_linux_and_a_release(allow_debug=IS_STAND_IN)
    settings = Settings(arguments.device, arguments.later, arguments.threads)
    try:
        card, has_torch = isolated(trials.describe_device, settings, timeout=arguments.timeout)
    except TrialError as error:
        sys.exit(f"{settings.device} cannot be used: {error}")
    arguments.dir.mkdir(parents=True, exist_ok=True)
    report = Report(describe(card, arguments.routes, has_torch, settings.threads, arguments.dir), arguments.json)
    routes = [route for route in arguments.routes if not route.missing(has_torch)]
    for name in dict.fromkeys(arguments.models):
        checkpoint = Checkpoint(name, arguments.scale)
        ModelRun(checkpoint, settings, report, arguments.timeout, not arguments.warm_only).run(routes, arguments.dir)
    if failed := sum(result.is_ours for result in report.results if result.error):
        sys.exit(f"{failed} of fatwood's rows failed.")


if __name__ == "__main__":
    main()
