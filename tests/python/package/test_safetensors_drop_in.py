"""What `fatwood.safetensors` adds to the official package. `tests/interop` compares the two."""

import json
import os

import numpy as np
import pytest
import xxhash

import fatwood as fw
from fatwood.safetensors import SafetensorError, TensorSpec, _safe_open_handle, deserialize, safe_open, serialize
from fatwood.safetensors.numpy import load, load_file, save, save_file
from support import ROOT, assert_same, assert_same_state, flip, run_python, sample

CHUNK = 256 << 10
STATE = {"large": sample((600, 256)), "small": sample((4, 3), "int16")}
BACKENDS = ["mmap", "pread"]


@pytest.fixture
def file(tmp_path):
    save_file(STATE, path := tmp_path / "model.safetensors")
    return path


def test_the_padding_is_as_the_manual_describes_it(file):
    data = file.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    index = data[8:start]
    assert (start % 64, list(json.loads(index))) == (0, ["large", "small"])
    digits = index[index.rindex(b"}") + 1 :].rstrip(b" ").translate(bytes.maketrans(b" \t\n\r", b"0123"))
    numbers = [int(digits[at : at + 32], 4) for at in range(0, len(digits), 32)]
    chunks = [one.tobytes()[at : at + CHUNK] for one in STATE.values() for at in range(0, one.nbytes, CHUNK)]
    covered = index.rstrip(b" ")[:-64]
    assert numbers == [*map(xxhash.xxh3_64_intdigest, [*chunks, covered]), int.from_bytes(b"fatwood1")]


def test_the_golden_file_is_still_checked_and_written(path):
    golden = ROOT / "tests/golden/padding/model.safetensors"
    state = {"b": np.arange(12.0).reshape(3, 4), "a": np.arange(5, dtype="int8")}
    assert_same_state(load_file(golden), state)
    assert sorted(fw.verify(golden).verified) == ["a", "b"]
    save_file(state, path, {"note": "é"})
    assert path.read_bytes() == golden.read_bytes()


@pytest.mark.parametrize(("name", "position"), [("small", -1), ("large", -25)])
def test_every_copy_finds_damage(name, position, file):
    flip(file, position)
    reads = [lambda: load(file.read_bytes()), lambda: deserialize(file.read_bytes())]
    for backend in BACKENDS:
        opened = safe_open(file, "np", backend=backend)
        reads += [opened.get_tensors, lambda o=opened: o.get_tensor(name), lambda o=opened: o.get_slice(name)[-1]]
        assert_same(opened.get_slice("large")[:9], STATE["large"][:9])
    for read in reads:
        with pytest.raises(SafetensorError) as caught:
            read()
        assert isinstance(caught.value, fw.ChecksumError)
        assert caught.value.tensor == name
    with pytest.raises(fw.ChecksumError):
        fw.verify(file)


def test_no_damaged_byte_of_the_index_gives_wrong_tensors(path):
    save_file(state := {"a": sample(3), "b": sample(2, "int8")}, path, {"key": "text"})
    data = path.read_bytes()
    mark = len(data[:-14].rstrip(b" ")) - 32
    for position in range(len(data) - 14):
        for byte in {data[position] ^ 1, *b" \t\n"} - {data[position]}:
            try:
                found = load(data[:position] + bytes([byte]) + data[position + 1 :])
            except SafetensorError:
                continue
            assert position >= mark  # Without its mark, a file has no checksums.
            assert_same_state(found, state)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_open_file_outlives_its_replacement_and_notices_a_rewrite(backend, file):
    with safe_open(file, "np", backend=backend) as opened:
        part, tensors = opened.get_slice("large"), opened.get_tensors()
    save_file({name: np.zeros_like(array) for name, array in STATE.items()}, file)
    assert_same(part[5:, :2], STATE["large"][5:, :2])

    opened = safe_open(file, "np", backend=backend)
    assert not opened.get_slice("large")[0].any()
    file.write_bytes(b"")
    for name in STATE:
        for read in (opened.get_tensor, lambda name: opened.get_slice(name)[0]):
            with pytest.raises(SafetensorError, match="changed in place"):
                read(name)
    assert_same_state(tensors, STATE)


def test_arrays_of_any_strides_and_byte_order_keep_their_values():
    array = np.arange(24, dtype=np.int32).reshape(4, 6)
    state = {"transposed": array.T, "reversed": array[::-1, ::2], "swapped": array.astype(">i4"), "same": array}
    loaded = load(save(state))
    assert {name: one.tolist() for name, one in loaded.items()} == {name: one.tolist() for name, one in state.items()}
    assert all(one.flags.writeable for one in loaded.values())


def test_negative_and_crossed_bounds_slice_as_in_numpy(file):
    with file.open("rb") as handle, _safe_open_handle(handle, "np") as opened:
        for key in [slice(-2, None), slice(None, -1), slice(3, 1), (..., slice(-2, -1))]:
            assert_same(opened.get_slice("large")[key], STATE["large"][key])


def test_a_save_touches_only_its_own_name(file, tmp_path):
    (link := tmp_path / "link").symlink_to(file)
    (index := tmp_path / "link.index.json").write_text("{}")
    save_file({"a": sample(1)}, link)
    assert (link.is_symlink(), list(load_file(link)), index.read_text()) == (False, ["a"], "{}")
    assert_same_state(load_file(file), STATE)


def test_a_refused_save_leaves_the_old_file(file):
    with pytest.raises(SafetensorError, match="__metadata__"):
        save_file({"__metadata__": sample(1)}, file)
    with pytest.raises(TypeError, match="expected a NumPy array"):
        save_file({"a": ("uint8", [1], 1, 1)}, file)
    with pytest.raises(SafetensorError, match="null"):
        serialize({"a": TensorSpec(dtype="uint8", shape=[1], data_ptr=0, data_len=1)})
    assert os.listdir(file.parent) == [file.name]
    assert_same_state(load_file(file), STATE)


def test_it_can_stand_in_under_the_official_name(tmp_path):
    (tmp_path / "safetensors").mkdir()
    (tmp_path / "safetensors/__init__.py").write_text("from fatwood.safetensors import *")
    code = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import fatwood.safetensors as ours, safetensors
        print(safetensors.safe_open is ours.safe_open, {"numpy", "torch"} & set(sys.modules))
    """
    assert run_python(code, tmp_path) == "True set()"
