"""Traces a call of an exported method: the checks of its arguments, the model's code, and the form of its result."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch

from fatwood._errors import ExportError
from fatwood.torch._export import nested
from fatwood.torch._export.calls.examples import Arguments, copied
from fatwood.torch._export.calls.shapes import Shapes, structure
from fatwood.torch._export.syntax import (
    NONE,
    TENSOR,
    Node,
    Var,
    assign,
    binary,
    call,
    do,
    index,
    is_identifier,
    literal,
    name,
    negated,
    sequence,
)
from fatwood.torch._export.trace import numbers
from fatwood.torch._export.trace.recorder import InexpressibleError, Recorder, constant_node


def annotation(flat: Any) -> str:
    if isinstance(flat, torch.Tensor):
        return TENSOR
    return "None" if flat is None else "dict" if isinstance(flat, dict) else str(flat.__class__.__name__)


def trace_call(shapes: Shapes, example: Arguments, recorder: Recorder, traced: Callable[..., Any]) -> None:
    method = shapes.method
    arguments = nested.rebuilt(
        copied(example), lambda path, leaf: recorder.new_number(leaf) if shapes.is_traced_number(path, leaf) else leaf
    )
    for parameter in method.parameters:
        _take(shapes, recorder, parameter.name, arguments)
    given = {recorder.variable_of(leaf) for _, leaf in nested.walk(arguments)}

    args, kwargs = method.split(arguments)
    result = nested.flattened(traced(method.function, *args, **kwargs), shapes.counters)

    given |= {recorder.variable_of(leaf) for _, leaf in nested.walk(result)}
    for path, leaf in nested.walk(arguments):
        if isinstance(leaf, torch.Tensor) and recorder.variable_of(leaf) not in given:
            raise ExportError(
                f"{method.name}() stores tensors in its argument {path[0]}, which an exported method cannot do; "
                "have it return them"
            )
    try:
        recorder.add(Node("return", None, (_result(recorder, result),)))
    except InexpressibleError as error:
        raise ExportError(
            f"{method.name}() returns an object of type {error}; an exported method gives tensors, numbers, strings "
            "and None, and containers of those"
        ) from None


def _take(shapes: Shapes, recorder: Recorder, key: str, arguments: Arguments) -> None:
    """Records which of the examples' kinds an argument is of, checks it, and gives its leaves their variables."""
    flat = shapes.flat(arguments, key)
    recorder.current.inputs[key,] = given = Var()
    paths = {id(leaf): path for path, leaf in nested.walk(arguments)}
    spec = _spec(flat, lambda tensor, axis: shapes.is_fixed((paths[id(tensor)], axis)))
    is_constant = spec.form == "literal"
    others = [other for other in shapes.structures(key) if other != structure(flat)]
    if others:
        is_none = binary("is", given.node, NONE)
        if is_constant:
            condition = binary("==" if isinstance(flat, str) else "is", given.node, spec)
        else:
            condition = negated(is_none) if others == [structure(None)] else call("matches", given.node, spec)
        recorder.add(Node("check", f"the examples of {key}", (condition,)))
    if is_constant:
        if not others:
            recorder.add(do(call("expect", literal(key), given.node, spec)))
        return
    checked = Var(annotation(flat))
    recorder.current.hints[checked] = key
    recorder.add(assign(checked.node, call("expect", literal(key), given.node, spec), has_effect=True))
    for path, mapping in nested.dicts(flat).items() if shapes.reads_order else ():
        in_order = binary("==", call("list", index(given.node, *path)), constant_node(list(mapping)))
        recorder.add(Node("check", f"the examples of {key}", (in_order,)))
    for path, leaf in nested.walk(flat):
        if isinstance(leaf, list | tuple):
            checked.sequences[path] = ("list" if isinstance(leaf, list) else "tuple", len(leaf))
        elif isinstance(leaf, torch.Tensor) or numbers.is_traced(leaf):
            var = recorder.variable_of(leaf) or Var()
            if isinstance(leaf, torch.Tensor):
                recorder.track(leaf, var)
            recorder.add(assign(var.node, index(checked.node, *path)))


def _spec(flat: Any, is_fixed: Callable[[Any, int], bool]) -> Node:
    """What the package's `expect` compares an argument with."""
    if isinstance(flat, torch.Tensor):
        sizes = (literal(size) if is_fixed(flat, axis) else NONE for axis, size in enumerate(flat.shape))
        return call("TensorOf", constant_node(flat.dtype), *sizes)
    if isinstance(flat, dict):
        return _dict({key: _spec(value, is_fixed) for key, value in flat.items()})
    if not isinstance(flat, list | tuple):
        return name(flat.__class__.__name__) if numbers.is_traced(flat) else literal(flat)
    form, items = "list" if isinstance(flat, list) else "tuple", [_spec(item, is_fixed) for item in flat]
    if len(items) > 1 and len(set(items)) == 1:
        return binary("*", sequence(form, items[:1]), literal(len(items)))
    return sequence(form, items)


def _dict(items: dict[Any, Node]) -> Node:
    return sequence("dict", (sequence("tuple", (constant_node(key), value)) for key, value in items.items()))


def _result(recorder: Recorder, flat: Any) -> Node:
    items = nested.children(flat)
    if items is None:
        return recorder.node(flat)
    nodes = {key: _result(recorder, value) for key, value in items.items()}
    if isinstance(flat, nested.Record):
        return call("Output", **nodes) if all(map(is_identifier, nodes)) else call("Output", _dict(nodes))
    if isinstance(flat, dict):
        return _dict(nodes)
    if (fields := nested.fields_of(flat)) and all(map(is_identifier, fields)):
        return call("named_tuple", **dict(itertools.zip_longest(fields, nodes.values())))
    return sequence("list" if isinstance(flat, list) else "tuple", nodes.values())
