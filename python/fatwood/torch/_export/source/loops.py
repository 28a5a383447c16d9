"""Folds runs of statements that differ only in their variables and indices into loops."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

from fatwood.torch._export.source.simplify import is_member, with_bodies
from fatwood.torch._export.syntax import (
    UNUSED,
    Block,
    Node,
    Var,
    as_int,
    assign,
    attribute,
    binary,
    call,
    descendants,
    do,
    index,
    literal,
    rewrite,
    sequence,
    substitute,
    variables,
    written,
)

_HOLE = Node("name", "")
_PERIODS_TRIED = 8
_FEWEST_PLAIN_ROUNDS = 5
"""Fewer repeats of statements that call no module, such as one for each dimension, read better in a row."""


class _NoLoopError(Exception):
    pass


def _skeleton(statement: Node) -> Node:
    def blank(node: Node) -> Node:
        if node.form == "index":
            return index(node.parts[0], rewrite(node.parts[1], lambda key: key if as_int(key) is None else _HOLE))
        return _HOLE if node.form == "var" else node

    return rewrite(statement, blank)


def _calls_module(statement: Node) -> bool:
    callees = (node.parts[0] for node in descendants(statement) if node.form == "call")
    return any(is_member(callee) for callee in callees)


class _Loop:
    """The loop that does what `rounds` do in turn. Its body has the last round's variables."""

    def __init__(self, rounds: list[Block], lengths: Mapping[Node, int]) -> None:
        self.rounds, self.lengths = rounds, lengths
        self.made = [[var for statement in body for var in written(statement)] for body in rounds]
        self.origin = {var: (turn, slot) for turn, made in enumerate(self.made) for slot, var in enumerate(made)}
        self.counter = Var("int", "i")
        self.span: range | None = None
        self.carried: dict[Var, Var] = {}
        """The variables that pass from round to round, each with its value before the first."""
        self.body: Block = []
        self._assigned: set[Var] = set()
        for statements in zip(*rounds, strict=True):
            self.body.append(self._unify(statements))
            self._assigned.update(written(statements[-1]))

    def _unify(self, nodes: tuple[Node, ...]) -> Node:
        last = nodes[-1]
        if last.form == "var":
            return self._variable([node.head for node in nodes]).node
        if as_int(last) is not None and len(set(nodes)) > 1:  # The skeletons differ only in indices.
            return self._position([int(node.head) for node in nodes])
        return last._replace(parts=tuple(map(self._unify, zip(*(node.parts for node in nodes), strict=True))))

    def _variable(self, each: list[Var]) -> Var:
        origins = [self.origin.get(var) for var in each]
        if origins[-1] is None:
            if len(set(each)) > 1:
                raise _NoLoopError
            return each[0]
        slot = origins[-1][1]
        var = self.made[-1][slot]
        if origins == [(turn, slot) for turn in range(len(each))]:
            return var
        is_carried = origins == [None, *((turn, slot) for turn in range(len(each) - 1))]
        if not is_carried or var in self._assigned or self.carried.setdefault(var, each[0]) is not each[0]:
            raise _NoLoopError
        return var

    def _position(self, values: list[int]) -> Node:
        step = values[1] - values[0]
        if step == 0 or min(values) < 0 or values != list(range(values[0], values[-1] + step, step)):
            raise _NoLoopError
        self.span = self.span or range(values[0], values[-1] + step, step)
        if step != self.span.step:
            raise _NoLoopError
        offset = values[0] - self.span.start
        return (
            binary("+" if offset > 0 else "-", self.counter.node, literal(abs(offset))) if offset else self.counter.node
        )

    def _whole_list(self) -> Node | None:
        """The list of modules that the loop goes through from end to end."""
        nodes = descendants(*self.body)
        lists = (node.parts[0] for node in nodes if node.form == "index" and node.parts[1] == self.counter.node)
        return next((modules for modules in lists if self.span == range(self.lengths.get(modules, 0))), None)

    @property
    def is_worthwhile(self) -> bool:
        return len(self.rounds) > 2 or self._whole_list() is not None

    def statements(self, rest: Block) -> tuple[Block, Block]:
        """The loop with what it needs before it, and the statements after it in terms of what it leaves."""
        before = [assign(var.node, first.node) for var, first in self.carried.items()]
        for var, first in self.carried.items():
            var.hint = var.hint or first.hint
        body = list(self.body)
        later = {self.origin[var] for var in variables(*rest) if var in self.origin}
        gathered = sorted({slot for turn, slot in later if turn < len(self.rounds) - 1})
        if gathered:
            items = [self.made[-1][slot].node for slot in gathered]
            results = Var("list", "collected")
            results.sequences[()] = ("list", len(self.rounds))
            values = {}
            for turn, made in enumerate(self.made):
                if items[1:]:
                    results.sequences[turn,] = ("tuple", len(items))
                for position, slot in enumerate(gathered):
                    values[made[slot]] = index(results.node, *((turn, position) if items[1:] else (turn,)))
            before.append(assign(results.node, sequence("list", ())))
            body.append(
                do(call(attribute(results.node, "append"), sequence("tuple", items) if items[1:] else items[0]))
            )
            rest = [substitute(statement, values) for statement in rest]
        return [*before, self._header(body)], rest

    def _header(self, body: Block) -> Node:
        if (modules := self._whole_list()) is None:
            span = self.span or range(len(self.rounds))
            bounds = [span.start, span.stop, span.step][: 2 if span.step == 1 else 3]
            iterable = call("range", *map(literal, bounds[bounds == [0, span.stop] :]))
            return Node("for", None, (self.counter.node if self.span else UNUSED, iterable, *body))
        plural = modules.head if modules.form == "attribute" else ""
        item, entry = (
            Var("nn.Module", plural[:-1] if plural.endswith("s") else "layer").node,
            index(modules, self.counter.node),
        )
        body = [rewrite(statement, lambda node: item if node == entry else node) for statement in body]
        if self.counter in variables(*body):
            return Node("for", None, (sequence("tuple", (self.counter.node, item)), call("enumerate", modules), *body))
        return Node("for", None, (item, modules, *body))


