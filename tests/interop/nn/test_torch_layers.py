"""Each layer compared with torch's of the same name, arguments and state."""

import inspect

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fatwood as fw
from fatwood import nn
from support.arrays import arrays, assert_close, floats, shapes, values
from twins import assert_agree, few, flags, planes, sizes, small, twins

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


# What torch deprecates, keeps private or refuses.
LEFT_OUT = {"min_value", "max_value", "_weight", "_freeze", "args", "kwargs"}
LAYERS = sorted({name for name in nn.__all__ if name[0].isupper()} - {"Buffer", "Module", "Parameter"})


@pytest.mark.parametrize("name", [name for name in LAYERS if not name.startswith(("Module", "Parameter", "Seq"))])
def test_a_layer_takes_torchs_arguments(name):
    def arguments(layer):
        parameters = inspect.signature(layer.__init__).parameters.values()
        kept = [one for one in parameters if one.name not in LEFT_OUT]
        return [
            (one.name, None if one.name == "dim" else getattr(one.default, "__name__", one.default)) for one in kept
        ]

    ours, theirs = arguments(getattr(nn, name)), arguments(getattr(torch.nn, name))
    if name in ("LSTM", "GRU", "RNN"):
        # torch's pass `*args` on to their base class.
        theirs = [one for one in arguments(torch.nn.RNNBase) if one[0] not in ("mode", name != "LSTM" and "proj_size")]
        theirs[4:4] = [("nonlinearity", "tanh")] * (name == "RNN")
    if name == "AvgPool1d":
        assert ours.pop() == ("divisor_override", None)
    assert ours == theirs


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *[(name, ()) for name in "ReLU ReLU6 GELU SiLU Mish Sigmoid Tanh Hardsigmoid Hardswish Identity PReLU".split()],
        *[("LeakyReLU", (0.2,)), ("ELU", (0.5,)), ("GELU", ("tanh",)), ("Hardtanh", (-2, 0.5)), ("Softplus", (2, 5))],
        *[("Softmax", (1,)), ("LogSoftmax", (-1,)), ("Flatten", ()), ("Flatten", (0, 1))],
        *[(name, ()) for name in "SELU LogSigmoid Softsign Tanhshrink Hardshrink GLU".split()],
        *[("CELU", (0.5,)), ("Softshrink", (2,)), ("Threshold", (1, -3)), ("GLU", (0,)), ("Softmin", (1,))],
    ],
)
@settings(few, max_examples=30)
@given(arrays(shapes(min_dims=2)))
def test_an_activation_matches_torch(name, args, x):
    assert_agree(twins(name, *args, dtype=x.dtype.name), (4 * x).astype(x.dtype))


@few
@given(arrays(shapes(min_dims=1)), small, flags)
def test_linear_matches_torch(x, outputs, bias):
    assert_agree(twins("Linear", x.shape[-1], outputs, bias, dtype=x.dtype.name), x)


@few
@given(arrays(dtype=st.sampled_from(["int64", "int32"])), floats, st.sampled_from([None, 0.7]), st.integers(1, 3))
def test_embedding_matches_torch(ids, dtype, max_norm, order):
    layers = twins("Embedding", 51, 5, 3, max_norm, order, dtype=dtype)
    assert_agree(layers, np.asarray(np.abs(ids)), dtype=dtype)


@few
@given(st.sampled_from(["sum", "mean", "max"]), st.sampled_from([None, 2, -1]), flags, flags, floats, st.data())
def test_embedding_bag_matches_torch(mode, padding_idx, has_last, is_weighted, dtype, data):
    ids = np.abs(data.draw(arrays(shapes(1, 2, 1), st.sampled_from(["int64", "int32"])))) % 5
    starts = sorted([0, *data.draw(st.lists(st.integers(0, len(ids)), max_size=3)), *[len(ids)] * has_last])
    offsets = np.array(starts, ids.dtype) if ids.ndim == 1 else None
    factors = data.draw(arrays(ids.shape, dtype)) if is_weighted and mode == "sum" else None
    options = {"mode": mode, "include_last_offset": has_last, "padding_idx": padding_idx, "dtype": dtype}
    layers = twins("EmbeddingBag", 5, 3, data.draw(st.sampled_from([None, 0.7])), **options)
    assert_agree(layers, ids, offsets, factors, dtype=dtype)


