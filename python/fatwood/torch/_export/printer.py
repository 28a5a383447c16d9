"""Prints syntax trees in the style of `ruff format`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from fatwood.torch._export.syntax import NONE, TRUE, Node, call, literal, name

WIDTH = 88
INDENT = "    "

_LEVELS = ("or", "and", "not ", "< <= > >= == != is", "|", "^", "&", "<< >>", "+ -", "* / // % @", "unary", "**")
_PRECEDENCE = {operator: level for level, group in enumerate(_LEVELS, 1) for operator in group.split()}
_PRECEDENCE["is not"] = _COMPARISON = _PRECEDENCE["is"]
_ATOM = len(_LEVELS) + 1
_BRACKETS = {"tuple": "()", "list": "[]", "dict": "{}", "call": "()"}


def _precedence(node: Node) -> int:
    if node.form == "binary":
        return _PRECEDENCE[node.head]
    if node.form == "unary" or (node.form == "literal" and node.head[0] == "-"):
        return _PRECEDENCE["not" if node.head == "not " else "unary"]
    return 0 if node.form == "choice" else _ATOM


def _operand(node: Node, least: int) -> str:
    return text(node) if _precedence(node) >= least else f"({text(node)})"


def _is_simple(node: Node) -> bool:
    """Whether it is a number or a dotted name, perhaps with a sign."""
    if node.form in ("attribute", "unary"):
        return _is_simple(node.parts[0])
    return not node.parts


def _binary(node: Node) -> str:
    (left, right), level = node.parts, _PRECEDENCE[node.head]
    if node.head == "**":
        gap = "" if _is_simple(left) and _is_simple(right) and _precedence(left) == _ATOM else " "
        return f"{_operand(left, _ATOM)}{gap}**{gap}{_operand(right, level - 1)}"
    return f"{_operand(left, _least(node, 0))} {node.head} {_operand(right, _least(node, 1))}"


def _least(node: Node, side: int) -> int:
    """The lowest precedence that an operand can have without parentheses. An `and` in an `or` gets them for clarity."""
    level = _precedence(node)
    if node.head == "or" and node.parts[side].head == "and":
        return _ATOM
    return level + (side == 1 or level == _COMPARISON)


def _slice(node: Node) -> str:
    start, stop, step = node.parts
    bounds = [start, stop] if step == NONE else [start, stop, step]
    is_plain = all(not bound.parts or (bound.form == "unary" and not bound.parts[0].parts) for bound in bounds)
    return (":" if is_plain else " : ").join("" if bound == NONE else text(bound) for bound in bounds).strip()


def _items(node: Node) -> list[tuple[str, Node]]:
    """What stands between a node's brackets: each value, and the text before it."""
    if node.form == "dict":
        return [(f"{text(pair.parts[0])}: ", pair.parts[1]) for pair in node.parts]
    parts = node.parts[node.form == "call" :]
    return [(f"{part.head}=", part.parts[0]) if part.form == "keyword" else ("", part) for part in parts]


def _opening(node: Node) -> str:
    return (_operand(node.parts[0], _ATOM) if node.form == "call" else "") + _BRACKETS[node.form][0]


def _bare(node: Node) -> str:
    """As `text`, but a tuple goes without its parentheses."""
    return ", ".join(map(text, node.parts)) if node.form == "tuple" and len(node.parts) > 1 else text(node)


def text(node: Node) -> str:
    """An expression on one line."""
    form, head, parts = node
    if form in _BRACKETS:
        inside = ", ".join(before + text(value) for before, value in _items(node))
        return _opening(node) + inside + ("," if form == "tuple" and len(parts) == 1 else "") + _BRACKETS[form][1]
    match form:
        case "name" | "literal":
            return str(head)
        case "var":  # Only the length of this text matters.
            return str(head.hint or head.suggestion or "some_value")
        case "attribute":
            return f"{_operand(parts[0], _ATOM)}.{head}"
        case "index":
            key = parts[1]
            is_single = key.form == "tuple" and len(key.parts) == 1
            return f"{_operand(parts[0], _ATOM)}[{text(key.parts[0]) + ',' if is_single else _bare(key)}]"
        case "slice":
            return _slice(node)
        case "binary":
            return _binary(node)
        case "unary":
            return head + _operand(parts[0], _precedence(node) + (parts[0].head in ("-", "**")) * 2)  # type: ignore[no-any-return]
        case "choice":
            return " if ".join(_operand(part, 1) for part in parts[:2]) + f" else {text(parts[2])}"
        case "repeat":
            return f"{text(parts[0])} for {head} in range({text(parts[1])})"
    raise AssertionError(f"a node of form {form} has no text")


def _links(node: Node) -> list[Node]:
    """A chain of method calls, cut before each dot that follows a bracket."""
    if node.form not in ("call", "index", "attribute"):
        return [node if _precedence(node) == _ATOM else name(f"({text(node)})")]
    *links, last = _links(node.parts[0])
    if node.form == "attribute" and node.parts[0].form in ("call", "index"):
        return [*links, last, name(f".{node.head}")]
    return [*links, node._replace(parts=(last, *node.parts[1:]))]


