"""Files that real Burn wrote, against what Burn itself read from them."""

import json

import numpy as np
import pytest

import fatwood as fw
from support import FIXTURES, bpk
from support.models import to_bytes

FILES = sorted(FIXTURES.glob("*/*.bpk"))
every_file = pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")


def test_every_generation_has_fixtures():
    assert {file.parent.name for file in FILES} == {"0.19", "0.20", "0.21", "0.22"}


@every_file
@pytest.mark.parametrize("zero_copy", [None, False])
def test_we_read_what_burn_reads(file, zero_copy):
    oracle, store = json.loads(file.with_suffix(".json").read_text("utf-8")), fw.open(file, zero_copy=zero_copy)
    assert (store.metadata, store.layout, sorted(store)) == (oracle["metadata"], "burn", sorted(oracle["tensors"]))
    assert store.scalars == {name: next(iter(typed.values())) for name, typed in (oracle["scalars"] or {}).items()}
    for name, expected in oracle["tensors"].items():
        snapshot, tensor = store[name], store[name].to_tensor()
        assert (snapshot.dtype, list(snapshot.shape), snapshot.tensor_id) == (
            expected["dtype"], expected["shape"], expected["param_id"]
        )  # fmt: skip
        if tensor.is_quantized:
            # Burn's CPU back end made these. Before 0.22, its blocks were runs of consecutive elements.
            assert tensor.dequantize(blocks="runs").flatten().tolist() == expected["dequantized"], name
        else:
            assert tensor.flatten().tolist() == expected["values"], name


@pytest.mark.parametrize("file", [file for file in FILES if file.parent.name != "0.19"], ids=str)
def test_a_round_trip_keeps_every_description_and_byte(file):
    original = file.read_bytes()
    ours = to_bytes(fw.load(file), default_metadata=False)
    before, after = bpk.index(original), bpk.index(ours)
    assert (after.get("metadata"), after.get("scalars")) == (before.get("metadata"), before.get("scalars"))
    assert after["tensors"].keys() == before["tensors"].keys()
    for name, description in before["tensors"].items():
        if description["dtype"] == "Bool":
            description["dtype"] = {"Bool": "Native"}
        if isinstance(description["dtype"], dict) and description["dtype"].get("QFloat", {}).get("store") == "U32":
            description["dtype"]["QFloat"]["store"] = {"PackedU32": 0}
        assert after["tensors"][name] | {"data_offsets": None} == description | {"data_offsets": None}
        assert bpk.data(ours, name) == bpk.data(original, name)


@pytest.mark.parametrize(("store", "spelling", "size"), [("native", "Native", 1), ("u8", "U8", 1), ("u32", "U32", 4)])
def test_bool_store_chooses_the_stored_dtype(store, spelling, size):
    file = to_bytes({"mask": np.array([True, False])}, bool_store=store)
    assert bpk.index(file)["tensors"]["mask"]["dtype"] == {"Bool": spelling}
    assert bpk.data(file, "mask") == (1).to_bytes(size, "little") + bytes(size)


ZEROS_FIRST = {"a": ("U8", [300], bytes(299) + b"\1")}


@pytest.mark.parametrize(
    ("tensors", "rest"),
    [
        (ZEROS_FIRST | {"b": ("U8", [1], b"\2")}, {}),
        ({"a": ("U8", [300], b"\3" * 300)}, {}),
        (ZEROS_FIRST, {"metadata": {"producer": "burn", "version": "0.20.0-pre.4"}}),
    ],
    ids=["an odd offset", "data where padding would be", "an early version"],
)
def test_an_unpadded_file_is_read_if_something_shows_that_it_is_unpadded(tensors, rest):
    state = fw.load(bpk.build(tensors, packed=True, **rest))
    assert {name: bytes(tensor.tolist()) for name, tensor in state.items()} == {n: t[2] for n, t in tensors.items()}


def test_a_file_that_may_be_truncated_or_unpadded_gets_an_error_that_says_both():
    with pytest.raises(fw.FormatError, match=r"either truncated.*or packed"):
        fw.load(bpk.build(ZEROS_FIRST, packed=True))


def test_an_aligned_file_that_lost_as_much_as_its_padding_is_never_read_as_packed():
    for file in [(FIXTURES / "0.21/model.bpk").read_bytes(), to_bytes({"a": np.ones(300, np.uint8)})]:
        padding = bpk.data_start(file) - bpk.head_len(file)
        with pytest.raises(fw.FormatError, match=f"truncated.* {padding} bytes"):
            fw.load(file[:-padding])


def test_a_truncated_packed_file_counts_its_own_missing_bytes():
    with pytest.raises(fw.FormatError, match="truncated: 5 bytes"):
        fw.load((FIXTURES / "0.19/model.bpk").read_bytes()[:-5])
