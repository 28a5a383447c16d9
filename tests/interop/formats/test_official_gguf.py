"""GGUF files that the `gguf` package writes, against what it reads and dequantizes."""

import json

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value

import fatwood as fw
from support import assert_same, assert_same_state, normal, sample

DECODED = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS TQ1_0 TQ2_0 MXFP4 NVFP4"
OTHERS = "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S Q8_K Q1_0"
PLAIN = {
    dtype: sample((2, 3, 4), dtype) for dtype in ("float16", "float32", "float64", "int8", "int16", "int32", "int64")
}


def write(path, tensors, prepare=lambda writer: None, **options):
    """`tensors` maps names to arrays, or to bytes and their type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    prepare(writer)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data.copy(), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_blocks(kind, *shape):
    """Random bits, so that every code occurs, and scales that are subnormal or not finite."""
    return sample((*shape[:-1], shape[-1] * gguf.GGML_QUANT_SIZES[kind][1]), "uint8"), kind


@pytest.mark.parametrize("name", DECODED.split())
def test_blocks_dequantize_bit_for_bit(name, tmp_path):
    path = write(tmp_path / "m.gguf", {"w": random_blocks(Type[name], 2, 150, 5)})
    [theirs] = gguf.GGUFReader(path).tensors
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(theirs.data, theirs.tensor_type)
    ours = fw.load(path)["w"]
    assert (ours.scheme["value"], ours.nbytes) == (name, theirs.n_bytes)
    for found, wanted in [(ours.dequantize(), expected), (fw.open(path)["w"][1, 7:, 37:-3], expected[1, 7:, 37:-3])]:
        # Which of two NaNs a sum passes on is up to the compiler.
        assert_same(*(np.where(np.isnan(one), np.float32("nan"), one) for one in (np.asarray(found), wanted)))


def test_other_blocks_have_their_shape_and_size(tmp_path):
    path = write(tmp_path / "m.gguf", {name: random_blocks(Type[name], 3, 2) for name in OTHERS.split()})
    expected = [(one.tensor_type.name, tuple(one.shape[::-1]), one.n_bytes) for one in gguf.GGUFReader(path).tensors]
    assert [(one.scheme["value"], one.shape, one.nbytes) for one in fw.load(path).values()] == expected


@pytest.mark.parametrize("order", gguf.GGUFEndian)
def test_plain_tensors_and_metadata(order, tmp_path):
    def prepare(writer):
        writer.add_custom_alignment(128)
        for kind, value in {Value.BOOL: True, Value.STRING: 'é"\n', Value.FLOAT32: 0.1, Value.FLOAT64: 0.1}.items():
            writer.add_key_value(kind.name, value, kind)
            writer.add_key_value(f"{kind.name}s", [value] * 2, Value.ARRAY, kind)
        for bits in (8, 16, 32, 64):
            for kind, value in {Value[f"UINT{bits}"]: 2**bits - 2, Value[f"INT{bits}"]: -(2 ** (bits - 1))}.items():
                writer.add_key_value(kind.name, value, kind)
                writer.add_key_value(f"{kind.name}s", [value, 1], Value.ARRAY, kind)
        writer.add_token_list([f"token {number}" for number in range(2000)])

    state = fw.load(path := write(tmp_path / "m.gguf", PLAIN, prepare, endianess=order))
    assert_same_state(state, PLAIN)
    fields = {key: field for key, field in gguf.GGUFReader(path).fields.items() if not key.startswith("GGUF.")}
    found = state.metadata | state.scalars
    found |= {key: json.loads(found[key]) for key, field in fields.items() if field.types[0] == Value.ARRAY}
    assert found == {key: field.contents() for key, field in fields.items()}


def test_bfloat16_loads_unless_its_byte_order_is_in_doubt(tmp_path):
    values = sample((3, 4), "bfloat16")
    tensors = {"w": (values.view(np.uint8), Type.BF16)}
    assert_same(fw.load(write(tmp_path / "little.gguf", tensors))["w"], values)
    with pytest.raises(fw.FormatError, match="big-endian"):
        fw.load(write(tmp_path / "big.gguf", tensors, endianess=gguf.GGUFEndian.BIG))


@pytest.mark.parametrize("alignment", [32, 512])
@pytest.mark.parametrize("small_first_shard", [False, True])
def test_a_split_model(small_first_shard, alignment, tmp_path):
    options = {"split_max_tensors": 3, "small_first_shard": small_first_shard}
    write(tmp_path / "m.gguf", PLAIN, lambda writer: writer.add_custom_alignment(alignment), **options)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3 + small_first_shard
    for source in (tmp_path, *parts):
        assert_same_state(state := fw.load(source), PLAIN)
        assert state.metadata == {"general.architecture": "llama"}


def test_torch_gets_the_dequantized_values(tmp_path):
    blocks = gguf.quantize(normal(4, 64), Type.Q5_1)
    path = write(tmp_path / "m.gguf", {"weight": (blocks, Type.Q5_1), "bias": normal(4)})
    expected = torch.from_numpy(gguf.dequantize(blocks, Type.Q5_1))
    assert torch.equal(fw.torch.load_file(path)["weight"], expected)
    assert torch.equal(fw.torch.load_file(path, dtype="bfloat16")["weight"], expected.bfloat16())
    for device, dtype in [("cpu", torch.float32), ("cpu", torch.float16), ("meta", torch.float32)]:
        fw.torch.load_model(model := torch.nn.Linear(64, 4, device=device, dtype=dtype), path)
        assert torch.equal(model.weight, expected.to(dtype))
