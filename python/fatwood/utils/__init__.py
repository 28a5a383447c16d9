"""The part of `torch.utils` that model files use."""

from fatwood.utils import checkpoint, hooks

__all__ = ["checkpoint", "hooks"]
