"""The base of the batch norms."""

from fatwood.nn._norms import _BatchNorm as _BatchNorm
