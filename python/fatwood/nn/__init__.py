"""Modules, containers and layers, with PyTorch's names."""

from fatwood._native import Buffer, Parameter
from fatwood.nn import functional
from fatwood.nn._activations import (
    ELU,
    GELU,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    LeakyReLU,
    LogSoftmax,
    Mish,
    PReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from fatwood.nn._attention import MultiheadAttention
from fatwood.nn._conv import Conv1d, Conv2d
from fatwood.nn._dicts import ModuleDict, ParameterDict
from fatwood.nn._fused import fused, quantize_activations
from fatwood.nn._linear import Embedding, Linear
from fatwood.nn._lists import ModuleList, ParameterList, Sequential
from fatwood.nn._module import Module
from fatwood.nn._norms import BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm, RMSNorm
from fatwood.nn._plain import Dropout, Flatten, Identity
from fatwood.nn._pools import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AvgPool1d,
    AvgPool2d,
    MaxPool1d,
    MaxPool2d,
)

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "GRU", "LSTM", "RNN", "SELU", "AdaptiveAvgPool1d", "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d", "AdaptiveMaxPool3d", "AlphaDropout", "AvgPool1d",
    "AvgPool2d", "AvgPool3d", "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "Buffer", "ChannelShuffle", "CircularPad1d",
    "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d", "ConstantPad3d", "Conv1d", "Conv2d", "Conv3d",
    "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d",
    "Embedding", "EmbeddingBag", "Flatten", "Fold", "GRUCell", "GroupNorm", "Hardshrink", "Hardsigmoid", "Hardswish",
    "Hardtanh", "Identity", "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d", "LSTMCell", "LayerNorm", "LeakyReLU",
    "Linear", "LogSigmoid", "LogSoftmax", "MaxPool1d", "MaxPool2d", "MaxPool3d", "Mish", "Module", "ModuleDict",
    "ModuleList", "MultiheadAttention", "PReLU", "Parameter", "ParameterDict", "ParameterList", "PixelShuffle",
    "PixelUnshuffle", "RMSNorm", "RNNBase", "RNNCell", "ReLU", "ReLU6", "ReflectionPad1d", "ReflectionPad2d",
    "ReflectionPad3d", "ReplicationPad1d", "ReplicationPad2d", "ReplicationPad3d", "Sequential", "SiLU", "Sigmoid",
    "Softmax", "Softmax2d", "Softmin", "Softplus", "Softshrink", "Softsign", "Tanh", "Tanhshrink", "Threshold",
    "Unflatten", "Unfold", "Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d", "ZeroPad1d", "ZeroPad2d",
    "ZeroPad3d", "functional", "fused", "quantize_activations",
]  # fmt: skip
__all__ += [
    "BCELoss", "BCEWithLogitsLoss", "CosineSimilarity", "CrossEntropyLoss", "HuberLoss", "KLDivLoss", "L1Loss",
    "MSELoss", "NLLLoss", "SmoothL1Loss", "SyncBatchNorm", "Transformer", "TransformerDecoder",
    "TransformerDecoderLayer", "TransformerEncoder", "TransformerEncoderLayer", "init", "parameter", "utils",
]  # fmt: skip

