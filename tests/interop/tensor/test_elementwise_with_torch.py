"""Elementwise operations, as functions, methods and in place."""

import numpy as np
import pytest
import torch

import fatwood as fw
from support import FLOATS
from trials import ALL, INTEGERS, NUMBERS, WIDE, compare, lines

UNARY = """
    neg sign square relu floor ceil round trunc frac reciprocal sqrt rsqrt exp exp2 expm1 log log1p log2 log10 sin cos
    tan asin acos atan sinc sinh cosh tanh asinh acosh atanh erf erfc erfinv lgamma sigmoid logit nan_to_num logical_not
    abs absolute negative arcsin arccos arctan arcsinh arccosh arctanh
""".split()
BINARY = """
    add sub mul div fmod atan2 hypot copysign xlogy eq ne lt le gt ge logical_and logical_or logical_xor subtract
    multiply divide true_divide arctan2 not_equal less less_equal greater greater_equal
""".split()


@pytest.mark.parametrize("name", UNARY)
def test_a_unary_operation(name):
    compare(f"T.{name}(x)", ALL, 10, slack=2)
    compare(f"x.{name}_()", FLOATS, 5, slack=2)
    compare(f"d.special().{name}()", WIDE, 6)


@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite", "isposinf", "isneginf", "signbit"])
def test_a_predicate(name):
    compare(f"T.{name}(d.special()), x.{name}()", WIDE, 12)
    compare(f"x.{name}()", INTEGERS, 5)


@pytest.mark.parametrize("name", BINARY)
def test_a_binary_operation(name):
    compare(f"T.{name}(x, d.like(d.broadcasting()))", ALL, 20)
    compare(f"x.{name}_(d.like(d.broadcasting()))", FLOATS, 5)
    compare(f"d.special().{name}(d.special())", WIDE, 10)


@pytest.mark.parametrize(
    "expression",
    lines("""
    x.add(d.like(), alpha=3)
    T.sub(x, d.like(d.broadcasting()), alpha=2)
    x.add_(2, alpha=2)
    x.sub_(d.like(), alpha=3)
    x.div(7, rounding_mode=d.pick("floor", "trunc", None))
    x.div_(3, rounding_mode=d.pick("floor", "trunc"))
    x.floor_divide_(3)
    x.remainder_(7)
    x.fmod(7)
    x.pow_(2)
    x.clamp_min(1), T.clamp_max(x, d.like())
    x.clamp_min_(d.like(d.broadcasting()))
    x.clamp_max_(1)
    x.clip_(0, 1), T.clip(d.like(), max=1)
    x.masked_fill_(d.mask(d.broadcasting()), d.like(()))
    T.addcmul(x, d.like(), d.like(d.broadcasting()), value=2)
    x.addcmul_(d.like(), d.like())
    T.isclose(x, d.like(), 0.3, 0.4), x.allclose(d.like(), atol=2.5)
    T.equal(x, x.clone()), x.equal(d.like()), x.equal(x[None])
    x.tril_(d.int(-2, 2))
    x.triu_(d.int(-2, 2))
    """),
)
def test_an_operation_on_numbers(expression):
    compare(expression, NUMBERS, slack=2)


@pytest.mark.parametrize(
    "expression",
    lines("""
    x.add(d.like(), alpha=0.1)
    x.addcdiv(d.like(), d.like().abs() + 1, value=0.5)
    T.lerp(x, d.like(), d.pick(0.3, 0.9, 2, d.like()))
    x.lerp_(d.like(d.broadcasting()), 0.25)
    (x * 100).float().round(decimals=d.int(-1, 2))
    x.logit(0.125)
    d.special().nan_to_num(), T.nan_to_num(d.special(), 1, 2, 3)
    T.logaddexp(x, d.like()), d.special().logaddexp(d.special())
    T.isclose(d.special(), d.special(), equal_nan=d.flag())
    """),
)
def test_an_operation_on_floats(expression):
    compare(expression, FLOATS, slack=2)


@pytest.mark.parametrize(
    "expression",
    lines("""
    T.bitwise_and(x, d.like()), T.bitwise_or(x, 5), T.bitwise_xor(x, d.like()), T.bitwise_not(x)
    x.bitwise_and_(d.like()).bitwise_or_(3).bitwise_xor_(d.like()).bitwise_not_()
    x << 3, x >> 2, 1 << d.positions(d.shape, 70), x >> d.positions(d.shape, 70, -3)
    x.bitwise_left_shift_(d.like()), d.like().bitwise_right_shift_(d.like())
    x.__ilshift__(2).__irshift__(1)
    """),
)
def test_an_operation_on_bits(expression):
    compare(expression, INTEGERS)


def test_erfinv_is_accurate_up_to_both_ends():
    x = np.concatenate([1 - np.logspace(-16, 0, 50), np.logspace(-300, 0, 50)])
    np.testing.assert_allclose(fw.erfinv(-x), torch.erfinv(torch.from_numpy(-x)), rtol=1e-12)


def test_promote_types_is_torchs():
    for first in ALL:
        for second in ALL:
            expected = torch.promote_types(getattr(torch, first), getattr(torch, second))
            assert fw.promote_types(first, second) == fw.DType(expected)
