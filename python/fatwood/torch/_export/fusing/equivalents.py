"""Finds the modules that only do what one of our layers does, though their class is another."""

from __future__ import annotations

from typing import Any

import torch

from fatwood import nn
from fatwood.nn._fused import ACTIVATIONS
from fatwood.torch._export import layers as known
from fatwood.torch._export.layers import Layer
from fatwood.torch._export.source.merging import Variant
from fatwood.torch._export.source.simplify import with_bodies
from fatwood.torch._export.syntax import Block, Node, Var, assign, call, keyword, literal, member, name
from fatwood.torch._export.tree import Tree

FUNCTIONS = {name(f"F.{key}"): cls for cls, key in ACTIVATIONS.items()}
_NORMS = {2: nn.BatchNorm1d, 3: nn.BatchNorm1d, 4: nn.BatchNorm2d}
_DEFAULT_EPS = 1e-5

Steps = tuple[Node, ...]
"""What to call in turn, in place of a module."""


def find(tree: Tree, layers: dict[int, Layer], bodies: dict[Variant, Block]) -> dict[int, Steps]:
    """The steps for each such module, by its `id`. It adds those modules to `layers`."""
    found: dict[int, set[tuple[type, Steps] | None]] = {}
    for variant, body in bodies.items():
        found.setdefault(id(variant.module), set()).add(_equivalent(tree, layers, variant, body))
    replaced = {}
    for key, (only, *others) in found.items():
        if only and not others and (layer := known.as_layer(tree, tree.objects[key], only[0])):
            layers[key], replaced[key] = layer, only[1]
    return replaced


def _equivalent(tree: Tree, layers: dict[int, Layer], variant: Variant, body: Block) -> tuple[type, Steps] | None:
    module = variant.module
    if not (calls := _pipeline(variant, body)):
        return None
    if calls[0][0] in FUNCTIONS and calls == [calls[0][:1]] and not tree.members(module):
        return None if hasattr(module, "approximate") else (FUNCTIONS[calls[0][0]], (member(module),))
    # timm's norms hold their activation. One that holds nothing may be frozen on purpose.
    if not isinstance(module, torch.nn.modules.batchnorm._BatchNorm) or calls[0] != _norm_call(module):
        return None
    kinds = [
        type(layers[callee.head].twin) if callee.head in layers and not rest else None for callee, *rest in calls[1:]
    ]
    functions = {cls: function for function, cls in FUNCTIONS.items() if cls is not nn.GELU}
    rank = next(fact[2][1] for path, fact in variant.calls[0].signature if path in variant.inputs)
    if not kinds or rank not in _NORMS or not all(kind is nn.Identity or kind in functions for kind in kinds):
        return None
    return _NORMS[rank], (member(module), *(functions[kind] for kind in kinds if kind in functions))


def _pipeline(variant: Variant, body: Block) -> list[tuple[Node, ...]]:
    """Each callee and its further arguments, if the body only passes its one input from call to call."""
    if len(variant.inputs) != 1:
        return []
    calls, [value] = [], (var.node for var in variant.inputs.values())
    for statement in body[:-1]:
        if statement.form != "assign" or statement.parts[1].form != "call" or statement.parts[1].parts[1:2] != (value,):
            return []
        value, (callee, _, *others) = statement.parts[0], statement.parts[1].parts
        calls.append((callee, *others))
    return calls if body[-1] == Node("return", None, (Node("ports", (("return",),), (value,)),)) else []


def _norm_call(module: Any) -> tuple[Node, ...]:
    affine = [keyword(key, member(getattr(module, key))) for key in ("weight", "bias") if module.affine]
    eps = [keyword("eps", literal(module.eps))] * (module.eps != _DEFAULT_EPS)
    momentum = [keyword("momentum", literal(module.momentum))] * (module.momentum != 0.1)
    return name("F.batch_norm"), member(module.running_mean), member(module.running_var), *affine, *momentum, *eps


def with_layers(block: Block, replaced: dict[int, Steps]) -> Block:
    """The statements, with the steps in place of each call of such a module."""
    changed = []
    for statement in block:
        if statement.form != "invoke" or id(statement.head.module) not in replaced:
            changed.append(with_bodies(statement, lambda body: with_layers(body, replaced)))
            continue
        [value], results = statement.parts[0].parts, statement.parts[1].parts
        steps = replaced[id(statement.head.module)]
        for number, step in enumerate(steps, 1):
            target = results[0] if results and number == len(steps) else Var().node
            changed.append(assign(target, call(step, value)))
            value = target
    return changed
