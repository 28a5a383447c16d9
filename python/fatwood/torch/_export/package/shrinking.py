"""Stores parameters in a narrower dtype, or quantized. The code goes on computing in the model's own dtype."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import torch

import fatwood as fw
from fatwood._errors import InvalidValueError
from fatwood.torch._export.layers import Layer
from fatwood.torch._export.syntax import Node, attribute, call, descendants
from fatwood.torch._export.trace.recorder import constant_node
from fatwood.torch._export.tree import Tree

_DTYPES = ("float16", "bfloat16", "float32")
_TAKE_MATRICES = {f"F.{key}" for key in "linear embedding conv1d conv2d conv3d".split()}
_TAKE_WEIGHTS = _TAKE_MATRICES | {f"F.{key}" for key in "layer_norm rms_norm group_norm batch_norm".split()}
_QUANTIZED_LAYERS = ("Linear", "Embedding", "Conv1d", "Conv2d", "Conv3d", "MultiheadAttention", "LSTM", "GRU", "RNN")
_FEWEST_QUANTIZED = 1024
"""A smaller matrix saves next to nothing, and is often one that the results depend on most."""


def checked_options(dtype: Any, quantize: object) -> str | None:
    """The name of the dtype, which may be torch's."""
    if quantize not in (None, 4, 8):
        raise InvalidValueError(f"quantize is 4 or 8 bits, not {quantize!r}")
    key = None if dtype is None else str(dtype).removeprefix("torch.")
    if key is not None and key not in _DTYPES:
        raise InvalidValueError(f"dtype is one of {', '.join(_DTYPES)}, not {key}")
    return key


def _weight(node: Node) -> Node:
    """The member that a node is, perhaps transposed."""
    return node.parts[0] if node.form == "attribute" and node.head == "T" else node


class Shrinking:
    def __init__(
        self, tree: Tree, layers: dict[int, Layer], code: Iterable[Node], dtype: str | None, bits: Literal[4, 8] | None
    ) -> None:
        self.tree, self.layers, self.dtype, self.bits = tree, layers, dtype, bits
        floats = {id(tensor): tensor for tensor in tree.root.parameters() if tensor.is_floating_point()}
        self.cast = {key for key, tensor in floats.items() if dtype and tensor.dtype != getattr(torch, dtype)}
        matrices = {
            id(parameter)
            for key, layer in layers.items()
            if type(layer.twin).__name__ in _QUANTIZED_LAYERS
            for parameter in tree.objects[key].parameters()
        }
        for node in descendants(*code):
            if node.form == "call" and node.parts[0].head in _TAKE_MATRICES and len(node.parts) > 2:
                matrices.add(_weight(node.parts[2]).head)
        large = {key for key, tensor in floats.items() if tensor.ndim > 1 and tensor.numel() >= _FEWEST_QUANTIZED}
        self.quantized = matrices & large if bits else set()

    def adjust(self, node: Node) -> Node:
        """Widens each narrow parameter that code reads, unless it goes straight into a function that takes any."""
        if not self.dtype and not self.bits:
            return node
        if node.form == "member":
            return self._widened(node, node.head, is_packed=True)
        if node.form != "call":
            return node._replace(parts=tuple(map(self.adjust, node.parts)))
        callee = node.parts[0]
        weights = range(2, len(node.parts)) if callee.head in _TAKE_WEIGHTS else ()
        parts = (
            p if at in weights and _weight(p).form == "member" else self.adjust(p) for at, p in enumerate(node.parts)
        )
        node = node._replace(parts=tuple(parts))
        # A lookup gives rows in the table's own dtype.
        if callee.head == "F.embedding" and len(node.parts) > 2 and node.parts[2].form == "member":
            return self._widened(node, node.parts[2].head)
        if callee.form == "member" and type(self.layers[callee.head].twin).__name__.startswith("Embedding"):
            return self._widened(node, id(self.tree.objects[callee.head].weight))
        return node

    def _widened(self, node: Node, key: int, *, is_packed: bool = False) -> Node:
        if key not in self.cast and key not in self.quantized:
            return node
        dtype = self.tree.objects[key].dtype
        if key in self.quantized:
            node = call(attribute(node, "dequantize")) if is_packed else node
            if dtype == torch.float32 and key not in self.cast:
                return node
        if dtype == torch.float32:
            return call(attribute(node, "float"))
        return call(attribute(node, "to"), constant_node(dtype))

    def save(self, state: dict[str, Any], path: Path) -> None:
        """Replaces the weights at `path` with the shrunk ones."""
        shrunk = {}
        for key, tensor in {id(tensor): tensor for tensor in state.values()}.items():
            shrunk[key] = fw.from_dlpack(tensor.detach())
            if key in self.cast and key not in self.quantized:
                shrunk[key] = shrunk[key].to(self.dtype)
        quantized = {key for key, tensor in state.items() if id(tensor) in self.quantized}
        tensors = {key: shrunk[id(tensor)] for key, tensor in state.items()}
        if self.cast - self.quantized:
            fw.save(tensors, path, overwrite=True)
        if quantized:
            fw.convert(path, path, quantize=self.bits, quantize_filter=lambda key, _: key in quantized, overwrite=True)
