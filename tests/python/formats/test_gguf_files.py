"""GGUF files: their blocks in every route, their metadata, their parts, and each way to be malformed."""

import copy
import json
import pickle
import struct

import numpy as np
import pytest

import fatwood as fw
from fatwood._cli import main
from support import assert_same, assert_same_state, bytes_read, linux_only, mapped_file, normal
from support.writers import gguf_files as gg

BLOCKS, WEIGHT = gg.q8_0(6, 96)
BIAS = normal(6)
FILE = gg.file({"weight": BLOCKS, "bias": BIAS}, [gg.key("name", gg.STRING, "net"), gg.key("depth", gg.UINT32, 2)])
TABLED = (gg.IQ2_XS, (1, 256), bytes(range(74)))


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "net.gguf").write_bytes(FILE)
    return path


def fill(folder, files):
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


@linux_only
def test_blocks_and_plain_tensors_are_mapped(path):
    state = fw.load(path, zero_copy=True)
    assert [mapped_file(tensor) for tensor in state.values()] == [str(path)] * 2
    weight = state["weight"]
    assert (weight.dtype, weight.shape, weight.nbytes) == (fw.quantized, (6, 96), 6 * 3 * 34)
    assert weight.scheme == {"value": "Q8_0", "scale": None, "block": (32,), "burn": None}
    assert_same(weight.dequantize(), WEIGHT)
    assert_same(state["bias"], BIAS)


@pytest.mark.parametrize(("version", "alignment"), [(2, 32), (3, 8), (3, 4096)])
def test_versions_and_alignments(version, alignment):
    keys = [gg.key("general.alignment", gg.UINT32, alignment)]
    state = {"b": normal(3), "a": normal(2, 1, 3), "one": normal(), "none": normal(0, 4)}
    assert_same_state(fw.load(gg.file(state, keys, alignment, version)), state)


def test_a_bit_of_q1_0_is_the_sign_of_its_scale():
    signs = np.random.default_rng(0).integers(0, 2, 128, np.uint8)
    block = np.float16(0.25).tobytes() + np.packbits(signs, bitorder="little").tobytes()
    assert fw.load(gg.file({"w": (gg.Q1_0, (128,), block)}))["w"].dequantize().tolist() == list(signs / 2 - 0.25)


def test_dtype_dequantizes(path):
    assert_same_state(fw.load(path, dtype="float16"), {"weight": WEIGHT.astype("f2"), "bias": BIAS.astype("f2")})
    with pytest.raises(ValueError, match="takes a copy"):
        fw.load(path, dtype="float32", zero_copy=True)


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize(
    "index",
    [
        np.s_[1],
        np.s_[:, 1:3],
        np.s_[::2, ::-2, 40:70],
        np.s_[..., 95],
        np.s_[2, 3, 31::32],
        np.s_[..., 90:3:-7],
        np.s_[..., 32:64],
        np.s_[..., 96:],
        np.s_[3:, :, 5],
        np.s_[:],
    ],
)
def test_a_slice_is_that_of_the_values(index, in_memory, tmp_path):
    blocks, values = gg.q8_0(3, 5, 96)
    (path := tmp_path / "net.gguf").write_bytes(gg.file({"w": blocks}))
    snapshot = fw.open(path.read_bytes() if in_memory else path)["w"]
    assert_same(snapshot[index], values[index])
    assert_same(snapshot.to("float16")[index], values[index].astype("f2"))


def test_parts_of_a_transpose_and_of_a_split_are_right(path):
    snapshot = fw.open(path)["weight"]
    assert_same(snapshot.transpose(0, 1)[33:70, 2], WEIGHT.T[33:70, 2])
    assert_same(snapshot.split([40, 56], 1)[1][1:4, 20:30], WEIGHT[1:4, 60:70])


@linux_only
def test_a_large_tensor_is_read_in_parts(tmp_path):
    blocks, values = gg.q8_0(1100, 4096)
    (path := tmp_path / "net.gguf").write_bytes(gg.file({"w": blocks}))
    snapshot, before = fw.open(path)["w"], bytes_read()
    assert_same(snapshot[500], values[500])
    assert bytes_read() - before < 100_000
    fw.convert(path, tmp_path / "net.bpk", durable=False)
    assert_same(fw.load(tmp_path / "net.bpk")["w"], values)


