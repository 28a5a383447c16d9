"""Comparing a layer with torch's of the same name, arguments and state."""

import numpy as np
import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st

import fatwood as fw
from fatwood import nn
from support.arrays import arrays, assert_close, shapes, values, wide

few = settings(max_examples=120, deadline=None, derandomize=True, database=None)
small, flags = st.integers(1, 4), st.booleans()


def to_torch(array):
    if type(array) in (tuple, list):
        return type(array)(map(to_torch, array))
    if not isinstance(array, np.ndarray):
        return array
    return torch.tensor(array.copy() if array.dtype.kind in "bi" else wide(array).copy())


def twins(name, *args, dtype="float64", **kwargs):
    """Our layer in `dtype` and torch's in float64, with the same random state."""
    ours, theirs = getattr(nn, name)(*args, **kwargs).to(dtype), getattr(torch.nn, name)(*args, **kwargs).double()
    assert [(key, value.shape) for key, value in ours.state_dict().items()] == [
        (key, value.shape) for key, value in theirs.state_dict().items()
    ]
    assert [key for key, _ in ours.named_buffers()] == [key for key, _ in theirs.named_buffers()]
    for seed, parameter in enumerate(ours.parameters()):
        parameter.copy_(values(parameter.shape, seed=seed) / 2)
    theirs.load_state_dict({key: tensor.torch() for key, tensor in ours.state_dict().items()})
    return ours, theirs


def assert_agree(layers, *inputs, dtype=None, slack=2, **options):
    """Both give the same outputs, or both refuse."""
    ours, theirs = layers
    try:
        with torch.no_grad():
            expected = theirs(*map(to_torch, inputs), **{key: to_torch(value) for key, value in options.items()})
    except (RuntimeError, ValueError, AssertionError):
        with pytest.raises(fw.Error):
            ours(*inputs, **options)
        return
    assert_all_close(ours(*inputs, **options), expected, dtype or inputs[0].dtype.name, slack)


def assert_all_close(found, expected, dtype, slack):
    """Compares tensors, or nested tuples of them. Ours that hold floats have `dtype`."""
    if isinstance(expected, tuple):
        assert isinstance(found, tuple)
        for one, wanted in zip(found, expected, strict=True):
            assert_all_close(one, wanted, dtype, slack)
    elif expected is None:
        assert found is None
    else:
        assert_close(found, expected.numpy(), dtype if expected.is_floating_point() else None, slack)


def functions(name):
    """Our function of `nn.functional`, and torch's."""
    return getattr(nn.functional, name), getattr(torch.nn.functional, name)


def planes(data, dims, channels, max_side=12):
    batch = data.draw(st.sampled_from([(), (1,), (3,)]))
    return data.draw(arrays((*batch, channels, *data.draw(shapes(dims, dims, 1, max_side)))))


def sizes(dims, low, high):
    return st.integers(low, high) | st.tuples(*[st.integers(low, high)] * dims)
