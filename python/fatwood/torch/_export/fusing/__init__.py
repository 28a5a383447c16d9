"""Rewrites merged code so that it runs in fewer, larger operations."""

from __future__ import annotations

from fatwood.torch._export.fusing import caches, chains, equivalents, idioms
from fatwood.torch._export.fusing.facts import is_pure
from fatwood.torch._export.layers import Layer
from fatwood.torch._export.source.liveness import Liveness
from fatwood.torch._export.source.merging import Variant
from fatwood.torch._export.tree import Tree


def fuse(tree: Tree, layers: dict[int, Layer], roots: list[Variant], liveness: Liveness) -> Liveness:
    """The faster code. `layers` gains the modules that turn out to be one of ours."""
    replaced = equivalents.find(tree, layers, liveness.bodies)
    writes_nothing = all(is_pure(statement) for body in liveness.bodies.values() for statement in body)
    for variant, body in liveness.bodies.items():
        variant.body = idioms.rewritten(tree, equivalents.with_layers(body, replaced))
        variant.body = chains.joined(variant.module, layers, variant.body)
        if writes_nothing:
            variant.body = caches.extended(variant.body)
    return Liveness(roots)
