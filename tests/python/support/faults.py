"""What the fault tests share. With `FAULTS=long` they run their long versions."""

import os

import numpy as np

import fatwood as fw

IS_LONG = os.environ.get("FAULTS") == "long"


def rounds(quick, long):
    return long if IS_LONG else quick


def numbered(number, size=1000):
    return {name: fw.full((size,), number) for name in "abcdef"}


def number_of(source):
    """The one number that all tensors of a whole checkpoint hold."""
    state = fw.load(source, verify=True)
    assert list(state) == list("abcdef")
    (number,) = {extreme(tensor.numpy()) for tensor in state.values() for extreme in (np.min, np.max)}
    return number


def files(folder):
    return sorted(os.listdir(folder))
