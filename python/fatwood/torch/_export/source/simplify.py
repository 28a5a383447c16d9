"""Puts values that need no variable where they are used."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from fatwood.torch._export import printer
from fatwood.torch._export.syntax import (
    SELF,
    Block,
    Node,
    Var,
    as_int,
    call,
    descendants,
    index,
    name,
    read,
    rewrite,
    substitute,
    variables,
    written,
)

_LONGEST_LINE = printer.WIDTH - 2 * len(printer.INDENT) - 4


def is_member(node: Node) -> bool:
    """Whether it is a module or a tensor that `self` holds."""
    while node.form in ("attribute", "index") or (node.form == "call" and node.parts[0] == name("getattr")):
        node = node.parts[node.form == "call"]
    return node == SELF


def _item_of(node: Node) -> tuple[Var, tuple[int, ...]] | None:
    """The variable and the indices of `var[0][1]`."""
    indices: list[int] = []
    while node.form == "index" and (position := as_int(node.parts[1])) is not None:
        node = node.parts[0]
        indices.insert(0, position)
    return (node.head, tuple(indices)) if node.form == "var" else None


def _is_free(target: Var, value: Node) -> bool:
    """Whether a value is as cheap and as clear as its variable, and the same wherever it is evaluated."""
    if value.form == "index" and value.parts[0].form == "attribute" and value.parts[0].head == "shape":
        return target.hint is None and value.parts[0].parts[0].form == "var"
    if found := _item_of(value):
        return not found[1] or found[1][:-1] in found[0].sequences
    return value.form == "attribute" and value.parts[0] == SELF


def with_bodies(statement: Node, change: Callable[[Block], Block]) -> Node:
    """Applies `change` to each block that a statement holds."""
    if statement.form == "if":
        return statement._replace(parts=tuple(with_bodies(arm, change) for arm in statement.parts))
    if start := {"arm": 1, "for": 2}.get(statement.form):
        return statement._replace(parts=(*statement.parts[:start], *change(list(statement.parts[start:]))))
    return statement


def propagate(block: Block) -> Block:
    """Replaces the variables that only rename another, a member, a size, or an item of a list."""
    values: dict[Var, Node] = {}
    kept = []
    for statement in block:
        statement = substitute(statement, values)
        if statement.form == "assign" and statement.parts[0].form == "var":
            target, value = statement.parts[0].head, statement.parts[1]
            if _is_free(target, value):
                values[target] = value
                if value.form == "var":
                    value.head.hint = value.head.hint or target.hint
                continue
        kept.append(with_bodies(statement, propagate))
    return kept


def reuse_sequences(node: Node) -> Node:
    """`[pair[0], pair[1]]` is `pair`."""

    def reuse(node: Node) -> Node:
        if (
            node.form not in ("list", "tuple")
            or not node.parts
            or not (found := _item_of(node.parts[0]))
            or not found[1]
        ):
            return node
        form, length = found[0].sequences.get(found[1][:-1], (None, 0))
        whole = node.parts[0].parts[0]
        if node.parts != tuple(index(whole, position) for position in range(length)):
            return node
        return whole if form == node.form else call(node.form, whole)

    return rewrite(node, reuse)


def inline(block: Block) -> Block:
    """Moves each nameless value that is used once into its use, unless a write lies between or the line gets long."""
    statements = [node for node in descendants(*block) if node.form in ("assign", "for")]
    assignments = Counter(var for statement in statements for var in written(statement))
    uses = Counter(variables(*block)) - assignments
    return _inline(block, uses, assignments)


def _fits(line: Node) -> bool:
    place = 16 if line.form == "check" else 0
    return sum(len(printer.text(part)) for part in line.parts) + place <= _LONGEST_LINE


def _target(statement: Node | None) -> Var | None:
    """The one variable that a statement assigns."""
    is_plain = statement is not None and statement.form == "assign" and statement.parts[0].form == "var"
    return statement.parts[0].head if statement and is_plain else None


def _inline(block: Block, uses: Counter[Var], assignments: Counter[Var]) -> Block:
    kept: list[Node | None] = []
    movable: dict[Var, int] = {}
    for statement in block:
        statement = with_bodies(statement, lambda body: _inline(body, uses, assignments))
        # Of a branch, only the first condition is always evaluated.
        line = Node("do", None, statement.parts[0].parts[:1]) if statement.form == "if" else statement
        for var in read(line) if line.form != "for" else ():
            if var in movable and (source := kept[movable[var]]) is not None:
                if _fits(longer := substitute(line, {var: source.parts[1]})):
                    line, kept[movable[var]] = longer, None
                elif (target := _target(line)) and read(line)[0] is var:
                    var.suggestion = target.hint  # It is the first step toward that value.
        last = kept[-1] if kept else None
        if line.form == "return" and last and _target(last) and last.parts[0] == line.parts[0]:
            line, kept[-1] = line._replace(parts=last.parts[1:]), None
        if statement.form == "if":
            first, *others = statement.parts
            line = statement._replace(parts=(first._replace(parts=line.parts + first.parts[1:]), *others))
        is_pure = line.form == "check" or (line.form == "assign" and not line.head)
        if not is_pure or any(assignments[var] > 1 for var in written(line)):
            movable.clear()
        elif (target := _target(line)) and uses[target] == 1 and target.hint is None:
            movable[target] = len(kept)
        kept.append(line)
    return [statement for statement in kept if statement is not None]
