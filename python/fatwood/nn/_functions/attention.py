"""Multi-head attention as a function."""

from __future__ import annotations

from fatwood._errors import InvalidValueError
from fatwood._native import adopt_arrays
from fatwood._native.functional import linear
from fatwood.nn._attention import MultiheadAttention

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from fatwood._native import Tensor


class _Borrowing(MultiheadAttention):
    """The layer's computation over the caller's tensors, which need not be parameters."""

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `MultiheadAttention` computes over `[length, batch, width]`, with these weights."""
    width = embed_dim_to_check
    if static_k is not None or static_v is not None:
        raise InvalidValueError("static_k and static_v are not supported; use scaled_dot_product_attention")
    if width < 1 or num_heads < 1 or width % num_heads:
        raise InvalidValueError(f"a width of {width} does not make {num_heads} equal heads")
    if (bias_k is None) != (bias_v is None):
        raise InvalidValueError("bias_k and bias_v must be given together")
    weights = (q_proj_weight, k_proj_weight, v_proj_weight) if use_separate_proj_weight else (in_proj_weight,) * 3
    widths = [weight.shape[-1] for weight in weights if weight is not None]
    if len(widths) < 3:
        needed = "q_proj_weight, k_proj_weight and v_proj_weight" if use_separate_proj_weight else "in_proj_weight"
        raise InvalidValueError(f"use_separate_proj_weight={use_separate_proj_weight} needs {needed}")
    layer = _Borrowing(
        embed_dim=width,
        kdim=widths[1],
        vdim=widths[2],
        num_heads=num_heads,
        head_dim=width // num_heads,
        batch_first=False,
        add_zero_attn=add_zero_attn,
        dropout=dropout_p,
        training=training,
        in_proj_weight=None if use_separate_proj_weight else in_proj_weight,
        in_proj_bias=in_proj_bias,
        q_proj_weight=q_proj_weight,
        k_proj_weight=k_proj_weight,
        v_proj_weight=v_proj_weight,
        bias_k=bias_k,
        bias_v=bias_v,
        out_proj=lambda heads: linear(heads, out_proj_weight, out_proj_bias),
    )
    arguments = query, key, value, key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
    return layer.forward(*adopt_arrays(arguments))
