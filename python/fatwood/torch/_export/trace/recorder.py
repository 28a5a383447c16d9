"""The record of one run: a tree of module calls, each a list of statements over the values that it saw."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

import fatwood as fw
from fatwood.torch._export import nested, syntax
from fatwood.torch._export.syntax import Node, Var, assign, attribute, binary, call, index, literal, member, sequence
from fatwood.torch._export.trace import frames, numbers
from fatwood.torch._export.trace.gradients import Gradients
from fatwood.torch._export.trace.stand_ins import StandIns
from fatwood.torch._export.tree import Tree

Pins = dict[tuple[int, str, int], set[str]]
"""The values that numbers were pinned to: by module, by place, and by their order at that place in one call."""


class InexpressibleError(Exception):
    """An object has no spelling in exported code."""


@dataclasses.dataclass(eq=False)
class Call:
    """One call of a module."""

    module: Any
    frame: FrameType | None
    signature: tuple[Any, ...] = ()
    """All that the code could learn of its arguments without a guard: structure, constants, dtypes and ranks.

    The module's plain attributes count too, since its caller may have set them.
    """
    result: tuple[Any, ...] = ()
    """The same of its result, and of its arguments afterwards."""
    inputs: dict[nested.Path, Var] = dataclasses.field(default_factory=dict)
    steps: list[Node] = dataclasses.field(default_factory=list)
    places: list[str] = dataclasses.field(default_factory=list)
    """For each step, the line of the model's code."""
    hints: dict[Var, str] = dataclasses.field(default_factory=dict)
    has_effect: bool = False
    """Whether it wrote to a tensor that it did not make."""
    borrowed: dict[int, tuple[Any, Var]] = dataclasses.field(default_factory=dict)
    """The tensors that no traced operation made, but that have a variable here, by their `id`."""
    known: dict[Node, Any] = dataclasses.field(default_factory=dict)
    """The numbers and the guards that are already recorded."""
    pin_counts: Counter[str] = dataclasses.field(default_factory=Counter)
    facts: dict[Var, list[tuple[Callable[[Any, Any], bool], int, bool]]] = dataclasses.field(default_factory=dict)
    """For each integer, its comparisons so far with their outcomes."""


def version(tensor: Any) -> int:
    """A count that grows with each write to a tensor's memory."""
    return 0 if tensor.is_inference() else int(tensor._version)


