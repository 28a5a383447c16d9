"""The model's tree of modules and tensors, under the names that the exported package gives them."""

from __future__ import annotations

import re
from typing import Any

import torch

from fatwood import nn
from fatwood.torch._export import nested
from fatwood.torch._export.syntax import SELF, Node, attribute, call, index, is_identifier, literal, unique

Route = tuple[tuple[Any, str], ...]
"""The way from a module to a member under it: each owner on the way, and the name that it has for the next."""

_REGISTRIES = ("_parameters", "_buffers", "_modules")


def loose_tensors(module: Any) -> dict[nested.Path, Any]:
    """The tensors that a module holds in plain attributes."""
    attributes = {key: value for key, value in vars(module).items() if key not in _REGISTRIES}
    return {path: leaf for path, leaf in nested.walk(attributes) if isinstance(leaf, torch.Tensor)}


def _is_entry(owner: object, value: object) -> bool:
    return isinstance(value, torch.nn.Module) or type(owner) is torch.nn.ParameterList


class Tree:
    """Holds every module, parameter, buffer and constant that exported code may mention."""

    def __init__(self, root: Any) -> None:
        self.root = root
        self.objects: dict[int, Any] = {}
        self.optional: set[int] = set()
        """The tensors that are no part of the `state_dict`. They are exported only if the code reads them."""
        self.written: set[int] = set()
        """The tensors that calls write to, so that their values are no constants."""
        self.paths = {id(module): path for path, module in root.named_modules()}
        self._members: dict[int, dict[str, Any]] = {}
        self._routes: dict[int, dict[int, Route]] = {}
        self._constants: dict[tuple[Any, ...], Any] = {}
        saved = set()
        for module in root.modules():
            self.objects[id(module)] = module
            self._members[id(module)] = {}
            for registry in _REGISTRIES:
                for key, value in vars(module)[registry].items():
                    if value is not None:
                        self._add(module, key, value)
                        if key not in module._non_persistent_buffers_set:
                            saved.add(id(value))
        for module in root.modules():
            for path, tensor in loose_tensors(module).items():
                if id(tensor) not in saved:
                    self._add(module, re.sub(r"\W", "_", "_".join(map(str, path))), tensor)
        self.optional = {key for key, obj in self.objects.items() if isinstance(obj, torch.Tensor)} - saved

    def _add(self, module: Any, key: str, value: object) -> None:
        members = self._members[id(module)]
        is_list = isinstance(module, torch.nn.Sequential | torch.nn.ModuleList)
        while key in members or key in ("_roles", "kind") or hasattr(nn.Sequential if is_list else nn.Module, key):
            key += "_"
        members[key] = self.objects[id(value)] = value

    def members(self, module: Any) -> dict[str, Any]:
        return self._members[id(module)]

    def constant(self, module: Any, tensor: Any) -> Any:
        """Gives a module a copy of a tensor that came from outside the model, and returns the copy."""
        data = tensor.detach().clone(memory_format=torch.contiguous_format)
        key = (data.dtype, data.shape, data.reshape(-1).view(torch.uint8).numpy().tobytes())
        data = self._constants.setdefault(key, data)
        members = self.members(module)
        if not any(value is data for value in members.values()):
            self._add(module, unique("constant", members.__contains__), data)
            self.optional.add(id(data))
            self._routes.clear()
        return data

    def routes(self, module: Any) -> dict[int, Route]:
        """The shortest route from a module to each thing under it, by the thing's `id`."""
        if id(module) not in self._routes:
            routes: dict[int, Route] = {id(module): ()}
            owners = [module]
            for owner in owners:
                for key, value in self.members(owner).items():
                    if id(value) not in routes:
                        routes[id(value)] = (*routes[id(owner)], (owner, key))
                        if id(value) in self._members:
                            owners.append(value)
            self._routes[id(module)] = routes
        return self._routes[id(module)]

    def length(self, module: Any) -> int:
        """How many entries a module has if it is exported as a list, and otherwise 0."""
        keys = [key for key, value in self.members(module).items() if _is_entry(module, value)]
        return len(keys) if keys == [str(position) for position in range(len(keys))] else 0

    def expression(self, route: Route) -> Node:
        """How a method of the route's first owner reaches the route's end."""
        node = SELF
        for owner, key in route:
            if self.length(owner) and _is_entry(owner, self.members(owner)[key]):
                node = index(node, int(key))
            else:
                node = attribute(node, key) if is_identifier(key) else call("getattr", node, literal(key))
        return node

    def label(self, module: Any) -> str:
        """A module's path and class, for a message."""
        return f"{self.paths[id(module)] or 'the model'} ({type(module).__name__})"
