"""Names variables as the model's code does. A name is used again as soon as its last holder is dead."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection

from fatwood.torch._export.source.simplify import with_bodies
from fatwood.torch._export.syntax import (
    NONE,
    Block,
    Node,
    Var,
    as_int,
    assign,
    index,
    is_identifier,
    literal,
    name,
    read,
    sequence,
    substitute,
    unique,
    variables,
    written,
)

RESERVED = frozenset(
    "self fw nn F math check expect matches named_tuple Output TensorOf abs bool enumerate float getattr int len list "
    "max min range round setattr super tuple l I O".split()
)
_BY_OPERATOR = {"+": "total", "-": "difference", "*": "product", "@": "product", "/": "ratio"}
_AUGMENTED = {"add_": "+", "sub_": "-", "mul_": "*", "div_": "/", "__iadd__": "+", "__imul__": "*"}


def identifier(text: str, fallback: str) -> str:
    """The nearest thing to `text` that can name a variable or a class."""
    text = re.sub(r"[^0-9A-Za-z]+", "_", text).strip("_")
    if not text or text[0].isdigit():
        return fallback
    return text if is_identifier(text) and text not in RESERVED else f"{text}_"


def _default(var: Var, value: Node) -> str:
    """A name for what the model's code left nameless, after the step that made it."""
    if var.annotation in ("int", "float", "bool"):
        return {"int": "size", "float": "number", "bool": "holds"}[var.annotation]
    if value.form == "call" and value.parts[0].form in ("attribute", "name"):
        return str(value.parts[0].head).rpartition(".")[2]
    if value.form == "binary":
        return _BY_OPERATOR.get(value.head, "x")
    return "part" if value.form == "index" else "x"


def _exposed(block: Block) -> set[Var]:
    """The variables that a block reads before it assigns them."""
    live: set[Var] = set()
    for statement in reversed(block):
        live = _live_before(statement, live)
    return live


def _live_before(statement: Node, live: set[Var]) -> set[Var]:
    if statement.form == "if":
        return {var for arm in statement.parts for var in (*variables(arm.parts[0]), *_exposed(list(arm.parts[1:])))}
    if statement.form == "for":
        body = list(statement.parts[2:])
        inner = {var for part in body for var in written(part)}
        return ((live - inner) | _exposed(body) | set(variables(statement.parts[1]))) - set(written(statement))
    return (live - set(written(statement))) | set(read(statement))


class _Namer:
    def __init__(self, names: dict[Var, str], fixed: Collection[str]) -> None:
        self.names, self.fixed = names, fixed

    def block(self, block: Block, live_after: set[Var], kept: set[Var]) -> Block:
        """`kept` are the variables that a later round of the enclosing loop reads."""
        lives = [live_after]
        for statement in reversed(block[1:]):
            lives.append(_live_before(statement, lives[-1]))
        named = (
            self._statement(statement, live | kept) for statement, live in zip(block, reversed(lives), strict=False)
        )
        return [statement for statement in named if statement.form != "assign" or len(set(statement.parts)) > 1]

    def _statement(self, statement: Node, live: set[Var]) -> Node:
        if statement.form == "if":
            arms = [
                (self._named(arm.parts[0]), *self.block(list(arm.parts[1:]), set(), set())) for arm in statement.parts
            ]
            return statement._replace(parts=tuple(Node("arm", None, arm) for arm in arms))
        if statement.form == "for":
            body = list(statement.parts[2:])
            kept = _exposed(body)
            self._define(statement, live | kept)
            return statement._replace(parts=(*map(self._named, statement.parts[:2]), *self.block(body, live, kept)))
        self._define(statement, live)
        return _augmented(self._named(statement))

    def _define(self, statement: Node, live: set[Var]) -> None:
        targets = written(statement)
        for var in targets:
            if var not in self.names:
                taken = {self.names.get(other) for other in (*live, *targets)} | set(self.fixed)
                wanted = identifier(var.hint or var.suggestion or _default(var, statement.parts[1]), "x")
                self.names[var] = unique(wanted, taken.__contains__)

    def _named(self, node: Node) -> Node:
        return substitute(node, {var: name(self.names[var]) for var in variables(node)})


def _augmented(statement: Node) -> Node:
    """`x.add_(y)` as `x += y`."""
    if statement.form == "do" and statement.parts[0].form == "call" and len(statement.parts[0].parts) == 2:
        callee, operand = statement.parts[0].parts
        is_plain = callee.form == "attribute" and callee.parts[0].form == "name" and operand.form != "keyword"
        if is_plain and callee.head in _AUGMENTED:
            return Node("augment", _AUGMENTED[callee.head], (callee.parts[0], operand))
    return statement


def _size_read(statement: Node) -> tuple[Node, int] | None:
    """The shape and the dimension of `size = x.shape[dim]`."""
    if statement.form != "assign" or statement.parts[0].form != "name" or statement.parts[1].form != "index":
        return None
    shape, dim = statement.parts[1].parts[0], as_int(statement.parts[1].parts[1])
    return (
        (shape, dim) if shape.form == "attribute" and shape.head == "shape" and dim is not None and dim >= 0 else None
    )


def with_unpacked_sizes(block: Block) -> Block:
    """Reads neighbouring sizes in one statement: `batch, length = x.shape[:2]`."""

    def run_of(numbered: tuple[int, Node]) -> object:
        found = _size_read(numbered[1])
        return (found[0], found[1] - numbered[0]) if found else numbered[0]

    result = []
    for _, numbered in itertools.groupby(enumerate(block), run_of):
        run = [statement for _, statement in numbered]
        if len(run) > 1 and (found := _size_read(run[0])):
            span = sequence("slice", (literal(found[1] or None), literal(found[1] + len(run)), NONE))
            run = [assign(sequence("tuple", (statement.parts[0] for statement in run)), index(found[0], span))]
        result.append(with_bodies(run[0], with_unpacked_sizes))
    return result


def with_names(block: Block, parameters: dict[Var, str], fixed: Collection[str] = ()) -> Block:
    """The block with a name for each variable. No statement assigns to the parameters in `fixed`."""
    return _Namer(dict(parameters), fixed).block(block, set(), set())
