"""Torch's function for each of our native ones. It has the same name, so a new function needs no entry here.

The rest of this file covers the calls that we accept and torch does not.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial, reduce
from inspect import Parameter, signature
from itertools import takewhile
from typing import Any

import torch

from fatwood._errors import InvalidTypeError
from fatwood._native import DType

Arguments = dict[str, Any]

# In torch, at least for some functions. Its `unique_consecutive` takes the last two by position, but mixes them up.
_KEYWORD_ONLY = ("dtype", "approximate", "scale", "enable_gqa", "return_inverse", "return_counts")
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_SOURCES = ("data", "mean", "std")  # A factory that gets a tensor here uses its device.
_STATISTICS = ("running_mean", "running_var")
_WEIGHTS = ("weight", "bias", *_STATISTICS)


@cache
def torch_dtype(dtype: DType) -> Any:
    found = getattr(torch, str(dtype), None)
    if not isinstance(found, torch.dtype):
        raise InvalidTypeError(f"torch has no dtype {dtype}, so a wrapped module cannot use it")
    return found


def find(function: Any) -> Any:
    """Torch's function of the same name, or None."""
    if function.__name__ in _NOT_IN_TORCH:
        return _NOT_IN_TORCH[function.__name__]
    homes = (torch.nn.functional, torch) if _is_layer(function) else (torch, torch.nn.functional)
    return next((getattr(home, function.__name__) for home in homes if hasattr(home, function.__name__)), None)


def _rotary_embedding(input: Any, cos: Any, sin: Any) -> Any:
    half = input.shape[-1] // 2
    return input * cos + torch.cat([-input[..., half:], input[..., :half]], -1) * sin


def _extend_cache(cache: Any, new: Any) -> Any:
    return torch.cat([cache, new], -2)


_NOT_IN_TORCH = {"rotary_embedding": _rotary_embedding, "extend_cache": _extend_cache}


def _is_layer(function: Any) -> bool:
    return bool(function.__module__ == "fatwood._native.functional")


@cache
def counterpart(function: Any) -> Callable[..., Any]:
    """What runs in place of `function`. It takes the device for new tensors, and then the arguments."""
    name, target = function.__name__, find(function)
    if target is None:
        raise InvalidTypeError(f"torch has no {name}(), so a wrapped module cannot call it")
    parameters = signature(function).parameters
    positional = [key for key, one in parameters.items() if one.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    flags = {key: one.default for key, one in parameters.items() if one.default is None or one.default is False}
    is_variadic = any(one.kind is Parameter.VAR_POSITIONAL for one in parameters.values())
    is_factory = "device" in parameters and not name.endswith("_like")
    takes_weights = _is_layer(function) and "weight" in parameters and name != "embedding"
    adapt = _ADAPTERS.get(name)

    def call(device: Any, /, *args: Any, **kwargs: Any) -> Any:
        if name.removesuffix("_cell") in _RECURRENT and args:
            args = _as_dtype_of(args[0], args)
        if is_variadic or len(args) > len(positional) or not kwargs.keys().isdisjoint(positional[: len(args)]):
            named, rest = kwargs, args
        else:
            named, rest = dict(zip(positional, args, strict=False)) | kwargs, ()
        if (dtype := named.get("dtype")) is not None and not isinstance(dtype, torch.dtype):
            named["dtype"] = torch_dtype(DType(dtype))
        if isinstance(layout := named.get("memory_format"), str):
            named["memory_format"] = getattr(torch, layout, layout)
        if is_factory and named.get("device") is None and not any(map(torch.is_tensor, map(named.get, _SOURCES))):
            named["device"] = device
        if adapt is not None:
            adapt(named)
        # Torch leaves some arguments out of an overload where we default them to None.
        named = {key: value for key, value in named.items() if value is not flags.get(key, Parameter.empty)}
        # Its names differ here and there too, so as much as possible goes by position.
        leading = [] if rest else list(takewhile(lambda key: key in named and key not in _KEYWORD_ONLY, positional))
        if "stable" in named:  # That overload of `sort` takes only keywords.
            leading = []
        run = partial(_call, target, rest, leading)
        return _with_cast_weights(run, named) if takes_weights else run(named)

    return call


def _call(target: Any, args: tuple[Any, ...], leading: list[str], named: Arguments) -> Any:
    keywords = dict(named)
    return target(*args, *[keywords.pop(key) for key in leading], **keywords)


def _with_cast_weights(run: Callable[[Arguments], Any], named: Arguments) -> Any:
    """Our layers compute in the dtype of their input, whatever that of their weights."""
    input = named.get("input")
    cast = {key: _as_dtype_of(input, named[key]) for key in _WEIGHTS if key in named}
    result = run(named | cast)
    if named.get("training") or named.get("use_input_stats"):
        for key in cast.keys() & _STATISTICS:
            if cast[key] is not named[key]:
                named[key].copy_(cast[key])
    return result


def _as_dtype_of(input: Any, value: Any) -> Any:
    """Casts the floating-point tensors in `value`, except those that autocast will see to."""
    if type(value) in (list, tuple):
        return type(value)(_as_dtype_of(input, item) for item in value)
    if not (torch.is_tensor(value) and torch.is_tensor(input)) or value.dtype == input.dtype:
        return value
    kind = input.device.type
    is_autocast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    if not (value.is_floating_point() and input.is_floating_point()) or (is_autocast and value.dtype == torch.float32):
        return value
    return value.to(input.dtype)


def _promote_operands(named: Arguments) -> None:
    """The operands of our matrix products may differ in dtype."""
    tensors = {key: value for key, value in named.items() if isinstance(value, torch.Tensor)}
    if tensors:
        dtype = reduce(torch.promote_types, (tensor.dtype for tensor in tensors.values()))
        named.update({key: tensor.to(dtype) for key, tensor in tensors.items()})


def _numbers_as_tensors(named: Arguments) -> None:
    """For the functions to which torch gives no overload with a number."""
    like = next((value for value in named.values() if isinstance(value, torch.Tensor)), None)
    for key, value in named.items():
        if like is not None and isinstance(value, int | float):
            named[key] = torch.tensor(value, dtype=torch.result_type(like, value), device=like.device)


def _as_sequence(key: str, named: Arguments) -> None:
    if isinstance(named.get(key), int):
        named[key] = (named[key],)


def _all_dimensions_by_default(named: Arguments) -> None:
    """Without a `dim`, torch has no overload of some reductions, or none with `keepdim`."""
    if named.get("dim") is None and named.get("axis") is None and isinstance(input := named.get("input"), torch.Tensor):
        named["dim"] = tuple(range(input.ndim)) or 0


_ADAPTERS: dict[str, Callable[[Arguments], None]] = {
    **dict.fromkeys(("matmul", "mm", "mv", "bmm", "addmm", "baddbmm"), _promote_operands),
    "maximum": _numbers_as_tensors,
    "minimum": _numbers_as_tensors,
    **dict.fromkeys(("logsumexp", "sum", "mean", "var", "std", "var_mean", "std_mean"), _all_dimensions_by_default),
    "full": partial(_as_sequence, "size"),
    "flip": partial(_as_sequence, "dims"),
    "tile": partial(_as_sequence, "dims"),
    "reshape": partial(_as_sequence, "shape"),
    "layer_norm": partial(_as_sequence, "normalized_shape"),
    "rms_norm": partial(_as_sequence, "normalized_shape"),
}