def test_layers_run_on_the_blocks(path):
    layer, inputs = fw.nn.Linear(96, 6), normal(5, 96)
    layer.load(path)
    assert layer.weight.is_quantized
    fw.nn.quantize_activations(layer)
    for rows in (inputs, inputs[:1]):
        np.testing.assert_allclose(layer(fw.tensor(rows)), rows @ WEIGHT.T + BIAS, atol=1e-4)
    np.testing.assert_allclose(fw.tensor(inputs[:, :6]) @ layer.weight, inputs[:, :6] @ WEIGHT, atol=1e-4)
    assert_same(fw.nn.functional.embedding(fw.tensor([4, 0]), layer.weight), WEIGHT[[4, 0]])
    assert_same(fw.nn.functional.embedding(fw.tensor([50, 31]), layer.weight.t()), WEIGHT.T[[50, 31]])


def test_a_module_takes_floats_if_it_is_asked_to(path):
    cast, copied = fw.nn.Linear(96, 6), fw.nn.Linear(96, 6)
    cast.load(path, dtype="float32")
    copied.load_state_dict(fw.load(path))
    for layer in (cast, copied):
        assert_same(layer.weight.detach(), WEIGHT)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda tensor: pickle.loads(pickle.dumps(tensor))])
def test_a_copy_and_a_pickle_keep_the_blocks(duplicate, path):
    weight = fw.load(path)["weight"]
    for tensor, values in [(weight, WEIGHT), (weight.t(), WEIGHT.T), (fw.Parameter(weight, False), WEIGHT)]:
        again = duplicate(tensor)
        assert (type(again), again.scheme) == (type(tensor), weight.scheme)
        assert_same(again.dequantize(), values)


@pytest.mark.parametrize("name", ["out.bpk", "out.safetensors"])
def test_a_save_refuses_blocks_and_a_conversion_dequantizes_them(name, path):
    target, weight = path.with_name(name), fw.load(path)["weight"]
    for state in ({"weight": weight}, {"weight": weight.t()}, fw.open(path)):
        with pytest.raises(TypeError, match=r"weight.*Q8_0.*dequantize"):
            fw.save(state, target)
    assert not target.exists()
    assert fw.convert(path, target) == [{"sources": ["weight"], "name": "weight", "steps": ["dequantized"]}]
    state = fw.load(target)
    assert_same_state(state, {"weight": WEIGHT, "bias": BIAS})
    assert (state.metadata["name"], state.scalars) == ("net", {"depth": 2})


def test_a_conversion_can_cast_or_quantize_anew(path):
    fw.convert(path, path.with_name("half.bpk"), dtype="float16")
    assert_same(fw.load(path.with_name("half.bpk"))["weight"], WEIGHT.astype("f2"))
    fw.convert(path, path.with_name("small.bpk"), quantize=8)
    small = fw.load(path.with_name("small.bpk"))["weight"]
    assert_same(small.dequantize(), fw.tensor(WEIGHT).quantize(8, block=32).dequantize())


