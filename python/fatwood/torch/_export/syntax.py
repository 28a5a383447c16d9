"""The syntax tree of exported code. Nodes are immutable and hashable, so equal code compares equal."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from keyword import iskeyword
from typing import Any, NamedTuple

TENSOR = "fw.Tensor"


class Var:
    """A variable that has no name yet."""

    def __init__(self, annotation: str = TENSOR, hint: str | None = None) -> None:
        self.annotation = annotation
        self.hint = hint
        """What the model's own code calls it."""
        self.suggestion: str | None = None
        """A name to use if it has no hint, and cannot do without a variable."""
        self.sequences: dict[tuple[int, ...], tuple[str, int]] = {}
        """The type and length of each list or tuple that it is known to hold, by the indices that lead there."""
        self.traced: tuple[str, tuple[int, ...]] | None = None
        """The dtype and the shape of its tensor in one trace. Other calls may differ in the sizes."""

    @property
    def node(self) -> Node:
        return Node("var", self)


class Node(NamedTuple):
    """An expression or a statement.

    | form | head | parts |
    | --- | --- | --- |
    | name, literal | its text | |
    | var | a `Var` | |
    | member | the `id` of a module or of a tensor that the model holds | |
    | attribute, keyword | the name | the value |
    | call | | the callee, then the arguments |
    | index | | the value, the key |
    | binary, unary | the operator | the operands |
    | tuple, list, slice, dict | | the items; a dict's are tuples of key and value |
    | choice | | `a if b else c` as a, b, c |
    | repeat | the loop variable | the item, the count |
    | copy | | a variable, and an operation that only copies it |
    | unsupported | what it is, and where | the operands |
    | assign | whether it has an effect | the target, the value |
    | store | | `x[key]`, the value |
    | do, return | | the value |
    | augment | the operator | the target, the operand |
    | check | the place in the model's code | the condition |
    | if | | arms, each of form `arm`: a condition, then statements |
    | for | | the target, the iterable, then statements |
    | invoke | the module's `Call` or `Variant` | inputs and outputs, each of form `ports` with the paths as head |
    """

    form: str
    head: Any = None
    parts: tuple[Node, ...] = ()


Block = list[Node]


def name(text: str) -> Node:
    return Node("name", text)


def literal(value: object) -> Node:
    """A number, a string, None or the ellipsis."""
    if isinstance(value, float) and not math.isfinite(value):
        return Node("literal", "math.nan" if math.isnan(value) else "math.inf" if value > 0 else "-math.inf")
    if isinstance(value, str):
        text = repr(str(value)).encode("ascii", "backslashreplace").decode()
        return Node("literal", f'"{text[1:-1]}"' if '"' not in value else text)
    return Node("literal", "..." if value is Ellipsis else repr(value).replace("e+", "e"))


NONE, TRUE, SELF, UNUSED = literal(None), literal(True), name("self"), name("_")


def as_int(node: Node) -> int | None:
    """The value of an integer literal."""
    return int(node.head) if node.form == "literal" and node.head.removeprefix("-").isdigit() else None


def member(obj: object) -> Node:
    return Node("member", id(obj))


def attribute(value: Node, attr: str) -> Node:
    return Node("attribute", attr, (value,))


def keyword(key: str, value: Node) -> Node:
    return Node("keyword", key, (value,))


def call(callee: Node | str, /, *args: Node, **kwargs: Node) -> Node:
    keywords = (keyword(key, value) for key, value in kwargs.items())
    return Node("call", None, (name(callee) if isinstance(callee, str) else callee, *args, *keywords))


def index(value: Node, *keys: Node | int | str) -> Node:
    """`value[keys[0]][keys[1]]` and so on."""
    for key in keys:
        value = Node("index", None, (value, key if isinstance(key, Node) else literal(key)))
    return value


def binary(operator: str, left: Node, right: Node) -> Node:
    return Node("binary", operator, (left, right))


def sequence(form: str, items: Iterable[Node]) -> Node:
    return Node(form, None, tuple(items))


def assign(target: Node, value: Node, *, has_effect: bool = False) -> Node:
    return Node("assign", has_effect, (target, value))


def do(value: Node) -> Node:
    return Node("do", None, (value,))


def joined(operator: str, operands: Iterable[Node]) -> Node:
    """`a and b and c`, say. There must be at least one operand."""
    result, *rest = operands
    for operand in rest:
        result = binary(operator, result, operand)
    return result


_OPPOSITES = {"==": "!=", "<": ">=", ">": "<=", "is": "is not"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


def negated(condition: Node) -> Node:
    """The opposite of a condition. It must not compare floats by order, since a NaN fails both ways."""
    if condition.form == "binary" and condition.head in _OPPOSITES:
        return condition._replace(head=_OPPOSITES[condition.head])
    if condition.form == "unary" and condition.head == "not ":
        return condition.parts[0]
    return Node("unary", "not ", (condition,))


def descendants(*nodes: Node) -> Iterator[Node]:
    """The nodes and all under them, in the order of the text."""
    stack = list(reversed(nodes))
    while stack:
        node = stack.pop()
        yield node
        stack.extend(reversed(node.parts))


def variables(*nodes: Node) -> list[Var]:
    """Each mention of a variable."""
    return [node.head for node in descendants(*nodes) if node.form == "var"]


def assigned_values(block: Block) -> dict[Var, Node]:
    """The value of each variable that a statement assigns by itself, in any branch."""
    assignments = (node.parts for node in descendants(*block) if node.form == "assign")
    return {target.head: value for target, value in assignments if target.form == "var"}


def rewrite(node: Node, change: Callable[[Node], Node]) -> Node:
    """Applies `change` to each node, innermost first."""
    if node.parts:
        node = Node(node.form, node.head, tuple([rewrite(part, change) for part in node.parts]))
    return change(node)


def substitute(node: Node, values: Mapping[Var, Node]) -> Node:
    return rewrite(node, lambda part: values.get(part.head, part) if part.form == "var" else part)


def written(statement: Node) -> list[Var]:
    """The variables that a statement itself assigns."""
    if statement.form == "invoke":
        return variables(statement.parts[1])
    return variables(statement.parts[0]) if statement.form in ("assign", "for") else []


def read(statement: Node) -> list[Var]:
    """The variables that a statement mentions, other than as its target."""
    if statement.form == "invoke":
        return variables(statement.parts[0])
    return variables(*statement.parts[statement.form in ("assign", "for") :])


def is_identifier(text: object) -> bool:
    """Whether the text can stand in source as it is. Python would normalize other letters, and mangle `__names`."""
    return isinstance(text, str) and text.isascii() and text.isidentifier() and not iskeyword(text) and text[:2] != "__"


def unique(wanted: str, is_taken: Callable[[str], bool], separator: str = "_") -> str:
    """The name, or if it is taken the first of `name_2`, `name_3` and so on that is not."""
    found, number = wanted, 1
    while is_taken(found):
        number += 1
        found = f"{wanted}{separator}{number}"
    return found
