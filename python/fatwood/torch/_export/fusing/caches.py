"""Has a key-value cache grow in place, where the model joins it with the new keys or values."""

from __future__ import annotations

from fatwood.torch._export.fusing.facts import traced_shape
from fatwood.torch._export.syntax import Block, Node, call, descendants, keyword, literal, name, rewrite, variables

_ATTENTION = name("F.scaled_dot_product_attention")
_ALONG_LENGTH = [(keyword("dim", literal(dim)),) for dim in (-2, 2)] + [(literal(dim),) for dim in (-2, 2)]


def extended(body: Block) -> Block:
    """Replaces each `cat` along the length whose result is both attended to and returned.

    The result then shares memory with the first operand, so the program must write to no tensor.
    """
    nodes = list(descendants(*body))
    returned = set(variables(*(node for node in nodes if node.form == "return")))
    calls = (node.parts for node in nodes if node.form == "call" and node.parts[0] == _ATTENTION)
    caches = {part for parts in calls for part in parts[2:4] if part.form == "var" and part.head in returned}

    def replace(node: Node) -> Node:
        if node.form != "assign" or node.parts[0] not in caches:
            return node
        target, value = node.parts
        if value.form != "call" or value.parts[0] != name("fw.cat") or value.parts[2:] not in _ALONG_LENGTH:
            return node
        parts = value.parts[1].parts if value.parts[1].form in ("list", "tuple") else ()
        if len(parts) != 2 or len(traced_shape(target)) != 4:
            return node
        return node._replace(parts=(target, call("F.extend_cache", *parts)))

    return [rewrite(statement, replace) for statement in body]
