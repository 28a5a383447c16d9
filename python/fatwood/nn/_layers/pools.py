"""Pooling over volumes."""

from fatwood.nn import functional as F
from fatwood.nn._pools import _AdaptiveAvgPool, _AdaptiveMaxPool, _AvgPool, _MaxPool


class MaxPool3d(_MaxPool):
    """The greatest element of each window over the last three dimensions."""

    _function = F.max_pool3d


class AvgPool3d(_AvgPool):
    """The mean of each window over the last three dimensions."""

    _function = F.avg_pool3d


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Max pooling over the last three dimensions, to `output_size`."""

    _function = F.adaptive_max_pool3d


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Average pooling over the last three dimensions, to `output_size`."""

    _function = F.adaptive_avg_pool3d
