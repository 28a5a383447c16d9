"""Writes a class for each kind of module. Modules that differ only in numbers share one, which takes the numbers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from fatwood import nn
from fatwood.torch._export import layers
from fatwood.torch._export.source import naming
from fatwood.torch._export.source.methods import Methods, Parameter, definition
from fatwood.torch._export.syntax import (
    SELF,
    UNUSED,
    Block,
    Node,
    as_int,
    assign,
    attribute,
    call,
    do,
    is_identifier,
    keyword,
    literal,
    name,
    rewrite,
    sequence,
    unique,
)
from fatwood.torch._export.trace.recorder import constant_node
from fatwood.torch._export.tree import Route, Tree

_HOLE = Node("hole")
_SHORTEST_RUN = 3


class Class(NamedTuple):
    name: str
    base: str
    methods: list[Node]


def _is_number(node: Node) -> bool:
    return node.form == "literal" and node.head[0] not in "\"'N." and "math" not in node.head


def _numbers(node: Node, context: str | None = None) -> Iterator[tuple[str, str | None]]:
    """The numbers in the order in which `rewrite` meets them, each with the name of the argument that it is in."""
    if _is_number(node):
        yield node.head, context
    context = node.head[0] if node.form == "argument" else node.head if node.form == "keyword" else context
    for position, part in enumerate(node.parts):
        yield from _numbers(part, "count" if node.form == "repeat" and position else context)


def _with_numbers(node: Node, numbers: Iterator[Node]) -> Node:
    return rewrite(node, lambda part: next(numbers) if _is_number(part) else part)


def _items(constructions: list[Node]) -> list[Node]:
    """The items of a list, with a comprehension for each run of equal ones, or of those that differ by their index."""
    skeletons = {_with_numbers(node, itertools.repeat(_HOLE)) for node in constructions}
    if len(constructions) > 1 and len(skeletons) == 1:
        columns = list(zip(*([text for text, _ in _numbers(node)] for node in constructions), strict=True))
        counting = tuple(map(str, range(len(constructions))))
        if all(len(set(column)) == 1 or column == counting for column in columns):
            numbers = (name("i") if column == counting else Node("literal", column[0]) for column in columns)
            item = _with_numbers(constructions[0], numbers)
            return [Node("repeat", "i" if counting in columns else "_", (item, literal(len(constructions))))]
    items = []
    for node, run in itertools.groupby(constructions):
        count = len(list(run))
        items += [_starred(Node("repeat", "_", (node, literal(count))))] if count >= _SHORTEST_RUN else [node] * count
    return items


def _starred(node: Node) -> Node:
    return Node("unary", "*", (sequence("list", [node]),)) if node.form == "repeat" else node


def _store(target: Node, value: Node) -> Node:
    return do(call("setattr", *target.parts[1:], value)) if target.form == "call" else assign(target, value)


def _arguments(node: Node) -> Node:
    """Passes required arguments by position and others by keyword, and leaves out those that are the default."""
    if node.form != "call":
        return node
    parts = []
    for part in node.parts:
        if part.form != "argument":
            parts.append(part)
        elif part.parts[0] != part.head[1]:
            parts.append(part.parts[0] if part.head[1] is None else keyword(part.head[0], part.parts[0]))
    return node._replace(parts=tuple(parts))


class Classes:
    def __init__(self, tree: Tree, known: dict[int, layers.Layer], methods: Methods, exported: list[Node]) -> None:
        self.tree, self.layers, self.methods, self.exported = tree, known, methods, exported
        self.classes: list[Class] = []
        """In an order in which each needs only earlier ones. The last is the model's."""
        self._routes: dict[int, Route] = {}
        self._ties: list[tuple[Route, Route]] = []
        self._heights: dict[int, int] = {}
        self._constructions: dict[int, Node] = {}
        self._containers: set[int] = set()
        self._trains = any(parameter.requires_grad for parameter in tree.root.parameters())
        self._survey(tree.root, ())
        self.has_constants = any(key in tree.optional for key in self._routes)
        for height in sorted(set(self._heights.values())):
            self._construct([tree.objects[key] for key, own in self._heights.items() if own == height])
        classes = {cls.name: cls for cls in self.classes}
        in_order = dict.fromkeys(self._constructions[key].parts[0].head for key in self._heights)
        self.classes = [classes[key] for key in in_order if key in classes]

    def members(self, module: Any) -> dict[str, Any]:
        """The members that the package has."""
        members = self.tree.members(module).items()
        return {k: v for k, v in members if id(v) not in self.tree.optional or (id(module), k) in self.methods.used}

    def state(self, module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Each tensor of the package, by its path."""
        for key, value in self.members(module).items():
            yield from (
                [(prefix + key, value)] if isinstance(value, torch.Tensor) else self.state(value, f"{prefix}{key}.")
            )

    def _survey(self, obj: Any, route: Route) -> int:
        """Finds the members that have several paths, and returns how deep the tree under `obj` is."""
        if id(obj) in self._routes:
            self._ties.append((route, self._routes[id(obj)]))
            return self._heights.get(id(obj), 0)
        self._routes[id(obj)] = route
        if isinstance(obj, torch.Tensor):
            return 0
        heights = [self._survey(value, (*route, (obj, key))) for key, value in self.members(obj).items()]
        self._heights[id(obj)] = max(heights, default=0) + 1
        return self._heights[id(obj)]

    def _construction(self, obj: Any) -> Node:
        if not isinstance(obj, torch.Tensor):
            return self._constructions[id(obj)]
        dtype = {} if obj.dtype == torch.float32 else {"dtype": constant_node(obj.dtype)}
        zeros = call("fw.zeros", *map(literal, obj.shape) if obj.ndim else [sequence("tuple", ())], **dtype)
        if id(obj) in self.tree.optional:
            return call("nn.Buffer", zeros, persistent=literal(False))
        if not isinstance(obj, torch.nn.Parameter):
            return call("nn.Buffer", zeros)
        is_frozen = not obj.requires_grad and (self._trains or not obj.is_floating_point())
        return call("nn.Parameter", zeros, **({"requires_grad": literal(False)} if is_frozen else {}))

    def _container(self, module: Any) -> Node | None:
        """The expression for one of torch's own containers, unless it needs a class."""
        kind, members = layers.torch_class(module), self.members(module)
        if kind not in layers.CONTAINERS or module is self.tree.root:
            return None
        if self.methods.of(module) and (kind != "Sequential" or id(module) not in self.methods.chains):
            return None
        entry = torch.nn.Parameter if kind.startswith("Parameter") else torch.nn.Module
        if not all(isinstance(value, entry) for value in members.values()):
            return None
        constructions = [self._construction(value) for value in members.values()]
        if members and not self.tree.length(module):
            pairs = (sequence("tuple", pair) for pair in zip(map(literal, members), constructions, strict=True))
            return call(f"nn.{kind.replace('List', 'Dict')}", sequence("dict", pairs))
        if kind == "Sequential":
            return call("nn.Sequential", *map(_starred, _items(constructions)))
        return call(f"nn.{kind.replace('Dict', 'List')}", sequence("list", _items(constructions)))

    def _initializer(self, module: Any) -> Block:
        depth, length = len(self._routes[id(module)]), self.tree.length(module)
        ties = [(route[depth:], first[depth:]) for route, first in self._ties if self._owner(route, first) is module]
        members = self.members(module)
        entries = [self._construction(members.pop(str(position))) for position in range(length)]
        block = [do(call("super().__init__", *[sequence("list", _items(entries))] * bool(entries)))]
        for key, value in members.items():
            if not any(len(route) == 1 and route[0][1] == key for route, _ in ties):
                block.append(_store(self.tree.expression(((module, key),)), self._construction(value)))
        block += [_store(self.tree.expression(route), self.tree.expression(first)) for route, first in ties]
        for layer, route in self._routes.items():
            if layer in self.layers and self._trains and self._owner(route, route[:-1]) is module:
                for path, parameter in self.tree.objects[layer].named_parameters():
                    if not parameter.requires_grad:
                        target = attribute(self.tree.expression(route[depth:]), path)
                        block.append(do(call(attribute(target, "requires_grad_"), name("False"))))
        if module is self.tree.root and self.has_constants:
            block.append(do(call("load_constants", SELF)))
        return block

    def _owner(self, route: Route, other: Route) -> Any:
        """The lowest module with a class of its own that both routes pass through or end at."""
        owner = self.tree.root
        for depth, (module, key) in enumerate(route):
            if id(module) not in self._containers and id(module) not in self.layers:
                owner = module
            if depth >= len(other) or other[depth][1] != key:
                break
        return owner

    def _construct(self, modules: list[Any]) -> None:
        groups: dict[tuple[str, Node], list[tuple[Any, Node]]] = {}
        for module in modules:
            if id(module) in self.layers:
                self._constructions[id(module)] = self.layers[id(module)].construction
            elif container := self._container(module):
                self._containers.add(id(module))
                self._constructions[id(module)] = container
            else:
                methods = self._root_methods() if module is self.tree.root else self.methods.of(module)
                draft = Node(
                    "class", self.tree.length(module) > 0, (sequence("body", self._initializer(module)), *methods)
                )
                skeleton = _with_numbers(draft, itertools.repeat(_HOLE))
                groups.setdefault((type(module).__name__, skeleton), []).append((module, draft))
        for (key, _), group in groups.items():
            self._add_class(key, [module for module, _ in group], [draft for _, draft in group])

    def _root_methods(self) -> list[Node]:
        """The exported methods. If `forward` is not among them, one that says which to call."""
        keys = [method.head[0] for method in self.exported]
        if "forward" in keys:
            return self.exported
        anything = [Parameter("*args", "object"), Parameter("**kwargs", "object")]
        refusal = do(call("refuse_forward", SELF, *map(literal, keys)))
        return [*self.exported, definition("forward", anything, "None", [refusal])]

    def _add_class(self, key: str, modules: list[Any], drafts: list[Node]) -> None:
        key = unique(naming.identifier(key, "Block"), lambda key: any(key == cls.name for cls in self.classes), "")
        columns = list(zip(*([text for text, _ in _numbers(draft)] for draft in drafts), strict=True))
        in_initializer = len(list(_numbers(drafts[0].parts[0])))
        names: dict[tuple[str, ...], str] = {}
        numbers, stored = [], {}
        for position, (column, (_, context)) in enumerate(zip(columns, _numbers(drafts[0]), strict=True)):
            if len(set(column)) == 1:
                numbers.append(Node("literal", column[0]))
                continue
            if column not in names:
                taken = {*names.values(), *self.tree.members(modules[0]), *dir(nn.ModuleList), "i"}
                names[column] = unique(
                    naming.identifier(_attribute(modules, column) or context or "size", "size"), taken.__contains__
                )
            if position >= in_initializer:
                stored[names[column]] = assign(attribute(SELF, names[column]), name(names[column]))
            numbers.append(attribute(SELF, names[column]) if position >= in_initializer else name(names[column]))

        body, *methods = rewrite(_with_numbers(drafts[0], iter(numbers)), _arguments).parts
        parameters = [Parameter(parameter, _annotation(column)) for column, parameter in names.items()]
        statements = [body.parts[0], *stored.values(), *body.parts[1:]]
        if statements[1:] or statements[0].parts[0].parts[1:]:
            methods.insert(0, definition("__init__", parameters, "None", statements))
        self.classes.append(Class(key, "nn.ModuleList" if drafts[0].head else "nn.Module", methods))
        for position, module in enumerate(modules):
            arguments = (
                Node("argument", (text, UNUSED), (Node("literal", column[position]),)) for column, text in names.items()
            )
            self._constructions[id(module)] = call(key, *arguments)


def _attribute(modules: list[Any], column: tuple[str, ...]) -> str | None:
    """The attribute in which each of torch's modules keeps its number of a column."""
    for key in filter(is_identifier, vars(modules[0])):
        values = [vars(module).get(key) for module in modules]
        if all(type(value) in (bool, int, float) for value in values) and column == tuple(
            literal(v).head for v in values
        ):
            return str(key)
    return None


def _annotation(column: tuple[str, ...]) -> str:
    if set(column) <= {"True", "False"}:
        return "bool"
    return "int" if all(as_int(Node("literal", text)) is not None for text in column) else "float"