def test_the_commands_work(path, capsys):
    other = fill(path.parent, {"other.gguf": FILE.replace(BLOCKS[2], gg.q8_0(6, 96, seed=1)[0][2])}) / "other.gguf"
    assert main(["inspect", str(path), "--stats", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    weight = found["tensors"][0]
    assert (found["format"], weight["remark"], weight["stats"]["max"]) == ("gguf", "quantized Q8_0", WEIGHT.max())
    assert [main(["diff", str(path), str(second)]) for second in (path, other)] == [0, 1]
    assert fw.verify(path).unchecked == ["weight", "bias"]


def test_blocks_that_need_a_table_load_and_compare_but_give_no_values(tmp_path):
    changed = (*TABLED[:2], bytes(74))
    fill(tmp_path, {"a.gguf": gg.file({"w": TABLED, "b": BIAS}), "b.gguf": gg.file({"w": changed, "b": BIAS})})
    first, second = str(tmp_path / "a.gguf"), str(tmp_path / "b.gguf")
    state = fw.load(first)
    assert_same(state["b"], BIAS)
    uses = [
        state["w"].dequantize,
        lambda: fw.ones(1, 1) @ state["w"],
        lambda: fw.open(first)["w"][0],
        lambda: fw.load(first, dtype="float32"),
        lambda: fw.convert(first, tmp_path / "out.bpk"),
    ]
    for use in uses:
        with pytest.raises(fw.FormatError, match=r"cannot dequantize.*IQ2_XS"):
            use()
    assert [main(["inspect", first, "--stats"]), main(["diff", first, first]), main(["diff", first, second])] == [
        0,
        0,
        1,
    ]


def test_an_unknown_type_fails_only_its_own_tensor():
    data = gg.file({"new": (99, (4, 4), bytes(7)), "b": BIAS})
    assert (fw.open(data)["new"].shape, fw.open(data)["new"].dtype) == ((4, 4), None)
    assert_same_state(fw.load(data, filter="^b$"), {"b": BIAS})
    with pytest.raises(fw.FormatError, match=r"new.*type 99 is unknown"):
        fw.load(data)


def test_arrays_come_back_exactly_from_their_json():
    tokens = [b'"\\\n\x00', "é😀".encode(), b"\xe2\x82", b""]
    floats = [np.float32(0.1), 1e-45, np.inf, -np.inf, np.nan, -0.0]
    keys = [
        gg.key("tokens", gg.ARRAY, (gg.STRING, tokens)),
        gg.key("floats", gg.ARRAY, (gg.FLOAT32, floats)),
        gg.key("nested", gg.ARRAY, (gg.ARRAY, [(10, [2**64 - 1]), (7, [True]), (gg.STRING, [])])),
        gg.key("bytes", gg.STRING, b"a\xff"),
    ]
    found = {key: json.loads(text) for key, text in fw.open(gg.file({}, keys)).metadata.items()}
    assert [token.encode(errors="surrogateescape") for token in found["tokens"]] == tokens
    assert_same(np.float64(found["floats"]), np.float32(floats).astype(np.float64))
    assert (found["nested"], found["bytes"]) == ([[2**64 - 1], [True], []], "a\udcff")


STATE = {"c": normal(2), "a": normal(3), "b": normal(4)}
PARTS = gg.parts(STATE)
FIRST, SECOND, THIRD = PARTS


@pytest.mark.parametrize("name", [*PARTS, ""])
def test_any_part_or_their_folder_opens_the_whole(name, tmp_path):
    store = fw.open(fill(tmp_path, PARTS) / name)
    assert (store.files, store.scalars) == ([str(tmp_path / part) for part in PARTS], {})
    assert_same_state(fw.load(store, zero_copy=True), STATE)


@pytest.mark.parametrize("later", [32, 256])
def test_later_parts_may_or_may_not_keep_the_first_ones_alignment(later, tmp_path):
    keys = [gg.key("general.alignment", gg.UINT32, 256), *gg.split_keys(0, 2, 2)]
    first, second = gg.file({"a": BIAS}, keys, 256), gg.file({"b": WEIGHT}, gg.split_keys(1, 2, 2), later)
    fill(tmp_path, {"n-00001-of-00002.gguf": first, "n-00002-of-00002.gguf": second})
    assert_same_state(fw.load(tmp_path), {"a": BIAS, "b": WEIGHT})
    with pytest.raises(fw.FormatError, match="fits neither"):
        fw.open(fill(tmp_path, {"n-00002-of-00002.gguf": second + b"\0"}))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        pytest.param(PARTS[THIRD], "not part 2 of 3", id="another part"),
        pytest.param(gg.file({"a": BIAS}, gg.split_keys(1, 3, 9)), "not part 2 of 3", id="of another model"),
        pytest.param(FILE, "not part 2 of 3", id="a whole model"),
        pytest.param(b"<html>", "not a GGUF file", id="another format"),
        pytest.param(gg.file({}, gg.split_keys(1, 3, 3)), "hold 2 tensors", id="too few tensors"),
        pytest.param(gg.file({"b": BIAS}, gg.split_keys(1, 3, 3)), 'named "b"', id="a name twice"),
        pytest.param(PARTS[SECOND][:-30], f"{SECOND}.*truncated", id="truncated"),
    ],
)
def test_a_wrong_part_is_refused(second, message, tmp_path):
    with pytest.raises(fw.FormatError, match=message):
        fw.open(fill(tmp_path, PARTS | {SECOND: second}) / FIRST)


