"""The layers as functions, with the names and arguments of `torch.nn.functional`."""

from fatwood._native import functional as _functional
from fatwood._native.functional import *  # noqa: F403
from fatwood._native.ops import cosine_similarity, log_softmax, sigmoid, softmax, tanh

__all__ = ["cosine_similarity", "log_softmax", "sigmoid", "softmax", "tanh"]
__all__ += _functional.__all__
__all__ += [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "gumbel_softmax", "huber_loss",
    "kl_div", "l1_loss", "mse_loss", "multi_head_attention_forward", "nll_loss", "smooth_l1_loss", "softmin",
]  # fmt: skip

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fatwood.nn._functions.activations import gumbel_softmax, softmin
    from fatwood.nn._functions.attention import multi_head_attention_forward
    from fatwood.nn._functions.losses import (
        binary_cross_entropy,
        binary_cross_entropy_with_logits,
        cross_entropy,
        huber_loss,
        kl_div,
        l1_loss,
        mse_loss,
        nll_loss,
        smooth_l1_loss,
    )
else:

    def __getattr__(name: str) -> object:
        """Imports on first use the functions that are written in Python."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from fatwood.nn._functions import activations, attention, losses

        module = next(module for module in (activations, attention, losses) if hasattr(module, name))
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
