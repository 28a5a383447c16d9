"""ONNX models: what loads and what is listed, where external data may lie, and each way to be malformed."""

import hashlib
import json

import numpy as np
import pytest

import fatwood as fw
from fatwood._cli import main
from support import assert_same, assert_same_state, bytes_read, linux_only, mapped_file, normal
from support.writers import onnx_files as ox
from support.writers.onnx_files import field

A, B = normal(2, 3), normal(4, seed=1)
DATA = A.tobytes() + B.tobytes()


def with_external(location):
    return ox.model(ox.external("a", A.shape, location), ox.external("b", B.shape, location, offset=24, length=16))


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


@linux_only
def test_raw_data_is_mapped_where_it_is_aligned_and_opening_skips_it(tmp_path):
    large, kinds = normal(1 << 20), []
    for name in ("a", "ab", "abc", "abcd"):
        path, before = write(tmp_path / f"{name}.onnx", ox.model(ox.raw(name, large))), bytes_read()
        store = fw.open(path)
        assert bytes_read() - before < 50_000
        assert_same(tensor := store[name].to_tensor(), large)
        kinds.append(mapped_file(tensor))
    assert len([kind for kind in kinds if kind]) == 1


def test_a_typed_field_may_come_in_pieces():
    floats = [field(ox.FLOAT_DATA, B[:3].tobytes()), field(12, "between"), b"\x25" + B[3:].tobytes()]
    integers = [field(ox.INT64_DATA, -5), field(ox.INT64_DATA, ox.varint(2**62) + ox.varint(7))]
    data = ox.model(ox.tensor("f", (4,), ox.FLOAT, *floats), ox.tensor("i", (), ox.INT64, field(1, b"\3\1"), *integers))
    assert_same_state(fw.load(data), {"f": B, "i": np.int64([[-5], [2**62], [7]])})


def test_only_names_that_subgraphs_share_get_their_place_before_them():
    then, otherwise = ox.graph(ox.raw("w", A), ox.raw("own", B)), ox.graph(ox.raw("w", B))
    branch = ox.node("If", "y", then_branch=field(6, then), else_branch=field(6, otherwise))
    expected = {"y.then_branch.w": A, "own": B, "y.else_branch.w": B, "w": A + 1}
    assert_same_state(fw.load(ox.model(ox.raw("w", A + 1), nodes=[branch])), expected)


def test_what_does_not_load_is_listed():
    nodes = [ox.constant("c", ox.raw("", B)), ox.node("ConstantOfShape", "s", value=field(5, ox.raw("", B[:1])))]
    function = field(25, field(1, "f") + field(7, ox.node("Constant", "i", value_int=field(3, 1))))
    more = ox.entry(14, "k", "old") + ox.entry(14, "k", "new") + ox.entry(14, "x", b"\xff") + field(20, b"") + function
    store = fw.open(
        ox.model(ox.raw("a", A), ox.tensor("words", (1,), ox.STRING, field(6, "x")), nodes=nodes, more=more)
    )
    assert (list(store), store.metadata) == (["a"], {"k": "new"})
    assert store.ignored == {
        "c": "data of a Constant node",
        "f.i": "data of a Constant node",
        "s.value": "data of a ConstantOfShape node",
        "words": "a tensor of strings",
        "k": "metadata that a later entry replaces",
        "x": "metadata that is not UTF-8",
        "<training_info>": "the graphs for training",
    }


def test_weights_in_a_list_of_floats_are_listed_and_compared(tmp_path):
    def saved(name, weights):
        node = ox.node("LinearRegressor", "y", coefficients=field(7, weights.tobytes()))
        return str(write(tmp_path / name, ox.model(nodes=[node])))

    path = saved("m.onnx", B)
    assert fw.open(path).ignored == {"y.coefficients": "data of a LinearRegressor node"}
    assert [main(["diff", path, other]) for other in (saved("1.onnx", B), saved("2.onnx", -B))] == [0, 1]


def test_constants_load_if_there_is_no_initializer():
    store = fw.open(ox.model(nodes=[ox.constant("fc.w", ox.raw("", A)), ox.constant("fc.b", ox.raw("other", B))]))
    assert_same_state(fw.load(store), {"fc.w": A, "fc.b": B})
    assert store.ignored == {}


