import argparse
import collections
import pickle
import zipfile

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import fatwood as fw
from fatwood import nn
from support import assert_same, assert_same_state, normal, pt, sample
from support.damage import cuts, flips, refusals
from support.extremes import laughs
from support.pt import Global, Storage, tensor

WRITERS = {
    "zip": pt.file,
    "protocol 5": lambda value: pt.file(value, 5),
    "deflated": lambda value: pt.file(value, compression=zipfile.ZIP_DEFLATED),
    "big-endian": lambda value: pt.file(value, order="big"),
    "legacy": pt.legacy,
    "legacy, protocol 4": lambda value: pt.legacy(value, 4),
    "tar": pt.tar,
    "tar without pax headers": lambda value: pt.tar(value, 1),
}
Pair = collections.namedtuple("Pair", "first second")


def of_pickle(text):
    return pt.zipped({"a/data.pkl": text})


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("zero_copy", [None, False])
def test_strides_offsets_and_ties_are_honoured(write, zero_copy, path):
    flat = sample((60,))
    storage, grid = Storage(flat), flat.reshape(6, 10)
    saved = {
        "grid": (storage.view((6, 10), (10, 1)), grid),
        "turned": (storage.view((10, 6), (1, 10)), grid.T),
        "block": (storage.view((2, 3), (20, 2), 13), grid[1:5:2, 3:9:2]),
        "repeated": (storage.view((4, 2), (0, 1), 7), np.broadcast_to(flat[7:9], (4, 2))),
        "one": (storage.view((), (), 59), flat[59]),
        "none": (storage.view((0, 5), (5, 1), 99), grid[:0, :5]),
        "tied": (storage.view((6, 10), (10, 1)), grid),
        "other": (tensor(sample((3,), "int16")), sample((3,), "int16")),
    }
    path.write_bytes(write({name: view for name, (view, _) in saved.items()}))
    state = fw.load(path, zero_copy=zero_copy)
    assert_same_state(state, {name: expected for name, (_, expected) in saved.items()})
    assert state["tied"] is state["grid"]
    with fw.open(path, zero_copy=zero_copy, dtype="float64") as store, np.errstate(invalid="ignore"):
        assert (store.format, store.layout) == ("pytorch", "pytorch")
        for name in ("turned", "block", "repeated"):
            np.testing.assert_array_equal(store[name].to_tensor(), saved[name][1].astype("float64"))


@pytest.mark.parametrize("zero_copy", [True, False])
def test_views_of_one_storage_share_memory_within_a_load_but_not_in_a_module(zero_copy, path):
    storage = Storage(np.zeros(6, np.float32))
    path.write_bytes(pt.file({"weight": storage.view((2, 3), (3, 1)), "bias": storage.view((2,), (1,), 4)}))
    with fw.open(path, zero_copy=zero_copy) as store:
        state, other, layer = fw.load(store), store["bias"].to_tensor(), nn.Linear(3, 2)
        layer.load(store)
    state["weight"][...] = layer.weight[...] = 1
    assert state["weight"].storage_kind == ("mapped" if zero_copy else "owned")
    assert (state["bias"].tolist(), other.tolist(), layer.bias.tolist()) == ([1, 1], [0, 0], [0, 0])


def test_containers_flatten_and_a_key_selects_a_part():
    one = tensor(normal(2))
    value = {
        "state_dict": collections.OrderedDict({"fc.weight": one, "fc.bias": tensor(normal(3))}),
        "optimizer": {"state": {0: {"step": one}}, "groups": [{"lr": 0.1}]},
        "history": [None, (one, Pair(one, 3))],
        "epoch": 3, "best": np.float32(0.5), "seed": 2**63, "name": "run é",
    }  # fmt: skip
    store = fw.open(pt.file(value))
    assert list(store) == [
        "state_dict.fc.weight",
        "state_dict.fc.bias",
        "optimizer.state.0.step",
        "history.1.0",
        "history.1.1.0",
    ]
    assert (store.scalars, store.metadata, store.ignored) == (
        {"epoch": 3, "best": 0.5, "seed": 2**63},
        {"name": "run é"},
        {"optimizer.groups.0.lr": "float", "history.0": "None", "history.1.1.1": "int"},
    )
    assert list(fw.load(store, key="state_dict")) == ["fc.weight", "fc.bias"]
    assert list(fw.load(store, key="state_dict.fc", remap={"bias": "b"}, filter="^b$")) == ["b"]
    assert list(fw.load(store, key="state_dict.fc.bias")) == ["bias"]
    with pytest.raises(ValueError, match=r'key="state".*"state_dict", "optimizer", "history"'):
        fw.load(store, key="state")
    with pytest.raises(ValueError, match=r'\["optimizer.state"\]'):
        fw.load(store, key="optimizer.groups")
    assert list(fw.load(pt.file(one))) == ["tensor"]