# The names that are imported on first use, which keeps `import fatwood` short. Each key is a module under
# `fatwood.nn`, and one that lists no names is public itself. Add a name here, to `__all__` and to the imports below.
_LAZY: dict[str, tuple[str, ...]] = {
    "_layers.activations": (
        "CELU", "GLU", "SELU", "Hardshrink", "LogSigmoid", "Softmax2d", "Softmin", "Softshrink", "Softsign",
        "Tanhshrink", "Threshold",
    ),
    "_layers.bags": ("EmbeddingBag",),
    "_layers.cells": ("GRUCell", "LSTMCell", "RNNCell"),
    "_layers.conv": ("Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"),
    "_layers.dropout": ("AlphaDropout", "Dropout1d", "Dropout2d", "Dropout3d"),
    "_layers.losses": (
        "BCELoss", "BCEWithLogitsLoss", "CosineSimilarity", "CrossEntropyLoss", "HuberLoss", "KLDivLoss", "L1Loss",
        "MSELoss", "NLLLoss", "SmoothL1Loss",
    ),
    "_layers.norms": ("BatchNorm3d", "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d", "SyncBatchNorm"),
    "_layers.padding": (
        "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d", "ConstantPad3d",
        "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d", "ReplicationPad2d",
        "ReplicationPad3d", "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
    ),
    "_layers.pools": ("AdaptiveAvgPool3d", "AdaptiveMaxPool3d", "AvgPool3d", "MaxPool3d"),
    "_layers.recurrent": ("GRU", "LSTM", "RNN", "RNNBase"),
    "_layers.resizing": (
        "ChannelShuffle", "Fold", "PixelShuffle", "PixelUnshuffle", "Unflatten", "Unfold", "Upsample",
        "UpsamplingBilinear2d", "UpsamplingNearest2d",
    ),
    "_layers.transformer": ("Transformer", "TransformerDecoder", "TransformerEncoder"),
    "_layers.transformer_blocks": ("TransformerDecoderLayer", "TransformerEncoderLayer"),
    "attention": (),
    "init": (),
    "modules": (),
    "parameter": (),
    "utils": (),
}  # fmt: skip

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fatwood.nn import attention as attention
    from fatwood.nn import init, parameter, utils
    from fatwood.nn import modules as modules
    from fatwood.nn._layers.activations import (
        CELU,
        GLU,
        SELU,
        Hardshrink,
        LogSigmoid,
        Softmax2d,
        Softmin,
        Softshrink,
        Softsign,
        Tanhshrink,
        Threshold,
    )
    from fatwood.nn._layers.bags import EmbeddingBag
    from fatwood.nn._layers.cells import GRUCell, LSTMCell, RNNCell
    from fatwood.nn._layers.conv import Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
    from fatwood.nn._layers.dropout import AlphaDropout, Dropout1d, Dropout2d, Dropout3d
    from fatwood.nn._layers.losses import (
        BCELoss,
        BCEWithLogitsLoss,
        CosineSimilarity,
        CrossEntropyLoss,
        HuberLoss,
        KLDivLoss,
        L1Loss,
        MSELoss,
        NLLLoss,
        SmoothL1Loss,
    )
    from fatwood.nn._layers.norms import BatchNorm3d, InstanceNorm1d, InstanceNorm2d, InstanceNorm3d, SyncBatchNorm
    from fatwood.nn._layers.padding import (
        CircularPad1d,
        CircularPad2d,
        CircularPad3d,
        ConstantPad1d,
        ConstantPad2d,
        ConstantPad3d,
        ReflectionPad1d,
        ReflectionPad2d,
        ReflectionPad3d,
        ReplicationPad1d,
        ReplicationPad2d,
        ReplicationPad3d,
        ZeroPad1d,
        ZeroPad2d,
        ZeroPad3d,
    )
    from fatwood.nn._layers.pools import AdaptiveAvgPool3d, AdaptiveMaxPool3d, AvgPool3d, MaxPool3d
    from fatwood.nn._layers.recurrent import GRU, LSTM, RNN, RNNBase
    from fatwood.nn._layers.resizing import (
        ChannelShuffle,
        Fold,
        PixelShuffle,
        PixelUnshuffle,
        Unflatten,
        Unfold,
        Upsample,
        UpsamplingBilinear2d,
        UpsamplingNearest2d,
    )
    from fatwood.nn._layers.transformer import Transformer, TransformerDecoder, TransformerEncoder
    from fatwood.nn._layers.transformer_blocks import TransformerDecoderLayer, TransformerEncoderLayer
else:

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in (names or (module,)):
                from importlib import import_module

                found = import_module(f"{__name__}.{module}")
                value = globals()[name] = getattr(found, name) if names else found
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
