"""Removes the statements, arguments and results that no exported method needs."""

from __future__ import annotations

from fatwood.torch._export.nested import Path
from fatwood.torch._export.source.merging import Variant
from fatwood.torch._export.syntax import UNUSED, Block, Node, Var, do, read, substitute, variables, written


def selected(ports: Node, wanted: set[Path]) -> Node:
    kept = [(path, part) for path, part in zip(ports.head, ports.parts, strict=True) if path in wanted]
    return Node("ports", tuple(path for path, _ in kept), tuple(part for _, part in kept))


class Liveness:
    """The variants that are called, with the inputs and the outputs of each that are used."""

    def __init__(self, roots: list[Variant]) -> None:
        self.outputs: dict[Variant, set[Path]] = {root: set() for root in roots}
        self.inputs: dict[Variant, set[Path]] = {}
        self.bodies: dict[Variant, Block] = {}
        size = None
        while size != (size := [len(paths) for paths in (*self.outputs.values(), *self.inputs.values())]):
            for variant in list(self.outputs):
                self._visit(variant)

    def _visit(self, variant: Variant) -> None:
        live: set[Var] = set()
        self.bodies[variant] = self._pruned(variant, variant.body, live)
        self.inputs[variant] = {path for path, var in variant.inputs.items() if var in live}

    def _pruned(self, variant: Variant, block: Block, live: set[Var]) -> Block:
        """The needed statements of a block. It adds to `live` the variables that they read."""
        kept = []
        for statement in reversed(block):
            dead = {var: UNUSED for var in written(statement) if var not in live}
            is_used = len(dead) < len(written(statement))
            if statement.form == "if":
                arms = [(arm.parts[0], *self._pruned(variant, list(arm.parts[1:]), live)) for arm in statement.parts]
                statement = statement._replace(parts=tuple(Node("arm", None, arm) for arm in arms))
                live.update(variables(*(arm[0] for arm in arms)))
            elif statement.form == "return" and statement.parts[0].form == "ports":
                statement = statement._replace(parts=(selected(statement.parts[0], self.outputs[variant]),))
            elif statement.form == "invoke":
                if not is_used and not statement.head.is_essential:
                    continue
                statement = self._invocation(statement, live)
            elif statement.form == "assign" and not is_used and not statement.head:
                continue
            elif statement.form == "assign" and dead:
                statement = substitute(statement, dead) if is_used else do(statement.parts[1])
            if statement.form != "if":
                live.update(read(statement))
            kept.append(statement)
        return kept[::-1]

    def _invocation(self, statement: Node, live: set[Var]) -> Node:
        callee, (inputs, outputs) = statement.head, statement.parts
        used = {path for path, part in zip(outputs.head, outputs.parts, strict=True) if part.head in live}
        if callee not in self.inputs or not used <= self.outputs[callee]:
            self.outputs.setdefault(callee, set()).update(used)
            self._visit(callee)
        return statement._replace(parts=(selected(inputs, self.inputs[callee]), selected(outputs, used)))