def test_a_module_that_does_not_fit_suggests_the_key():
    data = pt.file({"model": {"weight": tensor(normal(2, 3)), "bias": tensor(normal(2))}})
    with pytest.raises(fw.ApplyError, match='key="model"'):
        nn.Linear(3, 2).load(data)
    assert nn.Linear(3, 2).load(data, key="model").applied == ["weight", "bias"]


def test_nothing_is_executed_and_unknown_objects_are_listed(tmp_path):
    witness = tmp_path / "witness"
    value = {
        "trap": Global("builtins", "open")(str(witness), "w"),
        "args": argparse.Namespace(rate=0.1, mean=tensor(normal(3))),
        "objects": np.array([Global("builtins", "open")(str(witness), "w")]),
        "weight": tensor(normal(2)),
    }
    store = fw.open(pt.file(value))
    assert_same_state(fw.load(store), {"args.mean": normal(3), "weight": normal(2)})
    assert store.ignored == {
        "trap": "builtins.open",
        "args.rate": "float",
        "objects": "numpy.ndarray of Python objects, which no tensor can hold",
    }
    assert not witness.exists()
    with pytest.raises(fw.FormatError, match=r"no tensors.*numpy\.ndarray"):
        fw.load(pt.file({"weight": np.array(["a"])}))


def test_all_that_is_left_out_is_listed():
    one, loop = tensor(normal(1)), {}
    loop |= {"w": one, "loop": loop}
    value = {
        "seed": 2**70, "none": None, "bytes": b"ab", "sizes": [1, 2], "empty": {}, 7: 0.5,
        "class": Global("nets", "Net"),
        "nested": {"step": 3, "best": np.float32(1), "name": "a", "w": one},
        "keys": {one: one, (1, 2): one},
        "vocabulary": {str(number): number for number in range(200_000)},
        "loop": loop,
        "again": loop["loop"],
    }  # fmt: skip
    store = fw.open(pt.file(value))
    assert list(store) == ["nested.w", "keys.0", "keys.1", "loop.w", "again.w"]
    assert store.ignored == {
        "seed": "int", "none": "None", "bytes": "bytes", "sizes": "list", "empty": "dict", "7": "float",
        "class": "nets.Net",
        "nested.step": "int", "nested.best": "numpy.float32", "nested.name": "str",
        "keys.<key 0>": "torch.Tensor, as a key", "keys.<key 1>": "tuple, as a key",
        "vocabulary": "dict",
        "loop.loop": "dict, which also has another name", "again.loop": "dict, which also has another name",
    }  # fmt: skip
    assert fw.open(pt.file(3)).ignored == {"<root>": "int"}


def test_what_does_not_fit_in_the_list_is_counted():
    ignored = fw.open(pt.file([tensor(normal(1)), *[None] * 100_005])).ignored
    assert (len(ignored), ignored["<others>"]) == (100_001, "5 more values and objects")


def test_foreign_files_in_an_archive_are_listed():
    members = pt.tar_members({"w": tensor(normal(1))}) | {"notes.txt": b""}
    assert list(fw.open(pt.tarred(members)).ignored) == ["notes.txt"]
    members = {"a/data.pkl": WHOLE, "a/data/0": bytes(16), "a/version": b"3", "a/notes.txt": b""}
    assert list(fw.open(pt.zipped(members)).ignored) == ["a/notes.txt"]


@pytest.mark.parametrize("write", [pt.legacy, pt.tar])
def test_a_storage_that_is_a_view_of_another_gives_its_own_elements(write):
    flat = normal(10)
    part = Storage(flat).part(3, 6)
    state = fw.load(write({"bare": part, "tensor": part.view((2, 2), (1, 2), 1), "root": part.root}))
    assert_same_state(state, {"bare": flat[3:9], "tensor": flat[4:8].reshape(2, 2).T, "root": flat})
    with pytest.raises(fw.FormatError, match="outside its storage of 6"):
        fw.load(write(part.view((7,), (1,))))
    with pytest.raises(fw.FormatError, match="outside its storage of 10"):
        fw.load(write(Storage(flat, part.root, 1)))