def test_a_part_without_the_others_is_refused(tmp_path):
    fill(tmp_path, {FIRST: PARTS[FIRST], "renamed.gguf": PARTS[FIRST]})
    with pytest.raises(FileNotFoundError, match=SECOND):
        fw.open(tmp_path / FIRST)
    for source in (PARTS[FIRST], tmp_path / "renamed.gguf"):
        with pytest.raises(ValueError, match=r"part 1 of 3.*-00001-of-00003\.gguf"):
            fw.open(source)


def with_key(kind, content):
    return gg.assemble(keys=[gg.string("k") + struct.pack("<I", kind) + content])


def with_tensors(*infos):
    return gg.assemble([gg.info(*info) for info in infos], data=bytes(128))


MALFORMED = {
    "version 1": (gg.assemble(version=1), "version 1"),
    "a later version": (gg.assemble(version=4), "version 4"),
    "more tensors than bytes": (b"GGUF" + struct.pack("<IQQ", 3, 1000, 0), "truncated"),
    "a string past the end": (with_key(gg.STRING, struct.pack("<Q", 2**64 - 1)), "truncated"),
    "an array past the end": (with_key(gg.ARRAY, struct.pack("<IQ", 0, 2**62)), "truncated"),
    "an unknown type of value": (with_key(13, b""), '"k".*type 13'),
    "a key twice": (gg.assemble(keys=[gg.key("k", 0, 1), gg.key("k", gg.STRING, "")]), "twice"),
    "a key that is not UTF-8": (gg.assemble(keys=[gg.key(b"\xff", 0, 1)]), "UTF-8"),
    "an alignment of zero": (gg.assemble(keys=[gg.key("general.alignment", gg.UINT32, 0)]), "power of two"),
    "an alignment of text": (gg.assemble(keys=[gg.key("general.alignment", gg.STRING, "8")]), "power of two"),
    "a part past the last": (gg.assemble(keys=gg.split_keys(2, 2, 0)), "does not say which"),
    "a name twice": (with_tensors(("a", 0, (1,), 0), ("a", 0, (1,), 32)), 'named "a"'),
    "a huge shape": (with_tensors(("a", 0, (2**40, 2**40), 0)), "too large"),
    "a huge empty shape": (with_tensors(("a", gg.Q8_0, (0, 2**63), 0)), "too large"),
    "rows of part of a block": (with_tensors(("a", gg.Q8_0, (2, 16), 0)), "not whole Q8_0 blocks"),
    "blocks without a row": (with_tensors(("a", gg.Q8_0, (), 0)), "not whole Q8_0 blocks"),
    "an offset that overflows": (with_tensors(("a", 0, (8,), 2**64 - 32)), "outside any file"),
    "an offset off the alignment": (with_tensors(("a", 0, (1,), 4)), "no multiple"),
    "data past the end": (with_tensors(("a", 0, (9,), 96)), "truncated"),
    "data that overlap": (with_tensors(("a", 0, (16,), 0), ("b", 0, (16,), 32)), "overlap"),
}
PAST_A_LIMIT = {
    "tensors": b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0),
    "keys": b"GGUF" + struct.pack("<IQQ", 3, 0, 2**60),
    "dimensions": with_tensors(("a", 0, (1,) * 33, 0)),
    "a name": with_tensors(("a" * 70_000, 0, (1,), 0)),
    "nesting": with_key(gg.ARRAY, struct.pack("<IQ", gg.ARRAY, 1) * 100_000),
    "parts": gg.assemble(keys=[gg.key("split.no", 0, 0), gg.key("split.count", gg.UINT32, 10**9)]),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_a_malformed_file_is_refused(case):
    data, message = MALFORMED[case]
    with pytest.raises(fw.FormatError, match=message):
        fw.open(data)


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused(case):
    with pytest.raises(fw.LimitError):
        fw.open(PAST_A_LIMIT[case])


@pytest.mark.parametrize("start", [(gg.STRING, struct.pack("<Q", 1 << 30)), (gg.ARRAY, struct.pack("<IQ", 0, 1 << 30))])
def test_a_huge_value_is_refused_before_it_is_read(start, tmp_path):
    with open(tmp_path / "huge.gguf", "wb") as file:
        file.write(with_key(*start))
        file.truncate(2 << 30)
    with pytest.raises(fw.LimitError):
        fw.open(tmp_path)


def test_every_truncation_is_refused():
    for end in range(FILE.index(BIAS.tobytes()) + BIAS.nbytes):
        with pytest.raises(fw.FormatError):
            fw.open(FILE[:end])
