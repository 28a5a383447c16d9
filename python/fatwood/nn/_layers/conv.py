"""Convolutions over volumes, and transposed ones."""

from __future__ import annotations

from fatwood._errors import InvalidValueError
from fatwood.nn import functional as F
from fatwood.nn._conv import _Conv
from fatwood.nn._layer import for_each_dimension

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from fatwood._native import Tensor
    from fatwood._typing import DeviceLike, DTypeLike, Sizes, TensorLike


class Conv3d(_Conv):
    """A convolution over `[batch, channels, depth, height, width]`."""

    kind, _dims, _function = "Conv3d", 3, F.conv3d


class _ConvTranspose(_Conv):
    _repr_fields = (*_Conv._repr_fields, "output_padding")
    transposed = True
    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if padding_mode != "zeros" or isinstance(padding, str):
            raise InvalidValueError('a transposed convolution takes integers as padding, and only padding_mode="zeros"')
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = for_each_dimension("output_padding", output_padding, self._dims)

    def forward(self, input: TensorLike, output_size: Sequence[int] | None = None) -> Tensor:
        """With a stride, several sizes of result fit the input. `output_size` chooses one, as `output_padding` does."""
        extra = self.output_padding if output_size is None else self._padding_to(tuple(output_size), input.shape)
        function = type(self)._function
        return function(input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation)

    def _padding_to(self, size: tuple[int, ...], shape: Sequence[int]) -> tuple[int, ...]:
        """The output padding that turns an input of `shape` into a result of `size`."""
        if len(size) not in (self._dims, len(shape)) or len(shape) < self._dims:
            raise InvalidValueError(f"output_size {list(size)} does not fit an input of shape {list(shape)}")
        size, extents = size[-self._dims :], shape[-self._dims :]
        windows = zip(extents, self.stride, self.padding, self.dilation, self.kernel_size, strict=True)
        least = [(extent - 1) * step - 2 * cut + gap * (taps - 1) + 1 for extent, step, cut, gap, taps in windows]
        extra = tuple(wanted - low for wanted, low in zip(size, least, strict=True))
        if not all(0 <= amount < step for amount, step in zip(extra, self.stride, strict=True)):
            most = [low + step - 1 for low, step in zip(least, self.stride, strict=True)]
            raise InvalidValueError(f"output_size must be from {least} to {most} for this input, not {list(size)}")
        return extra


class ConvTranspose1d(_ConvTranspose):
    """A transposed convolution over `[batch, channels, length]`."""

    kind, _dims, _function = "ConvTranspose1d", 1, F.conv_transpose1d


class ConvTranspose2d(_ConvTranspose):
    """A transposed convolution over `[batch, channels, height, width]`."""

    kind, _dims, _function = "ConvTranspose2d", 2, F.conv_transpose2d


class ConvTranspose3d(_ConvTranspose):
    """A transposed convolution over `[batch, channels, depth, height, width]`."""

    kind, _dims, _function = "ConvTranspose3d", 3, F.conv_transpose3d
