"""Saves where the file system answers as NFS and FUSE do, and where a step of the commit fails."""

import contextlib
import glob
import platform
import shutil
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

import fatwood as fw
from support import ROOT
from support.faults import IS_LONG, files, number_of, numbered, rounds

if (sys.platform, platform.machine()) != ("linux", "x86_64"):
    pytest.skip("it uses seccomp, with the system calls of x86-64", allow_module_level=True)

from support.syscalls import FILE_SYSTEMS

CHANGES = "link linkat rename renameat renameat2 unlink mkdir rmdir"
SHARDS = {"max_shard_size": 16_000}

PRELUDE = f"""
import errno, logging, os, sys, threading, warnings
from concurrent.futures import ThreadPoolExecutor
sys.path.insert(0, {str(ROOT / "tests/python/support")!r})
from syscalls import *
import fatwood as fw, fatwood._errors
os.chdir(sys.argv[1])

def save(number, path, is_sharded, size=1000, **options):
    state = {{name: fw.full((size,), float(number)) for name in "abcdef"}}
    fw.save(state, path, max_shard_size=16 * size if is_sharded else None, **options)

def number_of(path):
    (number,) = {{tensor[-1].item() for tensor in fw.load(path, verify=True).values()}}
    return number

def race(path, ways, **options):
    barrier = threading.Barrier(len(ways), timeout=60)
    def run(number):
        waits = [barrier.wait]
        meet = lambda done, total: done == total and waits and waits.pop()()
        try:
            save(number, path, ways[number], durable=False, progress=meet, **options)
        except FileExistsError:
            return None
        return number
    with ThreadPoolExecutor(len(ways)) as pool:
        return [number for number in pool.map(run, range(len(ways))) if number is not None]
"""


def run(code, folder, *arguments, ends_with=0):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), folder, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == ends_with, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("file_system", "repeated"),
    [
        *((name, "") for name in FILE_SYSTEMS),
        ("NFS", CHANGES),
        *((name, CHANGES) for name in FILE_SYSTEMS if "unnamed" in name),
    ],
)
def test_files_and_shards_are_saved_refused_and_replaced(file_system, repeated, tmp_path):
    code = """
        if sys.argv[3]:
            repeat(sys.argv[3])
        behave_as(sys.argv[2])
        for path, ways in [("a.bpk", "FFSSF"), ("b.safetensors", "SFS")]:
            for number, way in enumerate(ways):
                save(number, path, way == "S", overwrite=number > 0)
                for is_sharded in (False, True):
                    try:
                        save(-1, path, is_sharded)
                    except FileExistsError:
                        assert number_of(path) == number
                    else:
                        sys.exit("it was replaced")
        save(7, "large.bpk", False, size=400_000)
    """
    run(code, tmp_path, file_system, repeated)
    shards = [f"b-0000{number}-of-00002.safetensors" for number in (1, 2)]
    assert files(tmp_path) == ["a.bpk", *shards, "b.safetensors.index.json", "large.bpk"]
    assert [number_of(tmp_path / name) for name in ("a.bpk", "b.safetensors", "large.bpk")] == [4, 2, 7]


@pytest.mark.parametrize("file_system", FILE_SYSTEMS)
def test_racing_saves_leave_one_whole_checkpoint_and_nothing_else(file_system, tmp_path):
    code = """
        behave_as(sys.argv[2])
        for attempt in range(int(sys.argv[3])):
            ways = [(True, True, True), (True, False, True), (False, True, False), (False, False, False)][attempt % 4]
            os.mkdir(folder := str(attempt))
            path = folder + "/m.bpk"
            assert race(path, ways) == [number_of(path)]
            for _ in range(2):
                assert len(os.listdir(folder)) == (3 if ways[int(number_of(path))] else 1), os.listdir(folder)
                assert race(path, ways, overwrite=True) == [0, 1, 2]
    """
    run(code, tmp_path, file_system, rounds(24, 1000))


def kill_in_the_commit(folder, calls="rename renameat renameat2"):
    """Kills a sharded save of 2 at the first of `calls`, and returns the folder that marks it as the lock's holder."""
    code = f"answer('flock', 0); answer({calls!r}, KILL); save(2, 'model.bpk', True, overwrite=True)"
    run(code, folder, ends_with=-signal.SIGSYS)
    (holder,) = folder.glob(".*.lock/*")
    return holder


