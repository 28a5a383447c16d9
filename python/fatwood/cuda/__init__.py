"""What CUDA offers this process. The driver is loaded on first use."""

from fatwood._native import device_count, is_available, synchronize

__all__ = ["device_count", "is_available", "synchronize"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fatwood.cuda import amp as amp
else:

    def __getattr__(name: str) -> object:
        if name != "amp":
            raise AttributeError(f"module 'fatwood.cuda' has no attribute {name!r}")
        from importlib import import_module

        return import_module("fatwood.cuda.amp")
