"""The part of `torch.utils` that model files use."""

from fatwood.utils import checkpoint

__all__ = ["checkpoint"]