def test_the_parameters_and_empty_tensors_of_early_versions_load():
    one, none = tensor(normal(2)), Storage(normal(0)).view((), ())
    parameter = Global("torch.nn.parameter", "Parameter")
    value = {"new": parameter(one, state=(True, False, None)), "old": parameter(state=(one, None, None, True, False))}
    assert_same_state(fw.load(pt.tar(value | {"none": none})), {"new": normal(2), "old": normal(2), "none": normal(0)})
    storage = Storage(normal(4))
    value = {"set": storage.torch_class("Tensor")(state=(storage, 1, (2,), (2,)))}
    value["none"] = Global("torch._utils", "_rebuild_tensor")(Storage(normal(0)), 0, (), ())
    assert_same_state(fw.load(pt.legacy(value)), {"set": normal(4)[1::2], "none": normal(0)})


def test_a_container_that_holds_itself_gives_its_tensors_once():
    value = {"weight": tensor(normal(2)), "list": []}
    value["list"] += [value, value["list"]]
    assert list(fw.load(pt.file(value))) == ["weight"]


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"x": Global("torch._utils", "_rebuild_sparse_tensor")(None, (tensor(normal(2)),))}, '"x".*sparse'),
        ({"x": Global("torch._utils", "_rebuild_from_the_future")()}, '"x".*only torch'),
        ({"x.y": tensor(normal(1)), "x": {"y": tensor(normal(1))}}, '"x.y".*several tensors'),
    ],
)
def test_what_cannot_be_read_is_named_and_can_be_left_out(odd, message):
    data = pt.file({**odd, "weight": tensor(normal(2))})
    with pytest.raises(fw.FormatError, match=message):
        fw.load(data)
    assert list(fw.load(data, filter="weight")) == ["weight"]
    assert len(fw.verify(data).unchecked) == 1


