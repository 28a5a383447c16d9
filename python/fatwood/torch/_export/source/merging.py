"""Merges the calls of each module, from all traces, into one body for each signature that it was called with.

Calls with one signature can part only at a guard, which becomes a branch. If they part elsewhere, or if values pass in
or out other than as arguments and results, the module has no method of its own: its code goes into its caller's.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from fatwood._errors import ExportError
from fatwood.torch._export.nested import Path
from fatwood.torch._export.syntax import TRUE, Block, Node, Var, descendants, negated, read, substitute, written
from fatwood.torch._export.trace.recorder import Call
from fatwood.torch._export.tree import Tree


@dataclasses.dataclass(eq=False)
class Variant:
    """What a module does for one signature."""

    module: Any
    calls: list[Call] = dataclasses.field(default_factory=list)
    inputs: dict[Path, Var] = dataclasses.field(default_factory=dict)
    body: Block = dataclasses.field(default_factory=list)
    is_essential: bool = False
    """Whether a call matters even when its results go unused, for its writes or for its guards."""


class _InlineError(Exception):
    def __init__(self, module: Any, place: str) -> None:
        self.module, self.place = module, place


class _Cursor:
    """A position in one call, with the variable of the merged body for each of its own."""

    def __init__(self, call: Call, steps: list[tuple[Node, str]], hints: dict[Var, str]) -> None:
        self.call, self.hints = call, hints
        self.steps = iter(steps)
        self.values: dict[Var, Node] = {}

    def define(self, own: Var, merged: Var) -> None:
        self.values[own] = merged.node
        merged.hint = merged.hint or self.hints.get(own)
        merged.traced = merged.traced or own.traced


_BLANK = Node("name", "")


class _Merger:
    def __init__(self, tree: Tree, inlined: set[int]) -> None:
        self.tree, self.inlined = tree, inlined
        self.variants: dict[tuple[Any, ...], Variant] = {}
        self._variant_of: dict[Call, Variant] = {}
        self._steps: dict[Call, tuple[list[tuple[Node, str]], dict[Var, str]]] = {}
        self._caller: dict[Call, Call] = {}
        self._maker: dict[Var, Call] = {}

    def add(self, call: Call, key: tuple[Any, ...]) -> None:
        self._variant_of[call] = variant = self.variants.setdefault(key, Variant(call.module))
        variant.calls.append(call)
        hints: dict[Var, str] = {}
        steps = list(self._spliced(call, hints))
        self._steps[call] = steps, hints
        variant.is_essential |= call.has_effect
        for step, _ in steps:
            if step.form == "invoke":
                self._caller[step.head] = call
                self.add(step.head, (id(step.head.module), step.head.signature))
                variant.is_essential |= self._variant_of[step.head].is_essential
            variant.is_essential |= step.form == "check" and step.parts[0] != TRUE
            for var in written(step):
                self._maker.setdefault(var, call)

    def _spliced(self, call: Call, hints: dict[Var, str]) -> Iterator[tuple[Node, str]]:
        for step, place in zip(call.steps, call.places, strict=True):
            if step.form == "invoke" and id(step.head.module) in self.inlined:
                yield from list(self._spliced(step.head, hints))[:-1]
            else:
                yield step, place
        hints |= call.hints

    def merge(self, variant: Variant) -> None:
        first = variant.calls[0]
        if any(call.result != first.result for call in variant.calls):
            raise _InlineError(variant.module, first.places[-1])
        cursors = [_Cursor(call, *self._steps[call]) for call in variant.calls]
        for path, own in first.inputs.items():
            variant.inputs[path] = merged = Var(own.annotation)
            for cursor in cursors:
                cursor.define(cursor.call.inputs[path], merged)
        variant.body = self._block(cursors)

    def _block(self, cursors: list[_Cursor]) -> Block:
        block: Block = []
        while True:
            groups: dict[Node, list[tuple[_Cursor, Node]]] = {}
            for cursor in cursors:
                step, place = next(cursor.steps)
                groups.setdefault(self._comparable(cursor, step, place), []).append((cursor, step))
            if len(groups) > 1:
                if any(step.form != "check" for step in groups):
                    raise _InlineError(cursors[0].call.module, place)
                return [*block, self._branch(groups)]
            [(key, members)] = groups.items()
            cursor, step = members[0]
            for position, own in enumerate(written(step)):
                merged = Var(own.annotation, own.hint)
                merged.sequences = own.sequences
                for other, other_step in members:
                    other.define(written(other_step)[position], merged)
            if key.form != "check" or key.parts[0] != TRUE:
                block.append(substitute(step, cursor.values)._replace(head=key.head))
            if key.form == "return":
                return block

    def _branch(self, groups: dict[Node, list[tuple[_Cursor, Node]]]) -> Node:
        """Each path is right wherever its own guards hold, so the arms need not exclude each other."""
        conditions = [check.parts[0] for check in groups]
        bodies = [self._block([cursor for cursor, _ in members]) for members in groups.values()]
        if TRUE in conditions:
            conditions, bodies = [TRUE], [bodies[conditions.index(TRUE)]]
        elif len(conditions) == 2 and conditions[1] == negated(conditions[0]):
            conditions[1] = TRUE
        arms = (Node("arm", None, (condition, *body)) for condition, body in zip(conditions, bodies, strict=True))
        return Node("if", next(iter(groups)).head, tuple(arms))

    def _comparable(self, cursor: _Cursor, step: Node, place: str) -> Node:
        """A step in terms of the merged variables, without its targets."""
        call = cursor.call
        for var in read(step):
            if var not in cursor.values:
                maker = self._maker.get(var)
                while maker is not None and self._caller.get(maker) is not call:
                    maker = self._caller.get(maker)
                raise _InlineError((maker or call).module, place)
        routes = self.tree.routes(call.module)
        needed = [node.head for node in descendants(step) if node.form == "member"]
        if step.form == "invoke":
            needed.append(id(step.head.module))
            step = step._replace(head=self._variant_of[step.head])
        if any(key not in routes for key in needed):
            raise _InlineError(call.module, place)
        return substitute(substitute(step, dict.fromkeys(written(step), _BLANK)), cursor.values)


def merge(tree: Tree, roots: list[tuple[str, Call]]) -> dict[str, Variant]:
    """The body of each exported method, from the root call of each of its traces."""
    inlined: set[int] = set()
    while True:
        merger, count, failure = _Merger(tree, set(inlined)), len(inlined), None
        for method, call in roots:
            merger.add(call, (method,))
        for variant in merger.variants.values():
            try:
                merger.merge(variant)
            except _InlineError as conflict:
                if conflict.module is tree.root and variant.calls[0] not in merger._caller:
                    failure = conflict
                else:
                    inlined.add(id(conflict.module))
        if len(inlined) > count:
            continue
        if failure:
            raise ExportError(
                f"two calls take different paths at {failure.place}, for a reason that is not in their arguments' "
                "sizes or values"
            )
        return {method: merger.variants[method,] for method, _ in roots}
