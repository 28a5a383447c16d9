"""Linear layers and embeddings."""

from __future__ import annotations

from fatwood._errors import InvalidValueError
from fatwood._native import Parameter, initial
from fatwood.nn import functional as F
from fatwood.nn._layer import Layer, init_bound, redraw, refill

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Self

    from fatwood._native import Tensor
    from fatwood._typing import DeviceLike, DTypeLike, TensorLike


class Linear(Layer):
    """`input @ weight.T + bias`."""

    kind = "Linear"
    _repr_fields = ("in_features", "out_features", "bias")
    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        bound = init_bound(in_features)
        self.weight = Parameter(initial((out_features, in_features), device, dtype, bound=bound))
        self.register_parameter("bias", Parameter(initial(out_features, device, dtype, bound=bound)) if bias else None)

    def reset_parameters(self) -> None:
        """Sets the state to new initial values, in place."""
        redraw(self.in_features, self.weight, self.bias)

    def forward(self, input: TensorLike) -> Tensor:
        return F.linear(input, self.weight, self.bias)


def padding_row(padding_idx: int | None, num_embeddings: int) -> int | None:
    """`padding_idx`, checked and counted from the start."""
    if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
        raise InvalidValueError(f"padding_idx {padding_idx} is out of range for {num_embeddings} embeddings")
    return None if padding_idx is None else padding_idx % num_embeddings


def pretrained_table(embeddings: Tensor, freeze: bool) -> Parameter:
    """A parameter over the memory of a matrix."""
    weight = Parameter(embeddings, requires_grad=not freeze)
    if weight.ndim != 2:
        raise InvalidValueError(f"the embeddings must have 2 dimensions, not shape {weight.shape}")
    return weight


def redraw_table(weight: Parameter, padding_idx: int | None) -> None:
    """Fills a table of embeddings in place from the normal distribution, but for zeros at `padding_idx`."""
    from fatwood.nn import init

    init.normal_(weight)
    refill(0, None if padding_idx is None else weight[padding_idx])


class Embedding(Layer):
    """A table of vectors, looked up by id. The row at `padding_idx` starts as zeros."""

    kind = "Embedding"
    _repr_fields = ("num_embeddings", "embedding_dim", "padding_idx")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        padding_idx = padding_row(padding_idx, num_embeddings)
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.weight = Parameter(initial((num_embeddings, embedding_dim), device, dtype, zero_row=padding_idx))

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
    ) -> Self:
        """An embedding over the memory of a matrix."""
        weight = pretrained_table(embeddings, freeze)
        layer = cls(weight.shape[0], weight.shape[1], padding_idx, max_norm, norm_type)
        layer.weight = weight
        return layer

    def reset_parameters(self) -> None:
        """Sets the state to new initial values, in place."""
        redraw_table(self.weight, self.padding_idx)

    def forward(self, input: TensorLike) -> Tensor:
        return F.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )
