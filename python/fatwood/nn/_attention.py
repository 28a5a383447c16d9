"""Multi-head attention."""

from __future__ import annotations

from fatwood._errors import InvalidTypeError, InvalidValueError
from fatwood._native import DType, Parameter, initial, ones
from fatwood._native.ops import cat, where
from fatwood.nn import functional as F
from fatwood.nn._layer import Layer, dense, refill
from fatwood.nn._linear import Linear

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fatwood._native import Tensor
    from fatwood._typing import DeviceLike, DTypeLike


MASKED = float("-inf")


class MultiheadAttention(Layer):
    """Attention with several heads, over `[length, batch, width]`, or with `batch_first` `[batch, length, width]`."""

    kind = "MultiheadAttention"
    _repr_fields = ("embed_dim", "num_heads", "batch_first")
    in_proj_weight: Parameter | None
    in_proj_bias: Parameter | None
    bias_k: Parameter | None
    bias_v: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if embed_dim < 1 or num_heads < 1 or embed_dim % num_heads:
            raise InvalidValueError(f"a width of {embed_dim} does not make {num_heads} equal heads")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = embed_dim if kdim is None else kdim, embed_dim if vdim is None else vdim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first

        def projection(outputs: int, inputs: int) -> Parameter:
            return Parameter(initial((outputs, inputs), device, dtype, bound=(6 / (inputs + outputs)) ** 0.5))

        def zeros(count: int) -> Parameter | None:
            return Parameter(initial(count, device, dtype, value=0)) if bias else None

        is_fused = self.kdim == self.vdim == embed_dim
        self.register_parameter("in_proj_weight", projection(3 * embed_dim, embed_dim) if is_fused else None)
        for name, inputs in (("q", embed_dim), ("k", self.kdim), ("v", self.vdim)):
            self.register_parameter(f"{name}_proj_weight", None if is_fused else projection(embed_dim, inputs))
        self.register_parameter("in_proj_bias", zeros(3 * embed_dim))
        for name in ("bias_k", "bias_v"):
            extra = initial((1, 1, embed_dim), device, dtype, bound=(3 / embed_dim) ** 0.5) if add_bias_kv else None
            self.register_parameter(name, None if extra is None else Parameter(extra))
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self.out_proj.bias = zeros(embed_dim)

    def _reset_parameters(self) -> None:
        from fatwood.nn import init

        for weight in (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight):
            if weight is not None:
                init.xavier_uniform_(weight)
        for extra in (self.bias_k, self.bias_v):
            if extra is not None:
                init.xavier_normal_(extra)
        refill(0, self.in_proj_bias, self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and with `need_weights` the attention weights, which is slower.

        A bool mask is True where a key is masked out, and a float one is added to the scores. `is_causal` masks later
        keys if no `attn_mask` is given.
        """
        self._check_shapes(query, key, value)
        is_batched = query.ndim == 3
        projected = self._project(query, key, value)
        if not is_batched:
            projected = [tensor.unsqueeze(0) for tensor in projected]
        elif not self.batch_first:
            projected = [tensor.transpose(0, 1) for tensor in projected]
        q, k, v = projected
        if is_causal and attn_mask is None:
            attn_mask = ones(q.shape[1], k.shape[1], dtype="bool").triu(1)
        mask = self._merge_masks(attn_mask, key_padding_mask, q, k.shape[1], is_batched)
        k, v = self._extend(k, self.bias_k), self._extend(v, self.bias_v)
        if mask is not None and mask.shape[-1] < k.shape[1]:
            mask = F.pad(mask, (0, k.shape[1] - mask.shape[-1]))
        q, k, v = (tensor.unflatten(2, (self.num_heads, self.head_dim)).transpose(1, 2) for tensor in (q, k, v))

        dropout, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            scores = q * self.head_dim**-0.5 @ k.mT
            weights = F.dropout((scores if mask is None else scores + mask).softmax(-1).type_as(q), dropout)
            heads = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            heads = F.scaled_dot_product_attention(q, k, v, mask, dropout)
        joined = heads.transpose(1, 2).flatten(2)
        if not is_batched:
            return self.out_proj(joined[0]), None if weights is None else weights[0]
        return self.out_proj(joined if self.batch_first else joined.transpose(0, 1)), weights

    def _check_shapes(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        batch = 0 if self.batch_first else 1
        if not (
            query.ndim == key.ndim
            and key.shape[:-1] == value.shape[:-1]
            and (query.ndim == 2 or (query.ndim == 3 and query.shape[batch] == key.shape[batch]))
            and (query.shape[-1], key.shape[-1], value.shape[-1]) == (self.embed_dim, self.kdim, self.vdim)
        ):
            shapes = ", ".join(str(list(tensor.shape)) for tensor in (query, key, value))
            raise InvalidValueError(
                f"MultiheadAttention: query, key and value of shapes {shapes} do not fit widths of "
                f"{self.embed_dim}, {self.kdim} and {self.vdim} with batch_first={self.batch_first}"
            )

    def _project(self, *inputs: Tensor) -> list[Tensor]:
        fused, bias = self.in_proj_weight, self.in_proj_bias
        if fused is not None and inputs[0] is inputs[1] is inputs[2]:
            return list(F.linear(inputs[0], fused, bias).chunk(3, -1))
        if fused is not None and fused.is_quantized:
            # A quantized weight cannot be split by rows, so project each input with all of it, and split the result.
            whole = {key: F.linear(x, fused, bias) for key, x in {id(x): x for x in inputs}.items()}
            return [whole[id(x)].chunk(3, -1)[part] for part, x in enumerate(inputs)]
        biases = (None, None, None) if bias is None else dense(bias).chunk(3)
        separate = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        return list(map(F.linear, inputs, separate if fused is None else fused.chunk(3), biases))

    def _extend(self, sequence: Tensor, learned: Tensor | None) -> Tensor:
        """Keys or values, extended by `bias_k` or `bias_v`, and by a position of zeros with `add_zero_attn`."""
        if learned is not None:
            sequence = cat([sequence, dense(learned).type_as(sequence).expand(len(sequence), 1, -1)], 1)
        return F.pad(sequence, (0, 0, 0, 1)) if self.add_zero_attn else sequence

    def _merge_masks(
        self, pairs: Tensor | None, padding: Tensor | None, q: Tensor, keys: int, is_batched: bool
    ) -> Tensor | None:
        """One additive mask, which broadcasts to scores of `[batch, heads, queries, keys]`."""
        batch, queries, _ = q.shape
        if pairs is not None:
            pairs = _additive("attn_mask", pairs, [(queries, keys), (batch * self.num_heads, queries, keys)])
            pairs = pairs.unflatten(0, (batch, self.num_heads)) if pairs.ndim == 3 else pairs
        if padding is None:
            return pairs
        padding = _additive("key_padding_mask", padding, [(batch, keys) if is_batched else (keys,)])
        padding = padding.reshape(batch, 1, 1, keys)
        return padding if pairs is None else pairs + padding


def _additive(name: str, mask: Tensor, shapes: list[tuple[int, ...]]) -> Tensor:
    if mask.shape not in shapes:
        wanted = " or ".join(str(list(shape)) for shape in shapes)
        raise InvalidValueError(f"MultiheadAttention: {name} must have shape {wanted}, not {list(mask.shape)}")
    if mask.dtype == DType("bool"):
        return where(mask, MASKED, 0.0)
    if not mask.is_floating_point():
        raise InvalidTypeError(f"MultiheadAttention: {name} must hold bools or floats, not {mask.dtype}")
    return mask