def _geometry(tensor: Any) -> tuple[Any, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


class Recorder:
    """Knows the variable of each tensor and number, and appends statements to the running call."""

    def __init__(self, tree: Tree, stand_ins: StandIns, root: Call) -> None:
        self.tree, self.stand_ins = tree, stand_ins
        self.stack = [root]
        self.gradients = Gradients(tree, root.frame)
        self.is_open = True
        self.pins: Pins = {}
        self._tensors = WeakIdKeyDictionary()
        self._views: dict[Any, dict[tuple[Any, ...], list[Var]]] = {}
        """The variables by their memory, since `Variable(x)` and the like make a new object that no mode sees."""
        self._constants: list[tuple[Call, int, Any, int]] = []

    @property
    def current(self) -> Call:
        return self.stack[-1]

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Lets torch run unseen. Outside inference mode, the tensors that it makes count their writes."""
        with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.inference_mode(False), torch.no_grad():
            yield

    def add(self, statement: Node) -> None:
        self.gradients.follow(statement)
        self.current.steps.append(statement)
        self.current.places.append(frames.short_place(self.current.frame))

    def add_guard(self, condition: Node) -> None:
        self.add(Node("check", frames.short_place(self.current.frame), (condition,)))

    def guard(self, condition: Node, *, is_pin: bool = False) -> None:
        """Records that what follows holds only if `condition` does."""
        current = self.current
        if condition in current.known:
            return
        current.known[condition] = True
        self.read_names()
        self.add_guard(condition)
        if is_pin:
            self.count_pin(condition)
        if frame := next(frames.model_frames(current.frame), None):
            self.stand_ins.note(frame)

    def count_pin(self, equality: Node) -> None:
        """Notes that the last guard holds a number to one value."""
        current = self.current
        current.pin_counts[place := current.places[-1]] += 1
        self.pins.setdefault((id(current.module), place, current.pin_counts[place]), set()).add(equality.parts[1].head)

    def is_decided(self, number: Any, compare: Callable[[Any, Any], bool], other: object) -> bool:
        """Whether this call's guards settle how an integer compares with another. If not, the caller adds one."""
        if type(other) is not int:
            return False
        facts = self.current.facts.setdefault(number.var, [])
        # Between two neighbouring bounds all integers compare alike, so those at and next to the bounds stand for all.
        bounds = [other, *(bound for _, bound, _ in facts)]
        possible = [bound + step for bound in bounds for step in (-1, 0, 1)]
        outcomes = {compare(value, other) for value in possible if all(f(value, b) == held for f, b, held in facts)}
        facts.append((compare, other, compare(number.value, other)))
        return len(outcomes) == 1

    def new_number(self, value: Any) -> Any:
        return (numbers.Int if type(value) is int else numbers.Float)(self, Var(type(value).__name__), value)

    def number(self, expression: Node, value: Any) -> Any:
        """The traced number that an expression of immutable values gives."""
        known = self.current.known
        if expression not in known:
            self.read_names()
            known[expression] = self.bind(expression, value)
        return known[expression]

    def size(self, tensor: Any, dim: int) -> Any:
        """The size of a dimension. Those of the model's own tensors are constants."""
        node = self.node(tensor)
        size = tensor.shape[dim]
        return self.number(index(attribute(node, "shape"), dim), size) if node.form == "var" else size

    def track(self, tensor: Any, var: Var) -> None:
        self._tensors[tensor] = var
        if tensor.layout == torch.strided and tensor.numel():
            var.traced = var.traced or (str(tensor.dtype), tuple(tensor.shape))
            views = self._views.setdefault(StorageWeakRef(tensor.untyped_storage()), {})
            views.setdefault(_geometry(tensor), []).append(var)

    def bind(self, expression: Node, result: Any, *, has_effect: bool = False) -> Any:
        """Records that `result` is what the expression gives, and returns it with its numbers traced."""
        if isinstance(result, bool):
            self.add(assign((var := Var("bool")).node, expression, has_effect=has_effect))
            self.guard(var.node if result else syntax.negated(var.node))
            return result
        target, result = self._target(result)
        self.add(assign(target, expression, has_effect=has_effect))
        return result

    def _target(self, result: Any) -> tuple[Node, Any]:
        if isinstance(result, torch.Tensor):
            # An operation may return its argument, or a view of it at other sizes. Both need a variable of their own.
            if result in self._tensors or id(result) in self.tree.objects or id(result) in self.current.borrowed:
                result = result.detach()
            self.track(result, var := Var())
            return var.node, result
        if nested.is_number(result):
            number = self.new_number(result)
            return number.var.node, number
        if isinstance(result, tuple | list):
            pairs = [self._target(item) for item in result]
            return sequence("tuple", (target for target, _ in pairs)), nested.like(result, [item for _, item in pairs])
        return syntax.UNUSED, result

    def variable_of(self, obj: Any) -> Var | None:
        if numbers.is_traced(obj):
            return obj.var  # type: ignore[no-any-return]
        if not isinstance(obj, torch.Tensor):
            return None
        return self._tensors.get(obj) or self.current.borrowed.get(id(obj), (None, None))[1]

    def borrow(self, tensor: Any) -> Var:
        """Gives a variable to one of the model's own tensors, or to a constant, so that it can pass between calls."""
        if (var := self.variable_of(tensor)) is None:
            current = self.current
            if id(tensor) in self.tree.objects:
                source = tensor
            elif views := self._views.get(StorageWeakRef(tensor.untyped_storage()), {}).get(_geometry(tensor)):
                # It may stand for any of them, and `x[:512]` is all of `x` only at some sizes.
                var, *others = dict.fromkeys(views)
                for other in others:
                    self.guard(call("fw.equal", var.node, other.node))
                self.track(tensor, var)
                return var
            else:
                source = self.tree.constant(current.module, tensor)
                self._constants.append((current, len(current.steps), tensor, version(tensor)))
            self.add(assign((var := Var()).node, member(source)))
            current.borrowed[id(tensor)] = (tensor, var)
        return var

    def node(self, obj: Any, seen: Callable[[Node, Any], object] = lambda *_: None) -> Node:
        """The expression for an argument. `seen` is called with each variable or member in it, and its value."""
        if isinstance(obj, torch.Tensor) or numbers.is_traced(obj):
            is_member = id(obj) in self.tree.objects and self.variable_of(obj) is None
            node = member(obj) if is_member else self.borrow(obj).node
            seen(node, obj)
            return node
        if isinstance(obj, tuple | list):
            return sequence("list" if isinstance(obj, list) else "tuple", [self.node(item, seen) for item in obj])
        if isinstance(obj, slice):
            return sequence("slice", [self.node(bound, seen) for bound in (obj.start, obj.stop, obj.step)])
        return constant_node(numbers.plain(obj))

    def guard_length(self, expression: Node, items: Any) -> Node:
        """Checks how many items an expression gives, and returns a variable that holds them."""
        self.add(assign((var := Var("tuple", "parts")).node, expression))
        self.guard(binary("==", call("len", var.node), literal(len(items))), is_pin=True)
        return var.node

    def read_names(self) -> None:
        """Notes what the running code calls its tensors and numbers. The outermost function's name wins."""
        current = self.current
        for frame in frames.model_frames(current.frame):
            names: dict[Var, list[str]] = {}
            for key, obj in frame.f_locals.items():
                if (var := self.variable_of(obj)) is not None:
                    names.setdefault(var, []).append(key)
            for var, keys in names.items():
                if current.hints.get(var) not in keys:
                    current.hints[var] = keys[0]

    def close(self) -> None:
        """Ends the trace. A constant that was written to is copied in each call, as if it were made afresh."""
        self.is_open = False
        for owner, position, tensor, before in self._constants:
            if version(tensor) != before:
                target, value = owner.steps[position].parts
                owner.steps[position] = assign(target, call(attribute(value, "clone")))


def constant_node(obj: Any) -> Node:
    """The expression for a plain value or a dtype."""
    if isinstance(obj, torch.dtype) and hasattr(fw, key := str(obj).removeprefix("torch.")):
        return syntax.name(f"fw.{key}")
    if obj is None or obj is Ellipsis or type(obj) in (bool, int, float, str):
        return literal(obj)
    if isinstance(obj, tuple | list):
        return sequence("list" if isinstance(obj, list) else "tuple", map(constant_node, obj))
    raise InexpressibleError(type(obj).__name__)
