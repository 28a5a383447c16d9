"""Finds how fatwood spells a call of torch's, by trying the likely spellings on the call's own values."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

import fatwood as fw
from fatwood.torch._export import nested, printer
from fatwood.torch._export.syntax import TRUE, Node, attribute, binary, call, index, name, rewrite
from fatwood.torch._export.trace import numbers

_NAMESPACES = {"fw": torch, "fw.special": torch.special, "fw.linalg": torch.linalg, "fw.fft": torch.fft}
_NAMESPACES["F"] = torch.nn.functional
_PUBLIC_NAMES = {
    id(function): (prefix, key)
    for prefix, namespace in _NAMESPACES.items()
    for key, function in vars(namespace).items()
    if callable(function) and (getattr(function, "__name__", key) == key or prefix != "fw")
}

_OPERATORS = numbers.ARITHMETIC | numbers.COMPARISONS | {"div": "/", "matmul": "@"}
_OPERATORS |= {"floor_divide": "//", "remainder": "%"}
_UNARY = {"neg": "-", "invert": "~"}
_TAKE_SIZES = ("reshape", "expand", "permute", "repeat")
_NO_MEANING = ("device", "layout", "memory_format", "non_blocking", "pin_memory", "requires_grad", "_stacklevel")
_DEFAULTS = {"dropout_p": 0.0, "is_causal": False, "enable_gqa": False, "keepdim": False}


class Operation(NamedTuple):
    """A function of torch's, as its namespace in exported code and its name."""

    namespace: str
    """Or "method", "attribute", "aten" or another library of operators."""
    name: str

    @classmethod
    def of(cls, function: Any) -> Operation:
        if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            packet = getattr(function, "overloadpacket", function)
            return cls(*packet._qualified_op_name.split("::"))
        if function.__name__ in ("__get__", "__set__"):
            descriptor = function.__self__
            return cls("attribute", getattr(descriptor, "fget", descriptor).__name__)
        if getattr(function, "__qualname__", "").startswith(("TensorBase.", "Tensor.")):
            return cls("method", function.__name__)
        return cls(*_PUBLIC_NAMES.get(id(function), ("fw", function.__name__)))

    @property
    def label(self) -> str:
        """Its name in torch, for a message."""
        prefixes = {"method": "Tensor", "attribute": "Tensor", "F": "torch.nn.functional"}
        is_ours = self.namespace.partition(".")[0] == "fw"
        other = self.namespace.replace("fw", "torch") if is_ours else f"torch.ops.{self.namespace}"
        return f"{prefixes.get(self.namespace, other)}.{self.name}"

    def writes_first_argument(self, kwargs: dict[str, Any]) -> bool:
        if self.name.startswith("__"):
            return self.name == "__setitem__" or (self.name[2] == "i" and self.name[3:-2] in _OPERATORS)
        return self.name.endswith("_") or bool(kwargs.get("inplace"))


