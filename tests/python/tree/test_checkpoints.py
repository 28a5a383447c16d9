"""`Checkpoints`. `tests/interop/checkpoints` kills a real training."""

import os
import pickle

import numpy as np
import pytest

import fatwood as fw
from fatwood._store import background
from support import assert_same_tree, flip
from support.faults import files


def state(step):
    return {"w": np.full(1000, step), "step": step}


@pytest.fixture
def run(tmp_path):
    checkpoints = fw.Checkpoints(tmp_path)
    for step in (10, 20, 30):
        checkpoints.save(step, state(step))
    return checkpoints


def test_it_keeps_the_last_steps_and_no_other_file_is_touched(tmp_path):
    checkpoints = fw.Checkpoints(folder := tmp_path / "runs" / "a", keep=2)
    assert (checkpoints.steps(), checkpoints.load_latest(), folder.exists()) == ([], None, False)
    checkpoints.save(0, state(0))
    others = ["notes.txt", "step-+0000001.bpk", "step-00000001.bpk.old", "step-1.bpk"]
    for name in others:
        (folder / name).touch()
    for step in (9, np.int64(10), 10**9):
        checkpoints.save(step, state(int(step)))
    assert files(folder) == sorted([*others, "step-00000010.bpk", "step-1000000000.bpk"])
    assert_same_tree(pickle.loads(pickle.dumps(checkpoints)).load_latest(), (10**9, state(10**9)))
    assert checkpoints.load(10, key="step") == 10
    with pytest.raises(FileNotFoundError):
        checkpoints.load(9)


def test_a_save_that_fails_removes_nothing(run):
    for save in (run.save, run.save_async):
        with pytest.raises(TypeError, match='"hook"'):
            save(40, {"hook": print})
    assert run.steps() == [10, 20, 30]


@pytest.mark.parametrize(
    "damage", [lambda path: flip(path, -1), lambda path: flip(path, 30), lambda path: os.truncate(path, 0)]
)
def test_load_latest_falls_back_past_damage_with_a_warning(run, tmp_path, damage):
    damage(tmp_path / "step-00000030.bpk")
    with pytest.warns(UserWarning, match="step 30 is damaged, so step 20 is loaded.*step-00000030") as caught:
        assert_same_tree(run.load_latest(), (20, state(20)))
    assert caught[0].filename == __file__
    with pytest.raises(fw.FormatError):
        run.load(30)
    run.save(30, state(30))
    assert run.load_latest()[0] == 30


def test_a_damaged_later_step_never_pushes_out_a_new_one(run, tmp_path):
    flip(tmp_path / "step-00000030.bpk", -1)
    with pytest.warns(UserWarning, match="already has step 30"):
        fw.Checkpoints(tmp_path, keep=1).save(25, state(25))
    with pytest.warns(UserWarning, match="step 30"):
        assert (run.steps(), run.load_latest()[0]) == ([25, 30], 25)


def test_if_every_step_is_damaged_it_raises_and_does_not_start_over(run, tmp_path):
    for path in tmp_path.iterdir():
        flip(path, -1)
    with pytest.raises(fw.ChecksumError, match="step-00000030") as caught:
        run.load_latest()
    assert "[10, 20, 30]" in caught.value.__notes__[0]


def test_a_wrong_key_is_not_taken_for_damage(run):
    with pytest.raises(ValueError, match="nothing lies under"):
        run.load_latest(key="absent")


def test_background_saves_take_the_values_at_the_call_and_keep_their_order(tmp_path):
    checkpoints, live = fw.Checkpoints(tmp_path, keep=2), {"w": np.zeros(100_000), "seen": []}
    for step in range(6):
        live["w"][:] = step
        live["seen"].append(step)
        checkpoints.save_async(step, live)
    live["w"][:] = -1
    assert fw.Checkpoints(tmp_path).steps() == [4, 5]
    assert_same_tree(checkpoints.load(4), {"w": np.full(100_000, 4.0), "seen": [0, 1, 2, 3, 4]})


def test_a_failed_background_save_removes_nothing_and_is_reported_once(run, tmp_path):
    (blocked := tmp_path / "step-00000040.bpk").mkdir()
    with pytest.raises(IsADirectoryError):
        run.save_async(40, state(40)).result()
    run.save_async(40, state(40))
    background.wait_for(None)
    blocked.rmdir()
    with pytest.warns(UserWarning, match="the background save of step 40 failed") as caught:
        assert run.steps() == [10, 20, 30]
    assert (len(caught), run.steps()) == (1, [10, 20, 30])


def test_bad_arguments_are_refused(run, tmp_path):
    with pytest.raises(ValueError, match="at least 1"):
        fw.Checkpoints(tmp_path, keep=0)
    with pytest.raises(ValueError, match="file system"):
        fw.Checkpoints("s3://bucket/run")
    with pytest.raises(ValueError, match="not -1"):
        run.save(-1, {})
    with pytest.raises(TypeError):
        run.save(state(1), 1)


def test_a_damaged_step_does_not_push_out_an_intact_one(tmp_path):
    checkpoints = fw.Checkpoints(tmp_path, keep=2)
    for step in (1, 2):
        checkpoints.save(step, state(step))
    (tmp_path / "step-00000002.bpk").write_bytes(b"")
    with pytest.warns(UserWarning, match="step 2 is damaged"):
        assert checkpoints.load_latest()[0] == 1
    checkpoints.save(3, state(3))
    assert checkpoints.steps() == [1, 2, 3]
    checkpoints.save(4, state(4))
    assert checkpoints.steps() == [3, 4]


def test_swapped_arguments_and_an_uncalled_state_dict_are_explained(run):
    with pytest.raises(TypeError, match="the first argument is the step"):
        run.save(state(40), 40)
    with pytest.raises(TypeError, match=r"call it: state_dict\(\)"):
        run.save(40, {"model": fw.nn.Linear(1, 1).state_dict})
