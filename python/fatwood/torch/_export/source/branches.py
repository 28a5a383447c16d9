"""Writes once what the branches of a method share, and joins a module's variants into one method."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterator

from fatwood.torch._export import printer
from fatwood.torch._export.source.simplify import with_bodies
from fatwood.torch._export.syntax import (
    NONE,
    TRUE,
    Block,
    Node,
    assign,
    binary,
    descendants,
    joined,
    name,
    negated,
    rewrite,
)

Arm = tuple[Node, Block]


def _conditional(arms: list[Arm]) -> Block:
    """An `if` statement in its shortest form. The last condition may be `TRUE`."""
    if arms[-1] == (TRUE, []):
        arms = arms[:-1]
    if not arms or arms[0][0] == TRUE:
        return arms[0][1] if arms else []
    if len(arms) == 2 and arms[1][0] == TRUE:
        (condition, first), (_, second) = arms
        if not first:
            return _conditional([(negated(condition), second)])
        if len(first) == len(second) == 1 and first[0].form == second[0].form == "assign":
            choice = Node("choice", None, (first[0].parts[1], condition, second[0].parts[1]))
            statement = assign(first[0].parts[0], choice, has_effect=first[0].head or second[0].head)
            is_short = len(list(printer.lines([statement], 2))) == 1
            if first[0].parts[0] == second[0].parts[0] and first[0].parts[0].form == "name" and is_short:
                return [statement]
    *others, (condition, body) = arms
    if len(body) == 1 and body[0].form == "if":
        inner = [(arm.parts[0], list(arm.parts[1:])) for arm in body[0].parts]
        if condition == TRUE:
            arms = others + inner
        elif len(inner) == 1:
            arms = [*others, (binary("and", condition, inner[0][0]), inner[0][1])]
    return [Node("if", None, tuple(Node("arm", None, (condition, *body)) for condition, body in arms))]


def _shared(bodies: list[Block], position: int) -> bool:
    return all(bodies) and len({body[position] for body in bodies}) == 1


def _keeps(statement: Node, names: set[str]) -> bool:
    """Whether a statement leaves those variables and all tensors as they are."""
    is_pure = statement.form == "check" or (statement.form == "assign" and not statement.head)
    return is_pure and not (statement.form == "assign" and _names(statement.parts[0]) & names)


def join_arms(block: Block) -> Block:
    """Moves out of a branch what all its arms start or end with, and has the last arm check its own condition."""
    if not block or block[-1].form != "if":
        return block
    branch = with_bodies(block[-1], join_arms)
    by_body: dict[tuple[Node, ...], list[Node]] = {}
    for arm in branch.parts:
        by_body.setdefault(arm.parts[1:], []).append(arm.parts[0])
    conditions = [TRUE if TRUE in each else joined("or", each) for each in by_body.values()]
    bodies, tested = [list(body) for body in by_body], _names(*conditions)
    head: Block = []
    tail: Block = []
    while _shared(bodies, -1):
        tail.insert(0, bodies[0][-1])
        bodies = [body[:-1] for body in bodies]
    while conditions[-1] == TRUE and _shared(bodies, 0) and _keeps(bodies[0][0], tested):
        head.append(bodies[0][0])
        bodies = [body[1:] for body in bodies]
    if conditions[-1] != TRUE:
        bodies[-1].insert(0, Node("check", branch.head, (conditions[-1],)))
    return block[:-1] + head + _conditional(list(zip([*conditions[:-1], TRUE], bodies, strict=True))) + tail


def _names(*nodes: Node) -> set[str]:
    return {node.head for node in descendants(*nodes) if node.form == "name"}


def without_unused(block: Block) -> Block:
    """Drops the assignments that only a branch read, now that its arms have proved equal."""

    def reads(statement: Node) -> Iterator[str]:
        if statement.form in ("if", "arm", "for"):
            return (key for part in statement.parts for key in reads(part))
        return iter(_names(*statement.parts[statement.form == "assign" :]))

    def pruned(statements: Block) -> Block:
        kept = [s for s in statements if s.form != "assign" or s.head or _names(s.parts[0]) & used]
        return [with_bodies(statement, pruned) for statement in kept]

    while True:
        used = {key for statement in block for key in reads(statement)}
        if block == (block := pruned(block)):
            return block


def _with_keywords(bodies: dict[frozenset[str], Block]) -> dict[frozenset[str], Block]:
    """Passes on a parameter even where it is None, if another variant passes it, so that the calls read the same."""
    passed: dict[Node, dict[str, Node]] = {}
    for node in descendants(*(statement for body in bodies.values() for statement in body)):
        if node.form == "call" and node.head is not None:
            for part in node.parts:
                if part.form == "keyword" and part.parts[0].form == "name":
                    passed.setdefault(node.parts[0], {}).setdefault(part.head, part)
    optional = frozenset().union(*bodies)

    def completed(given: frozenset[str], node: Node) -> Node:
        if node.form != "call" or node.head is None:
            return node
        keywords = {
            key: part for key, part in passed.get(node.parts[0], {}).items() if part.parts[0].head in optional - given
        }
        keywords |= {part.head: part for part in node.parts if part.form == "keyword"}
        positional = [part for part in node.parts if part.form != "keyword"]
        return node._replace(parts=(*positional, *(keywords[key] for key in node.head if key in keywords)))

    return {given: [rewrite(s, lambda node: completed(given, node)) for s in body] for given, body in bodies.items()}  # noqa: B023


def _test(chosen: set[frozenset[str]], possible: set[frozenset[str]], optional: list[str]) -> Node:
    """The simplest condition on which parameters are None that holds for `chosen`, and for no other of `possible`."""
    if chosen == possible:
        return TRUE

    def term(key: str, given: frozenset[str]) -> Node:
        return binary("is not" if key in given else "is", name(key), NONE)

    terms, left = [], sorted(chosen, key=sorted)
    while left:
        for keys in (keys for count in range(1, len(optional) + 1) for keys in itertools.combinations(optional, count)):
            matched = {given for given in possible if given & set(keys) == left[0] & set(keys)}
            if matched <= chosen:
                terms.append(joined("and", (term(key, left[0]) for key in keys)))
                left = [given for given in left if given not in matched]
                break
    return joined("or", terms)


def join_variants(bodies: dict[frozenset[str], Block], optional: list[str]) -> Block:
    """One body that does what each of `bodies` does when just the parameters in its key are not None.

    No body may assign to those parameters.
    """
    lines: list[tuple[Node, set[frozenset[str]]]] = []
    for given, body in _with_keywords(bodies).items():
        matcher = difflib.SequenceMatcher(None, [line for line, _ in lines], body, autojunk=False)
        merged = []
        for tag, start, stop, first, last in matcher.get_opcodes():
            merged += [(line, users | {given} if tag == "equal" else users) for line, users in lines[start:stop]]
            merged += [(line, {given}) for line in body[first:last] if tag != "equal"]
        lines = merged

    everyone, block = set(bodies), []
    arms: list[Arm] = []
    left = set(everyone)
    for users, run in itertools.groupby(lines, key=lambda line: line[1]):
        if not users <= left:
            block += _conditional(arms)
            arms, left = [], set(everyone)
        arms.append((_test(users, left, optional), [line for line, _ in run]))
        left -= users
    return block + _conditional(arms)
