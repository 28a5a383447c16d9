import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

import fatwood as fw
from support import linux_only
from support.faults import files, number_of, numbered, rounds

pytestmark = linux_only

SAVING = """
import itertools, sys, time, fatwood as fw
path, way, size, first = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
for number in itertools.count(first):
    state, start = {name: fw.full((size,), number) for name in "abcdef"}, time.perf_counter()
    is_sharded = way == "shards" or (way == "both" and number % 3 > 0)
    fw.save(state, path, max_shard_size=16 * size if is_sharded else None, overwrite=True, durable=size > 1000)
    print(number, time.perf_counter() - start, flush=True)
"""

SAVING_NEW_FILES = """
import itertools, os, sys, time, fatwood as fw
folder, way, size = sys.argv[1], sys.argv[2], int(sys.argv[3])
for number in itertools.count():
    state, start = {name: fw.full((size,), number) for name in "abcdef"}, time.perf_counter()
    fw.save(state, f"{folder}/{number}.bpk", max_shard_size=16 * size if way == "shards" else None, durable=size > 1000)
    print(number, time.perf_counter() - start, flush=True)
"""

SAVING_IN_THE_BACKGROUND = """
import itertools, sys, time, fatwood as fw
path, size, first = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
for number in itertools.count(first):
    state, start = {name: fw.full((size,), number) for name in "abcdef"}, time.perf_counter()
    shard = 16 * size if number % 2 else None
    fw.save_async(state, path, max_shard_size=shard, overwrite=True, durable=size > 1000).result()
    print(number, time.perf_counter() - start, flush=True)
"""

each_signal = pytest.mark.parametrize("stop", [getattr(signal, "SIGKILL", None), signal.SIGINT], ids=["kill", "Ctrl-C"])


def stopped(code, arguments, stop, moments):
    """Stops a saver at a random moment, checks that it died of that alone, and returns the last number it saved."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as saver:
        try:
            first = saver.stdout.readline()
            assert first, saver.stderr.read().decode()
            time.sleep(moments.uniform(0, 3 * float(first.split()[1])))
            saver.send_signal(stop)
            rest, errors = saver.communicate(timeout=60)
        finally:
            saver.kill()
    errors = errors.decode()
    assert saver.returncode == -stop, errors
    # All else in a traceback is indented.
    said = [line for line in errors.splitlines() if line and not line.startswith((" ", "Traceback"))]
    assert said == (["KeyboardInterrupt"] if stop == signal.SIGINT else []), errors
    return int((first + rest).split(b"\n")[-2].split()[0])


@each_signal
@pytest.mark.parametrize("way", ["file", "shards", "both"])
def test_a_save_that_is_stopped_at_any_moment_leaves_the_old_checkpoint_or_the_new(way, stop, tmp_path):
    moments = random.Random(way)
    path = tmp_path / ("model.safetensors" if way == "both" else "model.bpk")
    for attempt in range(rounds(15, 200)):
        # A small save spends its time creating and renaming files, and a large one writing data.
        done = stopped(SAVING, [path, way, moments.choice([1000, 1000, 300_000]), attempt * 10_000], stop, moments)
        assert number_of(path) == number_of(tmp_path) in (done, done + 1)
        assert len(files(tmp_path)) <= 2 * 3 + 3
    fw.save(numbered(0), path, max_shard_size=None if way == "file" else 16_000, overwrite=True)
    assert len(files(tmp_path)) == (1 if way == "file" else 4)


@each_signal
@pytest.mark.parametrize("way", ["file", "shards"])
def test_a_first_save_without_overwrite_that_is_stopped_leaves_it_whole_or_its_name_free(way, stop, tmp_path):
    moments = random.Random(way)
    for attempt in range(rounds(6, 200)):
        (folder := tmp_path / str(attempt)).mkdir()
        done = stopped(SAVING_NEW_FILES, [folder, way, moments.choice([1000, 1000, 300_000])], stop, moments)
        assert number_of(folder / f"{done}.bpk") == done
        path = folder / f"{done + 1}.bpk"
        if not path.exists() and not path.with_suffix(".bpk.index.json").exists():
            fw.save(numbered(done + 1), path, max_shard_size=16_000 if way == "shards" else None, durable=False)
        assert number_of(path) == done + 1
        shutil.rmtree(folder)


@each_signal
def test_a_save_in_the_background_that_is_stopped_leaves_the_old_checkpoint_or_the_new(stop, path):
    moments = random.Random(0)
    for attempt in range(rounds(8, 200)):
        arguments = [path, moments.choice([1000, 1000, 300_000]), attempt * 10_000]
        done = stopped(SAVING_IN_THE_BACKGROUND, arguments, stop, moments)
        assert number_of(path) in (done, done + 1)
    fw.save(numbered(0), path, max_shard_size=16_000, overwrite=True)
    assert len(files(path.parent)) == 4


def test_a_dead_writers_temporary_file_is_removed_and_a_live_ones_is_not(path):
    import fcntl

    fw.save(numbered(0), path)
    for name in (".fatwood-dead.tmp", ".fatwood-live.tmp", "mine.tmp"):
        path.with_name(name).touch()
    with path.with_name(".fatwood-live.tmp").open() as live:
        fcntl.flock(live, fcntl.LOCK_EX)
        fw.save(numbered(1), path, overwrite=True)
    assert files(path.parent) == [".fatwood-live.tmp", "mine.tmp", "model.bpk"]
