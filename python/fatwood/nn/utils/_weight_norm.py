"""Weight normalization: a weight that is stored as its magnitudes and its direction."""

from __future__ import annotations

from fatwood._errors import InvalidIndexError, InvalidValueError
from fatwood._native import Parameter, initial
from fatwood.nn import init
from fatwood.nn._layer import dense
from fatwood.nn.utils._computed import computed, set_computed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    from fatwood._native import Tensor
    from fatwood.nn._module import Module

    M = TypeVar("M", bound=Module)


def magnitudes(weight: Tensor, dim: int | None) -> Tensor:
    """The norm of each slice along `dim`. As in torch, None and -1 both mean one norm of the whole."""
    shape: list[int] = []
    if dim is not None and dim != -1:
        if not -weight.ndim <= dim < weight.ndim:
            raise InvalidIndexError(f"dimension {dim} is out of range for a weight of shape {list(weight.shape)}")
        shape = [1] * weight.ndim
        shape[dim] = weight.shape[dim]
    if init._thread.is_skipping:
        return initial(shape, weight.device, weight.dtype, value=1)
    return _norms(weight, tuple(shape))


def _norms(weight: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The norms over the dimensions in which `shape` is 1, or over all if it is empty."""
    if not shape:
        return weight.norm()
    dims = [dim for dim, size in enumerate(shape) if size == 1]
    return weight.norm(2, dims, True) if dims else weight.abs()


def scaled(magnitude: Tensor, direction: Tensor) -> Tensor:
    """`direction`, with each slice scaled to its `magnitude`."""
    magnitude, direction = dense(magnitude), dense(direction)
    return direction * (magnitude / _norms(direction, tuple(magnitude.shape)))


def _weight(module: Module, name: str) -> Tensor:
    return scaled(getattr(module, f"{name}_g"), getattr(module, f"{name}_v"))


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Replaces the parameter `name` with `name_g` and `name_v`, from which it is computed whenever it is read."""
    if name in computed(module):
        raise InvalidValueError(f"{type(module).__name__}.{name} is already computed from other tensors")
    weight = module.get_parameter(name)
    module.register_parameter(f"{name}_g", Parameter(magnitudes(weight, dim)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    delattr(module, name)
    set_computed(module, name, _weight)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Undoes `weight_norm`, and keeps the weight's present value. Calls are faster afterwards."""
    if computed(module).get(name) is not _weight:
        raise InvalidValueError(f"{type(module).__name__}.{name} has no weight_norm")
    weight = Parameter(getattr(module, name))
    set_computed(module, name, None)
    delattr(module, f"{name}_g")
    delattr(module, f"{name}_v")
    module.register_parameter(name, weight)
    return module
