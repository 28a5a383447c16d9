"""Initializers, with the names and arguments of `torch.nn.init`. Each fills its tensor in place and returns it."""

from __future__ import annotations

import math
from _thread import _local
from functools import wraps

from fatwood._errors import InvalidValueError
from fatwood._native import rand, randn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    from fatwood._native import Tensor

    Function = TypeVar("Function", bound=Callable[..., Tensor])

__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "sparse_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip

_GAINS = {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4, "linear": 1, "sigmoid": 1}
_GAINS |= {f"conv{kind}{dims}d": 1 for kind in ("", "_transpose") for dims in (1, 2, 3)}
# A normal value lies further than this many standard deviations from the mean less than once in 10**18 draws.
_NEVER_DRAWN = 9


class _Thread(_local):
    is_skipping = False
    """Whether this thread is inside `nn.utils.skip_init`."""


_thread = _Thread()


def _initializer(function: Function) -> Function:
    """Makes `function` do nothing inside `skip_init`."""

    @wraps(function)
    def fill(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return tensor if _thread.is_skipping else function(tensor, *args, **kwargs)

    return fill  # type: ignore[return-value]


def _no_generator(generator: None) -> None:
    if generator is not None:
        raise InvalidValueError("a generator is not supported; call manual_seed() for repeatable values")


def _require_dims(tensor: Tensor, name: str, least: int, most: int | None = None) -> None:
    if tensor.ndim < least or (most is not None and tensor.ndim > most):
        wanted = f"at least {least}" if most is None else least if least == most else f"{least} to {most}"
        raise InvalidValueError(f"{name} needs {wanted} dimensions, not shape {list(tensor.shape)}")


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's deviation that makes up for `nonlinearity`. `param` is a leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        if isinstance(param, bool) or not isinstance(param, int | float | None):
            raise InvalidValueError(f"the slope of a leaky ReLU is a number, not {param!r}")
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise InvalidValueError(f"nonlinearity is leaky_relu or one of {', '.join(_GAINS)}, not {nonlinearity!r}")
    return _GAINS[nonlinearity]


# These two are private in torch too, but model files call them.
def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    _require_dims(tensor, "a weight's fan", 2)
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise InvalidValueError(f'mode is "fan_in" or "fan_out", not {mode!r}')
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


@_initializer
def constant_(tensor: Tensor, val: float) -> Tensor:
    """`val` everywhere."""
    tensor.detach().fill_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Ones."""
    return constant_(tensor, 1)


@_initializer
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: None = None) -> Tensor:
    """Uniform values from `a` to `b`."""
    _no_generator(generator)
    tensor.detach().uniform_(a, b)
    return tensor


@_initializer
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: None = None) -> Tensor:
    """Normal values."""
    _no_generator(generator)
    tensor.detach().normal_(mean, std)
    return tensor


@_initializer
def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, generator: None = None
) -> Tensor:
    """Normal values, limited to the range from `a` to `b`. The bounds are not multiples of `std`."""
    _no_generator(generator)
    if not (std > 0 and a <= b):
        raise InvalidValueError(f"std must be positive and a at most b, not std={std}, a={a} and b={b}")
    if a <= mean - _NEVER_DRAWN * std and b >= mean + _NEVER_DRAWN * std:
        return normal_(tensor, mean, std)
    scale = std * math.sqrt(2)
    low, high = (math.erf((bound - mean) / scale) for bound in (a, b))
    levels = rand(tensor.shape, dtype="float64") * (high - low) + low
    tensor.detach().copy_((levels.erfinv() * scale + mean).clamp(a, b))
    return tensor


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: None = None) -> Tensor:
    """Uniform values with a variance of `gain**2 * 2 / (fan_in + fan_out)`."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: None = None) -> Tensor:
    """Normal values with a variance of `gain**2 * 2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: None = None
) -> Tensor:
    """Uniform values with a variance of `gain**2 / fan`. `a` is a leaky ReLU's slope."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: None = None
) -> Tensor:
    """Normal values with a variance of `gain**2 / fan`. `a` is a leaky ReLU's slope."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@_initializer
def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix, which need not be square."""
    _require_dims(tensor, "eye_", 2, 2)
    values = zeros_(tensor).detach()
    for index in range(min(tensor.shape)):
        values[index, index] = 1
    return tensor


@_initializer
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The weight of a convolution that passes on as many of each group's channels as it can."""
    _require_dims(tensor, "dirac_", 3, 5)
    outputs, _, *window = tensor.shape
    if groups < 1 or outputs % groups:
        raise InvalidValueError(f"{outputs} channels do not make {groups} equal groups")
    if zeros_(tensor).numel():
        centres = tensor.detach()[(..., *(size // 2 for size in window))]
        for group in centres.unflatten(0, (groups, -1)):
            eye_(group)
    return tensor


@_initializer
def orthogonal_(tensor: Tensor, gain: float = 1, generator: None = None) -> Tensor:
    """A random matrix with orthonormal rows or columns, times `gain`. Later dimensions count as one."""
    import numpy as np

    _no_generator(generator)
    _require_dims(tensor, "orthogonal_", 2)
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    q, r = np.linalg.qr(randn(max(rows, columns), min(rows, columns), dtype="float64").numpy())
    # The factorization fixes the signs by a convention, which would bias the distribution.
    q = q * np.copysign(gain, gain * r.diagonal())
    tensor.detach().copy_((q.T if rows < columns else q).reshape(tensor.shape))
    return tensor


@_initializer
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: None = None) -> Tensor:
    """Normal values, with that fraction of each column zero."""
    _require_dims(tensor, "sparse_", 2, 2)
    ranks = rand(tensor.shape, dtype="float64").argsort(0)
    normal_(tensor, 0.0, std, generator).detach().masked_fill_(ranks < math.ceil(sparsity * len(tensor)), 0)
    return tensor
