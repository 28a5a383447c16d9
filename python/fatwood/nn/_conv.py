"""Convolutions."""

from __future__ import annotations

from fatwood._errors import InvalidValueError
from fatwood._native import Parameter, initial
from fatwood.nn import functional as F
from fatwood.nn._layer import Layer, for_each_dimension, init_bound, redraw

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import ClassVar

    from fatwood._native import Tensor
    from fatwood._typing import DeviceLike, DTypeLike, Sizes, TensorLike


class _Conv(Layer):
    _repr_fields: ClassVar[tuple[str, ...]] = (
        "in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "bias",
    )  # fmt: skip
    _dims: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]
    transposed: ClassVar[bool] = False
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise InvalidValueError(f"{in_channels} and {out_channels} channels do not make {groups} equal groups")
        if padding_mode not in ("zeros", "reflect", "replicate", "circular"):
            raise InvalidValueError(f"padding_mode is zeros, reflect, replicate or circular, not {padding_mode!r}")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.groups, self.padding_mode = groups, padding_mode
        self.kernel_size = for_each_dimension("kernel_size", kernel_size, self._dims)
        self.stride = for_each_dimension("stride", stride, self._dims)
        self.dilation = for_each_dimension("dilation", dilation, self._dims)
        self.padding = padding if isinstance(padding, str) else for_each_dimension("padding", padding, self._dims)
        if isinstance(padding, str) and padding != "valid" and (padding != "same" or set(self.stride) != {1}):
            raise InvalidValueError(f'padding is integers, "valid", or with a stride of 1 "same", not {padding!r}')

        rows, columns = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        fan_in = columns // groups
        for size in self.kernel_size:
            fan_in *= size
        bound = init_bound(fan_in)
        self.weight = Parameter(initial((rows, columns // groups, *self.kernel_size), device, dtype, bound=bound))
        self.register_parameter("bias", Parameter(initial(out_channels, device, dtype, bound=bound)) if bias else None)

    def reset_parameters(self) -> None:
        """Sets the state to new initial values, in place."""
        redraw(self.weight.numel() // max(len(self.weight), 1), self.weight, self.bias)

    def forward(self, input: TensorLike) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: TensorLike, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Private in torch too, but subclasses of its layers call and override it."""
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            input, padding = F.pad(input, self._pad_widths(), self.padding_mode), "valid"
        return type(self)._function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def _pad_widths(self) -> list[int]:
        """The padding in the order that `F.pad` takes: before and after, last dimension first."""
        if isinstance(self.padding, str):
            totals = [gap * (size - 1) for gap, size in zip(self.dilation, self.kernel_size, strict=True)]
        else:
            totals = [2 * amount for amount in self.padding]
        return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]


class Conv1d(_Conv):
    """A convolution over `[batch, channels, length]`."""

    kind, _dims, _function = "Conv1d", 1, F.conv1d


class Conv2d(_Conv):
    """A convolution over `[batch, channels, height, width]`."""

    kind, _dims, _function = "Conv2d", 2, F.conv2d
