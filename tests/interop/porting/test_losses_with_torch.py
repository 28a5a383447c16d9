"""Each loss, as a function and as a layer, beside torch's."""

import inspect

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fatwood as fw
from fatwood import nn
from fatwood.nn import functional as F
from support.arrays import arrays, assert_close, floats, shapes, values, wide
from twins import to_torch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
few = settings(max_examples=40, deadline=None, derandomize=True, database=None)
reductions = st.sampled_from([{"reduction": name} for name in ("none", "mean", "sum")] + [{"size_average": False}])
LAYERS = {
    "l1_loss": "L1Loss",
    "mse_loss": "MSELoss",
    "huber_loss": "HuberLoss",
    "smooth_l1_loss": "SmoothL1Loss",
    "binary_cross_entropy": "BCELoss",
    "binary_cross_entropy_with_logits": "BCEWithLogitsLoss",
    "kl_div": "KLDivLoss",
    "nll_loss": "NLLLoss",
    "cross_entropy": "CrossEntropyLoss",
}


def assert_agree(name, input, target, has_layer=True, **options):
    given = {key: to_torch(value) for key, value in options.items()}
    expected = getattr(torch.nn.functional, name)(to_torch(input), to_torch(target), **given).numpy()
    assert_close(getattr(F, name)(input, target, **options), expected, input.dtype.name, slack=4)
    if has_layer:
        ours = {key: fw.tensor(value) if isinstance(value, np.ndarray) else value for key, value in options.items()}
        layer = getattr(nn, LAYERS[name])(**ours)
        assert list(layer.state_dict()) == list(getattr(torch.nn, LAYERS[name])(**given).state_dict())
        assert_close(layer(input, target), expected, input.dtype.name, slack=4)


def like(data, array, shape=None):
    return data.draw(arrays(array.shape if shape is None else shape, array.dtype.name))


def probabilities(array):
    """Some are exactly 0 or 1."""
    return np.asarray(np.clip(wide(array) / 2 + 0.5, 0, 1)).astype(array.dtype)


def positive(array):
    return np.asarray(np.abs(wide(array)) + 0.1).astype(array.dtype)


@pytest.mark.parametrize("name", [*LAYERS, "multi_head_attention_forward"])
def test_a_function_takes_torchs_arguments(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (F, torch.nn.functional))
    assert [(key, one.default) for key, one in ours.items()] == [(key, one.default) for key, one in theirs.items()]


@few
@given(arrays(), reductions, st.data())
def test_regression_losses(x, reduction, data):
    y = like(data, x)
    for name in ("l1_loss", "mse_loss"):
        assert_agree(name, x, y, **reduction)
        assert_agree(name, x, y, has_layer=False, weight=positive(like(data, x)), **reduction)
    assert_agree("smooth_l1_loss", x, y, beta=data.draw(st.sampled_from([0, 0.5, 2])), **reduction)
    if "reduction" in reduction:
        assert_agree("huber_loss", x, y, delta=0.7, **reduction)
        assert_agree("huber_loss", x, y, has_layer=False, weight=positive(like(data, x)), **reduction)


@few
@given(arrays(), reductions, st.booleans(), st.data())
def test_losses_of_probabilities(x, options, weighted, data):
    y = probabilities(like(data, x))
    assert_agree("kl_div", x, y, **options)
    assert_agree("kl_div", x, like(data, x), reduction="batchmean", log_target=True)
    if weighted:
        options = {**options, "weight": positive(like(data, x, x.shape[-1:]))}
    assert_agree("binary_cross_entropy", probabilities(x), y, **options)
    if weighted:
        options["pos_weight"] = positive(like(data, x, x.shape[-1:]))
    assert_agree("binary_cross_entropy_with_logits", x, y, **options)


@settings(few, max_examples=100)
@given(shapes(1, 4, 1), floats, reductions, st.booleans(), st.sampled_from([0.0, 0.3]), st.data())
def test_classification_losses(shape, dtype, options, weighted, smoothing, data):
    x = data.draw(arrays(shape, dtype))
    classes = shape[min(1, len(shape) - 1)]
    if weighted:
        options = {**options, "weight": positive(like(data, x, (classes,)))}
    assert_agree("cross_entropy", x, probabilities(like(data, x)), label_smoothing=smoothing, **options)
    ignored = data.draw(st.sampled_from([-100, 0]))
    ids = data.draw(arrays(shape[:1] + shape[2:] if len(shape) > 1 else (), "int64")) % (classes + 1)
    ids = np.where(ids == classes, ignored, ids)
    assert_agree("nll_loss", x, ids, ignore_index=ignored, **options)
    assert_agree("cross_entropy", x, ids, ignore_index=ignored, label_smoothing=smoothing, **options)


def test_an_empty_batch_and_extreme_logits():
    for reduction in ("none", "sum", "mean"):
        assert_agree("cross_entropy", values((0, 3)), np.zeros(0, np.int64), reduction=reduction)
    assert_agree("cross_entropy", np.float32([[-np.inf, 1, 2], [-np.inf, 0, 0]]), np.int64([1, -100]))
    assert_agree("binary_cross_entropy_with_logits", np.float32([1e4, -1e4, 1e4]), np.float32([0, 1, 1]))


def test_torchs_tensors_keep_their_gradient_even_at_a_kink():
    logits = torch.zeros(2, requires_grad=True)
    nn.BCEWithLogitsLoss(fw.tensor([1.0, 3.0]), reduction="sum")(logits, np.float32([0, 1])).backward()
    assert logits.grad.tolist() == [0.5, -1.5]
