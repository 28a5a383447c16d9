"""`save_tree` and `load_tree`."""

import collections
import dataclasses
import enum
import io
import random
import struct

import ml_dtypes
import numpy as np
import pytest

import fatwood as fw
from support import assert_same, assert_same_tree, bytes_read, flip, golden, linux_only, normal, run_python

both_formats = pytest.mark.parametrize("format", ["burnpack", "safetensors"])


def saved(tree, **options):
    fw.save_tree(tree, file := io.BytesIO(), **options)
    return file.getvalue()


@both_formats
def test_every_kind_of_value_comes_back_with_its_type_and_bits(format):
    quiet_nan = struct.unpack("<d", struct.pack("<Q", 0xFFF8_0000_DEAD_BEEF))[0]
    odd = {
        "nan": quiet_nan,
        "scalars": [np.complex64(1j), np.float16(0.1), ml_dtypes.bfloat16(0.1), np.dtype(ml_dtypes.bfloat16)],
        "arrays": [normal(3).astype(dtype) for dtype in (ml_dtypes.float8_e5m2, "c8", "c16", bool)] + [np.array(1j)],
        "views": [normal(4, 6)[::2, 1::2], np.broadcast_to(normal(3), (2, 3)), normal(2, 3).astype("c16").T[::-1]],
        "trained": [fw.Parameter(fw.ones(2)), fw.Parameter(fw.ones(2), False), fw.ones(2).requires_grad_()],
        "history": np.random.default_rng(0).random(100_000).tolist(),
    }
    for tree in (golden.tree(), odd, 7, None, fw.ones(2), [], "text"):
        assert_same_tree(fw.load_tree(saved(tree, format=format)), tree)


def test_random_generators_go_on_where_they_were():
    python, legacy, modern = random.Random(1), np.random.RandomState(1), np.random.default_rng(1)
    python.gauss(), legacy.normal()
    states = fw.load_tree(saved([python.getstate(), legacy.get_state(), modern.bit_generator.state]))
    expected = python.gauss(), legacy.normal(), modern.random()
    python.setstate(states[0]), legacy.set_state(states[1])
    modern.bit_generator.state = states[2]
    assert (python.gauss(), legacy.normal(), modern.random()) == expected


@both_formats
def test_a_flat_reader_sees_dotted_names_and_each_of_those_that_read_alike(format):
    a, b, c, d, e, f, g, h = map(np.array, range(8))
    arrays = {"a.b": a, "a": {"b": b}, "a.b#2": c, 1: d, "1": e, "__metadata__": f, "list": [g], (0, 1): h}
    file = saved(arrays, format=format)
    names = ["a.b", "a.b#2", "a.b#2#2", "1", "1#2", "__metadata__#2", "list.0", "7"]
    assert [(name, tensor.item()) for name, tensor in fw.load(file).items()] == list(zip(names, range(8), strict=True))
    assert_same_tree(fw.load_tree(file), arrays)


@both_formats
def test_a_tensor_with_several_names_is_stored_once_and_stays_one(format):
    array = normal(100, 100)
    file = saved({"a": array, "b": [array], "as a tensor": fw.from_numpy(array)}, format=format)
    tree = fw.load_tree(file)
    assert len(file) < 1.1 * array.nbytes
    assert tree["a"] is tree["b"][0]
    assert tree["as a tensor"].data_ptr() == tree["a"].ctypes.data


def test_tensors_that_share_memory_keep_their_own_attributes():
    values = fw.ones(3)
    first, second, third = (fw.Parameter(values) for _ in range(3))
    first.scale, second.scale, third.scale = fw.tensor(1), fw.tensor(2), 3
    tree = fw.load_tree(saved([first, second, third, first, fw.Buffer(values), fw.Buffer(values, persistent=False)]))
    assert [int(one.scale) for one in tree[:3]] == [1, 2, 3]
    assert tree[0] is tree[3]
    assert [one.persistent for one in tree[4:]] == [True, False]
    assert len({one.data_ptr() for one in tree}) == 1


def test_a_flat_load_does_not_take_the_bytes_of_a_float8_for_its_values():
    weight = normal(3).astype(ml_dtypes.float8_e4m3fn)
    file = saved({"model": {"weight": weight}})
    assert list(fw.load(file, key="model")) == ["weight#float8_e4m3fn"]
    assert_same(fw.load_tree(file, key="model.weight"), weight)


@both_formats
def test_a_state_dict_in_burns_layout_loads_into_a_module_from_a_tree(format):
    weight, layer = normal(3, 3), fw.nn.Linear(3, 3, bias=False)
    file = saved({"model": fw.StateDict({"weight": fw.tensor(weight)}, layout="burn"), "step": 1}, format=format)
    for load in (fw.open, fw.load, fw.load_tree):
        layer.load_state_dict(load(file, key="model"))
        assert_same(layer.weight, weight.T)


def test_a_dense_array_keeps_its_order_in_memory():
    array = normal(2, 3, 4, 5).transpose(0, 3, 1, 2)
    file = saved(array)
    assert fw.load_tree(file).strides == array.strides
    assert_same(fw.load(file)["tensor"], array)


class Colour(enum.IntEnum):
    RED = 1


@dataclasses.dataclass
class Config:
    depth: int = 1