FOUR = Storage(normal(4))
WHOLE = pt.pickled({"w": FOUR.view((4,), (1,))})[0]
MEMBERS = pt.tar_members({"w": FOUR.view((4,), (1,))})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pt.file({"w": FOUR.view((5,), (1,))}), '"w".*outside its storage'),
        (pt.file({"w": FOUR.view((2,), (1,), 3)}), "outside its storage"),
        (pt.file({"w": FOUR.view((2,), (2**63 - 1,), 1)}), "outside its storage"),
        (pt.file({"w": FOUR.view((2,), (-1,), 1)}), "as torch does"),
        (pt.file({"w": FOUR.view((2, 2), (1,))}), "as torch does"),
        (pt.file({"w": FOUR.view((2**40, 2**40), (0, 0))}), "too large"),
        (pt.file({"w": FOUR.view((1,) * 33, (1,) * 33)}), "limit of 32"),
        (of_pickle(WHOLE), "storage is missing"),
        (pt.zipped({"a/data.pkl": WHOLE, "a/data/0": bytes(12)}), "should take 16 bytes"),
        (pt.zipped({"a/data.pkl": WHOLE, "a/byteorder": b"middle"}), "byte order"),
        (pt.zipped({"notes.txt": b""}), "neither a PyTorch"),
        (pt.file({"w": tensor(normal(4))})[:-30], "truncated"),
        (pt.legacy({"w": tensor(normal(4))})[:-1], "1 bytes are missing"),
        (pt.tarred({"notes.txt": b""}), "not one that torch.save wrote"),
        (pt.tarred({"pickle": MEMBERS["pickle"]}), 'lacks its member "tensors"'),
        (pt.tarred(MEMBERS | {"tensors": pickle.dumps(0, 2)}), '"w".*missing'),
        (pt.tarred(MEMBERS | {"tensors": MEMBERS["tensors"][:-1]}), '"tensors".*damaged'),
        (pt.tarred(MEMBERS | {"storages": MEMBERS["storages"][:-10]}), '"storages".*damaged'),
        (pt.tarred(MEMBERS).rstrip(b"\0")[:-1], "truncated"),
        (pt.tarred(MEMBERS).replace(b"tensors", b"tensorz"), "tar archive is damaged"),
        (pt.tar({"w": FOUR.view((5,), (1,))}), "outside its storage"),
        (pt.tar({"w": FOUR.view((1,) * 33, (1,) * 33)}), "limit of 32"),
        (pt.file({"first": tensor(normal(9))}) + pt.file({"w": tensor(normal(4))}), "several zip archives"),
        (pickle.dumps({"w": 1}), "torch.save did not write"),
        (of_pickle(WHOLE[:-5]), "ends early"),
        (of_pickle(b"\x80\x02h\x05."), "has not made"),
        (of_pickle(b"\x80\x02(R."), "stack is empty"),
        (of_pickle(b"\x80\x02}(K\x01u."), "cannot take them"),
        (of_pickle(b"\x80\x06N."), "protocol 6"),
        (of_pickle(b"\x80\x02\x8e" + b"\xff" * 8), "ends early"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_file_is_refused_with_the_reason(data, message):
    with pytest.raises(fw.FormatError, match=message):
        fw.open(data)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_with_verify_no_cut_or_flipped_bit_gives_a_wrong_value(compression):
    expected = {"a": np.float32([1, 2]), "b": np.float32([2, 3])}
    storage = Storage(np.float32([1, 2, 3]))
    data = pt.file({"a": storage.view((2,), (1,)), "b": storage.view((2,), (1,), 1)}, compression=compression)
    assert fw.verify(data).verified == ["a", "b"]
    damaged = cuts(data) + flips(data)
    assert refusals(damaged, expected) > len(damaged) // 2


def test_the_zips_own_checksums_are_checked_wherever_bytes_are_copied(path):
    storage = Storage(normal(1 << 18))
    data = bytearray(pt.file({"whole": tensor(normal(1 << 18, seed=1)), "part": storage.view((4,), (1,))}))
    data[600_000] ^= 1
    data[1_800_000] ^= 1
    path.write_bytes(data)
    assert len(fw.load(path)) == len(fw.load(path, zero_copy=False, verify=False)) == 2
    for name in ("whole", "part"):
        for options in ({"verify": True}, {"zero_copy": False}, {"dtype": "float16"}):
            with pytest.raises(fw.ChecksumError, match=name):
                fw.load(path, filter=name, **options)
        with pytest.raises(fw.ChecksumError, match=name):
            fw.convert(path, path.with_name("new.bpk"), filter=name)
    assert_same(fw.open(path, verify=False)["whole"][:3], normal(1 << 18, seed=1)[:3])
    with pytest.raises(fw.ChecksumError):
        fw.open(path)["whole"][:3]


def test_a_billion_laughs_pickle_without_tensors_in_it_loads():
    assert list(fw.load(pt.file({"w": tensor(normal(1)), "laughs": laughs("ha")}))) == ["w"]


OPCODES = [bytes([code]) for code in b"()]}N012aseutQRbo\x81\x85\x86\x87\x88\x8f\x90\x91\x92\x93\x94"]
OPCODES += [
    b"K\x01",
    b"h\x00",
    b"h\x01",
    b"\x8c\x01a",
    b"ctorch._utils\n_rebuild_parameter\n",
    b"ccollections\nOrderedDict\n",
]


@hypothesis.given(st.lists(st.sampled_from(OPCODES), max_size=12), st.integers(2, len(WHOLE) - 1))
def test_any_opcodes_give_an_error_or_a_load(opcodes, position):
    text = WHOLE[:position] + b"".join(opcodes) + WHOLE[position:]
    try:
        state = fw.load(pt.zipped({"a/data.pkl": text, "a/data/0": FOUR.array.tobytes()}))
    except fw.FormatError:
        return
    assert all(tensor.numel() <= 4 or 0 in tensor.stride() for tensor in state.values())


def test_an_object_that_is_reached_twice_has_its_tensors_under_both_names():
    average = argparse.Namespace(shadow={"w": tensor(normal(2))}, counts=[1, 2])
    average.owner = argparse.Namespace(average=average)
    store = fw.open(pt.file({"callbacks": [average], "average": average, "owner": average.owner}))
    assert list(store) == ["callbacks.0.shadow.w", "average.shadow.w", "owner.average.shadow.w"]
    assert store.ignored["callbacks.0.counts"] == "list"


def test_objects_that_all_refer_to_each_other_load():
    others = [argparse.Namespace(w=tensor(normal(1))) for _ in range(30)]
    for one in others:
        one.others = list(others)
    assert len(fw.load(pt.file({"trainer": others[0]}))) == 30


def test_the_views_of_a_compressed_storage_are_inflated_once():
    storage = Storage(normal(1000))
    views = fw.load(pt.file([storage.view((1000 - n,), (1,), n) for n in range(3)], compression=zipfile.ZIP_DEFLATED))
    assert [view.data_ptr() - views["0"].data_ptr() for view in views.values()] == [0, 4, 8]


def test_many_dicts_built_from_one_long_list_do_not_take_quadratic_time():
    start, count = b"\x80\x02ccollections\nOrderedDict\nq\x00](", 1_000_000
    assert fw.load(of_pickle(start + b"N" * count + b"e\x85q\x01](" + b"h\x00h\x01R" * count + b"e.")) == {}
