"""Replacing and removing files that are open or mapped, which Windows does not simply allow."""

import os
import threading

import pytest

import fatwood as fw
from support.faults import files, number_of, numbered

SIZES = {"file": None, "shards": 16_000}


def visible(folder):
    return [name for name in files(folder) if not name.startswith(".")]


@pytest.mark.parametrize("before", SIZES)
@pytest.mark.parametrize("after", SIZES)
def test_a_checkpoint_is_loaded_edited_and_saved_again_while_all_its_versions_are_in_use(before, after, path):
    fw.save(numbered(0), path, max_shard_size=SIZES[before])
    versions = []
    for number in (1, 2, 3):
        versions.append((fw.open(path), fw.load(path)))
        edited = {name: tensor + 1 for name, tensor in versions[-1][1].items()}
        fw.save(edited, path, max_shard_size=SIZES[after], overwrite=True)
        assert number_of(path) == number_of(path.parent) == number
        assert len(visible(path.parent)) == (4 if SIZES[after] else 1)
    found = [(number_of(store), state["f"].max().item(), state["f"].storage_kind) for store, state in versions]
    assert found == [(number, number, "mapped") for number in range(3)]
    versions.clear()
    assert files(path.parent) == visible(path.parent)


def test_an_old_step_is_removed_while_it_is_mapped(tmp_path):
    checkpoints = fw.Checkpoints(tmp_path, keep=1)
    checkpoints.save(1, numbered(1))
    old = fw.load(tmp_path / "step-00000001.bpk")["a"]
    checkpoints.save(2, numbered(2))
    assert (checkpoints.steps(), visible(tmp_path)) == ([2], ["step-00000002.bpk"])
    assert (old.storage_kind, old.max().item()) == ("mapped", 1)
    del old
    assert files(tmp_path) == visible(tmp_path)


def test_the_rename_that_an_export_uses_replaces_mapped_weights(tmp_path):
    fw.save(numbered(1), weights := tmp_path / "weights.bpk")
    old = fw.load(weights)["a"]
    fw.save(numbered(2), tmp_path / "staged.bpk")
    fw._native.replace_file(tmp_path / "staged.bpk", weights)
    assert (number_of(weights), visible(tmp_path)) == (2, ["weights.bpk"])
    assert (old.storage_kind, old.max().item()) == ("mapped", 1)


@pytest.mark.skipif(os.name != "nt", reason="only on Windows does `open` keep a file from being renamed")
@pytest.mark.parametrize("way", SIZES)
def test_a_save_waits_a_while_for_another_program_to_close_the_file_and_then_keeps_the_old_one(way, path):
    fw.save(numbered(1), path)
    with path.open("rb") as held:
        with pytest.raises(PermissionError):
            fw.save(numbered(2), path, max_shard_size=SIZES[way], overwrite=True)
        assert (number_of(path), files(path.parent)) == (1, [path.name])
        threading.Timer(0.2, held.close).start()
        fw.save(numbered(3), path, max_shard_size=SIZES[way], overwrite=True)
    assert number_of(path) == 3
