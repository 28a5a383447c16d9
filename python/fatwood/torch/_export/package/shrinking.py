"""Stores parameters in a narrower dtype, or quantized. The code goes on computing in the model's own dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import torch

import fatwood as fw
from fatwood._errors import InvalidValueError
from fatwood._native import stored_by_columns
from fatwood.torch._export.layers import Layer
from fatwood.torch._export.source.simplify import with_bodies
from fatwood.torch._export.syntax import Block, Node, attribute, call, descendants, substitute
from fatwood.torch._export.trace.recorder import constant_node
from fatwood.torch._export.trace.spelling import to_fatwood
from fatwood.torch._export.tree import Tree

_DTYPES = ("float16", "bfloat16", "float32")
_TAKE_MATRICES = {f"F.{key}" for key in "linear embedding conv1d conv2d conv3d".split()}
_TAKE_WEIGHTS = _TAKE_MATRICES | {f"F.{key}" for key in "layer_norm rms_norm group_norm batch_norm".split()}
_QUANTIZED_LAYERS = ("Linear", "Embedding", "Conv1d", "Conv2d", "Conv3d", "MultiheadAttention", "LSTM", "GRU", "RNN")
_BLOCK = 32
"""How many values of a convolution's weight share a scale, at least."""
_ROW_BLOCKS: dict[int | None, tuple[int, ...]] = {8: (128, 96, 64, 32), 4: (32,)}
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


def converted(state: dict[str, Any], convert: Callable[[Any], fw.Tensor] = to_fatwood) -> dict[str, fw.Tensor]:
    """Converts each of torch's tensors once. A misaligned one is copied, which for each name would undo a tie."""
    ours = {key: convert(tensor) for key, tensor in {id(tensor): tensor for tensor in state.values()}.items()}
    return {name: ours[id(tensor)] for name, tensor in state.items()}


def _weight(node: Node) -> Node:
    """The member that a node is, perhaps transposed."""
    return node.parts[0] if node.form == "attribute" and node.head == "T" else node


def _with_transposes(block: Block) -> Block:
    """Puts each transpose of a member where it is used."""
    transposes = {}
    for node in descendants(*block):
        if node.form == "assign" and node.parts[0].form == "var":
            value = node.parts[1]
            is_method = value.form == "call" and len(value.parts) == 1 and value.parts[0].head == "t"
            source = value.parts[0].parts[0] if is_method else _weight(value)
            if source is not value and source.form == "member":
                transposes[node.parts[0].head] = attribute(source, "T")

    def without_them(statements: Block) -> Block:
        kept = (each for each in statements if each.form != "assign" or each.parts[0].head not in transposes)
        return [with_bodies(each, without_them) for each in kept]

    return [substitute(statement, transposes) for statement in without_them(block)]


class Shrinking:
    def __init__(
        self, tree: Tree, layers: dict[int, Layer], code: Iterable[Block], dtype: str | None, bits: Literal[4, 8] | None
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
        columns: set[int] = set()
        for node in descendants(*(statement for block in code for statement in _with_transposes(block))):
            if node.form == "call" and node.parts[0].head in _TAKE_MATRICES and len(node.parts) > 2:
                (matrices if node.parts[2].form == "member" else columns).add(_weight(node.parts[2]).head)
            elif self._is_product(node):
                (columns if node.parts[1].form == "member" else matrices).add(_weight(node.parts[1]).head)
        self.by_columns = columns - matrices
        """The matrices that products sum down their columns, as GPT-2's. They are quantized and stored that way."""
        matrices |= columns
        large = {key for key, tensor in floats.items() if tensor.ndim > 1 and tensor.numel() >= _FEWEST_QUANTIZED}
        self.quantized = matrices & large if bits else set()

    def _is_product(self, node: Node) -> bool:
        """Whether it is `x @ matrix` or `x @ matrix.T`."""
        weight = _weight(node.parts[1]) if node.form == "binary" and node.head == "@" else node
        return weight is not node and weight.form == "member" and self.tree.objects[weight.head].ndim == 2

    def adjust(self, block: Block) -> Block:
        """Widens each narrow parameter that code reads, unless it goes straight into a function that takes any."""
        return (
            [self._adjusted(statement) for statement in _with_transposes(block)] if self.dtype or self.bits else block
        )

    def _adjusted(self, node: Node) -> Node:
        if self._is_product(node) and self.tree.objects[_weight(node.parts[1]).head].dtype == torch.float32:
            # Unlike the operator, the function takes mixed dtypes in a wrapped module too.
            return call("fw.matmul", self._adjusted(node.parts[0]), node.parts[1])
        if node.form == "member":
            return self._widened(node, node.head, is_packed=True)
        if node.form != "call":
            return node._replace(parts=tuple(map(self._adjusted, node.parts)))
        callee = node.parts[0]
        weights = range(2, len(node.parts)) if callee.head in _TAKE_WEIGHTS else ()
        parts = (
            p if at in weights and _weight(p).form == "member" else self._adjusted(p) for at, p in enumerate(node.parts)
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
        fw.save(converted(state, self._shrunk), path, overwrite=True)
        matrices = {key for key, tensor in state.items() if id(tensor) in self.quantized and tensor.ndim == 2}
        if matrices := {key for key in matrices if not self._row_block(state[key])}:
            fw.convert(path, path, quantize=self.bits, quantize_filter=lambda key, _: key in matrices, overwrite=True)

    def _row_block(self, matrix: Any) -> int | None:
        """A block along the sum, for the integer kernels. At 8 bits, a longer one is faster, and loses little."""
        depth = matrix.shape[id(matrix) not in self.by_columns]
        return next((block for block in _ROW_BLOCKS[self.bits] if depth % block == 0), None)

    def _shrunk(self, parameter: Any) -> fw.Tensor:
        """A tensor as it is stored, but for a matrix that `convert` is yet to quantize."""
        tensor: fw.Tensor = to_fatwood(parameter)
        if id(parameter) not in self.quantized:
            return tensor.to(self.dtype) if id(parameter) in self.cast else tensor
        if not self.bits:
            return tensor
        if tensor.ndim == 2:
            if not (block := self._row_block(parameter)):
                return tensor
            if id(parameter) in self.by_columns:
                return stored_by_columns(tensor.T.quantize(self.bits, block=block, burn="0.22"))
            return tensor.quantize(self.bits, block=block)
        _, channels, *kernel = tensor.shape
        counts = (count for count in range(1, channels) if not channels % count and count * math.prod(kernel) >= _BLOCK)
        return tensor.quantize(self.bits, block=(next(counts, channels), *kernel))
