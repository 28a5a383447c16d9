"""Lowers an operation that fatwood lacks, through torch's own decompositions."""

from __future__ import annotations

import inspect
import logging
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from fatwood.torch._export.syntax import TRUE, Node, as_int, attribute, binary, call, index, joined, literal
from fatwood.torch._export.trace import numbers, rules
from fatwood.torch._export.trace.recorder import Recorder

_OPERATORS = {
    "Add": "+", "Mul": "*", "Pow": "**", "PowByNatural": "**", "FloorDiv": "//", "CleanDiv": "//", "Mod": "%",
    "PythonMod": "%", "IntTrueDiv": "/", "FloatTrueDiv": "/", "And": "and", "Or": "or",
}  # fmt: skip
_FUNCTIONS = {
    "Max": "max", "Min": "min", "ToFloat": "float", "TruncToInt": "int", "FloorToInt": "math.floor",
    "CeilToInt": "math.ceil", "floor": "math.floor", "ceiling": "math.ceil", "Abs": "abs",
}  # fmt: skip


class Graph(NamedTuple):
    """An operation in terms of others, for sizes that meet some conditions."""

    module: Any
    sizes: dict[Any, tuple[int, int]]
    """For each symbol, the operand and the dimension whose size it is."""
    conditions: list[Any]


def _condition(expression: Any, symbols: dict[Any, Node]) -> Node:
    """A SymPy expression as Python. It raises `KeyError` for a function that has no spelling here."""
    if expression.is_Symbol:
        return symbols[expression]
    if expression.is_Number:
        return literal(int(expression) if expression.is_Integer else float(expression))
    operands = [_condition(argument, symbols) for argument in expression.args]
    if expression.is_Relational:
        return binary(expression.rel_op, *operands)
    kind = type(expression).__name__
    if kind == "Not":
        return Node("unary", "not ", tuple(operands))
    return joined(_OPERATORS[kind], operands) if kind in _OPERATORS else call(_FUNCTIONS[kind], *operands)


def _shape(operand: Any) -> Any:
    """A traced integer enters a graph as the length of a vector."""
    return operand.shape if isinstance(operand, torch.Tensor) else (operand.value,)


@contextmanager
def _quietly() -> Iterator[None]:
    """Torch logs a traceback for an operation that it cannot trace, which export reports in its own words."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _trace(function: Callable[..., Any], operands: list[Any]) -> Graph:
    import sympy
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    environment = ShapeEnv(duck_shape=False)
    mode = FakeTensorMode(shape_env=environment, allow_non_fake_inputs=True)
    fakes, sizes, conditions = [], {}, []
    for position, operand in enumerate(operands):
        blank = torch.empty(_shape(operand), dtype=operand.dtype if isinstance(operand, torch.Tensor) else torch.uint8)
        fakes.append(mode.from_tensor(blank, static_shapes=False))
        for dim, size in enumerate(fakes[-1].shape):
            if isinstance(size, torch.SymInt):
                sizes[size.node.expr] = (position, dim)
            else:  # Torch takes a size of 0 or 1 for a constant.
                sizes[symbol := sympy.Dummy()] = (position, dim)
                conditions.append(sympy.Eq(symbol, size))
    module = make_fx(function, tracing_mode="symbolic")(*fakes)
    module.graph.eliminate_dead_code(lambda node: node.is_impure() and node.target not in rules.NUMBER_RULES)
    # Like `torch.export`, use a graph at a size of 1 too: its guards against that only serve torch's strides.
    guards = [guard.expr for guard in environment.guards]
    conditions += [guard for guard in guards if getattr(guard, "rel_op", None) not in ("!=", ">") or guard.rhs != 1]
    # A length that is an argument may well have a case of its own at 1, as a window's has.
    lengths = [symbol for symbol, (position, _) in sizes.items() if not isinstance(operands[position], torch.Tensor)]
    return Graph(module, sizes, conditions + [symbol > 1 for symbol in lengths if not symbol.is_Dummy])


def _decomposed(function: Any) -> Any:
    """What to trace in a function's place. Tracing a function of Python's or of torch's C++ gives its operators."""
    if not isinstance(function, torch._ops.OpOverload):
        return function
    from torch._decomp import decomposition_table

    return decomposition_table.get(function, function.decompose)


