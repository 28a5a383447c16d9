"""`autocast` for a GPU, under its older name in torch."""

from __future__ import annotations

from fatwood._compat import modes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fatwood._typing import DTypeLike

__all__ = ["autocast"]


def autocast(enabled: bool = True, dtype: DTypeLike = "float16", cache_enabled: bool = True) -> modes.autocast:
    """Short for `fatwood.autocast("cuda", ...)`."""
    return modes.autocast("cuda", dtype, enabled, cache_enabled)
