"""Activations."""

from __future__ import annotations

from fatwood._native import Parameter, initial
from fatwood.nn import functional as F
from fatwood.nn._layer import Layer, refill

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fatwood._native import Tensor
    from fatwood._typing import DeviceLike, DTypeLike, TensorLike


class ReLU(Layer):
    """`max(x, 0)`."""

    _repr_fields = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, input: TensorLike) -> Tensor:
        return F.relu(input, self.inplace)


class ReLU6(Layer):
    """Each element, clamped to the range from 0 to 6."""

    _repr_fields = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, input: TensorLike) -> Tensor:
        return F.relu6(input, self.inplace)


class LeakyReLU(Layer):
    """Each element, times `negative_slope` where it is negative."""

    _repr_fields = ("negative_slope", "inplace")

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, input: TensorLike) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


class PReLU(Layer):
    """A leaky ReLU whose slope is a parameter: one for all channels, or one for each."""

    kind = "PReLU"
    _repr_fields = ("num_parameters",)

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(initial(num_parameters, device, dtype, value=init))

    def reset_parameters(self) -> None:
        """Sets the state to new initial values, in place."""
        refill(self.init, self.weight)

    def forward(self, input: TensorLike) -> Tensor:
        return F.prelu(input, self.weight)


class ELU(Layer):
    """Each element, or `alpha * (exp(x) - 1)` where it is negative."""

    _repr_fields = ("alpha", "inplace")

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: TensorLike) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


class GELU(Layer):
    """`x * cdf(x)`, with the standard normal distribution's CDF. `approximate` is "none" or "tanh"."""

    _repr_fields = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: TensorLike) -> Tensor:
        return F.gelu(input, self.approximate)


class SiLU(Layer):
    """`x * sigmoid(x)`."""

    _repr_fields = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, input: TensorLike) -> Tensor:
        return F.silu(input, self.inplace)


class Mish(Layer):
    """`x * tanh(softplus(x))`."""

    _repr_fields = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, input: TensorLike) -> Tensor:
        return F.mish(input, self.inplace)


class Sigmoid(Layer):
    """`1 / (1 + exp(-x))`."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.sigmoid(input)


class Tanh(Layer):
    """The hyperbolic tangent."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.tanh(input)


class Hardtanh(Layer):
    """Each element, clamped to the range from `min_val` to `max_val`."""

    _repr_fields = ("min_val", "max_val", "inplace")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self.min_val, self.max_val, self.inplace = min_val, max_val, inplace

    def forward(self, input: TensorLike) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class Hardsigmoid(Layer):
    """`relu6(x + 3) / 6`."""

    _repr_fields = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, input: TensorLike) -> Tensor:
        return F.hardsigmoid(input, self.inplace)


class Hardswish(Layer):
    """`x * hardsigmoid(x)`."""

    _repr_fields = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, input: TensorLike) -> Tensor:
        return F.hardswish(input, self.inplace)


class Softplus(Layer):
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` exceeds `threshold`."""

    _repr_fields = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, input: TensorLike) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


class Softmax(Layer):
    """The exponentials, scaled to add up to one along `dim`."""

    _repr_fields = ("dim",)

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, input: TensorLike) -> Tensor:
        return F.softmax(input, self.dim)


class LogSoftmax(Layer):
    """The logarithm of `Softmax`."""

    _repr_fields = ("dim",)

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, input: TensorLike) -> Tensor:
        return F.log_softmax(input, self.dim)
