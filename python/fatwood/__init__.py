"""A model's state, kept in Rust: saved as Burnpack, loaded without a copy, and run without torch."""

import builtins as _builtins
import sys as _sys

from fatwood import _native, cuda, nn
from fatwood._adapters import (
    Adapter,
    BurnToPyTorchAdapter,
    ChainAdapter,
    HalfPrecisionAdapter,
    IdentityAdapter,
    JoinAdapter,
    PyTorchToBurnAdapter,
    SplitAdapter,
)
from fatwood._errors import (
    ApplyError,
    ChecksumError,
    CudaError,
    Error,
    ExportError,
    FormatError,
    LimitError,
    SnapshotError,
)
from fatwood._native import (
    ApplyResult,
    Buffer,
    Device,
    DType,
    KeyRemapper,
    Mismatch,
    Parameter,
    PathFilter,
    Tensor,
    TensorSnapshot,
    Verification,
    arange,
    from_dlpack,
    from_numpy,
    full,
    full_like,
    get_num_threads,
    manual_seed,
    ones,
    ones_like,
    rand,
    randn,
    set_num_threads,
    tensor,
    zeros,
    zeros_like,
)
from fatwood._native import ops as _ops
from fatwood._native.ops import *  # noqa: F403
from fatwood._state_dict import StateDict
from fatwood._store import BurnpackStore, Store, convert, load, open, open_resource, save, verify

__version__ = _native.VERSION

float64 = DType("float64")
float32 = DType("float32")
float16 = DType("float16")
bfloat16 = DType("bfloat16")
int64 = DType("int64")
int32 = DType("int32")
int16 = DType("int16")
int8 = DType("int8")
uint64 = DType("uint64")
uint32 = DType("uint32")
uint16 = DType("uint16")
uint8 = DType("uint8")
bool = DType("bool")
quantized = DType("quantized")
float8_e4m3fn = DType("float8_e4m3fn")
float8_e4m3fnuz = DType("float8_e4m3fnuz")
float8_e5m2 = DType("float8_e5m2")
float8_e5m2fnuz = DType("float8_e5m2fnuz")
float8_e8m0fnu = DType("float8_e8m0fnu")
float4_e2m1fn_x2 = DType("float4_e2m1fn_x2")
float6_e2m3fn_packed = DType("float6_e2m3fn_packed")
float6_e3m2fn_packed = DType("float6_e3m2fn_packed")
complex64 = DType("complex64")
complex128 = DType("complex128")

inf, nan = _builtins.float("inf"), _builtins.float("nan")
e, pi = 2.718281828459045, 3.141592653589793
newaxis = None
dtype = DType
contiguous_format = legacy_contiguous_format = "contiguous_format"
preserve_format, channels_last, channels_last_3d = "preserve_format", "channels_last", "channels_last_3d"

# From here on, `int` and `float` are dtypes. They stay out of `__all__`, as does `compile`, so that a star import
# leaves those built-ins alone.
double, float, half = float64, float32, float16
long, int, short = int64, int32, int16

__all__ = [
    "Adapter",
    "ApplyError",
    "ApplyResult",
    "Buffer",
    "BurnToPyTorchAdapter",
    "BurnpackStore",
    "ChainAdapter",
    "Checkpoints",
    "ChecksumError",
    "CudaError",
    "DType",
    "Device",
    "Error",
    "ExportError",
    "FormatError",
    "HalfPrecisionAdapter",
    "IdentityAdapter",
    "JoinAdapter",
    "KeyRemapper",
    "LimitError",
    "Mismatch",
    "Parameter",
    "PathFilter",
    "PyTorchToBurnAdapter",
    "SnapshotError",
    "SplitAdapter",
    "StateDict",
    "Store",
    "Tensor",
    "TensorSnapshot",
    "Verification",
    "arange",
    "bfloat16",
    "bool",
    "complex64",
    "complex128",
    "convert",
    "cuda",
    "float4_e2m1fn_x2",
    "float6_e2m3fn_packed",
    "float6_e3m2fn_packed",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "from_numpy",
    "full",
    "full_like",
    "get_num_threads",
    "int8",
    "int16",
    "int32",
    "int64",
    "load",
    "load_tree",
    "manual_seed",
    "nn",
    "ones",
    "ones_like",
    "open",
    "open_resource",
    "quantized",
    "rand",
    "randn",
    "save",
    "save_async",
    "save_tree",
    "set_num_threads",
    "tensor",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "verify",
    "zeros",
    "zeros_like",
]
__all__ += _ops.__all__
__all__ += ["channels_last", "channels_last_3d", "contiguous_format", "legacy_contiguous_format", "preserve_format"]
__all__ += [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "Size", "autocast", "device", "double", "dtype", "e", "enable_grad",
    "finfo", "get_default_device", "get_default_dtype", "half", "iinfo", "inf", "inference_mode",
    "is_autocast_enabled", "is_floating_point", "is_grad_enabled", "is_tensor", "long", "nan", "newaxis", "no_grad",
    "pi", "set_grad_enabled", "short",
]  # fmt: skip

