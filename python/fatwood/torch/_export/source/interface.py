"""Arranges the values that a module takes and gives as parameters and results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fatwood.torch._export.nested import Path
from fatwood.torch._export.syntax import Node, Var, index, rewrite, sequence

_MOST_APART = 4


class Slot(NamedTuple):
    """One parameter or result: a single value, or a list with an item for each layer, as a cache has."""

    prefix: Path
    layout: Node
    """Lists and tuples, with leaves of form `path`."""

    @property
    def is_list(self) -> bool:
        return self.layout.form == "list"

    @property
    def name(self) -> str | None:
        """What its place among the arguments calls it, if that says enough."""
        keys = [key for key in self.prefix if key not in ("return", "layers")] if self.is_list else self.prefix
        return str(keys[-1]) if keys and isinstance(keys[-1], str) and keys[-1] != "return" else None

    def pack(self, values: Mapping[Path, Node]) -> Node:
        return rewrite(self.layout, lambda node: values[node.head] if node.form == "path" else node)

    def unpack(self, var: Var) -> dict[Path, Node]:
        """The expression for each value, given a variable that holds them all."""
        return dict(_leaves(self.layout, var, ()))


def _leaves(layout: Node, var: Var, indices: tuple[int, ...]) -> Iterator[tuple[Path, Node]]:
    if layout.form == "path":
        yield layout.head, index(var.node, *indices)
        return
    var.sequences[indices] = (layout.form, len(layout.parts))
    for position, part in enumerate(layout.parts):
        yield from _leaves(part, var, (*indices, position))


def slots(paths: list[Path], depth: int = 0) -> list[Slot]:
    """The slots for values whose paths agree up to `depth`."""
    if len(paths) == 1:
        return [Slot(paths[0], Node("path", paths[0]))]
    groups: dict[object, list[Path]] = {}
    for path in paths:
        groups.setdefault(path[depth], []).append(path)
    suffixes = {tuple(path[depth + 1 :] for path in group) for group in groups.values()}
    is_list = len(groups) > 1 and list(groups) == list(range(len(groups))) and len(suffixes) == 1
    if not is_list or (len(paths) == len(groups) <= _MOST_APART):
        return [slot for group in groups.values() for slot in slots(group, depth + 1)]
    rows = [[Node("path", path) for path in group] for group in groups.values()]
    return [Slot(paths[0][:depth], sequence("list", (sequence("tuple", row) if row[1:] else row[0] for row in rows)))]
