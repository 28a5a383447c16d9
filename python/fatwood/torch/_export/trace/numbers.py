"""Numbers that record what is done with them: sizes, and the values that `item()` gives.

They derive from torch's symbolic numbers, which torch takes wherever it takes a number, and pass for `int` and `float`
in `isinstance`. A comparison records a guard. So does any use that needs the plain value, which pins the number to it.
"""

from __future__ import annotations

import math
import operator
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from fatwood.torch._export.syntax import Node, Var, binary, call, literal, negated

if TYPE_CHECKING:
    from fatwood.torch._export.trace.recorder import Recorder

ARITHMETIC = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "and": "&",
    "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>",
}  # fmt: skip
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_NEUTRAL = {"+": 0, "-": 0, "*": 1, "//": 1}


class Number:
    """The part that traced integers and floats share."""

    def __init__(self, recorder: Recorder, var: Var, value: Any) -> None:
        self.recorder, self.var, self.value = recorder, var, value

    def pinned(self) -> Any:
        """The plain value, which the exported code then checks for."""
        if is_traced(self):
            self.recorder.guard(binary("==", self.var.node, literal(self.value)), is_pin=True)
        return self.value

    @property
    def node(self) -> Any:
        """What torch's C++ reads, in the few functions that cannot be intercepted."""
        value = self.pinned()
        answers = dict.fromkeys(("guard_int", "guard_float", "int_", "maybe_as_int", "constant_int"), value)
        answers |= {"is_int": type(value) is int, "is_float": type(value) is float, "is_nested_int": False}
        answers |= {"is_constant": True, "is_symbolic": False, "has_hint": True}
        return types.SimpleNamespace(**{key: lambda *_, answer=answer: answer for key, answer in answers.items()})

    def __int__(self) -> int:
        return int(self.pinned())

    def __float__(self) -> float:
        return float(self.pinned())

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __bool__(self: Any) -> bool:
        return bool(self != 0)

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.array(self.pinned(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and ufunc in _UFUNCS and _are_numbers(*inputs):
            return _UFUNCS[ufunc](*(item if is_traced(item) else plain(item) for item in inputs))
        return getattr(ufunc, method)(*(item.pinned() if is_traced(item) else plain(item) for item in inputs), **kwargs)

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __copy__(self) -> Number:
        return self

    def __deepcopy__(self, memo: object) -> Number:
        return self

    def __pos__(self) -> Number:
        return self

    def __neg__(self) -> Any:
        return _computed(operator.neg, lambda value: Node("unary", "-", (value,)), self)

    def __divmod__(self: Any, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> Any:
        return other // self, other % self

    def is_integer(self: Any) -> bool:
        return bool(self % 1 == 0)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.value, name):
            raise AttributeError(name)
        return getattr(self.pinned(), name)


class Int(Number, torch.SymInt):
    __class__ = int  # type: ignore[assignment]

    def __index__(self) -> int:
        return int(self)

    def bit_length(self) -> int:
        return int(self).bit_length()


class Float(Number, torch.SymFloat):
    __class__ = float  # type: ignore[assignment]


def is_traced(obj: object) -> bool:
    """A number that outlives its trace, say in a cache, is a plain one from then on."""
    return issubclass(type(obj), Number) and obj.recorder.is_open  # type: ignore[attr-defined]


def plain(obj: Any) -> Any:
    """The value of a traced number or of one of NumPy's, with no guard. Anything else is itself."""
    return obj.value if issubclass(type(obj), Number) else obj.item() if isinstance(obj, np.generic) else obj


def _node(number: Any) -> Node:
    return number.var.node if is_traced(number) else literal(plain(number))


def _are_numbers(*operands: object) -> bool:
    return all(type(plain(operand)) in (int, float, bool) for operand in operands)


def _computed(function: Callable[..., Any], spell: Callable[..., Node], *operands: Any) -> Any:
    try:
        value = function(*map(plain, operands))
    except (ArithmeticError, ValueError):  # The model may catch it, and go on along a path for these values.
        for operand in filter(is_traced, operands):
            operand.pinned()
        raise
    traced = next(filter(is_traced, operands), None)
    return value if traced is None else traced.recorder.number(spell(*map(_node, operands)), value)


def traced_function(function: Callable[..., Any], spelling: str) -> Callable[..., Any]:
    """A function of numbers that records its call, where the original would pin its arguments."""

    def traced(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not any(map(is_traced, args)) or not _are_numbers(*args):
            return function(*args, **kwargs)
        if function in (max, min) and len({type(plain(arg)) for arg in args}) > 1:
            return function(*args)  # The winner decides the type, which later code relies on. So this is a branch.
        return _computed(function, lambda *nodes: call(spelling, *nodes), *args)

    return traced


def _arithmetic(method: str, is_reflected: bool) -> Callable[[Number, Any], Any]:
    symbol, function = ARITHMETIC[method], getattr(operator, f"__{method}__")

    def apply(self: Number, other: Any) -> Any:
        left, right = (other, self) if is_reflected else (self, other)
        if not _are_numbers(other):
            return NotImplemented
        if other is self and symbol == "-" and type(self.value) is int:
            return 0
        is_int = type(other) is int and type(self.value) is int
        if is_int and other == _NEUTRAL.get(symbol) and (not is_reflected or symbol in ("+", "*")):
            return self
        if symbol == "**" and type(plain(left)) is not float and type(plain(right)) is int:
            operator.ge(right, 0)  # A guard, since a negative power of an integer is a float.
        return _computed(function, lambda *nodes: binary(symbol, *nodes), left, right)

    return apply


def _comparison(method: str) -> Callable[[Number, Any], Any]:
    function = getattr(operator, method)

    def compare(self: Number, other: Any) -> Any:
        if not _are_numbers(other):
            return NotImplemented
        holds = function(self.value, plain(other))
        is_int = type(self.value) is int and type(plain(other)) is not float
        if is_traced(self) and not (is_int and (other is self or self.recorder.is_decided(self, function, other))):
            condition = binary(COMPARISONS[method], self.var.node, _node(other))
            if not is_int and method not in ("eq", "ne"):
                condition = call("bool", condition)  # With a NaN, the opposite of `<` is not `>=`.
            self.recorder.guard(condition if holds else negated(condition))
        elif is_traced(other) and other is not self:
            other.pinned()
        return holds

    return compare


def _rounding(function: Callable[..., Any], spelling: str) -> Callable[..., Any]:
    def apply(self: Number, *digits: Any) -> Any:
        if type(self.value) is int and not digits:
            return self
        return _computed(function, lambda *nodes: call(spelling, *nodes), self, *digits)

    return apply


_UFUNCS: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.sqrt: traced_function(math.sqrt, "math.sqrt"),
    np.ceil: lambda number: math.ceil(number) * 1.0,
    np.floor: lambda number: math.floor(number) * 1.0,
}

for _method in ARITHMETIC:
    setattr(Number, f"__{_method}__", _arithmetic(_method, False))
    setattr(Number, f"__r{_method}__", _arithmetic(_method, True))
for _method in COMPARISONS:
    setattr(Number, f"__{_method}__", _comparison(_method))
for _method in ("floor", "ceil", "trunc"):
    setattr(Number, f"__{_method}__", _rounding(getattr(math, _method), f"math.{_method}"))
Number.__round__ = _rounding(round, "round")  # type: ignore[attr-defined]
Number.__abs__ = lambda self: _computed(abs, lambda node: call("abs", node), self)  # type: ignore[attr-defined]
