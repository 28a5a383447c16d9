"""Folding a batch norm into the convolution before it."""

from __future__ import annotations

from copy import deepcopy

from fatwood._errors import InvalidValueError
from fatwood._native import Parameter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    from fatwood.nn._module import Module

    M = TypeVar("M", bound=Module)

__all__ = ["fuse_conv_bn_eval"]


def fuse_conv_bn_eval(conv: M, bn: Module, transpose: bool = False) -> M:
    """A copy of `conv` that gives `bn(conv(x))`. Pass `transpose` for a transposed convolution."""
    if conv.training or bn.training or bn.running_var is None:
        raise InvalidValueError("both layers must be in eval mode, and the norm must have running statistics")
    scale = (bn.running_var + bn.eps).rsqrt() * (1 if bn.weight is None else bn.weight)
    bias = ((0 if conv.bias is None else conv.bias) - bn.running_mean) * scale + (0 if bn.bias is None else bn.bias)
    weight = conv.weight * scale.reshape(-1, *[1] * (conv.weight.ndim - (2 if transpose else 1)))
    fused = deepcopy(conv)
    for name, values in (("weight", weight), ("bias", bias)):
        fused.register_parameter(name, Parameter(values.to(conv.weight.dtype), conv.weight.requires_grad))
    return fused