def _candidates(block: Block, kinds: list[int], start: int, lengths: Mapping[Node, int]) -> Iterator[_Loop]:
    repeats = (at for at in range(start + 1, (len(kinds) + start) // 2 + 1) if kinds[at] == kinds[start])
    for period in (at - start for at in itertools.islice(repeats, _PERIODS_TRIED)):
        count, first = 1, kinds[start : start + period]
        while kinds[start + count * period : start + (count + 1) * period] == first:
            count += 1
        if count < (2 if any(map(_calls_module, block[start : start + period])) else _FEWEST_PLAIN_ROUNDS):
            continue
        rounds = [block[start + turn * period : start + (turn + 1) * period] for turn in range(count)]
        best = None
        for turns in range(2, count + 1):
            try:
                best = _Loop(rounds[:turns], lengths)
            except _NoLoopError:
                break
        if best is not None and best.is_worthwhile:
            yield best


def fold(block: Block, lengths: Mapping[Node, int]) -> Block:
    """`lengths` gives the length of each list of modules, by its expression."""
    numbering: dict[Node, int] = {}
    kinds = [numbering.setdefault(_skeleton(statement), len(numbering)) for statement in block]
    block, folded, start = list(block), [], 0
    while start < len(block):
        loop = max(
            _candidates(block, kinds, start, lengths), key=lambda loop: len(loop.body) * len(loop.rounds), default=None
        )
        if loop is None:
            statement = block[start]
            if statement.form == "if":
                statement = with_bodies(statement, lambda body: fold(body, lengths))
            folded.append(statement)
            start += 1
        else:
            statements, rest = loop.statements(block[start + len(loop.body) * len(loop.rounds) :])
            return folded + statements + fold(rest, lengths)
    return folded
