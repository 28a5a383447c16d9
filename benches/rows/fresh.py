"""Loading GPT-2 as the first load of a new process, with memory in whatever state the machine has it."""

import importlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benches import baselines, checks, disk
from benches.checks import Arrays, WrongResultError
from benches.harness import BASELINE, OURS, Row, Variant, timed
from benches.rows import load
from benches.workspace import Loader, Workspace

START_DELAY = 3.0
"""The seconds from a process's start to its load.

A virtual machine starts to return freed memory to its host after two seconds. Without one delay for all, the library
with the quickest imports would inherit the pages of the previous run.
"""

DEPTHS = (4, 8, 32)
IMPORTS = {
    OURS: (),
    "safetensors": ("safetensors.numpy", "safetensors.torch"),
    "ztensor": ("ztensor.numpy", "torch"),
    "torch": ("torch", "torch.utils.serialization"),
}


@dataclass(frozen=True)
class Load:
    """The work of one row."""

    title: str
    loaders: list[Loader]
    expected: Callable[[Arrays], Arrays] = dict
    cold: bool = False

    def baselines(self, path: Path) -> list[Variant]:
        if self.cold:
            return [baselines.read(path, depth, direct=True) for depth in DEPTHS]
        if self.expected is not dict:  # Bare reads would fill more memory than a cast does.
            return []
        return [baselines.read(path, len(os.sched_getaffinity(0)), direct=False)]


LOADS = {
    "owned": Load("first load into owned memory, verified", load.OWNED),
    "bf16": Load("first load cast to bf16", load.BF16, expected=load.numpy_cast),
    "cold": Load("first load into owned memory, verified, cold cache", load.OWNED, cold=True),
}


def row(name: str, workspace: Workspace) -> Row:
    work, data = LOADS[name], workspace.gpt2
    expected = checks.digests(work.expected(data.arrays))
    caveats: set[str] = set()

    def variant(library: str, label: str, path: Path) -> Variant:
        def before() -> None:
            if caveat := disk.prepare(path, cold=work.cold):
                caveats.add(caveat)

        def run() -> float:
            request = json.dumps([name, library, label, str(path), time.monotonic() + START_DELAY])
            command = [sys.executable, "-c", f"import {__name__} as rows; rows.answer()", request]
            seconds, found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            if library != BASELINE and found != expected:
                raise WrongResultError(f"{library}: {label} loaded the wrong tensors")
            return float(seconds)

        # `run` checks every result itself.
        return Variant(library, label, run, lambda _: None, before, reference_only=library == BASELINE)

    if not work.cold:
        data.warm_files()
    variants = [variant(one.library, one.label, data.files[one.library]) for one in data.variants(work.loaders)]
    variants += [variant(BASELINE, one.label, data.files[OURS]) for one in work.baselines(data.files[OURS])]
    return Row(work.title, variants, fresh=True, caveats=caveats)


def answer() -> None:
    """Runs in the new process. It prints the seconds that the load took, and the digests of its tensors."""
    name, library, label, file, start_at = json.loads(sys.argv[1])
    work, path = LOADS[name], Path(file)
    if library == BASELINE:
        baseline = next(one for one in work.baselines(path) if one.label == label)
        seconds, memory = _timed(baseline.run, start_at)
        baseline.check(memory)
        print(json.dumps([seconds, None]))
        return

    for module in IMPORTS[library]:
        importlib.import_module(module)
    loader = next(function for *names, function in work.loaders if names == [library, label])
    seconds, tensors = _timed(partial(loader, path), start_at)
    checks.mapped_or_copied(tensors, path, mapped=False)
    print(json.dumps([seconds, checks.digests(tensors)]))


def _timed(run: Callable[[], Any], start_at: float) -> tuple[float, Any]:
    time.sleep(max(0, start_at - time.monotonic()))
    return timed(run)
