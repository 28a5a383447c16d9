"""Follows where gradients could flow in a wrapped package, to stop them where the model's `no_grad` blocks do."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from fatwood.torch._export import nested
from fatwood.torch._export.syntax import Node, attribute, call, rewrite, written
from fatwood.torch._export.trace import frames
from fatwood.torch._export.tree import Tree

_APPLY = vars(torch.autograd.Function)["apply"].__func__.__code__


def is_differentiable(obj: object) -> bool:
    return isinstance(obj, torch.Tensor) and (obj.is_floating_point() or obj.is_complex())


def detach(node: Node) -> Node:
    return call(attribute(node, "detach"))


def _running_functions(until: FrameType | None) -> Iterator[tuple[Any, FrameType]]:
    """The autograd functions whose `forward` is running, each with the frame of its `apply`."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame is not until:
        if frame.f_code is _APPLY:
            yield frame.f_locals["cls"], frame
        frame = frame.f_back


class Gradients:
    """Knows which values of one trace depend on a parameter or on a floating-point argument."""

    def __init__(self, tree: Tree, root: FrameType | None) -> None:
        self.tree, self._root = tree, root
        self.are_off = False
        """Whether the running operation is in one of the model's own `no_grad` blocks."""
        self.backwards: dict[str, str] = {}
        """The functions whose own `backward` the source lacks, each with a place that calls it."""
        self.carriers: set[Node] = set()
        self._written: set[StorageWeakRef] = set()

    def read_mode(self) -> None:
        """Torch turns gradients off in an autograd function too, but there the operations stand in for `backward`."""
        self.are_off = not torch.is_grad_enabled()
        for function, frame in _running_functions(self._root) if self.are_off else ():
            self.are_off = False
            is_checkpoint = function.__module__ == "torch.utils.checkpoint"
            if function.backward is not torch.autograd.Function.backward and not is_checkpoint:
                self.backwards.setdefault(function.__name__, frames.users_place(self._root, frame))

    def carries(self, node: Node) -> bool:
        """Whether a gradient could flow back through an expression."""
        if node.form in ("var", "member") and node in self.carriers:
            return True
        if node.form == "member":
            obj = self.tree.objects[node.head]
            return any(True for _ in obj.parameters()) if node.head in self.tree.paths else _is_parameter(obj)
        if node.form == "attribute" and (node.head == "detach" or node.head.startswith("new_")):
            return False
        if node.form == "call" and str(node.parts[0].head).endswith("_like"):
            return False
        return any(map(self.carries, node.parts))

    def follow(self, statement: Node) -> None:
        if statement.form == "assign" and self.carries(statement.parts[1]):
            targets = (var for var in written(statement) if var.annotation not in ("int", "float", "bool"))
            self.carriers.update(var.node for var in targets)

    def stopped(self, node: Node, operands: dict[Node, Any], result: Any, target: Any = None) -> Node:
        """An operation that gives `result` or writes to `target`, with its operands detached if they must be."""
        floats = {key: operand for key, operand in operands.items() if is_differentiable(operand)}
        if self._written:
            self.carriers.update(key for key, operand in floats.items() if _memory(operand) in self._written)
        if not self.are_off:
            if is_differentiable(target) and self.carries(node):
                self._written.add(_memory(target))
            return node
        if not any(map(is_differentiable, nested.tensors([result, target]))) or not self.carries(node):
            return node
        return rewrite(node, lambda part: detach(part) if part in floats and self.carries(part) else part)


def _is_parameter(obj: object) -> bool:
    return isinstance(obj, torch.nn.Parameter)


def _memory(tensor: Any) -> Any:
    return StorageWeakRef(tensor.untyped_storage()) if tensor.layout == torch.strided else None
