"""Runs one expression in both libraries, on the same random shapes, strides and dtypes, and compares everything."""

import random
import warnings

import numpy as np
import torch

import fatwood as fw
from support import FLOATS
from support.arrays import assert_close, laid_out, values

INTEGERS = ["int64", "int32", "int16", "int8", "uint8"]
NUMBERS = [*FLOATS, *INTEGERS]
ALL = [*NUMBERS, "bool"]
WIDE = ["float64", "float32"]
"""For results of several steps, each of which torch rounds to a half-precision dtype."""


class Draws:
    """The random arguments of one trial. The same seed gives the same in either library."""

    def __init__(self, library, seed, dtypes):
        self.library, self.random, self.made = library, random.Random(seed), []
        self.dtype = dtypes[seed % len(dtypes)]
        self.shape = self.extents(self.random.randint(1, 4), least=0 if seed % 5 == 4 else 1)
        self.dim = self.random.randrange(-len(self.shape), len(self.shape))
        self.extent = self.shape[self.dim]
        self.x = self.like()

    def extents(self, rank, least=1):
        return tuple(self.random.randint(least, 4) for _ in range(rank))

    def int(self, low, high):
        return self.random.randint(low, high)

    def pick(self, *options):
        return self.random.choice(options)

    def flag(self):
        return self.pick(False, True)

    def dims(self, count=None):
        """Some different dimensions of `x`."""
        rank = len(self.shape)
        return [dim - rank * self.flag() for dim in self.random.sample(range(rank), count or self.int(1, rank))]

    def resized(self, extent):
        """The shape of `x`, with another extent along `dim`."""
        shape = list(self.shape)
        shape[self.dim] = extent
        return tuple(shape)

    def broadcasting(self):
        """A shape that broadcasts to that of `x`."""
        return tuple(self.pick(extent, 1) for extent in self.shape[self.int(0, len(self.shape)) :])

    def tensor(self, array):
        array = laid_out(np.array(array), self.pick("plain", "transposed", "stepped", "reversed"))
        ours = fw.from_numpy(array)
        self.made.append(ours if self.library is fw else ours.clone().torch())
        return self.made[-1]

    def like(self, shape=None, dtype=None):
        return self.tensor(values(self.shape if shape is None else shape, dtype or self.dtype, self.int(0, 999)))

    def mask(self, shape=None):
        return self.like(shape, "bool")

    def positions(self, shape, end, start=0):
        """Integers from `start` up to `end`, which repeat."""
        return self.tensor(np.random.default_rng(self.int(0, 999)).integers(start, max(end, start + 1), shape))

    def distinct(self, end):
        return self.tensor(np.array(self.random.sample(range(end), self.int(0, end)), np.int64))

    def coarse(self, shape=None):
        """Few values, so that many are equal."""
        return self.positions(self.shape if shape is None else shape, 3).to(getattr(self.library, self.dtype))

    def special(self):
        """Floats, among them NaN, both infinities and both zeros."""
        pool = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 30.0]
        chosen = np.random.default_rng(self.int(0, 999)).choice(pool, self.shape)
        return self.tensor(chosen).to(getattr(self.library, self.dtype))


def assert_same(found, expected, slack=1):
    if isinstance(expected, torch.Tensor):
        assert isinstance(found, fw.Tensor)
        if expected.is_complex():
            found, expected = fw.view_as_real(found), torch.view_as_real(expected)
        wide = expected.double() if expected.is_floating_point() else expected
        assert_close(found, wide.detach().numpy(), str(expected.dtype).removeprefix("torch."), slack)
    elif isinstance(expected, tuple | list):
        assert isinstance(found, tuple | list)
        for ours, theirs in zip(found, expected, strict=True):
            assert_same(ours, theirs, slack)
    else:
        assert (type(found), found) == (type(expected), expected)


def compare(expression, dtypes=ALL, trials=30, slack=1):
    """Compares the results and the arguments afterwards. Torch may refuse some trials, but not most of them.

    In `expression`, `T` is the library, `F` its `nn.functional`, `d` the `Draws`, and `x` and `dim` are those of `d`.
    """
    code, refusals = compile(expression, expression, "eval"), []

    def evaluate(library, seed):
        draws = Draws(library, seed, dtypes)
        result = eval(code, {"T": library, "F": library.nn.functional, "d": draws, "x": draws.x, "dim": draws.dim})
        return [result, result is draws.x and "_(" in expression, *draws.made]

    for seed in range(trials):
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = evaluate(torch, seed)
        except (RuntimeError, IndexError, ValueError, TypeError) as refusal:
            refusals.append(refusal)
            continue
        try:
            assert_same(evaluate(fw, seed), expected, slack)
        except Exception as error:
            error.add_note(f"seed {seed}, {(draws := Draws(fw, seed, dtypes)).dtype} of shape {draws.shape}")
            raise
    assert len(refusals) <= trials * 0.7, refusals[-1]


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]