@pytest.mark.parametrize("offsets", [[1, 2], [0, 3, 2], [0, 5], [0, -1], [[0]], [0.0], None])
def test_embedding_bag_refuses_offsets_that_do_not_fit(offsets):
    with pytest.raises(fw.Error, match="offsets"):
        nn.EmbeddingBag(5, 3)(fw.arange(4), offsets and fw.tensor(offsets))


def test_embedding_bag_takes_a_quantized_table():
    table, ids = fw.randn(8, 32).quantize(8), np.array([[1, 7], [3, 3]])
    assert_close(nn.EmbeddingBag.from_pretrained(table)(ids), table.dequantize().numpy()[ids].mean(1))


@pytest.mark.parametrize("kind", ["Constant", "Zero", "Reflection", "Replication", "Circular"])
@settings(few, max_examples=30)
@given(st.integers(1, 3), st.data())
def test_a_padding_layer_matches_torch(kind, dims, data):
    layers = twins(f"{kind}Pad{dims}d", data.draw(sizes(2 * dims, 0, 3)), *[2.5] * (kind == "Constant"))
    assert_agree(layers, planes(data, dims, 2, 6))


@pytest.mark.parametrize(("name", "args"), [("Unflatten", (1, (2, -1))), ("Softmax2d", ())])
def test_a_layer_over_channels_matches_torch(name, args):
    assert_agree(twins(name, *args), values((2, 6, 3, 4)))


@pytest.mark.parametrize(("dims", "rank"), [(1, 2), (1, 3), (2, 3), (2, 4), (3, 4), (3, 5)])
def test_dropout_takes_the_channels_that_torch_does(dims, rank):
    def varying(output):
        return [dim for dim in range(rank) if np.ptp(np.asarray(output), dim).any()]

    fw.manual_seed(0)
    torch.manual_seed(0)
    (ours, theirs), x = twins(f"Dropout{dims}d", 0.5), np.ones((30, 30, 3, 3, 3)[:rank], np.float32)
    assert varying(ours(x)) == varying(theirs(torch.tensor(x)))
    assert set(np.unique(ours(x))) == {0, 2}
    assert_close(ours.eval()(x), x)


def test_gumbel_softmax_draws_each_class_by_its_probability():
    fw.manual_seed(0)
    torch.manual_seed(0)
    logits = np.log(np.tile([[0.1], [0.2], [0.7]], 20_000))
    hard = nn.functional.gumbel_softmax(logits, hard=True, dim=0).numpy()
    assert set(np.unique(hard)) == {0, 1}
    np.testing.assert_allclose(hard.mean(1), [0.1, 0.2, 0.7], atol=0.02)
    expected = torch.nn.functional.gumbel_softmax(torch.tensor(logits), 3, dim=0).mean(1)
    np.testing.assert_allclose(nn.functional.gumbel_softmax(logits, 3, dim=0).mean(1), expected, atol=0.01)


@pytest.mark.parametrize("p", [0.2, 1.0])
def test_alpha_dropout_gives_the_values_that_torch_does(p):
    (ours, theirs), x = twins("AlphaDropout", p), np.full(10_000, 0.7)
    found, expected = (np.unique(one, return_counts=True) for one in (ours(x), theirs(torch.tensor(x)).numpy()))
    np.testing.assert_allclose(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], atol=400)


@pytest.mark.parametrize("dims", [1, 2, 3])
@settings(few, max_examples=300)
@given(small, small, st.integers(1, 3), flags, st.data())
def test_convolution_matches_torch(dims, inputs, outputs, groups, bias, data):
    x = planes(data, dims, inputs * groups)
    padding = data.draw(sizes(dims, 0, 3) | st.sampled_from(["same", "valid"]))
    stride = 1 if padding == "same" else data.draw(sizes(dims, 1, 3))
    kernel, dilation = data.draw(sizes(dims, 1, 4)), data.draw(sizes(dims, 1, 3))
    mode = data.draw(st.sampled_from(["zeros", "zeros", "zeros", "reflect", "replicate", "circular"]))
    args = (inputs * groups, outputs * groups, kernel, stride, padding, dilation, groups, bias, mode)
    assert_agree(twins(f"Conv{dims}d", *args, dtype=x.dtype.name), x)


