"""The measurements. Each of the public functions is the whole life of one process."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import fatwood as fw
from benches import disk
from benches.baselines import BLOCK, Ring
from benches.gpu import routes
from benches.gpu.checkpoints import Checkpoint
from benches.gpu.devices import Device, open_device
from benches.gpu.routes import COLUMNS, EXISTING, SAVE, Job, Route
from benches.harness import timed

PATIENCE = 2.0
"""The seconds, checks included, after which a process starts no further run."""
PINNED_BYTES = 1 << 30


@dataclass(frozen=True)
class Settings:
    """What all the trials of a run share."""

    device: str
    later: int
    """The most runs that follow a process's first."""
    threads: int


@dataclass
class Samples:
    """The times of one process's runs, in order, each of which moved `nbytes`."""

    nbytes: int = 0
    seconds: list[float] = field(default_factory=list)
    caveat: str | None = None


def describe_device(settings: Settings) -> tuple[str, bool]:
    """The device's name, and whether torch can use it."""
    device = open_device(settings.device)
    return device.describe(), device.has_torch


def write_file(settings: Settings, checkpoint: Checkpoint, path: Path) -> None:
    routes.write(Job(checkpoint, path, open_device(settings.device)))
    disk.evict(path)  # So that no run meets its writeback, and it enters the cache as every other file does.


def time_route(settings: Settings, checkpoint: Checkpoint, path: Path, route: Route, cold: bool) -> Samples:
    fw.set_num_threads(settings.threads)
    device, samples = open_device(settings.device), Samples()
    call = route.prepare(Job(checkpoint, path, device))

    @cache
    def expected() -> dict[str, Any]:
        """First called after the first run, which must not find its work begun."""
        whole = checkpoint.windows(device.reference(checkpoint.pool))
        if route.work == COLUMNS:
            return {name: tensor[..., routes.columns(tensor.shape)] for name, tensor in whole.items()}
        return whole

    def run() -> float:
        if route.work != SAVE:
            samples.caveat = disk.prepare(path, cold=cold) or samples.caveat
        seconds, tensors = _timed(device, call)
        if route.work == SAVE:
            tensors = fw.load(path, device=device.name, verify=True)
            path.unlink()
        device.check(tensors, expected())
        # The next run may be given the same memory, and must not pass on what this one left there.
        if device.is_gpu or route.work == EXISTING:
            device.erase(tensors)
        return seconds

    samples.seconds = _repeated(run, settings.later, at_least=1 if cold or route.work == SAVE else 2)
    samples.nbytes = sum(tensor.nbytes for tensor in expected().values())
    return samples


def time_pinned_copy(settings: Settings, checkpoint: Checkpoint) -> Samples:
    device = open_device(settings.device)
    values = np.resize(checkpoint.pool, min(checkpoint.nbytes, PINNED_BYTES) // checkpoint.pool.itemsize)
    source = device.from_numpy(values).pin_memory() if device.is_gpu else device.from_numpy(values)
    target, expected = {"copy": device.upload(values).clone()}, {"copy": device.reference(values)}

    def run() -> float:
        device.erase(target)
        seconds, _ = _timed(device, partial(target["copy"].copy_, source, non_blocking=True))
        device.check(target, expected)
        return seconds

    return Samples(values.nbytes, _repeated(run, settings.later, at_least=2))


def time_direct_reads(settings: Settings, path: Path, depth: int) -> Samples:
    samples = Samples(path.stat().st_size)
    ring = Ring(min(depth, -(-samples.nbytes // BLOCK)))

    def run() -> float:
        samples.caveat = disk.prepare(path, cold=True) or samples.caveat
        start = time.perf_counter()
        ring.read(path, direct=True)
        return time.perf_counter() - start

    samples.seconds = _repeated(run, settings.later, at_least=1)
    return samples


def _repeated(run: Callable[[], float], later: int, at_least: int) -> list[float]:
    seconds: list[float] = []
    deadline = time.monotonic() + PATIENCE
    while len(seconds) <= later and (len(seconds) < at_least or time.monotonic() < deadline):
        seconds.append(run())
        gc.collect()  # A file cannot be evicted while a result maps it.
    return seconds


def _timed(device: Device, call: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds until the call's work is done on the device, and its result."""

    def finished() -> Any:
        result = call()
        device.synchronize()
        return result

    device.settle()
    return timed(finished)
