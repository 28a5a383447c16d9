"""Writes the methods of each module from its variants."""

from __future__ import annotations

from typing import Any, NamedTuple

from fatwood.torch._export.nested import Path
from fatwood.torch._export.source import branches, loops, naming, simplify
from fatwood.torch._export.source.interface import Slot, slots
from fatwood.torch._export.source.liveness import Liveness
from fatwood.torch._export.source.merging import Variant
from fatwood.torch._export.syntax import (
    NONE,
    UNUSED,
    Block,
    Node,
    Var,
    assign,
    attribute,
    call,
    descendants,
    do,
    keyword,
    member,
    rewrite,
    sequence,
    substitute,
    unique,
)
from fatwood.torch._export.tree import Tree


class Parameter(NamedTuple):
    name: str
    annotation: str
    default: Node | None = None
    is_keyword: bool = False


def definition(key: str, parameters: list[Parameter], returns: str | None, body: Block) -> Node:
    return Node("def", (key, tuple(parameters), returns), tuple(body))


class _Draft(NamedTuple):
    """A variant's statements before its variables have names."""

    variant: Variant
    parameters: dict[str, tuple[Slot, Var]]
    body: Block
    returns: str | None


class _Entry(NamedTuple):
    """How to call a variant."""

    method: str
    required: dict[str, Slot]
    optional: dict[str, Slot | None]
    results: list[Slot]


def _one_or_tuple(items: list[Node]) -> Node:
    return sequence("tuple", items) if len(items) > 1 else items[0] if items else NONE


def _values(ports: Node) -> dict[Path, Node]:
    return dict(zip(ports.head, ports.parts, strict=True))


