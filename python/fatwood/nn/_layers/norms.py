"""Instance norms, and batch norm over volumes."""

from __future__ import annotations

from fatwood._compat import loaded_torch
from fatwood._errors import InvalidValueError
from fatwood.nn import functional as F
from fatwood.nn._norms import _BatchNorm, _RunningNorm

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fatwood._native import Tensor
    from fatwood._typing import DeviceLike, DTypeLike, TensorLike


class BatchNorm3d(_BatchNorm):
    """Like `BatchNorm1d`, for `[batch, channels, depth, height, width]`."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """A batch norm for any rank. It shares no statistics, so it refuses to train in a group of several processes."""

    _ranks = (2, 3, 4, 5)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: object = None,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype)
        self.process_group = process_group

    def forward(self, input: TensorLike) -> Tensor:
        if self.training and (torch := loaded_torch()) is not None:
            world = torch.distributed
            if world.is_available() and world.is_initialized() and world.get_world_size(self.process_group) > 1:
                raise InvalidValueError("SyncBatchNorm cannot share statistics between processes; use BatchNorm")
        return super().forward(input)


class _InstanceNorm(_RunningNorm):
    kind = "InstanceNorm"

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype)

    def forward(self, input: TensorLike) -> Tensor:
        self._check_rank(input)
        is_batched = input.ndim == self._ranks[1]
        state = self.running_mean, self.running_var, self.weight, self.bias
        use_input_stats, batch = self.training or not self.track_running_stats, input if is_batched else input[None]
        output = F.instance_norm(batch, *state, use_input_stats, self.momentum or 0.0, self.eps)
        return output if is_batched else output[0]


class InstanceNorm1d(_InstanceNorm):
    """Normalizes each channel of each sample of `[batch, channels, length]`. The batch may be absent."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Like `InstanceNorm1d`, for `[batch, channels, height, width]`."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Like `InstanceNorm1d`, for `[batch, channels, depth, height, width]`."""

    _ranks = (4, 5)
