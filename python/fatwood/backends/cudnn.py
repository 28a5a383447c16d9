"""NVIDIA's kernels, which fatwood does not use."""

from fatwood.backends.mps import is_available

__all__ = ["allow_tf32", "benchmark", "deterministic", "enabled", "is_available"]

allow_tf32 = benchmark = deterministic = enabled = False
