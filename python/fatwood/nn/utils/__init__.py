"""The part of `torch.nn.utils` that model files use."""

from fatwood.nn.utils import fusion, parametrizations, parametrize, rnn
from fatwood.nn.utils._skip_init import skip_init
from fatwood.nn.utils._spectral_norm import spectral_norm
from fatwood.nn.utils._weight_norm import remove_weight_norm, weight_norm

__all__ = [
    "fusion",
    "parametrizations",
    "parametrize",
    "remove_weight_norm",
    "rnn",
    "skip_init",
    "spectral_norm",
    "weight_norm",
]
