"""Converting a tree whose file stores some tensors as views, since its format lacks their dtypes."""

import ml_dtypes
import numpy as np
import pytest

import fatwood as fw
from support import assert_same, assert_same_state, assert_same_tree, normal

FLOAT8 = normal(2, 3).astype(ml_dtypes.float8_e4m3fn)
COMPLEX = (normal(3) + 1j * np.arange(3)).astype("complex64")
WIDE = COMPLEX.astype("complex128") / 3
TREE = {"fc": {"weight": FLOAT8}, "phase": COMPLEX, "wide": WIDE, "bias": normal(2), "step": 7}


@pytest.fixture
def source(tmp_path):
    fw.save_tree(TREE, tmp_path / "tree.bpk")
    return tmp_path / "tree.bpk"


def test_safetensors_gets_the_dtypes_and_names_that_a_save_gives_it(source, tmp_path):
    changes = fw.convert(source, converted := tmp_path / "converted.safetensors")
    fw.save_tree(TREE, saved := tmp_path / "saved.safetensors")
    assert_same_tree(fw.load_tree(converted), TREE)
    assert_same_state(fw.load(converted), fw.load(saved))
    assert_same(fw.load(converted)["fc.weight"], FLOAT8)
    restored = {change["name"]: change["sources"] for change in changes if "own dtype" in change["steps"][-1]}
    assert restored == {"fc.weight": ["fc.weight#float8_e4m3fn"], "phase": ["phase"]}


def test_a_flat_target_keeps_the_dtypes_that_only_the_tree_recorded(source, tmp_path):
    fw.convert(source, target := tmp_path / "flat.safetensors", remap={"^fc": "head"}, filter="^head|^phase")
    assert_same_state(dict(sorted(fw.load(target).items())), {"head.weight": FLOAT8, "phase": COMPLEX})


def test_a_change_of_layout_transposes_a_weight_that_was_stored_as_bytes(source, tmp_path):
    fw.convert(source, target := tmp_path / "burn.safetensors", filter="^fc", layout="burn", kinds={"fc": "Linear"})
    assert_same_state(fw.load(target), {"fc.weight": FLOAT8.T})


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({"filter": "^fc"}, "float8_e4m3fn"),
        ({"filter": "^fc", "layout": "burn", "kinds": {"fc": "Linear"}}, "float8_e4m3fn"),
        ({"filter": "^phase"}, "complex64"),
    ],
)
def test_a_flat_target_refuses_a_dtype_that_it_cannot_record(options, dtype, source, tmp_path):
    with pytest.raises(TypeError, match=f"Burnpack has no {dtype}"):
        fw.convert(source, target := tmp_path / "flat.bpk", **options)
    assert not target.exists()


@pytest.mark.parametrize("name", ["cast.bpk", "cast.safetensors"])
def test_no_cast_applies_to_a_view(name, source, tmp_path):
    expected = {**TREE, "bias": TREE["bias"].astype("float16")}
    fw.convert(source, tmp_path / name, dtype="float16")
    assert_same_tree(fw.load_tree(tmp_path / name), expected)
    fw.convert(fw.open(source, dtype="float16"), tmp_path / name, overwrite=True)
    assert_same_tree(fw.load_tree(tmp_path / name), expected)


def test_tied_views_stay_tied_and_a_name_that_is_taken_is_avoided(tmp_path):
    tree = {"a": {"b": FLOAT8}, "a.b": normal(1), "tied": FLOAT8, "__metadata__": FLOAT8[:1], "one": COMPLEX[0, ...]}
    fw.save_tree(tree, tmp_path / "tree.bpk")
    fw.convert(tmp_path / "tree.bpk", target := tmp_path / "tree.safetensors")
    flat = fw.load(target)
    assert_same_tree(fw.load_tree(target), tree)
    assert sorted(flat) == ["__metadata__#2", "a.b", "a.b#2", "one", "tied"]
    assert flat["a.b#2"] is flat["tied"]
