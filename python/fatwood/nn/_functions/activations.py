"""The relatives of softmax."""

from __future__ import annotations

from fatwood._native import arange, rand
from fatwood.nn._functions._composite import composite

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fatwood._native import Tensor
    from fatwood._typing import DTypeLike


@composite
def softmin(input: Tensor, dim: int, *, dtype: DTypeLike | None = None) -> Tensor:
    """`softmax` of the negated input."""
    return (-input).softmax(dim, dtype=dtype)


@composite
def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """A random sample of the classes along `dim`: smoothed by the temperature `tau`, or with `hard` one-hot.

    As in torch, `eps` has no effect.
    """
    # A draw of zero would give infinite noise.
    draws = rand(logits.shape, dtype=logits.dtype).clamp(min=1e-30)
    soft = ((logits - (-draws.log()).log()) / tau).softmax(dim)
    if not hard:
        return soft
    soft = soft.transpose(dim, -1)
    return (arange(soft.shape[-1]) == soft.argmax(-1, keepdim=True)).to(soft.dtype).transpose(dim, -1)
