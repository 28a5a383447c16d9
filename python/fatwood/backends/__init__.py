"""Torch's backends, which model files probe and tune. None computes here, so their switches change nothing."""

from fatwood.backends import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]
