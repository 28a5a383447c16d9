"""Recurrent layers, compared with torch's."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils import rnn as torch_rnn

import fatwood as fw
from fatwood import nn
from fatwood.nn.utils import rnn
from support.arrays import arrays, assert_close, floats, values
from twins import assert_agree, assert_all_close, few, flags, small, to_torch, twins

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
KINDS = [("LSTM", {}), ("LSTM", {"proj_size": 3}), ("GRU", {}), ("RNN", {}), ("RNN", {"nonlinearity": "relu"})]
batches = st.sampled_from([(), (0,), (1,), (3,), (5,)])


def states(data, layer, outer, dtype):
    """A random `hx` for `layer`, or None."""
    if not data.draw(flags):
        return None
    hidden = data.draw(arrays((*outer, getattr(layer, "proj_size", 0) or layer.hidden_size), dtype))
    return (hidden, data.draw(arrays((*outer, layer.hidden_size), dtype))) if "LSTM" in repr(layer) else hidden


@pytest.mark.parametrize(("name", "options"), KINDS)
@settings(few, max_examples=60)
@given(small, st.integers(1, 6), batches, st.integers(1, 3), flags, flags, flags, floats, st.data())
def test_a_recurrent_layer_matches_torch(name, options, width, length, batch, depth, bias, first, both, dtype, data):
    options = options | {"bias": bias, "batch_first": first, "bidirectional": both, "dtype": dtype}
    layers = twins(name, width, data.draw(st.sampled_from([4, 5, 17])), depth, **options)
    x = data.draw(arrays((*batch, length, width) if first else (length, *batch, width), dtype))
    assert_agree(layers, x, states(data, layers[0], (depth * (1 + both), *batch), dtype), slack=20)


@pytest.mark.parametrize(("name", "args"), [("LSTM", ()), ("GRU", ()), ("RNN", ()), ("RNN", ("relu",))])
@settings(few, max_examples=30)
@given(small, small, batches, flags, floats, st.data())
def test_a_cell_matches_torch(name, args, width, hidden, batch, bias, dtype, data):
    layers = twins(f"{name}Cell", width, hidden, bias, *args, dtype=dtype)
    assert_agree(layers, data.draw(arrays((*batch, width), dtype)), states(data, layers[0], batch, dtype))


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
@pytest.mark.parametrize("batch", [2, 20, 70])
def test_a_wide_layer_matches_torch(name, batch):
    assert_agree(twins(name, 20, 64, bidirectional=True), values((3, batch, 20), "float64"), slack=20)


@pytest.mark.parametrize("length", [1, 6])
@pytest.mark.parametrize("narrow", [lambda weight: weight.bfloat16(), lambda weight: weight.quantize(8)])
def test_weights_may_be_narrow(length, narrow):
    weights = [narrow(weight.detach()) for weight in nn.LSTM(32, 64, bias=False, proj_size=32).parameters()]
    wide = [(weight.dequantize() if weight.dtype == fw.quantized else weight.float()).torch() for weight in weights]
    x, hx, options = values((length, 2, 32)), (values((1, 2, 32)), values((1, 2, 64))), (False, 1, 0.0, *[False] * 3)
    expected = torch.lstm(to_torch(x), to_torch(hx), [weight.double() for weight in wide], *options)
    assert_all_close(fw.lstm(x, hx, weights, *options), expected, "float32", 2)


def test_dropout_acts_between_layers_and_only_in_training():
    layer, x = nn.GRU(3, 50, 2, dropout=0.5), values((4, 2, 3))
    (trained, trained_state), (plain, plain_state) = layer(x), layer.eval()(x)
    assert_close(trained_state[0], plain_state[0].numpy())
    assert not np.allclose(trained, plain)
    assert np.all(trained.numpy() != 0)
    assert_close(layer(x)[0], plain.numpy())


def test_a_recurrent_layer_has_torchs_attributes():
    ours, theirs = twins("LSTM", 2, 4, 2, False, True, 0.5, True, 3)
    for name in "mode input_size hidden_size num_layers bias batch_first dropout bidirectional proj_size".split():
        assert getattr(ours, name) == getattr(theirs, name)
    assert [[one.shape for one in own] for own in ours.all_weights] == [
        [one.shape for one in own] for own in theirs.all_weights
    ]
    assert ours.flatten_parameters() is None
    assert "bias=False" in repr(ours)
    assert "proj_size=3" in repr(ours)


def test_both_signatures_take_keywords():
    weights, x, hx = list(nn.GRU(3, 4).parameters()), fw.randn(5, 2, 3), fw.randn(1, 2, 4)
    options = {"has_biases": True, "num_layers": 1, "dropout": 0.0, "train": False, "bidirectional": False}
    padded = fw.gru(x, hx, weights, batch_first=False, **options)
    packed = fw.gru(x.flatten(0, 1), fw.tensor([2] * 5), hx=hx, params=weights, **options)
    assert_close(packed[0], padded[0].flatten(0, 1).numpy())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer: layer(fw.ones(2, 1, 5)), r"weight_ih must have shape \[16, 5\]"),
        (lambda layer: layer(fw.ones(0, 1, 3)), "at least one step"),
        (lambda layer: layer(fw.ones(3)), "2 or 3 dimensions"),
        (lambda layer: layer(fw.ones(2, 1, 3).long()), "floating-point"),
        (lambda layer: layer(fw.ones(2, 2, 3), (fw.ones(1, 1, 4),) * 2), r"a state must have shape \[1, 2\]"),
        (lambda layer: layer(fw.ones(2, 1, 3), (fw.ones(1, 1, 5),) * 2), "hidden size of 5"),
        (lambda layer: layer(fw.ones(2, 1, 3), (fw.ones(1, 1, 4),)), "a hidden state and a cell state"),
        (lambda layer: layer(fw.ones(2, 3), (fw.ones(1, 1, 4),) * 2), "must have 2 dimensions"),
        (lambda layer: layer((fw.ones(3, 3), fw.tensor([1, 2]), None, None)), "must not increase"),
        (lambda layer: layer((fw.ones(4, 3), fw.tensor([2, 1]), None, None)), "add up to 3"),
        (lambda layer: fw.gru(fw.ones(1, 1, 3), fw.ones(1, 1, 4), [], True, 1, 0, *[False] * 3), "needs 4 params"),
        (lambda layer: nn.LSTM(3, 4, proj_size=4), "proj_size"),
        (lambda layer: nn.RNN(3, 4, nonlinearity="gelu"), "nonlinearity"),
    ],
)
def test_what_does_not_fit_is_refused(call, message):
    with pytest.raises(fw.Error, match=message):
        call(nn.LSTM(3, 4))


def sequences(data, dtype="float64"):
    return [
        values((length, 3), dtype, seed)
        for seed, length in enumerate(data.draw(st.lists(small, min_size=1, max_size=5)))
    ]


@settings(few, max_examples=40)
@given(flags, st.sampled_from(["left", "right"]), st.sampled_from(["float64", "int64"]), st.data())
def test_padding_sequences_matches_torch(batch_first, side, dtype, data):
    parts = sequences(data, dtype)
    assert_agree((rnn.pad_sequence, torch_rnn.pad_sequence), parts, batch_first, -1.0, side, dtype=dtype)
    unpacked = rnn.unpack_sequence(rnn.pack_sequence(parts, enforce_sorted=False))
    assert_all_close(tuple(unpacked), to_torch(tuple(parts)), dtype, 1)


@pytest.mark.parametrize(("name", "options"), KINDS[:4])
@settings(few, max_examples=40)
@given(flags, flags, flags, st.sampled_from([None, 6]), st.data())
def test_a_packed_sequence_runs_as_in_torch(name, options, first, both, is_sorted, total, data):
    parts = sorted(sequences(data), key=len, reverse=True) if is_sorted else sequences(data)
    layers = twins(name, 3, 5, 2, bidirectional=both, **options)

    def through(utils, layer):
        def run(x, lengths, hx):
            packed = utils.pack_padded_sequence(x, lengths, first, is_sorted)
            output, state = layer(packed, hx)
            return packed, output, state, utils.pad_packed_sequence(output, first, 0.5, total)

        return run

    x, lengths = rnn.pad_sequence(parts, first).numpy(), np.array([len(part) for part in parts])
    hx = states(data, layers[0], (2 + 2 * both, len(parts)), "float64")
    assert_agree((through(rnn, layers[0]), through(torch_rnn, layers[1])), x, lengths, hx, slack=20)


def test_a_packed_sequence_is_cast_without_its_indices():
    packed = rnn.pack_sequence([fw.ones(1, 2), fw.ones(2, 2)], enforce_sorted=False).to("float64")
    assert [str(one.dtype) for one in packed] == ["float64", "int64", "int64", "int64"]


@pytest.mark.parametrize("lengths", [[1, 2], [2, 0], [4, 1], [2], []])
def test_lengths_that_do_not_fit_are_refused(lengths):
    with pytest.raises(fw.Error, match="lengths"):
        rnn.pack_padded_sequence(fw.ones(3, 2, 1), lengths)


def test_a_wrapped_module_packs_sequences_and_gets_torchs_gradients():
    def tag(utils, layer, x, lengths):
        output, (hidden, _) = layer(utils.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        return utils.pad_packed_sequence(output, batch_first=True)[0].square().sum() + hidden[:, 0].sum()

    class Tagger(nn.Module):
        def forward(self, x, lengths):
            return tag(rnn, self.layer, x, lengths)

    model, inputs = Tagger(), (to_torch(values((3, 4, 2))), torch.tensor([2, 4, 1]))
    model.layer, theirs = twins("LSTM", 2, 3, bidirectional=True)
    wrapped = fw.torch.wrap(model)
    wrapped(*inputs).backward()
    tag(torch_rnn, theirs, *inputs).backward()
    torch.testing.assert_close([one.grad for one in wrapped.parameters()], [one.grad for one in theirs.parameters()])
