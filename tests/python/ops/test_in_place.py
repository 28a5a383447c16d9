"""Operations in place on tensors that are large enough to take a block at a time."""

import numpy as np
import pytest

import fatwood as fw
from fatwood.nn import functional as F

SHAPE = (3, 301, 257)
VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.transpose(2, 0, 1),
    "stepped": lambda x: x[:, ::2, 1:],
    "reversed": lambda x: x[:, ::-1],
}


def numbers(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, shape).astype(dtype)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_it_writes_what_the_plain_operation_gives_and_nothing_else(view, dtype):
    shape = view(np.empty(SHAPE)).shape
    others = [1.5, fw.tensor(0.1, dtype=fw.float64), numbers(shape, seed=1), numbers((shape[1], 1), np.float64)]
    calls = [(name, other) for name in ("add", "mul", "div") for other in others] + [("tanh",), ("relu",)]
    for name, *arguments in calls:
        found, expected = numbers(SHAPE, dtype), numbers(SHAPE, dtype)
        plain = fw.from_numpy(view(expected))
        view(expected)[...] = getattr(plain, name)(*arguments).to(plain.dtype).numpy()
        getattr(fw.from_numpy(view(found)), f"{name}_")(*arguments)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("other", [lambda x: x, lambda x: x.T, lambda x: x[0], lambda x: x[0, 0, ...], np.flip])
def test_an_operand_that_overlaps_is_read_before_it_is_written(other):
    array = numbers((400, 400))
    expected, tensor = array + other(array), fw.from_numpy(array)
    tensor += fw.from_numpy(other(array))
    np.testing.assert_array_equal(array, expected)


def test_a_failure_writes_nothing():
    floats, integers = numbers(SHAPE), np.full(SHAPE, 6)
    divisors = np.full(SHAPE, 2)
    divisors[-1, -1, -1] = 0
    with pytest.raises(ValueError, match="divided by zero"):
        fw.from_numpy(integers).floor_divide_(divisors)
    with pytest.raises(ValueError, match=r"cannot replace one of shape \[3, 301, 257\]"):
        fw.from_numpy(floats).add_(numbers((2, *SHAPE)))
    with pytest.raises(ValueError, match="rounding_mode"):
        fw.from_numpy(floats).div_(2, rounding_mode="up")
    with pytest.raises(ValueError, match="share one location"):
        F.silu(fw.from_numpy(floats).expand(2, *SHAPE), inplace=True)
    assert (integers == 6).all()
    np.testing.assert_array_equal(floats, numbers(SHAPE))
