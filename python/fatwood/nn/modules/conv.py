"""The base of the convolutions."""

from fatwood.nn._conv import _Conv

_ConvNd = _Conv
