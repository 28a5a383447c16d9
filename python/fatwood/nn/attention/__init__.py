"""The choice among torch's attention kernels. Fatwood has one, so the choice changes nothing."""

from __future__ import annotations

from contextlib import nullcontext
from enum import Enum

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(Enum):
    """Torch's kernels for `scaled_dot_product_attention`."""

    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3


def sdpa_kernel(backends: list[SDPBackend] | SDPBackend, set_priority: bool = False) -> nullcontext[None]:
    """A block that changes nothing."""
    return nullcontext()
