"""Bags of embeddings."""

from __future__ import annotations

from fatwood._native import Parameter, initial
from fatwood.nn import functional as F
from fatwood.nn._layer import Layer
from fatwood.nn._linear import padding_row, pretrained_table, redraw_table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Self

    from fatwood._native import Tensor
    from fatwood._typing import DeviceLike, DTypeLike, TensorLike


class EmbeddingBag(Layer):
    """The "sum", "mean" or "max" of the embeddings in each bag of ids. Those at `padding_idx` do not count."""

    _repr_fields = ("num_embeddings", "embedding_dim", "mode", "padding_idx")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.max_norm, self.norm_type, self.scale_grad_by_freq = max_norm, norm_type, scale_grad_by_freq
        self.mode, self.sparse, self.include_last_offset = mode, sparse, include_last_offset
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        self.weight = Parameter(initial((num_embeddings, embedding_dim), device, dtype, zero_row=self.padding_idx))

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A layer over the memory of a matrix."""
        weight = pretrained_table(embeddings, freeze)
        options = weight.shape[0], weight.shape[1], max_norm, norm_type, scale_grad_by_freq, mode, sparse
        layer = cls(*options, include_last_offset=include_last_offset, padding_idx=padding_idx)
        layer.weight = weight
        return layer

    def reset_parameters(self) -> None:
        """Sets the state to new initial values, in place."""
        redraw_table(self.weight, self.padding_idx)

    def forward(
        self, input: TensorLike, offsets: TensorLike | None = None, per_sample_weights: TensorLike | None = None
    ) -> Tensor:
        """A bag is a row of a matrix `input`, or a part of a vector that starts at one of the `offsets`."""
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        return F.embedding_bag(
            input, self.weight, offsets, *options, per_sample_weights, self.include_last_offset, self.padding_idx
        )
