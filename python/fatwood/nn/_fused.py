"""Runs a convolution or a linear layer together with the steps that follow it."""

from __future__ import annotations

from fatwood._errors import InvalidTypeError
from fatwood._native import Tensor, fused_conv, fused_linear, quantize_input_of, torch_scope
from fatwood._store import warn_caller
from fatwood.nn import functional as F
from fatwood.nn._activations import GELU, Hardswish, ReLU, ReLU6, SiLU
from fatwood.nn._conv import Conv1d, Conv2d
from fatwood.nn._linear import Linear
from fatwood.nn._module import Module
from fatwood.nn._norms import BatchNorm1d, BatchNorm2d
from fatwood.nn._plain import Dropout, Identity
from fatwood.nn._tree import type_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# These go by exact class, since a subclass may do something else.
NORM_AFTER: dict[type, type | None] = {Conv1d: BatchNorm1d, Conv2d: BatchNorm2d, Linear: None}
ACTIVATIONS: dict[type, str] = {ReLU: "relu", ReLU6: "relu6", Hardswish: "hardswish", SiLU: "silu", GELU: "gelu"}
_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}
_FUNCTIONS = {getattr(F, name): name for name in ACTIVATIONS.values()}
_FUNCTION = type(F.relu)


def fused(input: Any, /, *steps: Any) -> Any:
    """Calls each step on the result of the last, as `Sequential` does. A tensor among the steps is added.

    A convolution or a linear layer applies a batch norm, an addition and an activation that follow it, in that order,
    while its results are in cache.
    """
    at, count = 0, len(steps)
    while at < count:
        step = steps[at]
        at += 1
        if at < count and type(step) in NORM_AFTER and type(input) is Tensor and _is_plain(step):
            input, at = _with_followers(step, input, steps, at)
        else:
            input = step(input) if callable(step) and not isinstance(step, type) else _added(input, step)
    return input


def _added(input: Any, step: Any) -> Any:
    if not hasattr(step, "shape") or isinstance(step, type):
        raise InvalidTypeError(f"a step is a module, a function or a tensor to add, not {step!r}")
    return input + step


def _is_plain(layer: Any) -> bool:
    return not (layer._call_hooks or "forward" in layer.__dict__)


def _with_followers(layer: Any, input: Tensor, steps: tuple[Any, ...], start: int) -> tuple[Tensor, int]:
    """The layer's result after as many of the steps from `start` on as it can apply, and the position of the next."""
    norm_class, end = NORM_AFTER[type(layer)], start
    if torch_scope() is not None or (norm_class and (layer.padding_mode != "zeros" or input.ndim != layer._dims + 2)):
        return layer(input), start
    norm = add = activation = None
    for step in steps[start:]:
        kind = type(step)
        if kind is Identity or (kind is Dropout and not step.training):
            if not _is_plain(step):
                break
        elif activation is not None:
            break
        elif kind is norm_class and norm is None and add is None:
            if step.training or step.running_mean is None or not _is_plain(step):
                break
            norm = step.running_mean, step.running_var, step.weight, step.bias, step.eps
        elif kind is Tensor and add is None:
            add = step
        elif kind in ACTIVATIONS and _is_plain(step):
            if (activation := _GELUS.get(step.approximate) if kind is GELU else ACTIVATIONS[kind]) is None:
                break
        elif kind is _FUNCTION and step in _FUNCTIONS:
            activation = _FUNCTIONS[step]
        else:
            break
        end += 1
    if norm_class is None:
        return fused_linear(input, layer.weight, layer.bias, add, activation), end
    options = layer.stride, layer.padding, layer.dilation, layer.groups
    return fused_conv(input, layer.weight, layer.bias, layer._dims, options, norm, add, activation), end


def quantize_activations(module: Module, enabled: bool = True) -> None:
    """Has products with a module's quantized weights round their input to 8 bits too, and multiply in integers.

    That is several times faster, and changes the results a little. It holds until the weights are loaded again.
    """
    if not isinstance(module, Module):
        raise InvalidTypeError(f"quantize_activations takes a fatwood module, not {type_name(module)}")
    weights = [parameter for parameter in module.parameters() if parameter.is_quantized]
    for weight in weights:
        quantize_input_of(weight, bool(enabled))
    if enabled and not weights:
        warn_caller("no weight is quantized, so this has no effect; load quantized weights first")
