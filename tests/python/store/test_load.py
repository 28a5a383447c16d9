import errno
import io
import mmap
import os
import sys
import threading
import zipfile

import ml_dtypes
import numpy as np
import pytest

import fatwood as fw
from support import assert_same, bpk, linux_only, mapped_file, needs_unix, normal, run_python
from support.damage import flipped
from support.models import to_bytes

STATE = {"weight": normal(300, 500), "step": np.array(3), "bias": normal(7)}
FILE = to_bytes(STATE)


@pytest.fixture
def saved(path):
    path.write_bytes(FILE)
    return path


def assert_state(found):
    assert list(found) == list(STATE)
    for name, array in STATE.items():
        assert_same(found[name], array)


@linux_only
def test_a_file_is_mapped_unless_a_copy_is_asked_for(saved):
    assert {(t.storage_kind, mapped_file(t)) for t in fw.load(saved).values()} == {("mapped", str(saved))}
    assert {(t.storage_kind, mapped_file(t)) for t in fw.load(saved, zero_copy=False).values()} == {("owned", None)}


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, io.BytesIO, lambda file: np.frombuffer(file, np.uint8)])
def test_bytes_are_borrowed_read_only(wrap):
    state = fw.load(wrap(FILE), zero_copy=True)
    assert_state(state)
    assert (state["weight"].storage_kind, state["weight"].numpy().flags.writeable) == ("borrowed", False)


def test_borrowed_tensors_point_into_the_source_and_pin_it():
    source = bytearray(FILE)
    weight = fw.load(source)["weight"]
    assert np.shares_memory(weight.numpy(), np.frombuffer(source, np.uint8))
    with pytest.raises(BufferError):
        source.clear()
    del weight
    source.clear()


