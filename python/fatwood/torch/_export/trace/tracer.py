"""Runs one call of a model, and records the calls of its modules."""

from __future__ import annotations

import enum
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch

from fatwood._store import warn_caller
from fatwood.torch._export import layers, nested
from fatwood.torch._export.syntax import Node, Var, assign, call, member
from fatwood.torch._export.trace import gradients, numbers
from fatwood.torch._export.trace.backstop import OUTSIDE_PYTHON, Backstop
from fatwood.torch._export.trace.lowering import Lowering
from fatwood.torch._export.trace.operations import Operations
from fatwood.torch._export.trace.recorder import Call, InexpressibleError, Pins, Recorder, version
from fatwood.torch._export.trace.spelling import Trials, concrete
from fatwood.torch._export.trace.stand_ins import StandIns
from fatwood.torch._export.tree import Tree

_ONE_AT_A_TIME = threading.Lock()  # A trace replaces attributes of torch's.


class Trace(NamedTuple):
    root: Call
    pins: Pins


def ports(values: dict[nested.Path, Var]) -> Node:
    return Node("ports", tuple(values), tuple(var.node for var in values.values()))


class Tracer:
    """Traces calls of one model. What it learns in one trace, it keeps for the next."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.layers = {id(module): layer for module in tree.root.modules() if (layer := layers.find(tree, module))}
        """The modules that are exported as fatwood's layers. One leaves if a call of it does not work there."""
        self._stand_ins, self._trials, self._lowering = StandIns(), Trials(), Lowering()
        self._backwards: dict[str, str] = {}

    @property
    def progress(self) -> tuple[int, int]:
        """It changes when the tracer learns something that outdates the traces so far."""
        return len(self.layers), len(self._stand_ins)

    def trace(self, run: Callable[[Recorder, Callable[..., Any]], None]) -> Trace:
        """Calls `run(recorder, traced)`, where `traced(function, *args, **kwargs)` calls the model's code."""
        root = Call(self.tree.root, sys._getframe())
        recorder = Recorder(self.tree, self._stand_ins, root)
        operations = Operations(recorder, self._trials, self._lowering)

        def traced(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            floats = filter(gradients.is_differentiable, nested.tensors((args, kwargs)))
            recorder.gradients.carriers.update(var.node for var in map(recorder.variable_of, floats) if var)
            # Gradients are on only to show where the model turns them off: each operation runs without them.
            with torch.enable_grad(), self._patches(operations), self._stand_ins.installed():  # noqa: SIM117
                with Backstop(operations), operations:
                    return function(*args, **kwargs)

        try:
            with _ONE_AT_A_TIME:
                run(recorder, traced)
        finally:
            recorder.close()
        self._backwards = recorder.gradients.backwards | self._backwards
        return Trace(root, recorder.pins)

    def warn_of_backwards(self) -> None:
        for function, place in self._backwards.items():
            warn_caller(
                f"the package lacks the backward of {function}, which is called at {place}. Its results are right, but "
                "fine-tuning it would differentiate the forward code; write that gradient into model.py with detach()"
            )

    @contextmanager
    def _patches(self, operations: Operations) -> Iterator[None]:
        recorder, thread = operations.recorder, threading.get_ident()
        call_module, call_script = torch.nn.Module.__call__, torch.jit.ScriptFunction.__call__

        def is_ours() -> bool:
            return threading.get_ident() == thread and torch._C._is_torch_function_mode_enabled()

        def on_module(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not is_ours() or id(module) not in self.tree.objects or module is recorder.current.module:
                return call_module(module, *args, **kwargs)
            recorder.gradients.read_mode()
            if id(module) in self.layers:
                with operations.guarding_errors(args, kwargs), recorder.paused():
                    result = self._call_layer(recorder, call_module, module, args, kwargs)
                if result is not NotImplemented:
                    return result
                del self.layers[id(module)]
            return self._call_module(recorder, call_module, module, args, kwargs)

        def on_script(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not is_ours():
                return call_script(function, *args, **kwargs)
            if original := getattr(function, "_torchdynamo_inline", None):
                return original(*args, **kwargs)
            operations.refuse(OUTSIDE_PYTHON)
            with recorder.paused():
                return call_script(function, *concrete(args), **concrete(kwargs))

        with ExitStack() as stack:
            stack.enter_context(mock.patch.object(torch.nn.Module, "__call__", on_module))
            stack.enter_context(mock.patch.object(torch.jit.ScriptFunction, "__call__", on_script))
            stack.enter_context(mock.patch.object(torch, "cond", _cond))
            # Libraries ask these before shortcuts that look at a tensor's values, such as dropping a mask of all ones.
            for probe in ("is_compiling", "is_exporting"):
                stack.enter_context(mock.patch.object(torch.compiler, probe, is_ours, create=True))
            yield

    def _call_layer(self, recorder: Recorder, run: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
        layer = self.layers[id(module)]
        recorder.read_names()
        values: dict[Node, Any] = {member(module): layer.twin}
        try:
            nodes = [recorder.node(arg, values.__setitem__) for arg in args]
            keywords = {key: recorder.node(value, values.__setitem__) for key, value in kwargs.items()}
        except InexpressibleError:
            return NotImplemented
        if any(nested.fields_of(arg) for arg in (*args, *kwargs.values())):
            return NotImplemented
        node = call(member(module), *nodes, **keywords)
        written = nested.tensors((args, kwargs))[0] if getattr(module, "inplace", False) else None
        result = run(module, *concrete(args, written), **concrete(kwargs, written))
        if (
            self._trials.problem(node, values, result, is_own=False, written=written, key=layer.construction)
            is not None
        ):
            return NotImplemented
        if written is not None:
            result = run(module, *args, **kwargs)
        node = recorder.gradients.stopped(node, values, result, written)
        result = recorder.bind(node, result, has_effect=written is not None)
        if recorder.gradients.are_off and recorder.gradients.carries(node):  # Through the layer's parameters.
            for tensor in filter(gradients.is_differentiable, nested.tensors(result)):
                recorder.add(assign((var := Var()).node, gradients.detach(recorder.node(tensor))))
                recorder.track(tensor, var)
        return result

    def _call_module(self, recorder: Recorder, run: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
        with recorder.paused():
            recorder.read_names()
            caller, callee = recorder.current, Call(module, sys._getframe())
            arguments = _by_name(module, args, kwargs)
            callee.signature, callee.inputs = _describe(recorder, arguments, {})
            callee.signature += (*_settings(vars(module).items()), recorder.gradients.are_off)
            given = nested.tensors(arguments)
            callee.borrowed = {
                id(tensor): caller.borrowed[id(tensor)] for tensor in given if id(tensor) in caller.borrowed
            }
            held = [*given, *self._state_of(module)]
            versions = [version(tensor) for tensor in held]
        recorder.stack.append(callee)
        try:
            result = run(module, *args, **kwargs)
            with recorder.paused():
                result = _distinct(recorder, result, set(callee.inputs.values()))
                known = {var: path for path, var in callee.inputs.items()}
                callee.result, outputs = _describe(recorder, {"return": result, **arguments}, known)
                callee.result += _settings(vars(module).items())
                callee.has_effect |= versions != [version(tensor) for tensor in held]
                recorder.add(Node("return", None, (ports(outputs),)))
                returned = set(outputs.values())
                caller.borrowed |= {key: pair for key, pair in callee.borrowed.items() if pair[1] in returned}
        except BaseException:
            # The caller may catch this and go on, with what was recorded so far as its own.
            caller.steps += callee.steps
            caller.places += callee.places
            raise
        finally:
            recorder.stack.pop()
            callee.frame, callee.borrowed, callee.known = None, {}, {}
        recorder.add(Node("invoke", callee, (ports(callee.inputs), ports(outputs))))
        return result

    def _state_of(self, module: Any) -> list[Any]:
        held = map(self.tree.objects.__getitem__, self.tree.routes(module))
        return [obj for obj in held if isinstance(obj, torch.Tensor)]


def _cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Any = ()) -> Any:
    """`torch.cond` as the plain branch that it stands for."""
    return (true_fn if pred else false_fn)(*operands)


def _by_name(module: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments by the names of `forward`'s parameters, in their order."""
    try:
        parameters = inspect.signature(module.forward).parameters
    except (TypeError, ValueError):
        parameters = {}  # type: ignore[assignment]
    names = [key for key, parameter in parameters.items() if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    names += [f"arg_{position}" for position in range(len(names), len(args))]
    given = dict(zip(names, args, strict=False)) | kwargs
    return {key: given[key] for key in dict.fromkeys([*names, *given]) if key in given}


def _describe(
    recorder: Recorder, obj: object, known: dict[Var, nested.Path]
) -> tuple[tuple[Any, ...], dict[nested.Path, Var]]:
    """What is fixed about nested values, and the variables in them that are not `known`, by path."""
    facts, found = [], {}
    for path, leaf in nested.walk(obj):
        fact: object = type(leaf)
        if isinstance(leaf, torch.Tensor) or numbers.is_traced(leaf):
            var = recorder.borrow(leaf)
            if var not in known:
                known[var], found[path] = path, var
            fact = (known[var], path in found, (leaf.dtype, leaf.ndim) if isinstance(leaf, torch.Tensor) else fact)
        elif leaf is None or isinstance(leaf, int | float | str | enum.Enum | torch.dtype | slice):
            fact = repr(leaf)
        elif isinstance(leaf, torch.nn.Module):
            fact = id(leaf)
        elif isinstance(leaf, np.ndarray | np.generic):
            fact = leaf.dtype, leaf.shape, leaf.tobytes()
        elif callable(leaf):
            fact = _function(leaf)
        facts.append((path, fact))
    return tuple(facts), found


def _settings(items: Iterable[tuple[Any, Any]]) -> tuple[Any, ...]:
    """The plain values among attributes or variables. Code may read them, or leave them to be read, with no guard."""
    return tuple((key, repr(value)) for key, value in items if type(value) in (bool, int, float, str))


def _function(function: Any) -> object:
    """What tells one function from another."""
    if isinstance(function, functools.partial):
        return _function(function.func), _settings([*enumerate(function.args), *function.keywords.items()])
    held = []
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The variable has no value yet.
            held.append(cell.cell_contents)
    return getattr(function, "__code__", getattr(function, "__name__", type(function))), _settings(enumerate(held))


def _distinct(recorder: Recorder, result: Any, inputs: set[Var]) -> Any:
    """Makes an input that is returned as it is an output, since another path may return something else there."""
    if type(result) is tuple:
        return tuple(_distinct(recorder, item, inputs) for item in result)
    if isinstance(result, torch.Tensor) and recorder.variable_of(result) in inputs:
        recorder.add(assign((var := Var()).node, recorder.node(result)))
        recorder.track(result := result.detach(), var)
    return result
