from collections.abc import Sequence
from typing import Any, Literal, overload

from fatwood._native import Tensor
from fatwood._typing import Sizes, TensorLike

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "adaptive_max_pool3d", "affine_grid", "alpha_dropout", "avg_pool1d", "avg_pool2d", "avg_pool3d", "batch_norm",
    "celu", "channel_shuffle", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
    "dropout", "dropout1d", "dropout2d", "dropout3d", "elu", "embedding", "embedding_bag", "extend_cache", "fold",
    "gelu", "glu", "grid_sample", "group_norm", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "instance_norm",
    "interpolate", "layer_norm", "leaky_relu", "linear", "logsigmoid", "max_pool1d", "max_pool2d", "max_pool3d", "mish",
    "normalize", "one_hot", "pad", "pixel_shuffle", "pixel_unshuffle", "prelu", "relu", "relu6", "rms_norm",
    "rotary_embedding", "scaled_dot_product_attention", "selu", "silu", "softplus", "softshrink", "softsign",
    "tanhshrink", "threshold", "unfold",
]  # fmt: skip

def adaptive_avg_pool1d(input: TensorLike, output_size: int | Sequence[int | None] | None) -> Tensor: ...
def adaptive_avg_pool2d(input: TensorLike, output_size: int | Sequence[int | None] | None) -> Tensor: ...
def adaptive_avg_pool3d(input: TensorLike, output_size: int | Sequence[int | None] | None) -> Tensor: ...
@overload
def adaptive_max_pool1d(
    input: TensorLike, output_size: int | Sequence[int | None] | None, return_indices: Literal[False] = False
) -> Tensor: ...
@overload
def adaptive_max_pool1d(
    input: TensorLike, output_size: int | Sequence[int | None] | None, return_indices: bool = False
) -> Any: ...
@overload
def adaptive_max_pool2d(
    input: TensorLike, output_size: int | Sequence[int | None] | None, return_indices: Literal[False] = False
) -> Tensor: ...
@overload
def adaptive_max_pool2d(
    input: TensorLike, output_size: int | Sequence[int | None] | None, return_indices: bool = False
) -> Any: ...
@overload
def adaptive_max_pool3d(
    input: TensorLike, output_size: int | Sequence[int | None] | None, return_indices: Literal[False] = False
) -> Tensor: ...
@overload
def adaptive_max_pool3d(
    input: TensorLike, output_size: int | Sequence[int | None] | None, return_indices: bool = False
) -> Any: ...
def affine_grid(theta: TensorLike, size: Sequence[int], align_corners: bool | None = None) -> Tensor: ...
def alpha_dropout(input: TensorLike, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor: ...
def avg_pool1d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = ...,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor: ...
def avg_pool2d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = ...,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor: ...
def avg_pool3d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = ...,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor: ...
def batch_norm(
    input: TensorLike,
    running_mean: TensorLike | None,
    running_var: TensorLike | None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-05,
) -> Tensor: ...
def celu(input: TensorLike, alpha: float = 1.0, inplace: bool = False) -> Tensor: ...
def channel_shuffle(input: TensorLike, groups: int) -> Tensor: ...
def conv1d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = ...,
    padding: Sizes | str = ...,
    dilation: Sizes = ...,
    groups: int = 1,
) -> Tensor: ...
def conv2d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = ...,
    padding: Sizes | str = ...,
    dilation: Sizes = ...,
    groups: int = 1,
) -> Tensor: ...
def conv3d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = ...,
    padding: Sizes | str = ...,
    dilation: Sizes = ...,
    groups: int = 1,
) -> Tensor: ...
def conv_transpose1d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = ...,
    padding: Sizes = ...,
    output_padding: Sizes = ...,
    groups: int = 1,
    dilation: Sizes = ...,
) -> Tensor: ...
def conv_transpose2d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = ...,
    padding: Sizes = ...,
    output_padding: Sizes = ...,
    groups: int = 1,
    dilation: Sizes = ...,
) -> Tensor: ...
def conv_transpose3d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = ...,
    padding: Sizes = ...,
    output_padding: Sizes = ...,
    groups: int = 1,
    dilation: Sizes = ...,
) -> Tensor: ...
def dropout(input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor: ...
def dropout1d(input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor: ...
def dropout2d(input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor: ...
def dropout3d(input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor: ...
def elu(input: TensorLike, alpha: float = 1.0, inplace: bool = False) -> Tensor: ...
def embedding(
    input: TensorLike,
    weight: TensorLike,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor: ...
def embedding_bag(
    input: TensorLike,
    weight: TensorLike,
    offsets: TensorLike | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: TensorLike | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor: ...
def fold(
    input: TensorLike,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = ...,
    padding: Sizes = ...,
    stride: Sizes = ...,
) -> Tensor: ...
def gelu(input: TensorLike, approximate: str = "none") -> Tensor: ...
def glu(input: TensorLike, dim: int = ...) -> Tensor: ...
def grid_sample(
    input: TensorLike,
    grid: TensorLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor: ...
def group_norm(
    input: TensorLike,
    num_groups: int,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-05,
) -> Tensor: ...
def hardshrink(input: TensorLike, lambd: float = 0.5) -> Tensor: ...
def hardsigmoid(input: TensorLike, inplace: bool = False) -> Tensor: ...
def hardswish(input: TensorLike, inplace: bool = False) -> Tensor: ...
def hardtanh(input: TensorLike, min_val: float = ..., max_val: float = 1.0, inplace: bool = False) -> Tensor: ...
def instance_norm(
    input: TensorLike,
    running_mean: TensorLike | None = None,
    running_var: TensorLike | None = None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-05,
) -> Tensor: ...
def interpolate(
    input: TensorLike,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor: ...
def layer_norm(
    input: TensorLike,
    normalized_shape: Sizes,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-05,
) -> Tensor: ...
def leaky_relu(input: TensorLike, negative_slope: float = 0.01, inplace: bool = False) -> Tensor: ...
def linear(input: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor: ...
def logsigmoid(input: TensorLike) -> Tensor: ...
@overload
def max_pool1d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def max_pool1d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any: ...
@overload
def max_pool2d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def max_pool2d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any: ...
@overload
def max_pool3d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def max_pool3d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = ...,
    dilation: Sizes = ...,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any: ...
def mish(input: TensorLike, inplace: bool = False) -> Tensor: ...
def normalize(input: TensorLike, p: float = 2.0, dim: Sizes = ..., eps: float = 1e-12) -> Tensor: ...
def one_hot(input: TensorLike, num_classes: int = ...) -> Tensor: ...
def pad(input: TensorLike, pad: Sizes, mode: str = "constant", value: float | None = None) -> Tensor: ...
def pixel_shuffle(input: TensorLike, upscale_factor: int) -> Tensor: ...
def pixel_unshuffle(input: TensorLike, downscale_factor: int) -> Tensor: ...
def prelu(input: TensorLike, weight: TensorLike) -> Tensor: ...
def relu(input: TensorLike, inplace: bool = False) -> Tensor: ...
def relu6(input: TensorLike, inplace: bool = False) -> Tensor: ...
def rms_norm(
    input: TensorLike, normalized_shape: Sizes, weight: TensorLike | None = None, eps: float | None = None
) -> Tensor: ...
def extend_cache(cache: TensorLike, new: TensorLike) -> Tensor: ...
def rotary_embedding(input: TensorLike, cos: TensorLike, sin: TensorLike) -> Tensor: ...
def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor: ...
def selu(input: TensorLike, inplace: bool = False) -> Tensor: ...
def silu(input: TensorLike, inplace: bool = False) -> Tensor: ...
def softplus(input: TensorLike, beta: float = 1.0, threshold: float = 20.0) -> Tensor: ...
def softshrink(input: TensorLike, lambd: float = 0.5) -> Tensor: ...
def softsign(input: TensorLike) -> Tensor: ...
def tanhshrink(input: TensorLike) -> Tensor: ...
def threshold(input: TensorLike, threshold: float, value: float, inplace: bool = False) -> Tensor: ...
def unfold(
    input: TensorLike, kernel_size: Sizes, dilation: Sizes = ..., padding: Sizes = ..., stride: Sizes = ...
) -> Tensor: ...