def wrapped(before: str, node: Node, after: str, depth: int) -> Iterator[str]:
    """The lines of an expression between two texts. What is too long gets a line for each item in its brackets."""
    indent = INDENT * depth
    line = f"{indent}{before}{text(node)}{after}"
    is_statement = before.endswith(("= ", "return ", "if "))
    if len(line) <= WIDTH:
        yield line
    elif is_statement and _needs_parentheses(node, WIDTH - len(indent + before)):
        yield from _parenthesized(before, node, after, depth)
    elif node.form == "repeat":
        yield from wrapped(before, node.parts[0], "", depth)
        yield f"{indent}for {node.head} in range({text(node.parts[1])}){after}"
    elif len(links := _links(node)) > 2:
        for position, link in enumerate(links, 1):
            yield from wrapped(before * (position == 1), link, after * (position == len(links)), depth)
    elif node.form in _BRACKETS and _items(node):
        yield f"{indent}{before}{_opening(node)}"
        for key, value in _items(node):
            yield from wrapped(key, value, "" if value.form == "repeat" else ",", depth + 1)
        yield f"{indent}{_BRACKETS[node.form][1]}{after}"
    elif node.form == "index":
        yield f"{indent}{before}{_operand(node.parts[0], _ATOM)}["
        is_tuple = node.parts[1].form == "tuple"
        for item in node.parts[1].parts if is_tuple else node.parts[1:]:
            yield from wrapped("", item, "," * is_tuple, depth + 1)
        yield f"{indent}]{after}"
    elif node.form == "unary" and _precedence(node.parts[0]) == _ATOM:
        yield from wrapped(before + node.head, node.parts[0], after, depth)
    elif node.form == "binary" and node.head != "**":
        yield from _by_operand(before, node, after, depth)
    else:
        yield line


def _needs_parentheses(node: Node, room: int) -> bool:
    """Whether a statement's long value has no bracket of its own to break at."""
    if len(_links(node)) > 2 or node.form not in (*_BRACKETS, "index"):
        return True
    return len(_operand(node.parts[0], _ATOM)) >= room if node.form in ("call", "index") else False


def _parenthesized(before: str, node: Node, after: str, depth: int) -> Iterator[str]:
    yield f"{INDENT * depth}{before}("
    yield from wrapped("", node, "", depth + 1)
    yield f"{INDENT * depth}){after}"


def _by_operand(before: str, node: Node, after: str, depth: int) -> Iterator[str]:
    """A chain of operators of one precedence, with a line for each operand."""
    for side, (first, last) in enumerate([(before, ""), (f"{node.head} ", after)]):
        operand = node.parts[side]
        if _precedence(operand) < _least(node, side):
            line = f"{INDENT * depth}{first}({text(operand)}){last}"
            yield from [line] if len(line) <= WIDTH else _parenthesized(first, operand, last, depth)
        elif operand.form == "binary" and _precedence(operand) == _precedence(node):
            yield from _by_operand(first, operand, last, depth)
        else:
            yield from wrapped(first, operand, last, depth)


def _assignment(target: Node, value: Node, depth: int) -> Iterator[str]:
    first, *rest = wrapped(f"{_bare(target)} = ", value, "", depth)
    if len(first) <= WIDTH or target.form != "tuple":
        return iter([first, *rest])
    items = [f"{INDENT * (depth + 1)}{text(part)}," for part in target.parts]
    return iter([f"{INDENT * depth}(", *items, *wrapped(") = ", value, "", depth)])


def lines(block: Iterable[Node], depth: int) -> Iterator[str]:
    """The lines of statements."""
    indent = INDENT * depth
    for form, head, parts in block:
        match form:
            case "assign" | "store":
                yield from _assignment(parts[0], parts[1], depth)
            case "augment":
                yield from wrapped(f"{text(parts[0])} {head}= ", parts[1], "", depth)
            case "do":
                yield from wrapped("", parts[0], "", depth)
            case "check":
                yield from wrapped("", call("check", parts[0], literal(head)), "", depth)
            case "return":
                line = f"{indent}return {_bare(parts[0])}".removesuffix(" None" if parts[0] == NONE else "")
                yield from [line] if len(line) <= WIDTH else wrapped("return ", parts[0], "", depth)
            case "for":
                yield f"{indent}for {_bare(parts[0])} in {text(parts[1])}:"
                yield from lines(parts[2:], depth + 1)
            case "if":
                for position, (_, _, (condition, *body)) in enumerate(parts):
                    if condition == TRUE and position:
                        yield f"{indent}else:"
                    else:
                        yield from wrapped("elif " if position else "if ", condition, ":", depth)
                    yield from lines(body, depth + 1) if body else [f"{indent}{INDENT}pass"]
            case _:
                raise AssertionError(f"a node of form {form} is no statement")
