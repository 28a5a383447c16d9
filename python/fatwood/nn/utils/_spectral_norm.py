"""Spectral normalization: a weight that is divided by an estimate of its largest singular value."""

from __future__ import annotations

from fatwood._errors import InvalidValueError
from fatwood._native import randn
from fatwood.nn import functional as F
from fatwood.nn._layer import dense
from fatwood.nn.utils._computed import computed, set_computed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    from fatwood._native import Tensor
    from fatwood.nn._module import Module

    M = TypeVar("M", bound=Module)


def _weight(module: Module, name: str) -> Tensor:
    steps, eps, dim = getattr(module, f"_{name}_spectral_norm")
    weight, u, v = (getattr(module, f"{name}_{part}") for part in ("orig", "u", "v"))
    weight = dense(weight)
    matrix = weight.movedim(dim, 0).reshape(len(u), len(v))
    for _ in range(steps if module.training else 0):
        v.copy_(F.normalize(matrix.detach().T @ u, dim=0, eps=eps))
        u.copy_(F.normalize(matrix.detach() @ v, dim=0, eps=eps))
    # Copies, since under `wrap` another call may update the vectors before the backward pass of this one.
    normalized: Tensor = weight / (u.clone() @ (matrix @ v.clone()))
    return normalized


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Replaces the parameter `name` with `name_orig`, and the buffers `name_u` and `name_v` for its singular vectors.

    In training mode, each read of the weight first improves those by `n_power_iterations` steps.
    """
    if n_power_iterations < 1:
        raise InvalidValueError(f"n_power_iterations must be positive, not {n_power_iterations}")
    if name in computed(module):
        raise InvalidValueError(f"{type(module).__name__}.{name} is already computed from other tensors")
    weight = module.get_parameter(name)
    if dim is None:
        dim = 1 if getattr(module, "transposed", False) else 0
    rows = weight.size(dim)
    for part, size in (("u", rows), ("v", weight.numel() // max(rows, 1))):
        vector = F.normalize(randn(size), dim=0, eps=eps)
        module.register_buffer(f"{name}_{part}", vector.to(weight.device, weight.dtype))
    module.register_parameter(f"{name}_orig", weight)
    setattr(module, f"_{name}_spectral_norm", (n_power_iterations, eps, dim))
    delattr(module, name)
    set_computed(module, name, _weight)
    return module
