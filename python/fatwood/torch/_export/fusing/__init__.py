"""Rewrites merged code so that it runs in fewer, larger operations."""

from __future__ import annotations

from fatwood.torch._export.fusing import chains, equivalents, idioms
from fatwood.torch._export.layers import Layer
from fatwood.torch._export.source.liveness import Liveness
from fatwood.torch._export.source.merging import Variant
from fatwood.torch._export.tree import Tree


def fuse(tree: Tree, layers: dict[int, Layer], roots: list[Variant], liveness: Liveness) -> Liveness:
    """The faster code. `layers` gains the modules that turn out to be one of ours."""
    replaced = equivalents.find(tree, layers, liveness.bodies)
    for variant, body in liveness.bodies.items():
        variant.body = idioms.rewritten(tree, equivalents.with_layers(body, replaced))
        variant.body = chains.joined(variant.module, layers, variant.body)
    return Liveness(roots)
