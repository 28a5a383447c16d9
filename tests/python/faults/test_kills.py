import fcntl
import random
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


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["kill", "Ctrl-C"])
@pytest.mark.parametrize("way", ["file", "shards", "both"])
def test_a_save_that_is_stopped_at_any_moment_leaves_the_old_checkpoint_or_the_new(way, stop, tmp_path):
    moments = random.Random(way)
    path = tmp_path / ("model.safetensors" if way == "both" else "model.bpk")
    for attempt in range(rounds(15, 200)):
        # A small save spends its time on names, and a large one on data.
        command = [
            sys.executable,
            "-c",
            SAVING,
            path,
            way,
            str(moments.choice([1000, 1000, 300_000])),
            str(attempt * 10_000),
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as saver:
            lines = [saver.stdout.readline()]
            time.sleep(moments.uniform(0, 3 * float(lines[0].split()[1])))
            saver.send_signal(stop)
            lines += [line for line in saver.stdout.readlines() if line.endswith(b"\n")]
        done = int(lines[-1].split()[0])
        assert number_of(path) == number_of(tmp_path) in (done, done + 1)
        assert len(files(tmp_path)) <= 2 * 3 + 3
    fw.save(numbered(0), path, max_shard_size=None if way == "file" else 16_000, overwrite=True)
    assert len(files(tmp_path)) == (1 if way == "file" else 4)


def test_a_dead_writers_temporary_file_is_removed_and_a_live_ones_is_not(path):
    fw.save(numbered(0), path)
    for name in (".fatwood-dead.tmp", ".fatwood-live.tmp", "mine.tmp"):
        path.with_name(name).touch()
    with path.with_name(".fatwood-live.tmp").open() as live:
        fcntl.flock(live, fcntl.LOCK_EX)
        fw.save(numbered(1), path, overwrite=True)
    assert files(path.parent) == [".fatwood-live.tmp", "mine.tmp", "model.bpk"]
