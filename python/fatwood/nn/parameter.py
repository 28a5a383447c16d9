"""`Parameter` and `Buffer`, where torch defines them."""

from fatwood._native import Buffer, Parameter

__all__ = ["Buffer", "Parameter"]
