"""Drops `+ 0` and `* 1.0`, which only copy, where nothing could tell the copy from the original."""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch

from fatwood.torch._export.syntax import Block, Node, Var, assigned_values, rewrite, variables

_ALLOCATING = {"fw.arange", "fw.cat", "fw.stack", "fw.where", "fw.matmul", "F.linear", "fw.cos", "fw.sin", "cos", "sin"}


def marked(node: Node, operands: dict[Node, Any], result: Any) -> Node:
    """Wraps an operation that keeps its operand's dtype and values in a node of form `copy`, after that operand."""
    if node.form != "binary" or node.head not in ("+", "-", "*", "/") or not isinstance(result, torch.Tensor):
        return node
    if node.head == "+" and result.is_floating_point():
        return node  # It turns -0.0 into 0.0.
    neutral = ("0",) if node.head in "+-" else ("1", "1.0")
    for operand, other in (node.parts, node.parts[::-1])[: 1 + (node.head in "+*")]:
        is_neutral = operand.form == "var" and other.form == "literal" and other.head in neutral
        if is_neutral and operands[operand].dtype == result.dtype and not result.is_complex():
            return Node("copy", None, (operand, node))
    return node


def without_copies(block: Block) -> Block:
    """Unwraps each `copy`, to its operand if that is new memory which nothing else reads."""
    plain = [rewrite(statement, lambda node: node.parts[1] if node.form == "copy" else node) for statement in block]
    mentions = Counter(variables(*plain))
    values = assigned_values(plain)

    def is_spare(var: Var) -> bool:
        if mentions[var] != 2 or (value := values.get(var)) is None:
            return False
        if value.form == "index":
            return value.parts[0].form == "var" and is_spare(value.parts[0].head)
        return value.form == "binary" or (value.form == "call" and value.parts[0].head in _ALLOCATING)

    def unwrap(node: Node) -> Node:
        return node.parts[not is_spare(node.parts[0].head)] if node.form == "copy" else node

    return [rewrite(statement, unwrap) for statement in block]
