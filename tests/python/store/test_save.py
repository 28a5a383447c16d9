import os
import stat
import struct

import numpy as np
import pytest
import xxhash

import fatwood as fw
from support import DTYPES, assert_same, bpk, linux_only, models, needs_unix, normal, run_python, sample
from support.models import to_bytes


@pytest.mark.parametrize("zero_copy", [True, False])
def test_every_dtype_and_shape_round_trips_bit_for_bit(path, zero_copy):
    state = {f"{dtype}{shape}": sample(shape, dtype) for dtype in DTYPES for shape in [(), (0,), (2, 0), (3, 5)]}
    fw.save(state, path)
    loaded = fw.load(path, zero_copy=zero_copy, verify=True)
    assert loaded.keys() == state.keys()
    for name, array in state.items():
        assert_same(loaded[name], array)


@pytest.mark.parametrize("durable", [True, False])
def test_an_independent_parser_agrees_on_a_large_files_layout_and_checksums(path, durable):
    lengths = [1, 262_144, 262_145, 5_000_001, 3, 20_000_000, 2_097_152, 77]
    state = {f"t{9 - n}": sample((length,), "uint8", n) for n, length in enumerate(lengths)}
    state["turned"] = sample((1501, 2003), "int32").T
    fw.save(state, path, durable=durable)

    file = path.read_bytes()
    index, record = bpk.index(file), bpk.index(file)[bpk.RECORD]
    assert file[:6] == b"NRUB\x01\x00"
    assert list(index["tensors"]) == sorted(state)
    body = b""
    for array in state.values():
        body += bytes(-len(body) % 256) + array.tobytes()
    assert xxhash.xxh128(file[bpk.head_len(file) :]).digest() == (
        xxhash.xxh128(bytes(-bpk.head_len(file) % 256) + body).digest()
    )
    size = record["chunk_size"]
    chunks = [
        raw[at : at + size] for raw in (bpk.data(file, n) for n in sorted(state)) for at in range(0, len(raw), size)
    ]
    assert record["checksums"] == b"".join(struct.pack("<Q", xxhash.xxh3_64_intdigest(chunk)) for chunk in chunks)
    assert record["index_checksum"] == struct.pack("<Q", xxhash.xxh3_64_intdigest(file[: bpk.head_len(file) - 8]))
    for name, tensor in fw.load(path, zero_copy=False).items():
        assert_same(tensor, state[name])


def test_the_same_state_gives_the_same_bytes(path):
    model = models.like_burns_fixture()
    model.save(path, metadata={"b": "2", "a": "1"})
    assert path.read_bytes() == to_bytes(model.state_dict(), metadata={"a": "1", "b": "2"}) == to_bytes(fw.load(path))


def test_metadata_and_scalars_come_back(path):
    scalars = {"step": -3, "seed": 2**64 - 1, "rate": 0.1, "done": True}
    fw.save({}, path, metadata={"epoch": "3"}, scalars=scalars)
    state = fw.load(path)
    assert state.metadata == {"format": "burnpack", "producer": "fatwood", "version": fw.__version__, "epoch": "3"}
    assert (state, state.scalars, state.layout) == ({}, scalars, "pytorch")
    assert "metadata" not in bpk.index(to_bytes({}, default_metadata=False))


def test_tied_tensors_are_stored_once_and_tied_again():
    weight, empty = fw.ones(1000), fw.zeros(0)
    file = to_bytes({"a": weight, "equal": weight.clone(), "b": weight, "e1": empty, "e2": empty, "e3": fw.zeros(0)})
    assert bpk.index(file)[bpk.RECORD]["ties"] == [["a", "b"], ["e1", "e2"]]
    assert len(file) - bpk.data_start(file) == 8192
    state = fw.load(file, zero_copy=False)
    assert (state["a"] is state["b"], state["a"] is state["equal"]) == (True, False)
    assert (state["e1"] is state["e2"], state["e1"] is state["e3"]) == (True, False)


def test_different_views_of_one_memory_are_not_tied():
    square = fw.from_numpy(normal(3, 3))
    views = {"whole": square, "turned": square.T, "row": square[0]}
    for name, tensor in fw.load(to_bytes(views)).items():
        assert_same(tensor, views[name])


def test_an_existing_file_is_kept_unless_overwrite(path):
    path.write_bytes(b"old")
    with pytest.raises(FileExistsError, match="overwrite=True") as caught:
        fw.save({}, path)
    assert (caught.value.filename, path.read_bytes()) == (str(path), b"old")