@pytest.mark.parametrize("dims", [1, 2, 3])
@settings(few, max_examples=150)
@given(small, small, st.integers(1, 3), flags, st.data())
def test_transposed_convolution_matches_torch(dims, inputs, outputs, groups, bias, data):
    x = planes(data, dims, inputs * groups, 12 // dims)
    kernel, stride, dilation = (data.draw(sizes(dims, 1, high)) for high in (4, 3, 2))
    padding, extra = data.draw(sizes(dims, 0, 2)), data.draw(st.just(0) | sizes(dims, 0, 2))
    args = (inputs * groups, outputs * groups, kernel, stride, padding, extra, groups, bias, dilation)
    layers = twins(f"ConvTranspose{dims}d", *args, dtype=x.dtype.name)
    assert_agree(layers, x)
    windows = zip(x.shape[-dims:], *(getattr(layers[1], name) for name in ("stride", "kernel_size")), strict=True)
    size = [(extent - 1) * step + taps + data.draw(st.integers(0, 1)) for extent, step, taps in windows]
    assert_agree(layers, x, output_size=size)


@pytest.mark.parametrize(
    ("name", "args", "shape"),
    [
        ("ConvTranspose1d", (40, 70, 8, 4, 2), (1, 40, 700)),
        ("ConvTranspose2d", (24, 60, 4, 2, 1, 0, 2), (2, 24, 19, 33)),
        ("ConvTranspose3d", (8, 3, 3, 2, 1, 1), (8, 7, 9, 11)),
        ("Conv3d", (20, 70, 3, (1, 2, 1), 1), (1, 20, 7, 17, 11)),
    ],
)
def test_a_convolution_of_many_tiles_matches_torch(name, args, shape):
    assert_agree(twins(name, *args), values(shape, "float64"))


@pytest.mark.parametrize("dims", [1, 2, 3])
@settings(few, max_examples=200)
@given(flags, flags, st.data())
def test_pooling_matches_torch(dims, ceil_mode, flag, data):
    x = planes(data, dims, 2)
    window = data.draw(st.tuples(sizes(dims, 1, 4), st.none() | sizes(dims, 1, 3), sizes(dims, 0, 1)))
    dilation = data.draw(sizes(dims, 1, 2))
    # Where a dilated window holds only padding, torch's index is arbitrary.
    indices = flag and (dilation == 1 or min(x.shape[-dims:]) > 1)
    assert_agree(twins(f"MaxPool{dims}d", *window, dilation, indices, ceil_mode), x)
    divisor = data.draw(st.sampled_from([(), (3,)])) if dims > 1 else ()
    # Only in three dimensions does torch refuse a kernel that fits just with its padding.
    if dims < 3 or np.all(np.array(x.shape[-3:]) >= window[0]):
        assert_agree(twins(f"AvgPool{dims}d", *window, ceil_mode, flag, *divisor), x)

    size = data.draw(sizes(dims, 1, 14) | st.just((None, 3, 2)[:dims] if dims > 1 else 3))
    assert_agree(twins(f"AdaptiveAvgPool{dims}d", size), x)
    assert_agree(twins(f"AdaptiveMaxPool{dims}d", size, flag), x)


@few
@given(arrays(shapes(min_dims=2, max_dims=3, min_side=2, max_side=20)), st.integers(1, 2), flags, flags)
def test_layer_norm_and_rms_norm_match_torch(x, dims, affine, bias):
    assert_agree(twins("LayerNorm", x.shape[-dims:], 1e-2, affine, bias, dtype=x.dtype.name), x)
    assert_agree(twins("RMSNorm", x.shape[-dims:], 1e-2, affine, dtype=x.dtype.name), x)


@few
@given(shapes(0, 2, 1), small, st.integers(2, 3), flags, st.data())
def test_group_norm_matches_torch(plane, groups, width, affine, data):
    x = data.draw(arrays((2, groups * width, *plane)))
    assert_agree(twins("GroupNorm", groups, groups * width, 1e-2, affine, dtype=x.dtype.name), x)


@few
@given(shapes(2, 5, 1), floats, st.sampled_from([0.1, 0.7, None]), flags, flags, st.data())
def test_batch_norm_matches_torch_in_training_and_in_eval_mode(shape, dtype, momentum, affine, tracks, data):
    assume(np.prod(shape) > shape[1])
    name = f"BatchNorm{max(len(shape) - 2, 1)}d"
    ours, theirs = layers = twins(name, shape[1], 1e-2, momentum, affine, tracks, dtype=dtype)
    for _ in range(3):
        assert_agree(layers, data.draw(arrays(shape, dtype)), slack=4)
    for found, expected in zip(ours.buffers(), theirs.buffers(), strict=True):
        assert_close(found, expected.numpy(), dtype if expected.is_floating_point() else None)
    assert_agree((ours.eval(), theirs.eval()), data.draw(arrays(shape, dtype)), slack=8)


@few
@given(st.integers(1, 3), floats, st.sampled_from([0.1, 0.7, None]), flags, flags, st.data())
def test_instance_norm_matches_torch_in_training_and_in_eval_mode(dims, dtype, momentum, affine, tracks, data):
    shape = (*data.draw(st.sampled_from([(), (1,), (3,)])), 3, *data.draw(shapes(dims, dims, 1)))
    ours, theirs = layers = twins(f"InstanceNorm{dims}d", 3, 1e-2, momentum, affine, tracks, dtype=dtype)
    for _ in range(2):
        assert_agree(layers, data.draw(arrays(shape, dtype)), slack=4)
    for found, expected in zip(ours.buffers(), theirs.buffers(), strict=True):
        assert_close(found, expected.numpy(), dtype if expected.is_floating_point() else None)
    assert_agree((ours.eval(), theirs.eval()), data.draw(arrays(shape, dtype)), slack=8)


@settings(few, max_examples=300)
@given(small, small, st.sampled_from([None, 1, 3]), floats, st.tuples(*[flags] * 7), st.data())
def test_multihead_attention_matches_torch(queries, keys, batch, dtype, switches, data):
    bias, bias_kv, zero_attn, own_widths, batch_first, need_weights, average = switches
    kdim, vdim = (5, 3) if own_widths else (None, None)
    layers = twins("MultiheadAttention", 6, 2, 0, bias, bias_kv, zero_attn, kdim, vdim, batch_first, dtype=dtype)

    def sequence(length, width):
        outer = (length,) if batch is None else (batch, length) if batch_first else (length, batch)
        return data.draw(arrays((*outer, width or 6), dtype))

    def mask(*choices):
        chosen = data.draw(st.none() | arrays(st.sampled_from(choices), st.sampled_from(["bool", dtype])))
        return chosen if chosen is None or chosen.dtype != bool else chosen & (np.arange(keys) > 0)

    options = {
        "attn_mask": mask((queries, keys), (2 * (batch or 1), queries, keys)),
        "key_padding_mask": mask((keys,) if batch is None else (batch, keys)),
        "need_weights": need_weights,
        "average_attn_weights": average,
    }
    assert_agree(layers, sequence(queries, 6), sequence(keys, kdim), sequence(keys, vdim), slack=6, **options)


def test_causal_self_attention_matches_torch():
    ours, theirs = twins("MultiheadAttention", 6, 2)
    x, hidden = fw.tensor(values((4, 2, 6), "float64")), torch.ones(4, 4).triu(1).bool()
    expected = theirs(x.torch(), x.torch(), x.torch(), attn_mask=hidden, is_causal=True)[0].detach().numpy()
    assert_close(ours(x, x, x, is_causal=True)[0], expected)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Linear", (50, 3000)),
        ("Conv2d", (6, 3000, 3, 1, 0, 1, 2)),
        ("ConvTranspose2d", (2, 3000, 3, 1, 0, 0, 2)),
        ("GRUCell", (3, 1000)),
        ("LSTM", (20, 800, 1, True, False, 0, False, 20)),
        ("Embedding", (90, 90)),
        ("MultiheadAttention", (90, 2)),
    ],
)
def test_initial_values_are_drawn_as_torchs_are(name, args):
    fw.manual_seed(0)
    torch.manual_seed(0)
    ours, theirs = getattr(nn, name)(*args).state_dict(), getattr(torch.nn, name)(*args).state_dict()
    for key, expected in theirs.items():
        found, wanted = (np.quantile(one.numpy(), [0.03, 0.3, 0.7, 0.97]) for one in (ours[key], expected))
        np.testing.assert_allclose(found, wanted, atol=0.06 * wanted[-1])
