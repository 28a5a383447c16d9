"""The marker that model files leave for torch's symbolic tracer."""

from fatwood._compat.functions import unchanged as wrap

__all__ = ["wrap"]
