"""The command line, and the workers that it has take turns."""

import argparse
import multiprocessing
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import fatwood as fw
from benches import command, disk, machine
from benches.gpu.checkpoints import Checkpoint
from benches.host import cases, report
from benches.host.cases import Case, File
from benches.host.report import Samples


def parse_arguments() -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        prog="python -m benches.host", description="Time the host's part of a load onto a GPU, beside bare reads."
    )
    parser.add_argument(
        "--driver",
        type=Path,
        default=Path("target/stand-in/release/libcuda.so"),
        metavar="FILE",
        help="the stand-in driver, built from tests/cuda/stand_in (default: %(default)s)",
    )
    parser.add_argument(
        "--threads",
        type=int,
        nargs="+",
        default=sorted({cores, *(1 << power for power in range(cores.bit_length()))}),
        metavar="N",
        help="thread counts, of which cold loads use the highest (default: %(default)s)",
    )
    parser.add_argument("--only", choices=("warm", "cold"), help="run one of the two tables")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the files' sizes (default: about 1 GB)")
    parser.add_argument("--rounds", type=int, default=7, metavar="N", help="timed rounds (default: %(default)s)")
    arguments = command.parse_with_outputs(parser)
    if min(arguments.rounds, arguments.scale, *arguments.threads) <= 0:
        parser.error("--rounds, --scale and --threads must be positive")
    if not arguments.driver.is_file():
        parser.error(f"there is no driver at {arguments.driver}; `make bench-host` builds it")
    return arguments


def use_driver(driver: Path, folder: Path) -> None:
    """Makes the processes that start from now on load `driver`, even where NVIDIA's is installed."""
    for name in ("libcuda.so.1", "libcuda.so"):
        (folder / name).symlink_to(driver.resolve())
    search_path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    os.environ.update(LD_LIBRARY_PATH=search_path, STAND_IN_DEVICES="1", STAND_IN_DOES_NOTHING="1")


def saved(checkpoint: Checkpoint, folder: Path) -> File:
    path = folder / f"{checkpoint.name}.bpk"
    fw.save(checkpoint.arrays(), path)
    disk.warm(path)
    return File(checkpoint, path)


def measure(table: Sequence[Case], rounds: int, caveats: set[str]) -> list[Samples]:
    """Runs the cases in turn after a warm-up round, each round starting one case later.

    Each thread count has a worker of its own, since changing the count would resize the pinned ring in a timed run.
    """
    results = [Samples(case, case.file.path.stat().st_size) for case in table]
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = {
            settings: stack.enter_context(ProcessPoolExecutor(1, spawn, cases.start_worker, settings))
            for settings in {(case.threads, case.direct_io) for case in table}
        }
        for number in range(rounds + 1):
            first = number % len(results)
            for samples in results[first:] + results[:first]:
                case = samples.case
                if caveat := disk.prepare(case.file.path, cold=case.cold):
                    caveats.add(caveat)
                seconds, cpu_seconds = workers[case.threads, case.direct_io].submit(cases.time_once, case).result()
                if number:
                    samples.seconds.append(seconds)
                    samples.cpu_seconds.append(cpu_seconds)
    return results


def main() -> None:
    arguments = parse_arguments()
    command.require_linux_and_a_release()
    arguments.dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.dir) as name:
        folder = Path(name).resolve()
        use_driver(arguments.driver, folder)
        files = [saved(Checkpoint("7b", arguments.scale / 32, np.float32), folder)]
        results: list[Samples] = []
        caveats: set[str] = set()
        if arguments.only != "cold":
            files.append(saved(Checkpoint("experts", arguments.scale / 6), folder))
            counts = dict.fromkeys(arguments.threads)
            table = [case for threads in counts for case in cases.warm(files[0], files[1], threads)]
            results += measure(table, arguments.rounds, caveats)
        if arguments.only != "warm":
            results += measure(cases.cold(files[0], max(arguments.threads)), arguments.rounds, caveats)
        setup = (
            f"{machine.describe(folder)} The driver does nothing, so these are not a GPU's figures. "
            f"Files: {'; '.join(file.checkpoint.describe() for file in files)}. "
            f"Interleaved rounds after a warm-up: {arguments.rounds}."
        )
    print(report.as_markdown(results, setup, sorted(caveats)))
    if arguments.json:
        arguments.json.write_text(report.as_json(results, setup, sorted(caveats)), encoding="utf-8")


if __name__ == "__main__":
    main()