_LAZY_MODULES = "amp autograd backends compiler distributed fx jit linalg onnx safetensors special torch utils".split()
_LAZY_NAMES = {
    name: module
    for module, names in {
        "_compat.classes": "BFloat16Tensor BoolTensor ByteTensor CharTensor DoubleTensor FloatTensor HalfTensor "
        "IntTensor LongTensor ShortTensor Size device is_tensor",
        "_compat.dtype_info": "finfo iinfo",
        "_compat.functions": "_assert compile get_default_device get_default_dtype is_floating_point",
        "_compat.modes": "autocast enable_grad inference_mode is_autocast_enabled is_grad_enabled no_grad "
        "set_grad_enabled",
        "_store.background": "save_async",
        "_tree.checkpoints": "Checkpoints",
        "_tree.functions": "load_tree save_tree",
    }.items()
    for name in names.split()
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fatwood import amp as amp
    from fatwood import autograd as autograd
    from fatwood import backends as backends
    from fatwood import compiler as compiler
    from fatwood import distributed as distributed
    from fatwood import fx as fx
    from fatwood import jit as jit
    from fatwood import linalg as linalg
    from fatwood import onnx as onnx
    from fatwood import safetensors as safetensors
    from fatwood import special as special
    from fatwood import torch as torch
    from fatwood import utils as utils
    from fatwood._compat.classes import (
        BFloat16Tensor,
        BoolTensor,
        ByteTensor,
        CharTensor,
        DoubleTensor,
        FloatTensor,
        HalfTensor,
        IntTensor,
        LongTensor,
        ShortTensor,
        Size,
        device,
        is_tensor,
    )
    from fatwood._compat.dtype_info import finfo, iinfo
    from fatwood._compat.functions import _assert as _assert
    from fatwood._compat.functions import compile as compile
    from fatwood._compat.functions import get_default_device, get_default_dtype, is_floating_point
    from fatwood._compat.modes import (
        autocast,
        enable_grad,
        inference_mode,
        is_autocast_enabled,
        is_grad_enabled,
        no_grad,
        set_grad_enabled,
    )
    from fatwood._store.background import save_async
    from fatwood._tree.checkpoints import Checkpoints
    from fatwood._tree.functions import load_tree, save_tree
else:

    def __getattr__(name: str) -> object:
        """Imports on first use the names that are rare, or need `threading` or torch."""
        if name not in _LAZY_NAMES and name not in _LAZY_MODULES:
            raise AttributeError(f"module 'fatwood' has no attribute {name!r}")
        from importlib import import_module

        if name in _LAZY_MODULES:
            return import_module(f"fatwood.{name}")
        return globals().setdefault(name, getattr(import_module(f"fatwood.{_LAZY_NAMES[name]}"), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_NAMES})


del TYPE_CHECKING

# A pickle names a function by its module. Earlier releases defined ours in these, which now resolve to this package.
_FORMER_MODULES = ("fatwood._background", "fatwood._convert", "fatwood._files", "fatwood._resources")
_sys.modules.update(dict.fromkeys(_FORMER_MODULES, _sys.modules[__name__]))

if _native.DEBUG_BUILD:
    import warnings

    warnings.warn("this is a debug build of fatwood, and many times slower than a release", stacklevel=2)
