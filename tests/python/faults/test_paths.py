import os
import threading
from pathlib import Path

import pytest

import fatwood as fw
from fatwood._cli import main
from support import assert_same_state, linux_only, models, needs_unix, normal, pt
from support.faults import files, number_of, numbered

STATE = {name: normal(2, seed=len(name)) for name in ["", ".", "a..b", "a", "a.b", "naïve 名前 🔥", 'q"\\\n\0', "0"]}


class Wrapped:
    def __init__(self, path):
        self.path = path

    def __fspath__(self):
        return self.path


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("with a space.bpk", "burnpack"),
        ("modèle 模型.safetensors", "safetensors"),
        ("MODEL.BPK", "burnpack"),
        ("v1.2.3.SAFETENSORS", "safetensors"),
        ("epoch-0.25", "burnpack"),
        ("-dash#%20.bpk", "burnpack"),
        pytest.param("-dash#?%20.bpk", "burnpack", marks=needs_unix("question marks in names")),
        pytest.param("caf\udce9.bpk", "burnpack", marks=linux_only),
    ],
)
@pytest.mark.parametrize("wrap", [str, Path, Wrapped, lambda path: Wrapped(os.fsencode(path))])
def test_unusual_file_names_and_tensor_names_round_trip(name, format, wrap, tmp_path, capsys):
    path = str(tmp_path / name)
    fw.save(STATE, wrap(path))
    assert (files(tmp_path), fw.open(wrap(path)).format, fw.open(path).files) == ([name], format, [path])
    assert_same_state(fw.load(wrap(path), verify=True), STATE)
    with pytest.raises(FileExistsError) as caught:
        fw.save(STATE, wrap(path))
    assert caught.value.filename == path
    assert [main([command, path]) for command in ("inspect", "verify")] == [0, 0]


@linux_only
@pytest.mark.parametrize("name", ["modèle v1.2.BPK", "a.b.safetensors"])
def test_shards_may_lie_in_any_folder_but_need_a_name_that_json_can_hold(name, tmp_path):
    (folder := tmp_path / os.fsdecode(b"caf\xe9 1.0")).mkdir()
    fw.save(STATE, folder / name, max_shard_size=16)
    for source in (folder, folder / name):
        assert_same_state(fw.load(source), STATE)
    with pytest.raises(ValueError, match="UTF-8"):
        fw.save(STATE, folder / os.fsdecode(b"caf\xe9.bpk"), max_shard_size=16)


@linux_only
@pytest.mark.parametrize(
    "data",
    [models.to_bytes(STATE, format="safetensors"), pt.file({"a": pt.tensor(STATE["a"])}), b"", b"{}"],
    ids=["safetensors", "pt", "empty", "json"],
)
def test_a_pipe_is_read_once_whatever_it_holds(data, path):
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_bytes, args=(data,))
    writer.start()
    if len(data) > 2:
        assert fw.load(path)["a"].tolist() == STATE["a"].tolist()
    else:
        with pytest.raises(fw.FormatError):
            fw.load(path)
    writer.join()
    with pytest.raises(ValueError, match="pipe"):
        fw.save(STATE, path, overwrite=True)


@linux_only
def test_a_save_through_a_link_keeps_the_link_even_if_it_dangles(tmp_path):
    (tmp_path / "runs").mkdir()
    (link := tmp_path / "latest.bpk").symlink_to("runs/7.bpk")
    for state, overwrite in [({}, False), (STATE, True)]:
        fw.save(state, link, overwrite=overwrite)
        assert (link.is_symlink(), files(tmp_path / "runs")) == (True, ["7.bpk"])
        assert_same_state(fw.load(tmp_path / "runs/7.bpk"), state)
    (loop := tmp_path / "loop.bpk").symlink_to("loop.bpk")
    with pytest.raises(OSError, match="symbolic links"):
        fw.save(STATE, loop, overwrite=True)


@pytest.mark.parametrize(("name", "error"), [("", OSError), ("a\0b.bpk", OSError), ("n" * 300 + ".bpk", OSError)])
def test_an_invalid_path_raises_oserror(name, error, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for use in (lambda: fw.save(STATE, name), lambda: fw.load(name)):
        with pytest.raises(error):
            use()
    assert files(tmp_path) == []


def test_the_longest_name_that_the_system_allows_works(tmp_path):
    for overwrite in (False, True):
        fw.save(STATE, path := tmp_path / ("n" * 251 + ".bpk"), overwrite=overwrite)
    assert_same_state(fw.load(path), STATE)


@pytest.mark.parametrize("size", [None, 16_000], ids=["file", "shards"])
def test_a_path_may_be_longer_than_windows_260_characters(size, tmp_path):
    folder = tmp_path.joinpath(*["模型 " + "n" * 60] * 5)
    # Python itself needs this prefix, unless a setting of the system lifts the limit.
    os.makedirs(verbatim := rf"\\?\{folder}" if os.name == "nt" else folder)
    for number, place in enumerate([folder, folder, Path(verbatim)]):
        fw.save(numbered(number), place / "model.bpk", max_shard_size=size, overwrite=number > 0)
        assert number_of(place / "model.bpk") == number_of(place) == number
    with pytest.raises(FileExistsError):
        fw.save(STATE, folder / "model.bpk", max_shard_size=size)


@pytest.mark.skipif(os.name != "nt", reason="only Windows has drive letters")
@pytest.mark.parametrize("size", [None, 16_000], ids=["file", "shards"])
def test_every_spelling_of_a_windows_path_names_the_same_checkpoint(size, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    drive, rest = os.path.splitdrive(path)
    slashed = rest.replace("\\", "/")
    spellings = [drive + slashed, f"{drive}/{slashed}", rest, drive.lower() + path.name, rf".\a\..\{path.name}"]
    for number, spelling in enumerate(spellings):
        fw.save(numbered(number), spelling, max_shard_size=size, overwrite=True)
        assert number_of(spelling) == number_of(path) == number
        assert len(files(path.parent)) == (4 if size else 1)
        assert main(["verify", spelling]) == 0
