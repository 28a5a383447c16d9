"""The norms of `torch.linalg`."""

from __future__ import annotations

from fatwood._errors import InvalidValueError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fatwood._native import Tensor
    from fatwood._typing import DTypeLike, Sizes

__all__ = ["norm", "vector_norm"]


def vector_norm(
    x: Tensor, ord: float = 2, dim: Sizes | None = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The norm of order `ord` of the elements along `dim`, or of all of them."""
    return x.norm(ord, dim, keepdim, dtype=dtype)


def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Sizes | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """A vector norm along one dimension, or a matrix norm along two: "fro", or of order 1, -1, inf or -inf."""
    if ord is None:
        return vector_norm(input, 2, dim, keepdim, dtype=dtype)
    dims = tuple(range(input.ndim)) if dim is None else (dim,) if isinstance(dim, int) else tuple(dim)
    if len(dims) == 1 and not isinstance(ord, str):
        return vector_norm(input, ord, dims, keepdim, dtype=dtype)
    if len(dims) == 2 and ord == "fro":
        return vector_norm(input, 2, dims, keepdim, dtype=dtype)
    if len(dims) != 2 or isinstance(ord, str) or abs(ord) not in (1, float("inf")):
        raise InvalidValueError(
            f'norm(): it takes a number for one dimension, and "fro", 1, -1, inf or -inf for two; '
            f"not {ord!r} for {len(dims)}"
        )
    sums = vector_norm(input, 1, dims[0 if abs(ord) == 1 else 1], True, dtype=dtype)
    return sums.amax(dims, keepdim) if ord > 0 else sums.amin(dims, keepdim)