@pytest.mark.parametrize("way", [{}, SHARDS], ids=["file", "shards"])
@pytest.mark.parametrize(("calls", "left"), [("rename renameat renameat2", 1), ("unlink", 2)], ids=["before", "after"])
def test_a_saver_that_is_killed_in_its_commit_blocks_no_one_and_is_cleared_up(calls, left, way, path):
    fw.save(numbered(1), path, **SHARDS)
    kill_in_the_commit(path.parent, calls)
    assert number_of(path) == left
    with alarm(10):
        fw.save(numbered(3), path, overwrite=True, **way)
    assert (number_of(path), len(files(path.parent))) == (3, 4 if way else 1)


@contextlib.contextmanager
def alarm(seconds):
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def test_a_saver_on_another_machine_is_waited_for_but_not_for_ever(path):
    fw.save(numbered(1), path, **SHARDS)
    holder = kill_in_the_commit(path.parent)
    holder.rename(holder.with_name("elsewhere-" + holder.name.partition("-")[2]))
    with pytest.raises(KeyboardInterrupt), alarm(0.5):
        fw.save(numbered(3), path, overwrite=True, **SHARDS)
    assert number_of(path) == 1
    if IS_LONG:
        fw.save(numbered(3), path, overwrite=True, **SHARDS)
        assert (number_of(path), len(files(path.parent))) == (3, 4)


def test_savers_that_lose_the_lock_while_alive_harm_no_checkpoint(path):
    def save(number):
        with contextlib.suppress(TimeoutError):
            fw.save(numbered(number), path, overwrite=True, durable=False, **({} if number % 4 == 3 else SHARDS))
            return number

    save(0)
    saved, refused = {0}, 0
    with ThreadPoolExecutor(3) as pool:
        for first in range(1, rounds(300, 6000), 3):
            saves = [pool.submit(save, first + offset) for offset in range(3)]
            while not all(one.done() for one in saves):
                for holder in glob.glob(f"{path.parent}/.*.lock/*"):
                    shutil.rmtree(holder, ignore_errors=True)
            saved |= {one.result() for one in saves}
            refused += sum(one.result() is None for one in saves)
            assert number_of(path) in saved
    assert refused > 0


@pytest.mark.parametrize("is_sharded", [False, True], ids=["file", "shards"])
@pytest.mark.parametrize("before", [{}, SHARDS], ids=["was a file", "was shards"])
@pytest.mark.parametrize(
    "failure",
    [
        "os.close(free := os.dup(0)); answer('close', errno.EDQUOT, test=IF_EQUAL, value=free)",
        "answer('rename renameat renameat2 link linkat', errno.EDQUOT)",
    ],
    ids=["at close", "at the rename"],
)
def test_a_late_error_changes_nothing(failure, before, is_sharded, path):
    fw.save(numbered(1), path, **before)
    listed = files(path.parent)
    code = f"""
        def last_tensor():
            {failure}
            return fw.ones(4)

        state = {{"a": fw.ones(4), "b": fw.TensorSnapshot.from_closure("b", last_tensor, "float32", [4])}}
        try:
            fw.save(state, "model.bpk", max_shard_size={16 if is_sharded else None}, overwrite=True, durable=False)
        except OSError as error:
            print(errno.errorcode[error.errno])
    """
    assert run(code, path.parent) == "EDQUOT"
    assert (number_of(path), files(path.parent)) == (1, listed)


@pytest.mark.parametrize("is_sharded", [False, True], ids=["file", "shards"])
def test_old_shards_that_cannot_be_removed_do_not_fail_the_save(is_sharded, path):
    fw.save(numbered(1), path, **SHARDS)
    run(f"answer('unlink', errno.EIO); save(2, 'model.bpk', {is_sharded}, overwrite=True)", path.parent)
    assert number_of(path) == 2


def test_shards_that_cannot_replace_a_file_are_withdrawn(path):
    fw.save(numbered(1), path)
    code = """
        answer("unlink", errno.EIO)
        try:
            save(2, "model.bpk", True, overwrite=True)
        except OSError as error:
            print(errno.errorcode[error.errno])
    """
    assert (run(code, path.parent), number_of(path)) == ("EIO", 1)


def test_a_folder_that_cannot_be_synced_after_the_commit_is_only_logged(path):
    code = """
        # The file takes a later descriptor than this one, which is free again by the time the folder is synced.
        held = [os.dup(0)]
        answer("fsync", errno.EIO, test=IF_EQUAL, value=held[0])
        warnings.simplefilter("error")
        logging.basicConfig(stream=sys.stdout)
        save(2, "model.bpk", False, progress=lambda *_: held and os.close(held.pop()))
    """
    assert "may not survive a crash" in run(code, path.parent)
    assert number_of(path) == 2