class Lowering:
    """Traces each operation once for each set of dtypes, ranks and constants, while its conditions hold."""

    def __init__(self) -> None:
        self._graphs: dict[tuple[Any, ...], list[Graph]] = {}

    def prepare(self, recorder: Recorder, function: Any, args: Any, kwargs: Any) -> tuple[Graph, list[Any]] | None:
        """The graph for a call and the operands to replay it on, or None. It records the graph's conditions."""
        leaves, structure = tree_flatten((args, kwargs))
        positions = []
        for position, leaf in enumerate(leaves):
            if isinstance(leaf, torch.Tensor) or (
                numbers.is_traced(leaf) and type(leaf.value) is int and leaf.value >= 0
            ):
                positions.append(position)
            elif issubclass(type(leaf), numbers.Number):
                leaves[position] = leaf.pinned()
        operands = [leaves[position] for position in positions]

        def run(*fakes: Any) -> Any:
            filled = list(leaves)
            for position, operand, fake in zip(positions, operands, fakes, strict=True):
                filled[position] = fake if isinstance(operand, torch.Tensor) else fake.shape[0]
            args, kwargs = tree_unflatten(filled, structure)
            return _decomposed(function)(*args, **kwargs)

        kinds = [repr(leaf) if position not in positions else None for position, leaf in enumerate(leaves)]
        ranks = [(getattr(operand, "dtype", int), len(_shape(operand))) for operand in operands]
        graphs = self._graphs.setdefault((function, str(structure), *kinds, *ranks), [])
        graph = next((graph for graph in graphs if self._holds(graph, operands)), None)
        if graph is None:
            try:
                with _quietly():
                    graphs.append(graph := _trace(run, operands))
            except Exception:
                return None
        self._record_conditions(recorder, graph, operands)
        return graph, operands

    @staticmethod
    def _holds(graph: Graph, operands: list[Any]) -> bool:
        values = {symbol: _shape(operands[position])[dim] for symbol, (position, dim) in graph.sizes.items()}
        return all(condition.subs(values) == True for condition in graph.conditions)  # noqa: E712

    @staticmethod
    def _record_conditions(recorder: Recorder, graph: Graph, operands: list[Any]) -> None:
        """Records one guard, even an empty one, so that traces with different graphs part at a guard."""
        symbols, fixed = {}, {}
        for symbol, (position, dim) in graph.sizes.items():
            node = recorder.node(operands[position])
            if node.form == "member":
                fixed[symbol] = _shape(operands[position])[dim]
            else:
                is_tensor = isinstance(operands[position], torch.Tensor)
                symbols[symbol] = index(attribute(node, "shape"), dim) if is_tensor else node
        terms = []
        for condition in (condition.subs(fixed) for condition in graph.conditions):
            try:
                terms += [_condition(condition, symbols)] if condition.free_symbols else []
            except KeyError:
                for symbol, (position, dim) in graph.sizes.items():
                    if symbol in condition.free_symbols:
                        terms.append(binary("==", symbols[symbol], literal(_shape(operands[position])[dim])))
        recorder.add_guard(joined("and", dict.fromkeys(terms)) if terms else TRUE)
        for term in terms:
            if term.head == "==" and (as_int(term.parts[1]) or 0) > 1 and term.parts[0] in symbols.values():
                recorder.count_pin(term)


def python_body(function: Any) -> Callable[..., Any] | None:
    """A copy of one of torch's Python functions that runs its own code, where the original would ask the tracer."""
    if not inspect.isfunction(function) or "handle_torch_function" not in function.__code__.co_names:
        return None
    probes = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")
    if not set(probes) & set(function.__code__.co_names) & set(function.__globals__):
        return None
    namespace = function.__globals__ | dict.fromkeys(probes, lambda *_: False)
    body = types.FunctionType(function.__code__, namespace, None, function.__defaults__, function.__closure__)
    body.__kwdefaults__ = function.__kwdefaults__
    return body


def replay(graph: Graph, operands: list[Any], operate: Callable[[Any, Any, Any], Any]) -> Any:
    """Runs a graph, with `operate(operator, args, kwargs)` for each of its operators."""

    class Interpreter(torch.fx.Interpreter):
        def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
            if isinstance(target, torch._ops.OpOverload):
                args = [list(arg) if isinstance(arg, list) else arg for arg in args]
                return operate(target, tuple(args), dict(kwargs))
            return rules.NUMBER_RULES.get(target, target)(*args, **kwargs)

    interpreter = Interpreter(graph.module)
    interpreter.extra_traceback = False
    return interpreter.run(*operands)
