import json
import os

import numpy as np
import pytest

import fatwood as fw
from support import assert_same_state, flip, models, needs_unix, normal, pt
from support.faults import files

STATE = {"c": normal(100), "a": normal(100, seed=1), "large": normal(500), "none": normal(0), "b": normal(10)}


def foreign(folder, weight_map=None, name="pytorch_model.bin"):
    """Two shards of PyTorch's, with an index as transformers writes it."""
    (folder / "one.bin").write_bytes(pt.file({"a": pt.tensor(STATE["a"])}))
    (folder / "two.bin").write_bytes(pt.legacy({"b": pt.tensor(STATE["b"]), "c": pt.tensor(STATE["c"])}))
    index = {
        "metadata": {"total_size": 840},
        "weight_map": weight_map or {"b": "two.bin", "a": "one.bin", "c": "two.bin"},
    }
    (path := folder / f"{name}.index.json").write_text(json.dumps(index, indent=2))
    return path


@pytest.mark.parametrize("extension", ["bpk", "safetensors"])
def test_shards_follow_the_convention_and_open_by_name_index_or_folder(extension, tmp_path):
    path = tmp_path / f"model.{extension}"
    fw.save(STATE, path, max_shard_size="0.8kB", metadata={"epoch": "3"}, scalars={"step": 7})
    shards = [f"model-0000{number}-of-00003.{extension}" for number in (1, 2, 3)]
    assert files(tmp_path) == [*shards, f"model.{extension}.index.json"]
    index = json.loads((index_path := tmp_path / f"model.{extension}.index.json").read_text())
    assert index["weight_map"] == dict(zip(STATE, [shards[number] for number in (0, 0, 1, 1, 2)], strict=True))
    assert index["metadata"] == {"total_size": 2840}
    for source in (path, index_path, tmp_path):
        state = fw.load(source, zero_copy=True)
        assert_same_state(state, STATE)
        assert (state.metadata["epoch"], state.scalars) == ("3", {"step": 7})
    assert_same_state(fw.load(path, zero_copy=False), STATE)
    assert_same_state(fw.load(tmp_path / shards[0]), {name: STATE[name] for name in "ca"})
    assert (fw.verify(path).verified, fw.open(path).files) == (list(STATE), [str(tmp_path / shard) for shard in shards])
    flip(tmp_path / shards[2], -1)
    with pytest.raises(fw.ChecksumError, match=f'{shards[2]}: tensor "b"'):
        fw.verify(tmp_path)


@pytest.mark.parametrize("extension", ["bpk", "safetensors"])
@pytest.mark.parametrize("layout", ["pytorch", "burn"])
def test_a_module_keeps_its_ties_and_its_layout(extension, layout, tmp_path):
    def make():
        model = models.like_burns_fixture()
        model.last = models.Embedding(weight=model.embedding.weight)
        return model

    model, fresh = make(), make()
    model.save(tmp_path / f"m.{extension}", max_shard_size=100, layout=layout)
    fresh.load(tmp_path)
    assert models.contents(fresh)["last.weight"] == models.contents(model)["embedding.weight"]
    assert (models.contents(fresh), fw.open(tmp_path).layout) == (models.contents(model), layout)


@needs_unix("promise that a deleted file vanishes while it is open")
def test_a_replacement_takes_fresh_names_and_leaves_nothing_of_the_old(path):
    folder, new = path.parent, {name: array + 1 for name, array in STATE.items()}
    fw.save(STATE, folder / "model-20261225.bpk", max_shard_size=10_000)
    others = files(folder)
    fw.save(STATE, path, max_shard_size=800)
    for options in ({}, {"max_shard_size": 800}):
        with pytest.raises(FileExistsError, match="overwrite"):
            fw.save(new, path, **options)
    first, opened = files(folder), fw.open(path)
    fw.save(new, path, max_shard_size=800, overwrite=True)
    assert (set(files(folder)) & set(first), len(files(folder))) == ({*others, "model.bpk.index.json"}, len(first))
    assert_same_state(fw.load(opened), STATE)
    assert_same_state(fw.load(path), new)

    fw.save(STATE, path, overwrite=True)
    assert files(folder) == [*others, "model.bpk"]
    with pytest.raises(FileExistsError):
        fw.save(new, path, max_shard_size=10_000)
    fw.save(fw.load(path), path, max_shard_size=10_000, overwrite=True)
    assert set(files(folder)) == {*others, "model-00001-of-00001.bpk", "model.bpk.index.json"}
    assert_same_state(fw.load(folder / "model"), STATE)


def test_a_save_that_fails_in_its_last_shard_changes_nothing(path):
    fw.save(STATE, path, max_shard_size=800)
    before = files(path.parent)
    broken = fw.TensorSnapshot.from_closure("x", lambda: 1 / 0, "float32", [500])
    with pytest.raises(fw.SnapshotError):
        fw.save({**STATE, "x": broken}, path, max_shard_size=800, overwrite=True)
    assert files(path.parent) == before


def test_a_missing_or_foreign_shard_is_named(tmp_path):
    for name, offset in (("ours", 0), ("other", 1)):
        (tmp_path / name).mkdir()
        fw.save(
            {name: array + offset for name, array in STATE.items()}, tmp_path / name / "model.bpk", max_shard_size=800
        )
    shard = "model-00002-of-00003.bpk"
    os.replace(tmp_path / "other" / shard, tmp_path / "ours" / shard)
    with pytest.raises(fw.FormatError, match=f"{shard}.*another checkpoint"):
        fw.open(tmp_path / "ours", verify=False)
    with pytest.raises(FileNotFoundError, match=f"index names this shard.*{shard}"):
        fw.open(tmp_path / "other")
    (tmp_path / "other/model.bpk.index.json").unlink()
    with pytest.raises(fw.FormatError, match="not their index"):
        fw.open(tmp_path / "other")