@pytest.mark.parametrize(
    ("value", "way_out"),
    [
        (object(), "save what it is made of"),
        (fw.nn.Linear(1, 1), r"state_dict\(\)"),
        (random.Random(), r"getstate\(\)"),
        (np.random.default_rng(), "bit_generator.state"),
        (Config(), "asdict"),
        (Colour.RED, "its value"),
        (collections.namedtuple("Pair", "a b")(1, 2), "_asdict"),
        (type("Mine", (dict,), {})(), r"dict\(it\)"),
        (type("Mine", (str,), {})(), r"str\(it\)"),
        (collections.defaultdict(lambda: 1), r"dict\(it\)"),
        (len, "its name"),
        (Config, "its name"),
        (np.array(["a"]), "tolist"),
        (np.array([None]), "tolist"),
        (np.ma.array([1]), "MaskedArray"),
        (np.datetime64("2020"), "datetime64"),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_any_other_object_is_refused_with_its_path_before_anything_is_written(value, way_out, path):
    fw.save_tree("old", path)
    with pytest.raises(TypeError, match=f'cannot save "groups.0.extra": .*{way_out}') as caught:
        fw.save_tree({"w": fw.ones(2), "groups": [{"extra": value}]}, path, overwrite=True)
    assert isinstance(caught.value, fw.Error)
    assert (fw.load_tree(path), list(path.parent.iterdir())) == ("old", [path])


def test_a_cycle_is_refused_and_a_shared_container_is_copied():
    shared = collections.OrderedDict(a=[])
    assert_same_tree(fw.load_tree(saved([shared, shared])), [shared, shared])
    shared["a"].append(shared)
    with pytest.raises(ValueError, match=r'"x\.a\.0": it contains itself'):
        saved({"x": shared})


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: (x,), lambda x: collections.OrderedDict(a=x)])
def test_whatever_depth_can_be_saved_can_be_loaded(wrap):
    tree = normal(2, 3).T
    for _ in range(128):
        tree = wrap(tree)
    assert_same_tree(fw.load_tree(saved(tree)), tree)
    with pytest.raises(fw.LimitError, match="limit of 128"):
        saved(wrap(tree))


def test_a_tree_that_sharing_makes_huge_is_refused():
    tree = [bytes(1 << 20)]
    for _ in range(60):
        tree = [tree, tree]
    with pytest.raises(fw.LimitError, match="keep bulk data in arrays"):
        saved(tree)


def test_a_key_gives_one_branch():
    model = collections.OrderedDict({"encoder.0.weight": normal(2), "head": normal(3)})
    file = saved({"model": model, "groups": [{"lr": 0.1}], "a.b": {7: None}, 1: 0, "1": 0})
    branches = {"model": model, "groups.0.lr": 0.1, "a.b.7": None, "model.encoder.0.weight": normal(2)}
    for key, branch in (branches | {"model.encoder": {"0.weight": normal(2)}}).items():
        assert_same_tree(fw.load_tree(file, key=key), branch)
    assert_same_tree(fw.load_tree(fw.open(file, key="model")), model)
    with pytest.raises(ValueError, match=r"nothing lies under that key.*groups\.0\.lr"):
        fw.load_tree(file, key="groups.0.rate")
    with pytest.raises(ValueError, match="several values"):
        fw.load_tree(file, key="1")
    with pytest.raises(ValueError, match="cannot have a filter"):
        fw.load_tree(fw.open(file, filter="head"))


@linux_only
def test_a_branch_loads_without_the_rest(path):
    fw.save_tree({"small": normal(10), "large": normal(1 << 20)}, path, durable=False)
    flip(path, -1)
    fw.load_tree(path, key="small")
    before = bytes_read()
    assert_same(fw.load_tree(path, key="small"), normal(10))
    assert bytes_read() - before < 100_000
    with pytest.raises(fw.ChecksumError, match="large"):
        fw.load_tree(path)


def test_loaded_values_are_independent_of_their_file_unless_mapped(path):
    fw.save_tree([fw.ones(1000), np.ones(1000)], path)
    assert fw.load_tree(path, zero_copy=True)[0].storage_kind == fw.load(path)["0"].storage_kind
    tree = fw.load_tree(path)
    path.write_bytes(b"")
    tree[1] += 1
    assert_same_tree(tree, [fw.ones(1000), np.full(1000, 2.0)])


def test_a_flat_file_is_one_dict(path):
    fw.save(state := {"a.weight": fw.ones(2), "b": fw.zeros(1)}, path)
    assert_same_tree(fw.load_tree(path), state)
    assert_same_tree(fw.load_tree(path, key="a"), {"weight": fw.ones(2)})


def test_a_save_does_not_replace_a_file_unasked_and_takes_metadata(path):
    fw.save_tree({"step": 1}, path, metadata={"note": "x"})
    with pytest.raises(FileExistsError):
        fw.save_tree({"step": 2}, path)
    store = fw.open(path)
    assert (store.metadata["note"], store.ignored) == ("x", {"step": "int"})


def test_quantized_tensors_and_snapshots_are_tensors_too():
    quantized, lazy = fw.tensor(normal(4, 32)).quantize(), fw.TensorSnapshot.from_tensor("other", normal(2))
    found = fw.load_tree(saved([quantized, lazy]))
    assert_same_tree([found[0].dequantize(), found[1]], [quantized.dequantize(), fw.tensor(normal(2))])


def test_a_tree_without_arrays_needs_no_numpy(path):
    code = """
        import sys, fatwood as fw
        fw.save_tree({"w": fw.ones(2), "seen": {1}}, sys.argv[1])
        print(fw.load_tree(sys.argv[1])["seen"], "numpy" in sys.modules)
    """
    assert run_python(code, path) == "{1} False"
