"""`autocast`, under its other name in torch."""

from fatwood._compat.modes import autocast

__all__ = ["autocast"]
