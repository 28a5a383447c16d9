"""`fatwood.safetensors` and its NumPy module give what the official package gives."""

import importlib
import inspect
import itertools
import json
import pickle

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import fatwood as fw
import fatwood.safetensors as ours
import fatwood.safetensors.numpy
from support import DTYPES, assert_same, assert_same_state, flip, sample

BOTH = [safetensors, ours]
BACKENDS = ["mmap", "pread"]
STATE = {
    **{dtype: sample((3, 5), dtype) for dtype in [*DTYPES, "complex64"] if dtype != "bfloat16"},
    "large": sample((300, 7, 70)),
    "scalar": sample(()),
    "empty": sample((0, 4), "int16"),
    'é "quoted"\n': sample(3, "uint8"),
}


@pytest.fixture(params=BOTH, ids=["official file", "our file"])
def file(request, tmp_path):
    request.param.numpy.save_file(STATE, path := tmp_path / "weights", {"note": "é\t"})
    return path


def outcome(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except Exception as error:
        return type(error)


def parameters(function):
    return [(one.name, one.kind, one.default) for one in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("suffix", ["", ".numpy", ".torch"])
def test_every_public_name_is_there_with_its_parameters(suffix):
    official, own = (importlib.import_module(package.__name__ + suffix) for package in BOTH)
    members = {name: value for name, value in vars(official).items() if callable(value) and name[0] != "_"}
    members = {name: value for name, value in members.items() if value.__module__ != "typing"}
    members.pop("defaultdict", None)
    assert len(members) >= 6
    for name, value in members.items():
        if name == "safe_open":  # The official one shows no defaults.
            assert [one[:2] for one in parameters(own.safe_open)] == [one[:2] for one in parameters(value)]
            assert {name for name in dir(value) if name[0] != "_"} <= set(dir(own.safe_open))
        elif name != "SafetensorError":
            assert parameters(getattr(own, name)) == parameters(value), name


def test_both_packages_raise_one_class():
    assert ours.SafetensorError is safetensors.SafetensorError


@pytest.mark.parametrize("metadata", [None, {}, {"note": 'é"\t'}])
def test_bytes_are_identical_and_files_differ_only_in_their_padding(metadata, path):
    expected = safetensors.numpy.save(STATE, metadata)
    assert ours.numpy.save(STATE, metadata) == expected
    ours.numpy.save_file(STATE, path, metadata)

    def parts(data):
        end = 8 + int.from_bytes(data[:8], "little")
        return data[8:end].rstrip(), data[end:]

    assert parts(path.read_bytes()) == parts(expected)
    assert [package.safe_open(path, "np").metadata() for package in BOTH] == [metadata] * 2


def test_a_file_without_tensors(path):
    assert ours.numpy.save({}) == safetensors.numpy.save({})
    ours.numpy.save_file({}, path)
    assert [package.numpy.load_file(path) for package in BOTH] == [{}, {}]


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_open_file_gives_the_same_names_and_tensors(backend, file):
    official, own = (package.safe_open(file, "np", backend=backend) for package in BOTH)
    assert (own.keys(), own.offset_keys()) == (official.keys(), official.offset_keys())
    assert own.metadata() == official.metadata()
    assert_same_state(own.get_tensors(), official.get_tensors())
    assert_same_state(ours.numpy.load_file(file, backend=backend), official.get_tensors())
    for name in STATE:
        assert_same(own.get_tensor(name), official.get_tensor(name))
        found, expected = own.get_slice(name), official.get_slice(name)
        assert (found.get_dtype(), found.get_shape()) == (expected.get_dtype(), expected.get_shape())


def test_bytes_give_the_same_tensors(file):
    data = file.read_bytes()
    found = dict(ours.deserialize(data))
    assert found == dict(safetensors.deserialize(data))
    assert {type(item["data"]) for item in found.values()} == {bytearray}
    assert_same_state(ours.numpy.load(data), safetensors.numpy.load_file(file))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["int32", "large"])
def test_each_index_gives_the_same_copy_or_the_same_exception(name, backend, file):
    entries = [0, -1, -400, 400, np.int64(1), slice(None), slice(1, 3), slice(1, None, 2), slice(2, 2), slice(900)]
    entries += [slice(900, None), slice(None, None, -1), slice(None, None, 0), ..., None, 1.5]
    keys = [*entries, *itertools.product(entries, repeat=2), (), [], [0], (0, 0, 0, 0), (1, ..., slice(1, 5, 3))]
    official, own = (package.safe_open(file, "np", backend=backend).get_slice(name) for package in BOTH)
    for key in keys:
        found, expected = outcome(own.__getitem__, key), outcome(official.__getitem__, key)
        if isinstance(expected, type):
            assert found is expected, key
        else:
            assert_same(found, expected)
            assert found.flags.c_contiguous
            found[...] = 0


def test_the_messages_that_programs_match_are_the_same(file):
    def message(call, *arguments):
        with pytest.raises((safetensors.SafetensorError, FileNotFoundError)) as caught:
            call(*arguments)
        return caught.type, str(caught.value)

    def messages(package):
        with package.safe_open(file, "np") as opened:
            part = opened.get_slice("int32")
            calls = [(opened.get_tensor, "nope"), (opened.get_slice, "nope")]
            calls += [(part.__getitem__, key) for key in (-4, (slice(1, None), 5), (..., slice(0, 9, 2)), [1])]
            raised = [message(*call) for call in calls]
        return [*raised, message(opened.keys), message(package.safe_open, file.with_name("nope"), "np")]

    assert messages(ours) == messages(safetensors)


def test_bad_arguments_and_files_raise_the_same_exceptions(file, tmp_path):
    data = file.read_bytes()
    bad = [b"", b"short", data[:40], data[:-1], data + b"\0", b"\xff" * 64, pickle.dumps({})]
    fw.save(STATE | {"complex64": sample(1)}, other := tmp_path / "other.bpk")

    def outcomes(package):
        calls = [(package.safe_open, file, *rest) for rest in [("caffe",), (1,), ("np", "cuda"), ("np", 0)]]
        calls += [(package.safe_open, file, "pt", device) for device in ("gpu", "mps:1", -1, 1.5)]
        calls += [(package.numpy.load_file, path) for path in (other, tmp_path / "other", "hf://a/b", None)]
        calls += [(read, one) for one in bad for read in (package.numpy.load, package.deserialize)]
        calls += [(package.numpy.save, {"a": np.zeros(1, dtype)}) for dtype in ("complex128", "O", "U1")]
        calls += [(package.numpy.save, STATE, metadata) for metadata in ({"a": 1}, {1: "a"}, "text")]
        calls += [(package.numpy.save, {1: sample(1)}), (package.serialize, {"a": sample(1)})]
        calls += [(package.numpy.save_file, STATE, path) for path in (tmp_path / "no/folder", tmp_path, None)]
        return [*(outcome(*call) for call in calls), outcome(package.safe_open, file, "np", backend="other")]

    assert outcomes(ours) == outcomes(safetensors)


def test_tensor_specs_describe_and_save_the_same(path):
    array = sample(24, "uint8")

    def spec(package, dtype, shape, data_len=20):
        return package.TensorSpec(dtype=dtype, shape=shape, data_ptr=array.ctypes.data + 1, data_len=data_len)

    for arguments in [("float32", (5,)), ("bfloat16", [2, 5]), ("float4_e2m1fn_x2", [4, 5]), ("int8", [0], 0)]:
        official, own = (spec(package, *arguments) for package in BOTH)
        assert repr(own) == repr(official)
        assert ours.serialize({"a": own, "b": own}) == safetensors.serialize({"a": official, "b": official})
        ours.serialize_file({"a": own}, path)
        assert safetensors.deserialize(path.read_bytes()) == ours.deserialize(safetensors.serialize({"a": official}))
    for package in BOTH:
        with pytest.raises(package.SafetensorError):
            package.serialize({"a": spec(package, "float32", [6])})
        with pytest.raises(package.SafetensorError):
            spec(package, "nonsense", [1])


def test_jax_gets_the_same_arrays(path):
    safetensors.numpy.save_file({"a": sample((4, 3), "bfloat16"), "b": sample(5, "int32")}, path)
    official, own = (package.safe_open(path, "flax") for package in BOTH)
    assert type(own.get_tensor("a")) is type(official.get_tensor("a"))
    assert_same_state(own.get_tensors(), official.get_tensors())
    assert_same(own.get_slice("a")[1:, 2], official.get_slice("a")[1:, 2])


def test_a_file_of_fatwoods_own_lists_what_the_official_reader_sees(path):
    tied = fw.ones(2)
    fw.save({"z": tied, "tied": tied, "a": fw.zeros(3)}, path := path.with_suffix(".safetensors"), metadata={"k": "v"})
    official, own = (package.safe_open(path, "np") for package in BOTH)
    assert own.keys() == official.keys()
    assert_same_state(own.get_tensors(), official.get_tensors())
    assert own.metadata() == {key: text for key, text in official.metadata().items() if "fatwood." not in key}


def test_a_program_that_rewrites_the_index_leaves_no_stale_checksums(path):
    ours.numpy.save_file({"a": sample(9)}, path)
    data = path.read_bytes()
    index = json.dumps(json.loads(data[8:-36])).encode()
    path.write_bytes(len(index).to_bytes(8, "little") + index + data[-36:])
    flip(path, -1)
    assert_same_state(ours.numpy.load_file(path), safetensors.numpy.load_file(path))
