"""Reads the example calls of a model's methods."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from fatwood import nn
from fatwood._errors import InvalidTypeError, InvalidValueError
from fatwood.torch._export import nested
from fatwood.torch._export.syntax import is_identifier

Arguments = dict[str, Any]
"""A call's arguments by name. Those that `*args` takes are `arg_0`, `arg_1` and so on."""

_Parameter = inspect.Parameter


class Method(NamedTuple):
    """A method to export, with only the parameters that its examples use."""

    name: str
    function: Callable[..., Any]
    parameters: list[_Parameter]
    positional: list[str]
    """The parameters that the examples pass by position."""
    examples: list[Arguments]

    def split(self, arguments: Arguments) -> tuple[list[Any], Arguments]:
        """The positional and the keyword arguments of a call."""
        args = [arguments[key] for key in self.positional if key in arguments]
        return args, {key: value for key, value in arguments.items() if key not in self.positional}

    def run(self, arguments: Arguments) -> Any:
        """Calls torch's method, on copies."""
        args, kwargs = self.split(copied(arguments))
        return self.function(*args, **kwargs)


def copied(obj: Any) -> Any:
    """A copy with memory of its own, since a model may write to its arguments and to what it has returned."""
    return nested.rebuilt(obj, lambda _, leaf: leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf)


def methods_of(model: Any, examples: object) -> list[Method]:
    by_method = examples if isinstance(examples, Mapping) else {"forward": examples}
    if not by_method:
        raise InvalidValueError("export needs at least one example call")
    return [_method(model, key, calls) for key, calls in by_method.items()]


def _method(model: Any, key: str, calls: object) -> Method:
    if not isinstance(calls, list | tuple) or not all(isinstance(call, tuple | Mapping) for call in calls):
        raise InvalidTypeError(
            "examples is a list of calls, each a tuple of arguments or a dict of keywords, such as [(x,), (y,)]; "
            "or a mapping from the names of methods to such lists"
        )
    if not calls:
        raise InvalidValueError(f"export needs at least one example call of {key}()")
    function = getattr(model, key, None) if is_identifier(key) else None
    if not callable(function) or isinstance(function, torch.nn.Module):
        raise InvalidValueError(f"{type(model).__name__} has no method {key!r}")
    if key != "forward" and hasattr(nn.Module, key):
        raise InvalidValueError(f"{key}() is a method of every fatwood module; export it under another name")
    signature = inspect.signature(function)
    named = [item for item in signature.parameters.values() if item.kind <= item.POSITIONAL_OR_KEYWORD]
    count = max(len(call) if isinstance(call, tuple) else 0 for call in calls)
    positional = [item.name for item in named[:count]] + [f"arg_{position}" for position in range(len(named), count)]

    given = []
    for number, call in enumerate(calls, 1):
        try:
            signature.bind(*call) if isinstance(call, tuple) else signature.bind(**call)
        except TypeError as error:
            raise InvalidTypeError(f"example {number} does not fit {key}(): {error}") from None
        given.append(dict(zip(positional, call, strict=False)) if isinstance(call, tuple) else dict(call))
        _check_leaves(given[-1], f"example {number} of {key}()")

    used = dict.fromkeys(key for arguments in given for key in arguments)
    order = [item.name for item in named] + positional + list(signature.parameters) + list(used)
    order = [key for key in dict.fromkeys(order) if key in used or key in [item.name for item in named]]
    parameters = _parameters(signature, order, given, set(positional))
    defaults = {item.name: item.default for item in signature.parameters.values() if item.default is not item.empty}
    examples = [copied({key: defaults[key] for key in used if key in defaults} | arguments) for arguments in given]
    return Method(key, model if key == "forward" else function, parameters, positional, examples)


def _parameters(signature: inspect.Signature, order: list[str], given: list[Arguments], positional: set[str]) -> Any:
    """The used parameters in their places. Those after one that no example uses are passed by keyword."""
    parameters, is_keyword, has_default = [], False, False
    for key in order:
        if not any(key in arguments for arguments in given):
            is_keyword = True
            continue
        if not is_identifier(key):
            raise InvalidValueError(f"the keyword {key!r} cannot be the name of a parameter")
        original = signature.parameters.get(key)
        is_keyword |= key not in positional and (original is None or original.kind > original.POSITIONAL_OR_KEYWORD)
        default = _Parameter.empty if original is None else original.default
        if not all(key in arguments for arguments in given) or (has_default and not is_keyword):
            default = None if default is _Parameter.empty else default
        elif default is None:
            default = _Parameter.empty
        has_default |= default is not _Parameter.empty
        kind = _Parameter.KEYWORD_ONLY if is_keyword else _Parameter.POSITIONAL_OR_KEYWORD
        parameters.append(_Parameter(key, kind, default=default))
    return parameters


def _check_leaves(arguments: Arguments, label: str) -> None:
    for path, leaf in nested.walk(arguments):
        if isinstance(leaf, torch.Tensor):
            if leaf.device.type != "cpu":
                raise InvalidValueError(f"in {label}, {path[0]} is on {leaf.device}; export runs on the CPU")
        elif not (nested.is_inside_opaque(path) or nested.children(leaf) is not None or _is_plain(leaf)):
            raise InvalidTypeError(
                f"in {label}, {path[0]} holds an object of type {type(leaf).__name__}; an exported method takes "
                "tensors, numbers, strings and None, and containers of those"
            )


def _is_plain(obj: object) -> bool:
    return obj is None or type(obj) in (bool, int, float, str)


def counters_in(objects: list[Any]) -> set[str]:
    """The numeric attributes of opaque objects that change from call to call, such as a cache's length."""
    seen: dict[tuple[Any, ...], set[Any]] = {}
    for obj in objects:
        for path, leaf in nested.walk(obj):
            if nested.is_number(leaf) and path and type(path[-1]) is nested.Attribute:
                seen.setdefault(path[-2:], set()).add(leaf)
    return {path[-1] for path, values in seen.items() if len(values) > 1}
