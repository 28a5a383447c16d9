"""Saves and loads with other files in the folder, or with a chdir or a signal in the process."""

import errno
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest

import fatwood as fw
from support import linux_only, run_python
from support.damage import cuts, flips
from support.faults import files, number_of, numbered

SHARDS = {"max_shard_size": 16_000}
WAYS = pytest.mark.parametrize("way", [{}, SHARDS], ids=["file", "shards"])


@WAYS
@pytest.mark.parametrize("earlier", [1, 2], ids=["plain names", "marked names"])
@pytest.mark.parametrize(("keep", "overwrite"), [(os.rename, False), (os.rename, True), (shutil.copy, True)])
def test_shards_stay_while_a_renamed_or_copied_index_lists_them(way, earlier, keep, overwrite, path):
    for _ in range(earlier):
        fw.save(numbered(1), path, overwrite=True, **SHARDS)
    keep(f"{path}.index.json", path.with_name("best.bpk.index.json"))
    fw.save(numbered(2), path, overwrite=overwrite, **way)
    assert (number_of(path.with_name("best.bpk")), number_of(path)) == (1, 2)


@WAYS
def test_a_name_without_an_extension_finds_either_format_and_never_guesses(way, tmp_path):
    fw.save(numbered(1), tmp_path / "m", format="safetensors", **way)
    assert number_of(tmp_path / "m") == 1
    fw.save(numbered(2), tmp_path / "m", **way)
    with pytest.raises(fw.Error, match=r"both .*m\.bpk and .*m\.safetensors exist"):
        fw.load(tmp_path / "m")
    assert number_of(fw.BurnpackStore.from_file(tmp_path / "m", format="safetensors")) == 1


@WAYS
def test_a_save_stays_in_the_folder_that_it_started_in(way, tmp_path, monkeypatch):
    (other := tmp_path / "other").mkdir()
    fw.save(numbered(7), other / "m.bpk", **way)
    monkeypatch.chdir(tmp_path)
    fw.save(numbered(2), "m.bpk", overwrite=True, progress=lambda *_: os.chdir(other), **way)
    assert (number_of(tmp_path / "m.bpk"), number_of(other / "m.bpk")) == (2, 7)


@WAYS
def test_an_error_names_the_path_as_it_was_given(way, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError) as caught:
        fw.save(numbered(1), "missing/m.bpk", **way)
    assert Path(caught.value.filename) == Path("missing/m.bpk")


def test_a_folder_whose_shards_lack_their_index_does_not_load_another_file(tmp_path):
    fw.save(numbered(1), tmp_path / "model.safetensors", **SHARDS)
    fw.save(numbered(2), tmp_path / "optimizer.safetensors")
    assert number_of(tmp_path) == 1
    (tmp_path / "model.safetensors.index.json").unlink()
    with pytest.raises(fw.FormatError, match="not their index"):
        fw.load(tmp_path)


@linux_only
def test_a_folders_checkpoint_may_have_a_name_that_is_not_utf8(tmp_path):
    fw.save(numbered(1), tmp_path / os.fsdecode(b"caf\xe9.bpk"))
    np.savez(tmp_path / "rng.npz", **{name: tensor.numpy() for name, tensor in numbered(2).items()})
    assert number_of(tmp_path) == 1


@linux_only
@WAYS
@pytest.mark.parametrize("before", [{}, SHARDS], ids=["was a file", "was shards"])
def test_a_replaced_checkpoint_keeps_its_permissions(way, before, path):
    fw.save(numbered(1), path, **before)
    for file in path.parent.iterdir():
        file.chmod(0o600)
    fw.save(numbered(2), path, overwrite=True, **way)
    assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}


@linux_only
def test_a_link_to_a_sharded_checkpoint_counts_as_existing(path):
    fw.save(numbered(1), path, **SHARDS)
    (link := path.with_name("latest.bpk")).symlink_to(path)
    with pytest.raises(FileExistsError):
        fw.save(numbered(2), link)
    assert number_of(path) == 1


def test_a_save_whose_filter_matches_nothing_fails_and_keeps_the_old_file(path):
    fw.save(numbered(1), path)
    with pytest.raises(ValueError, match="the filter matches no tensor"):
        fw.save(numbered(2), path, filter="zzz", overwrite=True)
    assert number_of(path) == 1


def test_a_mistyped_extension_does_not_change_the_format(tmp_path):
    with pytest.raises(ValueError, match=r"is \.safetensors meant"):
        fw.save(numbered(1), tmp_path / "m.safetensor")
    assert files(tmp_path) == []


@linux_only
def test_a_signals_handler_can_save_into_the_folder_of_a_running_save(tmp_path):
    code = """
        import signal, sys, fatwood as fw
        state, saved = {name: fw.ones(1000) for name in "abcdef"}, []
        def save_now(*_):
            fw.save(state, sys.argv[1] + "/last.bpk", max_shard_size=16_000, overwrite=True, durable=False)
            saved.append(True)
            if len(saved) < 50:
                signal.setitimer(signal.ITIMER_REAL, 0.001 + len(saved) * 1e-4)
        signal.signal(signal.SIGALRM, save_now)
        save_now()
        while len(saved) < 50:
            fw.save(state, sys.argv[1] + "/model.bpk", overwrite=True)
        print(len(saved))
    """
    assert int(run_python(code, tmp_path)) == 50


@linux_only
def test_truncating_the_source_of_an_unmapped_conversion_is_an_error(tmp_path):
    code = """
        import os, sys, threading, fatwood as fw
        source, target = sys.argv[1] + "/source.bpk", sys.argv[1] + "/target.bpk"
        for delay in range(0, 12, 2):
            fw.save({str(name): fw.ones(4_000_000) for name in range(8)}, source, durable=False, overwrite=True)
            cut = threading.Timer(delay / 1000, os.truncate, (source, 4096))
            start = lambda *_: cut.ident or cut.start()
            try:
                fw.convert(source, target, overwrite=True, zero_copy=False, progress=start)
            except fw.FormatError:
                print("refused")
            cut.join()
    """
    assert "refused" in run_python(code, tmp_path)


def test_no_cut_or_flipped_bit_of_a_distributed_index_changes_what_it_loads(tmp_path):
    def loaded():
        state = fw.load(folder, verify=True)
        return {name: tensor.tolist() for name, tensor in state.items()}, state.scalars, state.metadata

    folder = shutil.copytree(Path(__file__).parents[2] / "golden/v1/ranks", tmp_path / "ranks")
    index, expected, refused = folder / "model.bpk.index.json", loaded(), 0
    assert expected[1] == {"step": 7}
    for damaged in flips(text := index.read_bytes()) + cuts(text):
        index.write_bytes(damaged)
        try:
            assert loaded() == expected
        except (fw.FormatError, FileNotFoundError):
            refused += 1
        except OSError as error:
            if (os.name, error.errno) != ("nt", errno.EINVAL):  # A shard's name now has a letter that Windows forbids.
                raise
    assert refused > 8 * len(text)
