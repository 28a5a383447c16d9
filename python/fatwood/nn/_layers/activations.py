"""The rarer activations."""

from __future__ import annotations

from fatwood.nn import functional as F
from fatwood.nn._layer import Layer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fatwood._native import Tensor
    from fatwood._typing import TensorLike


class CELU(Layer):
    """Each element, or `alpha * (exp(x / alpha) - 1)` where it is negative."""

    _repr_fields = ("alpha", "inplace")

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: TensorLike) -> Tensor:
        return F.celu(input, self.alpha, self.inplace)


class SELU(Layer):
    """The ELU whose constants keep a mean of 0 and a variance of 1."""

    _repr_fields = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, input: TensorLike) -> Tensor:
        return F.selu(input, self.inplace)


class GLU(Layer):
    """The first half along `dim`, times the sigmoid of the second half."""

    _repr_fields = ("dim",)

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, input: TensorLike) -> Tensor:
        return F.glu(input, self.dim)


class LogSigmoid(Layer):
    """`log(sigmoid(x))`."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.logsigmoid(input)


class Softsign(Layer):
    """`x / (1 + abs(x))`."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.softsign(input)


class Tanhshrink(Layer):
    """`x - tanh(x)`."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.tanhshrink(input)


class Hardshrink(Layer):
    """Each element, or zero where that is within `lambd` of it."""

    _repr_fields = ("lambd",)

    def __init__(self, lambd: float = 0.5) -> None:
        self.lambd = lambd

    def forward(self, input: TensorLike) -> Tensor:
        return F.hardshrink(input, self.lambd)


class Softshrink(Layer):
    """Each element, moved towards zero by up to `lambd`."""

    _repr_fields = ("lambd",)

    def __init__(self, lambd: float = 0.5) -> None:
        self.lambd = lambd

    def forward(self, input: TensorLike) -> Tensor:
        return F.softshrink(input, self.lambd)


class Threshold(Layer):
    """Each element, or `value` where it is not greater than `threshold`."""

    _repr_fields = ("threshold", "value", "inplace")

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        self.threshold, self.value, self.inplace = threshold, value, inplace

    def forward(self, input: TensorLike) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)


class Softmin(Layer):
    """`Softmax` of the negated input."""

    _repr_fields = ("dim",)

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return F.softmin(input, self.dim)


class Softmax2d(Layer):
    """`Softmax` over the channels of `[batch, channels, height, width]`. The batch may be absent."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.softmax(input, -3)
