"""Random operations draw from the stated distribution, and repeat after `manual_seed`."""

import numpy as np
import pytest

import fatwood as fw

COUNT = 20_000
WEIGHTS = fw.tensor([0.0, 1, 3, 0, 4])

# The draw, its mean, its standard deviation, and its bounds.
DRAWS = {
    "uniform_": (lambda: fw.empty(COUNT).uniform_(-1, 3), 1, 4 / 12**0.5, -1, 3),
    "rand_like": (lambda: fw.rand_like(fw.zeros(COUNT)), 0.5, 1 / 12**0.5, 0, 1),
    "normal_": (lambda: fw.empty(COUNT, dtype=fw.bfloat16).normal_(mean=2, std=3), 2, 3, -20, 20),
    "normal": (lambda: fw.normal(2, 3, (COUNT,), generator=None), 2, 3, -20, 20),
    "normal of tensors": (lambda: fw.normal(fw.full((COUNT,), 2.0), fw.tensor([3.0])), 2, 3, -20, 20),
    "randn_like": (lambda: fw.randn_like(fw.zeros(COUNT).long(), dtype=fw.float64), 0, 1, -7, 7),
    "exponential_": (lambda: fw.empty(COUNT).exponential_(4), 0.25, 0.25, 0, 9),
    "bernoulli_": (lambda: fw.empty(COUNT, dtype=fw.bool).bernoulli_(0.2), 0.2, 0.4, 0, 1),
    "bernoulli": (lambda: fw.bernoulli(fw.full((COUNT,), 0.8)), 0.8, 0.4, 0, 1),
    "randint": (lambda: fw.randint(-2, 2, (COUNT,)), -0.5, 1.25**0.5, -2, 1),
    "randint from zero": (lambda: fw.randint(2, (COUNT,), dtype=fw.bool), 0.5, 0.5, 0, 1),
    "randint by keyword": (lambda: fw.randint(high=4, size=(COUNT,)), 1.5, 1.25**0.5, 0, 3),
    "randint_like": (lambda: fw.randint_like(fw.zeros(COUNT), 4), 1.5, 1.25**0.5, 0, 3),
    "randperm": (lambda: fw.randperm(COUNT)[: COUNT // 2] / COUNT, 0.5, 1 / 12**0.5, 0, 1),
    "multinomial": (lambda: WEIGHTS.multinomial(COUNT, replacement=True), 2.875, 1.166, 1, 4),
    "multinomial of rows": (lambda: WEIGHTS.expand(COUNT, 5).multinomial(2)[:, 0], 2.875, 1.166, 1, 4),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_has_its_moments_and_bounds_and_follows_the_seed(name):
    draw, mean, deviation, low, high = DRAWS[name]
    fw.manual_seed(1)
    first, second = draw().double().numpy(), draw().double().numpy()
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.04 * deviation)
    assert low <= first.min() <= first.max() <= high
    assert not np.array_equal(first, second)
    fw.manual_seed(1)
    np.testing.assert_array_equal(draw().double().numpy(), first)


def test_uniform_never_rounds_up_to_its_end():
    assert fw.empty(COUNT, dtype=fw.bfloat16).uniform_(1, 2).max() < 2


def test_drawing_without_replacement_repeats_nothing():
    assert fw.randperm(100).sort().values.tolist() == list(range(100))
    assert WEIGHTS.expand(100, 5).multinomial(3).sort().values.unique(dim=0).tolist() == [[1, 2, 4]]
