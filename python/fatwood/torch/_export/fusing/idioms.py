"""Replaces the usual spellings of GELU, RMS norm, rotary embeddings and shared heads with one operation each."""

from __future__ import annotations

import math

from fatwood.torch._export.fusing.facts import is_pure, is_tensor, traced_dtype, traced_shape
from fatwood.torch._export.syntax import (
    NONE,
    TRUE,
    Block,
    Node,
    as_int,
    assigned_values,
    attribute,
    binary,
    call,
    index,
    keyword,
    literal,
    name,
    rewrite,
    sequence,
)
from fatwood.torch._export.tree import Tree

Found = dict[str, Node]

_X, _COUNT, _EPS, _WEIGHT, _COS, _SIN = (Node("wildcard", key) for key in "x count eps weight cos sin".split())
_WIDE = ("torch.float32", "torch.float64")
_ALL = sequence("slice", [NONE] * 3)
_SIZES = [index(attribute(_X, "shape"), dim) for dim in range(4)]


def _method(value: Node, key: str, *args: Node, **kwargs: Node) -> Node:
    return call(attribute(value, key), *args, **kwargs)


_SQUARES = binary("**", _X, literal(2)), _method(_X, "square"), binary("*", _X, _X)
_NORMALIZED = [
    binary("*", _X, call("fw.rsqrt", binary("+", _method(squares, "mean", literal(-1), keepdim=TRUE), _EPS)))
    for squares in _SQUARES
]
_RMS_NORMS = [binary("*", *pair) for each in _NORMALIZED for pair in ((_WEIGHT, each), (each, _WEIGHT))]
_CUBIC = binary("+", _X, binary("*", call("fw.pow", _X, literal(3.0)), literal(0.044715)))
_TANH = call("fw.tanh", binary("*", _CUBIC, literal(math.sqrt(2 / math.pi))))
_TANH_GELU = binary("*", binary("*", _X, literal(0.5)), binary("+", _TANH, literal(1.0)))
_HALF = binary("//", _SIZES[3], literal(2))
_FIRST, _SECOND = (
    index(_X, sequence("tuple", [literal(...), sequence("slice", bounds)]))
    for bounds in ((NONE, _HALF, NONE), (_HALF, NONE, NONE))
)
_TURNED = call("fw.cat", sequence("tuple", [Node("unary", "-", (_SECOND,)), _FIRST]), dim=literal(-1))
_ROTATED = binary("+", binary("*", _X, _COS), binary("*", _TURNED, _SIN))
_SPLIT_HEADS = index(_X, sequence("tuple", [_ALL, _ALL, NONE, _ALL, _ALL]))
_REPEATED_HEADS = _method(
    _method(_SPLIT_HEADS, "expand", *_SIZES[:2], _COUNT, *_SIZES[2:]),
    "reshape",
    *(_SIZES[0], binary("*", _SIZES[1], _COUNT), *_SIZES[2:]),
)


def rewritten(tree: Tree, body: Block) -> Block:
    """The body with each idiom replaced. The statements that this leaves unused are still there."""
    if not all(map(is_pure, body)):
        return body
    matcher = _Matcher(tree, body)
    for rule in (matcher.gelu, matcher.rms_norm, matcher.rotary, matcher.shared_heads, matcher.size_of_shared_heads):
        body = [rewrite(statement, rule) for statement in body]
    return body


class _Matcher:
    def __init__(self, tree: Tree, body: Block) -> None:
        self.tree = tree
        self.values = assigned_values(body)

    def _match(self, pattern: Node, node: Node) -> Found | None:
        found: Found = {}
        return found if self._fits(pattern, node, found) else None

    def _fits(self, pattern: Node, node: Node, found: Found) -> bool:
        """Whether a node has a pattern's form, once each variable that is in the way is replaced by its value."""
        if pattern.form == "wildcard":
            return found.setdefault(pattern.head, node) == node
        while node.form == "var" and node.head in self.values:
            node = self.values[node.head]
        if (pattern.form, pattern.head, len(pattern.parts)) != (node.form, node.head, len(node.parts)):
            return False
        return all(self._fits(*pair, found) for pair in zip(pattern.parts, node.parts, strict=True))

    def gelu(self, node: Node) -> Node:
        found = self._match(_TANH_GELU, node) if node.form == "binary" else None
        if not found or traced_dtype(found["x"]) not in _WIDE:
            return node
        return call("F.gelu", found["x"], approximate=literal("tanh"))

    def rms_norm(self, node: Node) -> Node:
        for pattern in _RMS_NORMS if node.form == "binary" else ():
            found = self._match(pattern, node)
            if found and found["weight"].form == "member" and found["eps"].form == "literal":
                weight = self.tree.objects[found["weight"].head]
                # The weight must neither widen the input nor broadcast it.
                is_wide = traced_dtype(found["x"]) in _WIDE
                fits = weight.ndim == 1 and traced_shape(found["x"])[-1:] == weight.shape
                if is_wide and fits and len(weight) > 1 and str(weight.dtype) == "torch.float32":
                    shape = sequence("tuple", [literal(len(weight))])
                    return call("F.rms_norm", found["x"], shape, found["weight"], found["eps"])
        return node

    def rotary(self, node: Node) -> Node:
        found = self._match(_ROTATED, node) if node.form == "binary" else None
        if not found or not all(map(is_tensor, found.values())) or len(traced_shape(found["x"])) != len(_SIZES):
            return node
        return call("F.rotary_embedding", found["x"], found["cos"], found["sin"])

    def _unrepeated(self, node: Node) -> Found | None:
        found = self._match(_REPEATED_HEADS, node)
        return found if found and as_int(found["count"]) else None

    def shared_heads(self, node: Node) -> Node:
        if node.form != "call" or node.parts[0] != name("F.scaled_dot_product_attention") or len(node.parts) < 4:
            return node
        keys, values = map(self._unrepeated, node.parts[2:4])
        if not keys or not values or any(part.head == "enable_gqa" for part in node.parts):
            return node
        if traced_shape(node.parts[1])[-3:-2] != traced_shape(node.parts[2])[-3:-2]:
            return node  # The queries are broadcast to the repeated heads.
        parts = (*node.parts[:2], keys["x"], values["x"], *node.parts[4:], keyword("enable_gqa", TRUE))
        return node._replace(parts=parts)

    def size_of_shared_heads(self, node: Node) -> Node:
        """Any size but that of the heads is known without repeating them."""
        is_size = node.form == "index" and node.parts[0][:2] == ("attribute", "shape")
        if is_size and as_int(node.parts[1]) in (0, 2, 3) and (found := self._unrepeated(node.parts[0].parts[0])):
            return index(attribute(found["x"], "shape"), node.parts[1])
        return node