def test_file_objects_mmaps_and_stores_load_and_other_types_are_refused(saved):
    with saved.open("rb") as file:
        assert_state(fw.load(file))
        assert_state(fw.load(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    assert_state(fw.load(fw.open(str(saved))))
    with saved.open() as file, pytest.raises(TypeError, match="text mode"):
        fw.load(file)
    with pytest.raises(TypeError, match="a source is"):
        fw.load(3)


@needs_unix("mkfifo")
def test_a_pipe_is_read(path):
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_bytes, args=[FILE])
    writer.start()
    assert_state(fw.load(path))
    writer.join()


def test_a_misaligned_tensor_is_copied_unless_zero_copy_is_demanded():
    shifted = memoryview(b"\0" + FILE)[1:]
    assert_state(fw.load(shifted))
    assert_same(fw.load(shifted, dtype="float64")["weight"], STATE["weight"].astype(np.float64))
    with pytest.raises(ValueError, match="not aligned"):
        fw.load(shifted, zero_copy=True)


def test_a_write_reaches_neither_the_file_nor_another_load(saved):
    store = fw.open(saved)
    first = store["weight"].to_tensor()
    first.numpy()[:] += 1
    fw.load(store)["weight"].zero_()
    assert_same(store["weight"].to_tensor(), STATE["weight"])
    assert_same(first, STATE["weight"] + 1)
    assert fw.verify(store).verified == list(STATE)
    assert saved.read_bytes() == FILE


def test_tensors_and_snapshots_outlive_the_store_and_the_file(saved):
    with fw.open(saved) as store:
        tensor, snapshot = store["weight"].to_tensor(), store["bias"]
    saved.unlink()
    assert_same(tensor, STATE["weight"])
    assert_same(snapshot.to_tensor(), STATE["bias"])
    with pytest.raises(ValueError, match="closed"):
        store["bias"]


def test_a_store_is_a_mapping(saved):
    store = fw.open(saved)
    assert (len(store), list(store), "bias" in store, 3 in store, store.get("x")) == (3, list(STATE), True, False, None)
    with pytest.raises(KeyError):
        store["x"]


def test_a_file_that_changes_under_an_open_store_is_an_error(saved):
    store = fw.open(saved)
    os.truncate(saved, 1000)
    with pytest.raises(fw.FormatError, match="changed in place"):
        store["weight"].to_tensor()


def test_dtype_casts_only_floats(saved):
    state = fw.load(saved, dtype=fw.bfloat16)
    assert_same(state["weight"], STATE["weight"].astype(ml_dtypes.bfloat16))
    assert_same(state["step"], STATE["step"])
    with pytest.raises(ValueError, match="takes a copy"):
        fw.load(saved, dtype=fw.bfloat16, zero_copy=True)
    with pytest.raises(TypeError, match="int8"):
        fw.load(saved, dtype=fw.int8)


def test_many_small_tensors_are_read_right(path):
    state = {str(n): normal(n % 50, seed=n) for n in range(30_000)}
    fw.save(state, path, durable=False)
    for options in [{"zero_copy": False}, {"dtype": "float64", "filter": "[05]$"}]:
        for name, tensor in fw.load(path, **options).items():
            assert tensor.tolist() == state[name].tolist()


@pytest.mark.parametrize(
    ("options", "is_caught"),
    [
        ({}, False),
        ({"verify": True}, True),
        ({"zero_copy": False}, True),
        ({"dtype": "float16"}, True),
        ({"zero_copy": False, "verify": False}, False),
    ],
)
def test_damage_is_caught_whenever_bytes_are_checked(path, options, is_caught):
    path.write_bytes(flipped(FILE, bpk.data_start(FILE) + 400_000))
    for source in [path, path.read_bytes()]:
        if is_caught:
            with pytest.raises(fw.ChecksumError, match='tensor "weight"'):
                fw.load(source, **options)
        else:
            assert not np.array_equal(fw.load(source, **options)["weight"].numpy(), STATE["weight"])


def test_converting_a_damaged_store_does_not_give_it_fresh_checksums(path):
    with pytest.raises(fw.ChecksumError):
        fw.save(fw.open(flipped(FILE, len(FILE) - 1)), path)


def test_verify_raises_on_damage_and_reports_what_had_no_checksum():
    with pytest.raises(fw.ChecksumError, match='tensor "bias"'):
        fw.verify(flipped(FILE, len(FILE) - 1))
    report = fw.verify(bpk.build({"a": ("U8", [1], b"\1")}))
    assert (report.verified, report.unchecked) == ([], ["a"])


def test_system_errors_keep_their_code_and_path(path):
    with pytest.raises(FileNotFoundError) as caught:
        fw.load(path)
    assert (caught.value.errno, caught.value.filename) == (errno.ENOENT, str(path))
    with pytest.raises(IsADirectoryError, match="folder"):
        fw.load(path.parent)


@linux_only
def test_one_small_tensor_does_not_keep_the_whole_load_in_memory(path):
    fw.save({**{str(n): fw.zeros(1 << 22) for n in range(8)}, "small": fw.ones(4)}, path, durable=False)
    code = """
        import sys, fatwood as fw
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
        before = resident()
        small = fw.load(sys.argv[1], zero_copy=False)["small"]
        print(resident() - before, small.tolist() == [1] * 4)
    """
    growth, is_intact = run_python(code, path).split()
    assert (int(growth) < 16 << 20, is_intact) == (True, "True")


@pytest.fixture
def importable(monkeypatch):
    yield lambda location: monkeypatch.syspath_prepend(str(location))
    sys.modules.pop("shipped", None)


@linux_only
def test_a_resource_is_mapped_from_its_package(tmp_path, importable):
    (tmp_path / "shipped/data").mkdir(parents=True)
    (tmp_path / "shipped/__init__.py").touch()
    (tmp_path / "shipped/data/net.bpk").write_bytes(FILE)
    importable(tmp_path)
    state = fw.load(fw.open_resource("shipped", "data/net.bpk"))
    assert_state(state)
    assert mapped_file(state["weight"]) == str(tmp_path / "shipped/data/net.bpk")
    with pytest.raises(FileNotFoundError):
        fw.open_resource("shipped", "other.bpk")
    with pytest.raises(ValueError, match="relative path"):
        fw.open_resource("shipped", "../net.bpk")


@linux_only
@pytest.mark.parametrize(
    ("compression", "shift", "is_mapped"),
    [(zipfile.ZIP_STORED, 0, True), (zipfile.ZIP_STORED, 1, False), (zipfile.ZIP_DEFLATED, 0, False)],
)
def test_a_resource_in_a_zip_is_mapped_if_stored_and_aligned(tmp_path, importable, compression, shift, is_mapped):
    archive, names = tmp_path / "app.zip", ["shipped/__init__.py", "shipped/net.bpk"]
    headers = sum(30 + len(name) for name in names)
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr(names[0], "#" * (-headers % 64 + shift))
        file.writestr(names[1], FILE, compression)
    importable(archive)
    state = fw.load(fw.open_resource("shipped", "net.bpk"))
    assert_state(state)
    assert mapped_file(state["weight"]) == (str(archive) if is_mapped else None)
    with pytest.raises(FileNotFoundError):
        fw.open_resource("shipped", "other.bpk")


@linux_only
def test_an_open_file_is_mapped_from_its_current_position(path):
    path.write_bytes(bytes(64) + FILE)
    with path.open("rb") as file:
        with pytest.raises(fw.FormatError, match=path.name):
            fw.load(file)
        file.seek(64)
        state = fw.load(file, zero_copy=True)
    assert_state(state)
    assert mapped_file(state["weight"]) == str(path)


def test_a_namespace_package_in_a_zip_has_resources(tmp_path, importable):
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as file:
        file.mkdir("shipped")
        file.writestr("shipped/net.bpk", FILE)
    importable(tmp_path / "app.zip")
    assert_state(fw.load(fw.open_resource("shipped", "net.bpk")))


@pytest.mark.parametrize("zero_copy", [None, False])
def test_a_large_cast_is_right_and_checked(path, zero_copy):
    state = {"large": normal(3_000_001), "count": np.arange(5), "double": normal(77).astype(np.float64)}
    fw.save(state, path, durable=False)
    loaded = fw.load(path, dtype="bfloat16", zero_copy=zero_copy)
    for name, array in state.items():
        assert_same(loaded[name], array if name == "count" else array.astype(ml_dtypes.bfloat16))
    path.write_bytes(flipped(path.read_bytes(), 10_000_000))
    with pytest.raises(fw.ChecksumError, match='"large"'):
        fw.load(path, dtype="bfloat16", zero_copy=zero_copy)
