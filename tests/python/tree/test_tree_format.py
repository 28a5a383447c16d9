"""The record `fatwood.v2`, against an independent CBOR library, the golden files, and damage."""

import io
import json
import struct

import cbor2
import numpy as np
import pytest
from cbor2 import CBORTag

import fatwood as fw
from support import ROOT, assert_same_tree, bpk, golden, normal

FOLDERS = sorted(ROOT.glob("tests/golden/tree-v*"))
SMALL = {"w": normal(2, 3).T, "betas": (0.9, None), 1: 2**64}


def saved(tree, **options):
    fw.save_tree(tree, file := io.BytesIO(), **options)
    return file.getvalue()


def tagged(*parts):
    return CBORTag(27, list(parts))


def with_tree(tree, state=None):
    encoded = tree if isinstance(tree, bytes) else cbor2.dumps(tree)
    return bpk.edited(saved(state), lambda index: index["fatwood.v2"].update(tree=encoded))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", golden.TREES)
def test_golden_trees_load_as_they_were_saved(folder, name):
    tree = fw.load_tree(folder / name)
    assert_same_tree(tree, golden.tree())
    assert tree["model"]["head.weight"] is tree["model"]["embedding.weight"]
    assert not fw.verify(folder / name).unchecked


@pytest.mark.parametrize("name", ["tree.bpk", "tree.safetensors"])
def test_the_writer_still_gives_the_same_tree(name, tmp_path):
    tree, old = golden.tree(), FOLDERS[-1] / name
    fw.save_tree(tree, tmp_path / name, metadata={"version": fw.open(old).metadata["version"]})
    assert (tmp_path / name).read_bytes() == old.read_bytes()


def test_the_tree_is_the_documented_cbor_in_both_formats():
    expected = {
        "w": tagged("tensor", {"name": "w", "class": "numpy.ndarray", "dim_order": [1, 0]}),
        "betas": tagged("tuple", [0.9, None]),
        1: tagged("int", (2**64).to_bytes(9, "little")),
    }
    assert bpk.index(saved(SMALL))["fatwood.v2"]["tree"] == cbor2.dumps(expected)
    file = saved(SMALL, format="safetensors")
    metadata = json.loads(file[8 : 8 + struct.unpack_from("<Q", file)[0]])["__metadata__"]
    assert bytes.fromhex(json.loads(metadata["fatwood.v2"])["tree"]) == cbor2.dumps(expected)


@pytest.mark.parametrize("format", ["burnpack", "safetensors"])
def test_no_flipped_bit_gives_another_value(format):
    file = saved(SMALL, format=format)
    for position in range(len(file)):
        for bit in (0, 3, 5):
            damaged = bytearray(file)
            damaged[position] ^= 1 << bit
            try:
                tree = fw.load_tree(damaged)
            except fw.FormatError:
                continue
            assert_same_tree(tree, SMALL)


@pytest.mark.parametrize(
    ("tree", "problem"),
    [
        (b"\x81" * 100_000, "nested deeper"),
        (b"\xd8\x1b" * 100_000, "nested deeper"),
        (b"\x9b" + b"\xff" * 8, "more values than it has bytes"),
        (b"\x01\x01", "other bytes follow"),
        (b"\x82\x01", "end of input|more values"),
        (b"\x9f\xff", "no tree has"),
        (b"\xa1\x80\x01", "unhashable"),
        (tagged("tuple", 1), "malformed"),
        (tagged("tensor", {"name": "absent"}), "which the file lacks"),
        (tagged("os.system", "true"), "'os.system' is unknown"),
        (tagged("torch.load", "file"), "'torch.load' is unknown"),
        (tagged("numpy.load", 1), "load"),
        (tagged("bytearray", 2**50), "not made of int"),
        (tagged("set", tagged("range", [0, 2**50])), "not made of range"),
        (tagged("collections.defaultdict", {}, "print"), "factory 'print'"),
        (tagged("numpy.uint8", 300), "cannot be rebuilt"),
        (tagged("Tensor", 1), "not made of int"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_tree_is_a_format_error(tree, problem):
    with pytest.raises(fw.FormatError, match=problem):
        fw.load_tree(with_tree(tree))


@pytest.mark.parametrize(
    "fields", [{"dim_order": [0, 0]}, {"dim_order": [7]}, {"dtype": "complex64"}, {"dtype": "int8"}]
)
def test_a_tensor_that_does_not_fit_its_description_is_refused(fields):
    with pytest.raises(fw.Error, match='tensor "w"'):
        fw.load_tree(with_tree(tagged("tensor", {"name": "w", **fields}), {"w": np.zeros((2, 3))}))


def test_a_tensor_that_the_tree_lacks_is_never_dropped():
    file = with_tree({}, {"w": normal(2)})
    with pytest.raises(fw.FormatError, match="which its tree lacks"):
        fw.load_tree(file)
    assert list(fw.load(file)) == fw.verify(file).verified == ["w"]


def test_a_first_shard_by_itself_is_a_flat_file(tmp_path, path):
    fw.save_tree({"a": normal(20), "b": [normal(20), 0.5]}, tmp_path / "t.safetensors", max_shard_size=100)
    shard = tmp_path / "t-00001-of-00002.safetensors"
    with pytest.raises(fw.FormatError, match="open their index"):
        fw.load_tree(shard)
    assert (fw.verify(shard).verified, fw.open(shard).ignored) == (["a"], {"b.1": "float"})
    assert [change["sources"] for change in fw.convert(shard, path)][:2] == [["<root>"], ["b.1"]]
    assert_same_tree(fw.load_tree(path), {"a": fw.tensor(normal(20))})


def test_a_flat_copy_of_a_tree_has_the_first_version(path):
    fw.save(fw.open(saved(SMALL)), path)
    assert [key for key in bpk.index(path.read_bytes()) if key.startswith("fatwood")] == ["fatwood.v1"]
