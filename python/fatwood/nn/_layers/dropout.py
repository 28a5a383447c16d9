"""Dropout of whole channels, and the one for `SELU`."""

from fatwood.nn import functional as F
from fatwood.nn._plain import _Dropout


class Dropout1d(_Dropout):
    """`Dropout` of whole channels of `[batch, channels, length]`. The batch may be absent."""

    _function = F.dropout1d


class Dropout2d(_Dropout):
    """`Dropout` of whole channels of `[batch, channels, height, width]`."""

    _function = F.dropout2d


class Dropout3d(_Dropout):
    """`Dropout` of whole channels of `[batch, channels, depth, height, width]`. The batch may be absent."""

    _function = F.dropout3d


class AlphaDropout(_Dropout):
    """The dropout that goes with `SELU`, which keeps a mean of 0 and a variance of 1."""

    _function = F.alpha_dropout