def test_a_file_that_appears_during_the_save_is_kept(path):
    def make():
        path.write_bytes(b"other writer")
        return fw.ones(1)

    with pytest.raises(FileExistsError):
        fw.save([fw.TensorSnapshot.from_closure("a", make, fw.float32, 1)], path)
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], b"other writer")


@needs_unix("modes")
def test_a_new_file_honours_the_umask_and_a_replaced_one_keeps_its_mode(path):
    old = os.umask(0o027)
    try:
        fw.save({}, path)
    finally:
        os.umask(old)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o604)
    fw.save({}, path, overwrite=True)
    assert stat.S_IMODE(path.stat().st_mode) == 0o604


def test_saving_over_the_mapped_file_works(path):
    fw.save({"a": normal(500, 500)}, path)
    state = fw.load(path)
    fw.save({"first": fw.ones(99), **state}, path, overwrite=True)
    assert_same(state["a"], normal(500, 500))
    assert_same(fw.load(path, verify=True)["a"], normal(500, 500))


def test_saving_through_a_link_replaces_its_target(path):
    link = path.with_name("latest.bpk")
    link.symlink_to(path.name)
    fw.save({}, path)
    fw.save({"a": fw.ones(1)}, link, overwrite=True)
    assert link.is_symlink()
    assert list(fw.load(path)) == ["a"]


def test_a_path_without_an_extension_gets_one(tmp_path):
    fw.save({"a": fw.ones(1)}, tmp_path / "model")
    fw.save({}, tmp_path / "model.v2")
    assert sorted(os.listdir(tmp_path)) == ["model.bpk", "model.v2"]
    assert list(fw.load(tmp_path / "model")) == ["a"]
    fw.save({}, tmp_path / "model", auto_extension=False)
    with pytest.raises(ValueError, match="both"):
        fw.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("state", "options", "error", "message"),
    [
        ({"a": "text"}, {}, TypeError, 'tensor "a"'),
        ({"a": {"nested": fw.ones(1)}}, {}, TypeError, 'tensor "a"'),
        ({"a": np.array(["x"])}, {}, TypeError, 'tensor "a"'),
        ({1: fw.ones(1)}, {}, TypeError, "must be strings"),
        (fw.ones(1), {}, TypeError, "a state is"),
        ({}, {"metadata": {"epoch": 3}}, TypeError, "epoch"),
        ({}, {"layout": "jax"}, ValueError, "jax"),
        ([fw.TensorSnapshot.from_tensor("a", fw.ones(1))] * 2, {}, ValueError, "two tensors"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(path, state, options, error, message):
    with pytest.raises(error, match=message):
        fw.save(state, path, **options)
    assert os.listdir(path.parent) == []


def test_a_bad_path_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        fw.save({}, tmp_path / "nowhere/model.bpk")
    with pytest.raises(ValueError, match="pt format cannot be written"):
        fw.save({}, tmp_path / "model.pt")
    (tmp_path / "folder.bpk").mkdir()
    with pytest.raises(IsADirectoryError):
        fw.save({}, tmp_path / "folder.bpk", overwrite=True)


def test_passing_one_of_burns_limits_warns():
    one = fw.ones(1)
    with pytest.warns(UserWarning, match="100001 tensors.*shard"):
        file = to_bytes({str(n): one for n in range(100_001)})
    assert len(fw.open(file)) == 100_001


@linux_only
@pytest.mark.parametrize("state", ["{'a': big.T}", "[fw.TensorSnapshot.from_tensor('a', big).to('float16')]", "lazy"])
def test_the_writer_needs_under_64_mib(path, state):
    code = f"""
        import sys, fatwood as fw
        # Not ru_maxrss, which starts at the peak of the parent process.
        peak = lambda: int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
        big = fw.ones(8192, 8192)
        lazy = [fw.TensorSnapshot.from_closure(str(n), lambda: fw.ones(1 << 20), "float32", 1 << 20) for n in range(64)]
        before = peak()
        fw.save({state}, sys.argv[1])
        print(peak() - before)
    """
    assert int(run_python(code, path)) < 64 * 1024
    assert path.stat().st_size > 128 << 20


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_an_array_that_must_be_copied_is_stored_once_under_two_names(dtype, path):
    array = np.frombuffer(b"\0" + np.arange(10_000, dtype=dtype).tobytes(), dtype, offset=1)
    other = np.frombuffer(array.base, dtype, 100, offset=1)
    fw.save({"a": array, "b": array, "other": other}, path)
    state = fw.load(path)
    assert state["a"] is state["b"]
    assert (state["b"].tolist(), state["other"].tolist()) == (array.tolist(), other.tolist())
