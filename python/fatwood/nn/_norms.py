"""Normalizing layers."""

from __future__ import annotations

from fatwood._errors import InvalidValueError
from fatwood._native import Buffer, Parameter, initial
from fatwood.nn import functional as F
from fatwood.nn._layer import Layer, as_tuple, refill

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import ClassVar

    from fatwood._native import Tensor
    from fatwood._typing import DeviceLike, DTypeLike, Sizes, TensorLike


class _Norm(Layer):
    weight: Parameter | None
    bias: Parameter | None

    def reset_parameters(self) -> None:
        """Sets the state to new initial values, in place."""
        refill(1, self.weight)
        refill(0, getattr(self, "bias", None))

    def _add_affine(self, shape: Sizes, device: DeviceLike | None, dtype: DTypeLike | None, **wanted: bool) -> None:
        for name, is_wanted in wanted.items():
            values = initial(shape, device, dtype, value=1 if name == "weight" else 0)
            self.register_parameter(name, Parameter(values) if is_wanted else None)


class LayerNorm(_Norm):
    """Normalizes over the trailing `normalized_shape` to mean 0 and variance 1."""

    kind = "LayerNorm"
    _repr_fields = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape, self.eps, self.elementwise_affine = as_tuple(normalized_shape), eps, elementwise_affine
        self._add_affine(normalized_shape, device, dtype, weight=elementwise_affine, bias=elementwise_affine and bias)

    def forward(self, input: TensorLike) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """Divides by the root of the mean square over the trailing `normalized_shape`."""

    kind = "RMSNorm"
    _repr_fields = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape, self.eps, self.elementwise_affine = as_tuple(normalized_shape), eps, elementwise_affine
        self._add_affine(normalized_shape, device, dtype, weight=elementwise_affine)

    def forward(self, input: TensorLike) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    """Normalizes each sample's groups of channels to mean 0 and variance 1."""

    kind = "GroupNorm"
    _repr_fields = ("num_groups", "num_channels", "eps", "affine")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise InvalidValueError(f"{num_channels} channels do not make {num_groups} equal groups")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self._add_affine(num_channels, device, dtype, weight=affine, bias=affine)

    def forward(self, input: TensorLike) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _RunningNorm(_Norm):
    """A norm that can keep running statistics."""

    _repr_fields = ("num_features", "eps", "momentum", "affine", "track_running_stats")
    _ranks: ClassVar[tuple[int, ...]]
    running_mean: Buffer | None
    running_var: Buffer | None
    num_batches_tracked: Buffer | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._add_affine(num_features, device, dtype, weight=affine, bias=affine)
        statistics = {
            "running_mean": initial(num_features, device, dtype, value=0),
            "running_var": initial(num_features, device, dtype, value=1),
            "num_batches_tracked": initial((), device, "int64", value=0),
        }
        for name, values in statistics.items():
            self.register_buffer(name, Buffer(values) if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Forgets the batches that it has seen."""
        refill(0, self.running_mean, self.num_batches_tracked)
        refill(1, self.running_var)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_rank(self, input: TensorLike) -> None:
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise InvalidValueError(f"{type(self).__name__} takes {ranks} dimensions, not shape {list(input.shape)}")


class _BatchNorm(_RunningNorm):
    kind = "BatchNorm"

    def forward(self, input: TensorLike) -> Tensor:
        self._check_rank(input)
        mean, var, count = self.running_mean, self.running_var, self.num_batches_tracked
        if not self.training:
            return F.batch_norm(input, mean, var, self.weight, self.bias, mean is None, eps=self.eps)
        if count is None or not self.track_running_stats:
            return F.batch_norm(input, None, None, self.weight, self.bias, True, eps=self.eps)
        momentum = 1 / (count.item() + 1) if self.momentum is None else self.momentum
        output = F.batch_norm(input, mean, var, self.weight, self.bias, True, momentum, self.eps)
        count.add_(1)
        return output


class BatchNorm1d(_BatchNorm):
    """Normalizes each channel of `[batch, channels]` or `[batch, channels, length]`.

    In training mode it uses the batch's statistics and updates the running ones; after `eval()` it uses those.
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Like `BatchNorm1d`, for `[batch, channels, height, width]`."""

    _ranks = (4,)
