"""What `Checkpoints` does when saves come faster than the disk takes them, or below the newest step."""

import threading

import pytest

import fatwood as fw
from support import needs_unix, run_python


@pytest.fixture
def busy_disk(tmp_path):
    """Holds up all background saves until it is called."""
    free = threading.Event()
    future = fw.save_async({}, tmp_path / "other.bpk", progress=lambda done, total: free.wait(60))
    yield free.set
    free.set()
    future.result()


@pytest.mark.parametrize("is_same_instance", [True, False])
def test_save_async_waits_for_the_folders_previous_save_before_it_copies(is_same_instance, tmp_path, busy_disk):
    checkpoints, live = fw.Checkpoints(tmp_path / "run"), {"w": fw.zeros(1)}
    first = checkpoints.save_async(1, live)
    assert not first.done()
    threading.Timer(0.1, lambda: (live["w"].fill_(2), busy_disk())).start()
    (checkpoints if is_same_instance else fw.Checkpoints(tmp_path / "run")).save_async(2, live)
    assert (tmp_path / "run/step-00000001.bpk").exists()
    assert [checkpoints.load(step)["w"].item() for step in (1, 2)] == [0, 2]


def test_save_async_does_not_wait_for_another_folder(tmp_path, busy_disk):
    futures = [fw.Checkpoints(tmp_path / name).save_async(1, {}) for name in ("model", "average")]
    assert [future.done() for future in futures] == [False, False]


def test_the_next_save_async_reports_a_failure_of_the_one_that_it_waited_for(tmp_path, busy_disk):
    checkpoints = fw.Checkpoints(tmp_path / "run")
    (tmp_path / "run/step-00000001.bpk").mkdir(parents=True)
    checkpoints.save_async(1, {})
    threading.Timer(0.1, busy_disk).start()
    with pytest.warns(UserWarning, match="the background save of step 1 failed"):
        checkpoints.save_async(2, {"step": 2})
    assert checkpoints.load(2) == {"step": 2}


@needs_unix("signals for one thread")
def test_ctrl_c_ends_the_wait_and_the_earlier_save_goes_on(tmp_path):
    code = """
        import os, signal, sys, threading, fatwood as fw
        os.chdir(sys.argv[1])
        free, checkpoints = threading.Event(), fw.Checkpoints("run")
        fw.save_async({}, "other.bpk", progress=lambda done, total: free.wait(60))
        checkpoints.save_async(1, {})
        try:
            threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
            checkpoints.save_async(2, {})
        except KeyboardInterrupt:
            free.set()
            print(checkpoints.steps())
    """
    assert run_python(code, tmp_path) == "[1]"


@pytest.mark.parametrize("method", ["save", "save_async"])
def test_a_save_below_another_runs_step_warns_once_and_leaves_that_step(method, tmp_path):
    fw.Checkpoints(tmp_path).save(30, "old")
    checkpoints = fw.Checkpoints(tmp_path)
    save = getattr(checkpoints, method)
    with pytest.warns(UserWarning, match=r"has step 30, which load_latest\(\) will prefer to step 10") as caught:
        save(10, "new")
    assert caught[0].filename == __file__
    save(20, "new")
    assert checkpoints.load_latest() == (30, "old")
    save(30, "new")
    with pytest.warns(UserWarning, match="has step 30"):
        save(20, "gone back")


def test_a_later_step_that_load_latest_has_passed_over_gives_no_warning(tmp_path):
    checkpoints = fw.Checkpoints(tmp_path)
    checkpoints.save(10, "intact")
    (tmp_path / "step-00000030.bpk").touch()
    with pytest.warns(UserWarning, match="step 30 is damaged"):
        checkpoints.load_latest()
    checkpoints.save(20, "resumed")
    assert checkpoints.steps() == [10, 20, 30]