def significant(function: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The keywords that say something: torch's Python functions pass on all their defaults."""
    defaults: dict[str, Any] = _DEFAULTS
    if inspect.isfunction(function):
        parameters = inspect.signature(function, follow_wrapped=False).parameters
        defaults = {key: parameter.default for key, parameter in parameters.items()}

    def is_default(key: str, value: object) -> bool:
        default = defaults.get(key)
        return type(value) is type(default) and value == default

    return {key: value for key, value in kwargs.items() if key not in _NO_MEANING and not is_default(key, value)}


def candidates(operation: Operation, args: list[Node], kwargs: dict[str, Node]) -> Iterator[tuple[Node, bool]]:
    """Each spelling to try, and whether it is torch's own. Any other may mean something else in fatwood."""
    namespace, key = operation
    is_method = namespace == "method"
    if namespace == "attribute":
        yield attribute(args[0], key), True
        return
    if key == "__getitem__":
        yield index(args[0], args[1]), True
    elif key == "__setitem__":
        yield Node("store", None, (index(args[0], args[1]), args[2])), True
    elif (is_method or namespace == "aten") and not kwargs and (operator := _as_operator(key, args)):
        yield operator, is_method
    if key in _TAKE_SIZES and len(args) == 2 and args[1].form in ("tuple", "list") and len(args[1].parts) > 1:
        yield call(attribute(args[0], key), *args[1].parts, **kwargs), True
    if key.startswith("__"):
        key = key.strip("_")
        key = {"iand": "bitwise_and_", "ior": "bitwise_or_", "ixor": "bitwise_xor_"}.get(key, key)
    if key.endswith("d_with_indices"):
        yield call(f"F.{key.removesuffix('_with_indices')}", *args, **kwargs | {"return_indices": TRUE}), False
    key = key.removeprefix("special_")
    is_own = is_method or namespace in _NAMESPACES
    for prefix in dict.fromkeys([namespace] * is_own + ["fw", "method", "F"]):
        if prefix != "method":
            yield call(f"{prefix}.{key}", *args, **kwargs), prefix == namespace
        elif args and args[0].form in ("var", "member"):
            yield call(attribute(args[0], key), *args[1:], **kwargs), is_method
    if key.startswith("linalg_"):
        yield call(f"fw.linalg.{key.removeprefix('linalg_')}", *args, **kwargs), False


def _as_operator(key: str, args: list[Node]) -> Node | None:
    bare = key.strip("_") if key.startswith("__") else key
    if len(args) == 1 and bare in _UNARY:
        return Node("unary", _UNARY[bare], (args[0],))
    if len(args) == 2 and bare in _OPERATORS:
        return binary(_OPERATORS[bare], *args)
    if len(args) == 2 and key.startswith("__r") and bare[1:] in _OPERATORS:
        return binary(_OPERATORS[bare[1:]], args[1], args[0])
    return None


def to_fatwood(obj: Any) -> Any:
    return fw.from_dlpack(obj.detach()) if isinstance(obj, torch.Tensor) else numbers.plain(obj)


def _agree(found: Any, expected: Any, compare_values: bool) -> bool:
    if isinstance(expected, tuple | list):
        pairs = zip(found, expected, strict=True)
        return isinstance(found, tuple | list) and all(_agree(*pair, compare_values) for pair in pairs)
    if not isinstance(expected, torch.Tensor):
        return type(found) is type(expected)
    found = found.torch()
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return False
    return not compare_values or torch.allclose(found.double(), expected.double(), 1e-2, 1e-3, equal_nan=True)


class Trials:
    """Runs spellings in fatwood, once for each text and each set of dtypes and ranks."""

    def __init__(self) -> None:
        self._problems: dict[tuple[Any, ...], str | None] = {}

    def problem(
        self, node: Node, values: dict[Node, Any], expected: Any, *, is_own: bool, written: Any = None, key: Any = None
    ) -> str | None:
        """Why a spelling does not give `expected` from `values`, or None. `written` is the tensor that it writes to.

        The values of torch's own spelling are not compared: they may be unset, or ties in another order. The check of
        the whole package does that.
        """
        names = {leaf: name(f"_{position}") for position, leaf in enumerate(values)}
        renamed = rewrite(node, lambda part: names.get(part, part) if part.form in ("var", "member") else part)
        source = " = ".join(map(printer.text, renamed.parts)) if node.form == "store" else printer.text(renamed)
        kinds = [(obj.dtype, obj.ndim) if isinstance(obj, torch.Tensor) else type(obj) for obj in values.values()]
        key = (key, source, *kinds)
        if key not in self._problems:
            scope = {"fw": fw, "F": fw.nn.functional, "math": math}
            try:
                for leaf, obj in values.items():
                    scope[names[leaf].head] = to_fatwood(obj.clone() if obj is written else obj)
                # The source is our own printing of the call that the user's model has just made.
                exec(source if node.form == "store" else f"result = {source}", scope)
                agrees = _agree(scope.get("result"), expected, not is_own)
                self._problems[key] = None if agrees else "fatwood's result differs from torch's"
            except Exception as error:
                is_absent = isinstance(error, AttributeError)
                self._problems[key] = "" if is_absent else str(error)
        return self._problems[key]


def concrete(obj: Any, written: Any = None) -> Any:
    """Arguments for torch itself: with plain numbers, and a copy in place of the tensor `written`."""
    if isinstance(obj, torch.Tensor):
        return obj.clone() if obj is written else obj
    if isinstance(obj, slice):
        return slice(*concrete((obj.start, obj.stop, obj.step)))
    if isinstance(obj, tuple | list):
        return nested.like(obj, [concrete(item, written) for item in obj])
    if isinstance(obj, dict):
        return {key: concrete(value, written) for key, value in obj.items()}
    return obj.value if issubclass(type(obj), numbers.Number) else obj
