"""The Transformer layers and attention as a function, beside torch's."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fatwood as fw
from fatwood import nn
from support.arrays import assert_close, values

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
few = settings(max_examples=40, deadline=None, derandomize=True, database=None)
flags = st.booleans()


def random(*shape, seed=0):
    return torch.tensor(values(shape, "float64", seed)) / 2


def ours(value):
    return fw.from_dlpack(value) if isinstance(value, torch.Tensor) else value


@few
@given(st.sampled_from([None, 1, 3]), st.sampled_from(["relu", "gelu"]), st.tuples(*[flags] * 5))
def test_a_transformer_matches_torch(batch, activation, switches):
    batch_first, norm_first, bias, masked, padded = switches
    options = {"batch_first": batch_first, "norm_first": norm_first, "bias": bias}
    theirs = torch.nn.Transformer(6, 2, 2, 2, 5, 0.5, activation, **options).double().eval()
    model = nn.Transformer(6, 2, 2, 2, 5, 0.5, activation, dtype=fw.float64, **options).eval()
    assert list(model.state_dict()) == list(theirs.state_dict())
    state = {name: random(*old.shape, seed=seed) for seed, (name, old) in enumerate(theirs.state_dict().items())}
    model.load_state_dict(state)
    theirs.load_state_dict(state)

    def sequence(length):
        return random(*((length,) if batch is None else (batch, length) if batch_first else (length, batch)), 6)

    def padding(length):
        return (random(*[batch] if batch else [], length, seed=length) > 0) & (torch.arange(length) > 0)

    inputs = {"src": sequence(4), "tgt": sequence(3)}
    if masked:
        causal = torch.nn.Transformer.generate_square_subsequent_mask(3, dtype=torch.float64)
        assert_close(nn.Transformer.generate_square_subsequent_mask(3, dtype=fw.float64), causal)
        inputs |= {"src_mask": random(4, 4), "tgt_mask": causal, "memory_mask": random(3, 4)}
    if padded:
        inputs |= {f"{name}_key_padding_mask": padding(n) for name, n in [("src", 4), ("tgt", 3), ("memory", 4)]}
    found = model(**{name: ours(value) for name, value in inputs.items()})
    assert_close(found, theirs(**inputs).detach(), slack=1000)


def test_a_transformer_starts_with_torchs_distributions():
    fw.manual_seed(0)
    torch.manual_seed(0)
    found, expected = (module.Transformer(48, 2, 2, 1, 96).state_dict() for module in (nn, torch.nn))
    for name, tensor in expected.items():
        assert found[name].abs().max().item() == pytest.approx(tensor.abs().max().item(), rel=0.15), name
    assert (found["encoder.layers.0.linear1.weight"] != found["encoder.layers.1.linear1.weight"]).any()


@few
@given(st.tuples(*[flags] * 6))
def test_attention_as_a_function_matches_torch(switches):
    separate, bias, bias_kv, zero_attn, need_weights, average = switches
    widths = (6, 5, 3) if separate else (6, 6, 6)
    args = [random(length, 2, width, seed=length) for length, width in zip((3, 4, 4), widths, strict=True)]
    args += [6, 2, None if separate else random(18, 6), random(18) if bias else None]
    args += [random(1, 1, 6, seed=seed) if bias_kv else None for seed in (1, 2)]
    args += [zero_attn, 0.5, random(7, 6), random(7) if bias else None, False, random(2, 4), need_weights, random(3, 4)]
    options = {"use_separate_proj_weight": separate, "average_attn_weights": average}
    if separate:
        options |= {f"{name}_proj_weight": random(6, width) for name, width in zip("qkv", widths, strict=True)}
    expected = torch.nn.functional.multi_head_attention_forward(*args, **options)
    found = nn.functional.multi_head_attention_forward(*map(ours, args), **{k: ours(v) for k, v in options.items()})
    assert_close(found[0], expected[0], slack=100)
    assert (found[1] is not None) == need_weights
    if need_weights:
        assert_close(found[1], expected[1], slack=100)