@pytest.mark.parametrize(
    ("initializer", "message"),
    [
        (field(15, field(1, ox.raw("x", B)) + field(3, 5) + field(3, 6)), "sparse"),
        (field(5, ox.tensor("x", (5, 6), 99, field(ox.RAW_DATA, b"?"))), "type 99 is unknown"),
        (field(5, ox.tensor("x", (5, 6), ox.FLOAT)), "no data"),
        (field(5, ox.tensor("x", (5, 6), ox.FLOAT, field(3, b""))), "segment"),
        (field(5, ox.external("x", (5, 6), "x.data")), r"x\.data.*by its path"),
    ],
    ids=["sparse", "unknown type", "no data", "segment", "external, from bytes"],
)
def test_a_tensor_that_cannot_be_read_fails_alone(initializer, message):
    data = field(1, 10) + field(7, initializer + ox.graph(ox.raw("a", A)))
    assert fw.open(data)["x"].shape == (5, 6)
    assert_same_state(fw.load(data, filter="^a$"), {"a": A})
    with pytest.raises(fw.FormatError, match=f'"x".*{message}'):
        fw.load(data)


def test_the_commands_work(tmp_path, capsys):
    def saved(name, weight, constant):
        return str(
            write(tmp_path / name, ox.model(ox.raw("a", weight), nodes=[ox.constant("c", ox.raw("", constant))]))
        )

    path, others = saved("m.onnx", A, B), [saved("1.onnx", A, B), saved("2.onnx", -A, B), saved("3.onnx", A, -B)]
    assert main(["inspect", path, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["format"] == "onnx"
    assert [main(["diff", path, other]) for other in others] == [0, 1, 1]
    assert fw.verify(path).unchecked == ["a"]
    changes = fw.convert(path, tmp_path / "m.safetensors")
    assert changes == [{"sources": ["c"], "name": None, "steps": ["left out, being data of a Constant node"]}]
    assert_same_state(fw.load(tmp_path / "m.safetensors"), {"a": A})


@linux_only
@pytest.mark.parametrize("location", ["m.data", "./m.data", "weights/m.data"])
def test_external_data_is_mapped(location, tmp_path, monkeypatch):
    data, path = write(tmp_path / location, DATA), write(tmp_path / "m.onnx", with_external(location))
    monkeypatch.chdir(tmp_path)
    for source in (path, tmp_path, "m.onnx"):
        assert_same_state(state := fw.load(source, zero_copy=True), {"a": A, "b": B})
        assert mapped_file(state["b"]) == str(data)
    assert fw.open(path).files == [str(path), str(data)]


def test_missing_external_data_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"external data.*m\.data"):
        fw.open(write(tmp_path / "m.onnx", with_external("m.data")))
    with pytest.raises(fw.FormatError, match="by its path"):
        fw.verify(with_external("m.data"))


@pytest.mark.parametrize(
    "location",
    ["../secret", "sub/../../secret", "./../secret", "{root}/secret", "C:secret", "C:/secret", "..\\secret", "", "a\0"],
)
def test_a_location_outside_the_folder_is_refused(location, tmp_path):
    write(tmp_path / "secret", DATA)
    (tmp_path / "model/sub").mkdir(parents=True)
    with pytest.raises(fw.FormatError, match="no plain path inside"):
        fw.open(write(tmp_path / "model/m.onnx", with_external(location.format(root=tmp_path))))


@pytest.mark.parametrize(("link", "target", "location"), [("d", "../secret", "d"), ("up", "..", "up/secret")])
def test_a_link_out_of_the_folder_is_refused(link, target, location, tmp_path):
    write(tmp_path / "secret", DATA)
    path = write(tmp_path / "model/m.onnx", with_external(location))
    (path.parent / link).symlink_to(target)
    with pytest.raises(fw.FormatError, match="leads out of the model's folder"):
        fw.open(path)


def test_links_within_the_folder_and_to_it_are_followed(tmp_path):
    write(tmp_path / "model/real", DATA)
    write(tmp_path / "model/m.onnx", with_external("d"))
    (tmp_path / "model/d").symlink_to("real")
    (tmp_path / "alias").symlink_to("model")
    assert_same_state(fw.load(tmp_path / "alias/m.onnx"), {"a": A, "b": B})


@pytest.fixture
def cache(tmp_path):
    """The path of a model in a subfolder of Hugging Face's cache, and the blob of its data."""
    root = tmp_path / "models--owner--net"
    (folder := root / "snapshots/0123/onnx").mkdir(parents=True)
    for name, data in {"model.onnx": with_external("model.onnx_data"), "model.onnx_data": DATA}.items():
        blob = write(root / "blobs" / hashlib.sha256(data).hexdigest(), data)
        (folder / name).symlink_to(f"../../../blobs/{blob.name}")
    return folder / "model.onnx", blob


def test_a_model_in_hugging_faces_cache_opens_and_is_verified(cache, tmp_path):
    path, blob = cache
    assert_same_state(fw.load(path), {"a": A, "b": B})
    blob.symlink_to(blob.rename(tmp_path / ("a" * 64)))  # A store that repositories share.
    assert fw.verify(path).verified == ["a", "b"]


def test_an_imitation_of_the_cache_leads_nowhere_else(cache, tmp_path):
    path, blob = cache
    blob.symlink_to(blob.rename(tmp_path / "secret"))
    with pytest.raises(fw.FormatError, match="leads out"):
        fw.open(path)
    (link := path.with_name("model.onnx_data")).unlink()
    link.symlink_to(write(tmp_path / "models--other--net/blobs" / blob.name, DATA))
    with pytest.raises(fw.FormatError, match="leads out"):
        fw.open(path)


def with_tensor(shape, kind, *data):
    return ox.model(ox.tensor("a", shape, kind, *data))


MALFORMED = {
    "no graph": (field(1, 10) + field(2, "producer"), "no graph"),
    "a field past the end": (ox.model(ox.raw("a", A))[:-1], "truncated"),
    "a length that overflows": (field(1, 10) + b"\x3a" + ox.varint(-1), "truncated"),
    "a field past its message": (field(1, 10) + field(7, b"\x2a\x05") + field(6, "a long text"), "damaged at byte"),
    "an endless varint": (ox.model(more=b"\x28" + b"\x80" * 11), "damaged at byte"),
    "an unknown wire type": (ox.model(more=b"\x2b"), "damaged at byte"),
    "zeros after the model": (ox.model(more=bytes(8)), "damaged at byte"),
    "a number for a message": (field(1, 10) + field(7, field(5, 1)), "damaged at byte"),
    "a name that is not UTF-8": (ox.model(ox.raw(b"\xff", A)), "UTF-8"),
    "a name twice": (ox.model(ox.raw("a", A), ox.raw("a", B)), 'named "a"'),
    "a negative dimension": (with_tensor((-1,), ox.FLOAT), "dimension of -1"),
    "a huge shape": (with_tensor((2**40, 2**40), ox.FLOAT), "too large"),
    "too little raw data": (with_tensor((2,), ox.FLOAT, field(ox.RAW_DATA, bytes(7))), "takes 8 bytes"),
    "too many floats": (with_tensor((2,), ox.FLOAT, field(ox.FLOAT_DATA, bytes(12))), "takes 8 bytes"),
    "too few integers": (with_tensor((2,), ox.INT8, field(ox.INT32_DATA, ox.varint(300))), "more or fewer"),
    "too many integers": (with_tensor((2,), ox.INT8, field(ox.INT32_DATA, bytes(3))), "more or fewer"),
    "a huge count of integers": (with_tensor((2**50,), ox.INT64, field(ox.INT64_DATA, 1)), "more or fewer"),
    "too few half bytes": (with_tensor((5,), ox.INT4, field(ox.RAW_DATA, bytes(2))), "takes 3 bytes"),
    "another type's field": (with_tensor((1,), ox.FLOAT, field(ox.INT32_DATA, 1)), "another type"),
    "two typed fields": (with_tensor((1,), ox.INT8, field(ox.INT32_DATA, 1), field(ox.INT64_DATA, 1)), "two typed"),
    "a negative offset": (ox.model(ox.external("a", (1,), "d", offset=-4)), "offset"),
    "an offset past the end": (ox.model(ox.external("a", (1,), "d", offset=2**64 - 1)), "truncated"),
    "too little external data": (ox.model(ox.external("a", (11,), "d")), "truncated"),
    "a length of another shape": (ox.model(ox.external("a", (1,), "d", length=8)), "takes 4 bytes"),
    "data that overlap": (ox.model(ox.external("a", (2,), "d"), ox.external("b", (2,), "d", offset=4)), "overlap"),
    "a folder for a file": (ox.model(ox.external("a", (1,), "sub")), "not a plain file"),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_a_malformed_model_is_refused(case, tmp_path):
    data, message = MALFORMED[case]
    write(tmp_path / "d", DATA)
    (tmp_path / "sub").mkdir()
    with pytest.raises(fw.FormatError, match=message):
        fw.load(write(tmp_path / "m.onnx", data))


def nested(depth, output="y", graphs=1):
    inner = ox.graph(ox.raw("a", A))
    for _ in range(depth):
        inner = ox.graph(nodes=[ox.node("Loop", output, body=field(6, inner) * graphs)])
    return field(1, 10) + field(7, inner)


def test_a_model_past_a_limit_is_refused():
    assert list(fw.open(nested(128))) == ["a"]
    many_long_names = nested(1, "y" * (1 << 22), graphs=200)
    for data in (nested(129), with_tensor((1,) * 33, ox.FLOAT), many_long_names):
        with pytest.raises(fw.LimitError):
            fw.open(data)