def test_an_index_that_an_editor_saved_is_read(tmp_path):
    path = foreign(tmp_path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_same_state(fw.load(path), {name: STATE[name] for name in "bac"})
    with pytest.raises(ValueError, match="by its path"):
        fw.load(path.read_bytes())


@pytest.mark.parametrize(
    ("weight_map", "message"),
    [
        ({"a": "two.bin"}, '"two.bin" holds tensor "b"'),
        ({"a": "one.bin", "b": "two.bin"}, '"two.bin" holds tensor "c"'),
        ({"a": "../one.bin"}, "inside its folder"),
        ({"a": "sub/../../one.bin"}, "inside its folder"),
        ({"a": "/one.bin"}, "inside its folder"),
        ({"a": "..\\one.bin"}, "inside its folder"),
        ({"a": "one\x1b[2J"}, "inside its folder"),
        ({"a": ""}, "inside its folder"),
        ({"a": 1}, "not a valid index"),
        ({"a": "pytorch_model.bin.index.json"}, "index of shards"),
    ],
)
def test_a_bad_index_is_refused(weight_map, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        fw.open(foreign(tmp_path, weight_map))


def test_a_hugging_face_cache_opens_by_its_snapshot_or_its_root(tmp_path):
    snapshot, blobs = tmp_path / "snapshots/abc123", tmp_path / "blobs"
    for folder in (snapshot, blobs, tmp_path / "refs"):
        folder.mkdir(parents=True)
    foreign(blobs)
    (blobs / "config.json").write_text("{}")
    for number, name in enumerate(files(blobs)):
        (blobs / name).rename(blobs / str(number))
        (snapshot / name).symlink_to(f"../../blobs/{number}")
    (tmp_path / "refs/main").write_text("abc123")
    for source in (snapshot, snapshot / "pytorch_model.bin.index.json", tmp_path):
        assert sorted(fw.load(source)) == ["a", "b", "c"]


def test_a_folder_opens_its_main_checkpoint_and_refuses_if_that_is_ambiguous(tmp_path):
    def add(name):
        (tmp_path / name).write_bytes(models.to_bytes({name: fw.ones(1)}))

    (tmp_path / "training_args.bin").write_bytes(b"")
    for name, chosen in [
        ("pytorch_model.bin",) * 2,
        ("consolidated.safetensors",) * 2,
        ("model.safetensors",) * 2,
        ("model.fp16.safetensors", "model.safetensors"),
    ]:
        add(name)
        assert list(fw.open(tmp_path)) == [chosen]
    add("model.bpk")
    with pytest.raises(ValueError, match=r"several checkpoints.*model\.bpk"):
        fw.open(tmp_path)


@pytest.mark.parametrize("size", [0, -1, "many", "5 parsecs", 1.5, True])
def test_a_bad_size_is_refused(size, path):
    with pytest.raises(ValueError, match="max_shard_size"):
        fw.save(STATE, path, max_shard_size=size)


def in_parts(folder, parts):
    """A checkpoint as ranks would save it, of one tensor whose boxes are the given pairs of slices."""
    whole = normal(4, 6)
    for number, box in enumerate(parts):
        description = {f"x{number}": {"of": "x", "shape": whole.shape, "offsets": [side.start for side in box]}}
        fw.save(
            {f"x{number}": whole[box]}, folder / f"{number}.bpk", metadata={"fatwood.parts": json.dumps(description)}
        )
    (folder / "model.bpk.index.json").write_text(
        json.dumps({"weight_map": {f"x{n}": f"{n}.bpk" for n in range(len(parts))}})
    )
    return folder


def test_parts_make_a_whole_only_if_they_tile_it(tmp_path):
    top, left, right = np.s_[0:1, 0:6], np.s_[1:4, 0:2], np.s_[1:4, 2:6]
    tall = [np.s_[0:4, 0:2], np.s_[0:2, 2:6], np.s_[2:4, 2:6]]
    cases = [[right, top, left], tall, [top, left], [top, left, left, right], [top, np.s_[1:4, 0:3], right]]
    for number, parts in enumerate(cases):
        (folder := tmp_path / str(number)).mkdir()
        if number < 2:
            assert_same_state(fw.load(in_parts(folder, parts)), {"x": normal(4, 6)})
            continue
        with pytest.raises(fw.FormatError, match="do not make up"):
            fw.verify(in_parts(folder, parts))


def test_a_folder_and_a_file_of_one_name_are_never_taken_for_each_other(tmp_path):
    (folder := tmp_path / "run").mkdir()
    fw.save(STATE, folder / "model.bpk", max_shard_size=800)
    with pytest.raises(ValueError, match="holds a checkpoint"):
        fw.save({}, folder, overwrite=True)
    fw.save({}, tmp_path / "run.bpk")
    with pytest.raises(ValueError, match="both"):
        fw.load(folder)
    assert_same_state(fw.load(f"{folder}/"), STATE)


def test_saving_into_a_folder_of_links_keeps_their_targets(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    fw.save(STATE, tmp_path / "a/model.bpk", max_shard_size=800)
    for file in (tmp_path / "a").iterdir():
        (tmp_path / "b" / file.name).symlink_to(file)
    fw.save({"new": normal(1)}, tmp_path / "b/model.bpk", max_shard_size=800, overwrite=True)
    assert_same_state(fw.load(tmp_path / "a"), STATE)
    assert (list(fw.load(tmp_path / "b")), len(files(tmp_path / "b"))) == (["new"], 2)
