"""Joins a convolution or a linear layer with the steps that follow it, as one call of `nn.fused`."""

from __future__ import annotations

from collections import Counter
from typing import Any

from fatwood import nn
from fatwood.nn._fused import ACTIVATIONS, NORM_AFTER
from fatwood.torch._export.fusing.equivalents import FUNCTIONS
from fatwood.torch._export.fusing.facts import is_pure, is_tensor, traced_dtype
from fatwood.torch._export.layers import Layer, torch_class
from fatwood.torch._export.source.simplify import with_bodies
from fatwood.torch._export.syntax import TRUE, Block, Node, Var, assign, call, keyword, name, variables

_PASS_ON, _NORM, _ADDITION, _ACTIVATION = range(4)
"""The kinds of steps. Those that compute come in this order, each at most once."""
_ALIASES = {name("fw.relu"): name("F.relu")}


def joined(module: Any, layers: dict[int, Layer], body: Block) -> Block:
    if torch_class(module) == "Sequential" and len(body) == len(module) + 1:
        return body  # Ours fuses its layers itself.
    return _Joiner(layers, Counter(variables(*body))).block(body)


class _Joiner:
    def __init__(self, layers: dict[int, Layer], mentions: Counter[Var]) -> None:
        self.layers, self.mentions = layers, mentions

    def block(self, block: Block) -> Block:
        statements = [with_bodies(statement, self.block) for statement in block]
        start = 0
        while start < len(statements):
            if chain := self._chain(statements, start):
                *absorbed, last = chain[0]
                statements[last] = chain[1]
                statements = [statement for at, statement in enumerate(statements) if at not in absorbed]
            else:
                start += 1
        return statements

    def _class(self, callee: Node) -> type | None:
        return type(self.layers[callee.head].twin) if callee.form == "member" and callee.head in self.layers else None

    def _chain(self, statements: Block, start: int) -> tuple[list[int], Node] | None:
        """The positions of a chain's statements, and the one statement that takes the place of the last."""
        first = statements[start]
        if first.form != "assign" or first.parts[0].form != "var" or first.parts[1].form != "call":
            return None
        value, (layer, *inputs) = first.parts[0], first.parts[1].parts
        if (cls := self._class(layer)) not in NORM_AFTER or len(inputs) != 1 or inputs[0].form == "keyword":
            return None
        positions, steps, reached, seen = [start], [layer], _PASS_ON, 1
        for at, statement in enumerate(statements[start + 1 :], start + 1):
            if value.head not in variables(statement):
                if is_pure(statement):
                    continue
                break
            kind, step = self._step(statement, value, cls)
            # What a step does in place, later statements see. Otherwise none may need the value before it.
            result = value if statement.form == "do" else statement.parts[0]
            is_last_use = result is value or (result.form == "var" and self.mentions[value.head] == seen + 1)
            if step is None or not is_last_use or _PASS_ON < kind <= reached:
                break
            positions.append(at)
            steps.append(step)
            value, reached, seen = result, max(reached, kind), seen + 1 if result is value else 1
        return (positions, assign(value, call("nn.fused", inputs[0], *steps))) if reached > _PASS_ON else None

    def _step(self, statement: Node, value: Node, layer: Any) -> tuple[int, Node | None]:
        """What a statement does to `value`, if `nn.fused` can do that."""
        node = statement.parts[-1]
        if statement.form not in ("assign", "do") or variables(statement).count(value.head) != 1:
            return _PASS_ON, None
        in_place = statement.form == "do"
        if node.form == "binary" and node.head == "+" and not in_place:
            return _addition([part for part in node.parts if part != value])
        if node.form != "call":
            return _PASS_ON, None
        callee, *arguments = node.parts
        if callee == Node("attribute", "add_", (value,)) and in_place:
            # In place, a wider operand does not widen the sum.
            return _addition(arguments if [*map(traced_dtype, arguments)] == [traced_dtype(value)] else [])
        if callee == Node("attribute", "relu_" if in_place else "relu", (value,)) and not arguments:
            return _ACTIVATION, name("F.relu")
        if arguments != [value, *[keyword("inplace", TRUE)] * in_place]:
            return _PASS_ON, None
        callee, cls = _ALIASES.get(callee, callee), self._class(callee)
        if callee in FUNCTIONS or cls in ACTIVATIONS:
            return _ACTIVATION, callee
        if cls is not None and cls is NORM_AFTER[layer]:
            return _NORM, callee
        return _PASS_ON, callee if cls in (nn.Identity, nn.Dropout) else None


def _addition(others: list[Node]) -> tuple[int, Node | None]:
    return _ADDITION, others[0] if len(others) == 1 and is_tensor(others[0]) else None
