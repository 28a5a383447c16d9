"""The functions of `torch.special` that fatwood has."""

from fatwood._native.ops import (
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    log1p,
    log_softmax,
    logit,
    logsumexp,
    round,
    sinc,
    softmax,
    xlogy,
)
from fatwood._native.ops import lgamma as gammaln
from fatwood._native.ops import sigmoid as expit

__all__ = [
    "erf", "erfc", "erfinv", "exp2", "expit", "expm1", "gammaln", "log1p", "log_softmax", "logit", "logsumexp", "round",
    "sinc", "softmax", "xlogy",
]  # fmt: skip
