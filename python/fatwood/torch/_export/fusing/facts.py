"""What a rewrite must know of a statement or a value."""

from __future__ import annotations

from fatwood.torch._export.syntax import TENSOR, Node, name


def is_tensor(node: Node) -> bool:
    return node.form == "var" and node.head.annotation == TENSOR


def traced_dtype(node: Node) -> str | None:
    return node.head.traced[0] if is_tensor(node) and node.head.traced else None


def traced_shape(node: Node) -> tuple[int, ...]:
    """A variable's shape in one trace, or no sizes if that is unknown."""
    return node.head.traced[1] if is_tensor(node) and node.head.traced else ()


def is_pure(statement: Node) -> bool:
    """Whether a statement, with all in its branches, writes to no tensor that was there before it."""
    if statement.form == "if":
        return all(is_pure(part) for arm in statement.parts for part in arm.parts[1:])
    if statement.form == "invoke":
        return not any(call.has_effect for call in statement.head.calls)
    if statement.form == "assign":
        # The check of an argument has an effect, though not on a tensor.
        return not statement.head or statement.parts[1].parts[:1] == (name("expect"),)
    return statement.form in ("check", "return")
