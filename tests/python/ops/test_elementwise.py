import math
import operator
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import fatwood as fw
from fatwood.nn import functional as F
from support import DTYPES, FLOATS, INTEGERS, assert_same
from support.arrays import LAYOUTS, arrays, assert_close, floats, laid_out, values, wide

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
few = settings(max_examples=60)
erf = np.vectorize(math.erf, otypes=[float])

UNARY = {
    name: getattr(np, name)
    for name in "abs sign square floor ceil round trunc reciprocal sqrt exp expm1 log log1p log2 log10".split()
} | {
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "neg": np.negative,
    "erf": erf,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@st.composite
def broadcastable(draw, *dtypes):
    shapes = draw(mutually_broadcastable_shapes(num_shapes=len(dtypes), min_side=0, max_side=4, max_dims=4))
    return [draw(arrays(shape, dtype)) for shape, dtype in zip(shapes.input_shapes, dtypes, strict=True)]


def pairs(dtypes):
    return st.sampled_from(dtypes).flatmap(lambda dtype: broadcastable(dtype, dtype))


@pytest.mark.parametrize("name", UNARY)
@few
@given(arrays())
def test_a_unary_function_matches_numpy(name, x):
    assert_close(getattr(fw.from_numpy(x), name)(), UNARY[name](wide(x)), x.dtype.name)


@pytest.mark.parametrize("name", [name for name in UNARY if name != "sign"])
def test_a_unary_function_matches_numpy_on_extreme_values(name):
    if name in ("sin", "cos") and os.environ.get("EMULATOR") == "wine":
        pytest.skip("MinGW's sine and cosine are wrong at 1e30")
    x = np.float32([0, -0.0, 0.5, -2.5, 1e-30, 88, 89, -103, -105, 1e30, -1e30, np.inf, -np.inf, np.nan])
    expected = UNARY[name](wide(x)).astype(np.float32)
    np.testing.assert_allclose(getattr(fw, name)(x).numpy(), expected, rtol=1e-6, atol=1e-38)


def test_predicates_and_logical_operations_match_numpy():
    x = np.float32([0, 1, np.inf, -np.inf, np.nan])
    for name in ("isnan", "isinf", "isfinite", "logical_not"):
        assert_same(getattr(fw, name)(x), getattr(np, name)(x))
    assert_same(fw.logical_and(x, x[::-1]), np.logical_and(x, x[::-1]))
    assert_same(fw.logical_or(x, 0 * x[:1]), np.logical_or(x, 0))


@pytest.mark.parametrize("operation", [*ARITHMETIC, operator.truediv, operator.pow])
@few
@given(pairs(FLOATS))
def test_arithmetic_on_floats_matches_numpy(operation, pair):
    assert_close(operation(*map(fw.from_numpy, pair)), operation(*map(wide, pair)), pair[0].dtype.name)


@pytest.mark.parametrize("operation", [*ARITHMETIC, operator.and_, operator.or_, operator.xor, operator.pow])
@few
@given(pairs(INTEGERS))
def test_arithmetic_on_integers_wraps_around_as_in_numpy(operation, pair):
    left, right = pair
    right = np.asarray(np.abs(right) if operation is operator.pow else np.where(right == 0, 1, right), right.dtype)
    assert_close(operation(fw.from_numpy(left), fw.from_numpy(right)), operation(left, right))


@pytest.mark.parametrize("operation", COMPARISONS)
@few
@given(pairs(DTYPES))
def test_comparisons_match_numpy(operation, pair):
    assert_close(operation(*map(fw.from_numpy, pair)), operation(*pair))


@given(st.sampled_from(DTYPES).flatmap(lambda dtype: broadcastable("bool", dtype, dtype)))
def test_where_masked_fill_maximum_and_minimum_match_numpy(operands):
    condition, left, right = operands
    assert_same(fw.where(condition, left, right), np.where(condition, left, right))
    assert_same(fw.from_numpy(left).masked_fill(condition, 1), np.where(condition, left.dtype.type(1), left))
    assert_same(fw.maximum(left, right), np.maximum(left, right))
    assert_same(fw.minimum(left, right), np.minimum(left, right))


@given(arrays(dtype=floats))
def test_clamping_matches_numpy(x):
    assert_close(fw.clamp(x, -0.5, 0.25), np.clip(wide(x), -0.5, 0.25), x.dtype.name)
    assert_close(fw.clamp(x, max=0), np.minimum(wide(x), 0), x.dtype.name)


def test_nan_propagates_through_maximum_minimum_and_activations():
    x = fw.tensor([math.nan])
    for result in (x.maximum(1), fw.minimum(1, x), x.clamp(0, 1), x.relu(), F.gelu(x), F.silu(x), F.relu6(x)):
        assert math.isnan(result.item())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int16"])
def test_an_operation_large_enough_for_threads_matches_numpy(layout, dtype):
    x, row = laid_out(values((301, 517), dtype), layout), values(517, dtype, 1)
    assert_close(fw.from_numpy(x) * row, wide(x) * wide(row), dtype)


def test_numbers_and_arrays_work_on_either_side():
    x = fw.tensor([1.0, 2.0])
    for result in (2 * x, x * 2, np.float64(2) * x, np.float32([2, 2]) * x, x * np.int64(2), 2**x, 6 - 4 / x):
        assert (type(result), result.dtype, result.tolist()) == (fw.Tensor, fw.float32, [2, 4])
    assert (np.ones(2, np.float32) @ x).item() == 3
    assert (1 < x).tolist() == [False, True]  # noqa: SIM300
    assert fw.div(fw.tensor([-7, 7]), 2, rounding_mode="trunc").tolist() == [-3, 3]
    assert (~fw.tensor([True, False])).tolist() == [False, True]


def test_numpys_functions_take_tensors():
    x = fw.arange(6).reshape(2, 3)
    assert (np.sum(x), np.max(x, axis=0).tolist(), np.concatenate([x, x]).shape) == (15, [3, 4, 5], (4, 3))


def test_a_number_outside_the_dtype_compares_by_its_value():
    x = fw.tensor([44, 255], fw.uint8)
    assert [(x == 300).tolist(), (x < 300).tolist(), (x > -1).tolist()] == [[False] * 2, [True] * 2, [True] * 2]
    assert (fw.tensor([2**63 - 1]) < 2**63).item()


def test_operators_in_place_write_to_the_same_memory():
    weight = fw.Parameter(fw.ones(2, 2))
    held, view = weight, weight.numpy()
    weight += fw.tensor([1, 2])
    weight *= 2
    weight -= weight.T
    assert weight is held
    assert view.tolist() == [[0, 2], [-2, 0]]
    assert weight.clamp_(min=0).add_(1).masked_fill_(weight == 1, 7) is held
    F.hardtanh(weight, 0, 5, inplace=True)
    assert view.tolist() == [[5, 3], [5, 5]]


@pytest.mark.parametrize(
    ("operation", "error", "message"),
    [
        (lambda x: x + fw.ones(4), ValueError, r"add\(\): shapes \[2, 3\] and \[4\]"),
        (lambda x: x < fw.ones(4), ValueError, r"lt\(\): shapes \[2, 3\] and \[4\]"),
        (lambda x: x.masked_fill(fw.ones(4).bool(), 0), ValueError, r"masked_fill\(\): shapes \[4\].*\[2, 3\]"),
        (lambda x: fw.where(x, 1, 0), TypeError, r"where\(\).*bools"),
        (lambda x: x[0].add_(x), ValueError, r"add_\(\).*\[2, 3\].*\[3\]"),
        (lambda x: x.long().mul_(0.5), TypeError, "float32 cannot replace int64"),
        (lambda x: x[:1].expand(2, 3).add_(1), ValueError, "share one location"),
        (lambda x: x.long() // 0, ValueError, "divided by zero"),
        (lambda x: x.long() ** -1, ValueError, "negative power"),
        (lambda x: x.to("int8").masked_fill(x > 0, 300), ValueError, "does not fit in int8"),
        (lambda x: x & x, TypeError, "integers or bools"),
        (lambda x: x.bool() - x.bool(), TypeError, "bools"),
        (lambda x: x.to("uint64") + x.long(), TypeError, "uint64 and int64"),
        (lambda x: x.quantize() + 1, TypeError, r"add\(\).*dequantize"),
    ],
)
def test_an_error_names_the_operation_and_leaves_the_input_alone(operation, error, message):
    x = fw.ones(2, 3)
    with pytest.raises(error, match=message) as caught:
        operation(x)
    assert isinstance(caught.value, fw.Error)
    assert x.tolist() == [[1] * 3] * 2