class Methods:
    def __init__(self, tree: Tree, liveness: Liveness) -> None:
        self.tree, self.liveness = tree, liveness
        self.used: set[tuple[int, str]] = set()
        """Each member that a method reads, as its owner's `id` and its name."""
        self.chains: set[int] = set()
        """The modules that only call their children one after another."""
        self._variants: dict[int, list[Variant]] = {}
        for variant in liveness.bodies:
            self._variants.setdefault(id(variant.module), []).append(variant)
        self._entries: dict[Variant, _Entry] = {}
        self._written: dict[int, list[Node]] = {}

    def of(self, module: Any) -> list[Node]:
        """The methods of a module other than the root."""
        if id(module) not in self._written:
            drafts = [self._draft(variant) for variant in self._variants.get(id(module), [])]
            self._written[id(module)] = self._definitions(drafts)
            if all(self._is_chain(draft) for draft in drafts) and len(self._written[id(module)]) <= 1:
                self.chains.add(id(module))
        return self._written[id(module)]

    def exported(self, key: str, variant: Variant, parameters: list[Parameter]) -> Node:
        """A method of the root."""
        names = {variant.inputs[parameter.name,]: parameter.name for parameter in parameters}
        body = self._finished(variant, self._lowered(variant, self.liveness.bodies[variant]), names, ())
        return definition(key, parameters, None, body)

    def _results(self, variant: Variant) -> list[Slot]:
        last = next(node for node in descendants(*self.liveness.bodies[variant]) if node.form == "return")
        return slots(list(last.parts[0].head))

    def _draft(self, variant: Variant) -> _Draft:
        taken = slots([path for path in variant.inputs if path in self.liveness.inputs[variant]])
        holders = [Var("list") if slot.is_list else variant.inputs[slot.prefix] for slot in taken]
        values: dict[Var, Node] = {}
        for slot, var in zip(taken, holders, strict=True):
            values |= {variant.inputs[path]: node for path, node in slot.unpack(var).items()}
        body = self._lowered(variant, [substitute(statement, values) for statement in self.liveness.bodies[variant]])
        parameters: dict[str, tuple[Slot, Var]] = {}
        for slot, var in zip(taken, holders, strict=True):
            own = None if str(slot.name).startswith("arg_") else slot.name
            wanted = own or var.hint or var.suggestion or "_".join(map(str, slot.prefix))
            var.hint = unique(naming.identifier(wanted, "x"), parameters.__contains__)
            parameters[var.hint] = slot, var
        last = next(node for node in descendants(*body) if node.form == "return").parts[0]
        returns = last.head.annotation if last.form == "var" else {"literal": "None", "tuple": "tuple"}.get(last.form)
        return _Draft(variant, parameters, body, returns)

    def _lowered(self, variant: Variant, block: Block) -> Block:
        """The statements with plain calls, returns and attributes."""
        routes = self.tree.routes(variant.module)

        def resolve(node: Node) -> Node:
            if node.form != "member":
                return node
            self.used.update((id(owner), key) for owner, key in routes[node.head])
            return self.tree.expression(routes[node.head])

        def lower(statements: Block) -> Block:
            lowered = []
            for statement in statements:
                if statement.form == "if":
                    lowered.append(simplify.with_bodies(statement, lower))
                    continue
                if statement.form == "return" and statement.parts[0].form == "ports":
                    results = [slot.pack(_values(statement.parts[0])) for slot in self._results(variant)]
                    statement = statement._replace(parts=(_one_or_tuple(results),))
                lowered += self._call(statement) if statement.form == "invoke" else [statement]
            return lowered

        return simplify.propagate([rewrite(statement, resolve) for statement in lower(block)])

    def _call(self, statement: Node) -> Block:
        self.of(statement.head.module)
        entry, callee = self._entries[statement.head], member(statement.head.module)
        inputs, outputs = map(_values, statement.parts)
        for key, slot in (entry.required | entry.optional).items():
            if slot and (argument := slot.pack(inputs)).form == "var" and key not in ("x", "input"):
                argument.head.suggestion = argument.head.suggestion or key
        arguments = [slot.pack(inputs) for slot in entry.required.values()]
        arguments += [keyword(key, slot.pack(inputs)) for key, slot in entry.optional.items() if slot]
        # The head lists the optional parameters, for `branches.join_variants`.
        node = call(callee if entry.method == "forward" else attribute(callee, entry.method), *arguments)
        node = node._replace(head=tuple(entry.optional))
        if not outputs:
            return [do(node)]
        targets, unpacking = [], []
        for slot in entry.results:
            var = Var("list", slot.name or "outputs")
            items = [assign(outputs[path], item) for path, item in slot.unpack(var).items() if path in outputs]
            if slot.is_list:
                unpacking += items
            elif items:
                items[0].parts[0].head.suggestion = slot.name
            targets.append(UNUSED if not items else var.node if slot.is_list else items[0].parts[0])
        has_effect = any(call.has_effect for call in statement.head.calls)
        return [assign(_one_or_tuple(targets), node, has_effect=has_effect), *unpacking]

    def _finished(self, variant: Variant, body: Block, names: dict[Var, str], fixed: Any) -> Block:
        routes = self.tree.routes(variant.module)
        objects = ((self.tree.objects[key], route) for key, route in routes.items())
        lengths = {
            self.tree.expression(route): length
            for obj, route in objects
            if id(obj) in self.tree.paths and (length := self.tree.length(obj))
        }
        body = simplify.inline([simplify.reuse_sequences(statement) for statement in loops.fold(body, lengths)])
        return naming.with_unpacked_sizes(
            branches.without_unused(branches.join_arms(naming.with_names(body, names, fixed)))
        )

    def _definitions(self, drafts: list[_Draft]) -> list[Node]:
        """Variants share a method if they do the same, or if the parameters that are None tell them apart."""
        groups: list[dict[frozenset[str], list[_Draft]]] = []
        for draft in drafts:
            given = frozenset(draft.parameters)
            group = next((group for group in groups if given in group and self._is_same(group[given][0], draft)), None)
            if group is None and (group := next((group for group in groups if given not in group), None)) is None:
                groups.append(group := {})
            group.setdefault(given, []).append(draft)
        return [
            self._definition("forward" if number == 1 else f"forward_{number}", group)
            for number, group in enumerate(groups, 1)
        ]

    def _body(self, draft: _Draft, fixed: Any = ()) -> Block:
        return self._finished(
            draft.variant, draft.body, {var: key for key, (_, var) in draft.parameters.items()}, fixed
        )

    def _is_same(self, first: _Draft, second: _Draft) -> bool:
        return self._body(first) == self._body(second)

    def _definition(self, key: str, group: dict[frozenset[str], list[_Draft]]) -> Node:
        annotations = {name: var.annotation for each in group.values() for name, (_, var) in each[0].parameters.items()}
        required = [name for name in annotations if all(name in given for given in group)]
        optional = [name for name in annotations if name not in required]
        drafts = [draft for each in group.values() for draft in each]
        for draft in drafts:
            taken = {name: slot for name, (slot, _) in draft.parameters.items()}
            self._entries[draft.variant] = _Entry(
                key,
                {name: taken[name] for name in required},
                {name: taken.get(name) for name in optional},
                self._results(draft.variant),
            )
        bodies = {given - set(required): self._body(each[0], optional) for given, each in group.items()}
        parameters = [Parameter(name, annotations[name]) for name in required]
        parameters += [Parameter(name, f"{annotations[name]} | None", NONE) for name in optional]
        returns = {draft.returns for draft in drafts}
        return definition(
            key, parameters, None if len(returns) > 1 else returns.pop(), branches.join_variants(bodies, optional)
        )

    def _is_chain(self, draft: _Draft) -> bool:
        module = draft.variant.module
        if len(draft.parameters) != 1 or len(draft.body) != len(self.tree.members(module)) + 1:
            return False
        [value] = (var.node for _, var in draft.parameters.values())
        for key, statement in zip(self.tree.members(module), draft.body, strict=False):
            step = (self.tree.expression(((module, key),)), value)
            if statement.form != "assign" or statement.parts[1].form != "call" or statement.parts[1].parts != step:
                return False
            value = statement.parts[0]
        return draft.body[-1] == Node("return", None, (value,))
