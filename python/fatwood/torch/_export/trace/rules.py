"""Operations that are recorded as others. A rule is ordinary torch code, which is traced in the operation's place."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from fatwood.torch._export.trace.numbers import traced_function

Rule = Callable[..., Any]
"""It returns `NotImplemented` to have the operation recorded as it is."""


def _view(tensor: Any, *shape: Any, **kwargs: Any) -> Any:
    """Strides may differ from torch's, so a view is a reshape."""
    shape = shape or tuple(kwargs.values())
    return NotImplemented if isinstance(shape[0], torch.dtype) else tensor.reshape(*shape)


def _cat(tensors: Any, *args: Any, **kwargs: Any) -> Any:
    """Caches start from `torch.tensor([])`, which torch skips whatever the others' rank."""
    rank = max(tensor.ndim for tensor in tensors)
    kept = [tensor for tensor in tensors if tensor.ndim == rank]
    with torch._C.DisableTorchFunction():
        is_skipped = len(kept) < len(tensors) and all(t.shape == (0,) for t in tensors if t.ndim != rank)
    if not is_skipped or any(tensor.dtype != kept[0].dtype for tensor in tensors):
        return NotImplemented
    return torch.cat(kept, *args, **kwargs) if len(kept) > 1 else kept[0].clone()


def _addmm(bias: Any, input: Any, weight: Any, **kwargs: Any) -> Any:
    """As a linear layer, whose weight may be quantized."""
    is_layer = isinstance(weight, torch.nn.Parameter) and isinstance(bias, torch.nn.Parameter) and not kwargs
    return F.linear(input, weight.T, bias) if is_layer and bias.shape == weight.shape[1:] else NotImplemented


def _weight_norm(direction: Any, length: Any, dim: int = 0) -> Any:
    others = [other for other in range(direction.ndim) if other != dim]
    if not others:
        return direction.sign() * length
    return direction * (length / direction.square().sum(others, keepdim=True).sqrt())


def _dropout(input: Any, p: float = 0.5, training: bool = True, *args: Any, **kwargs: Any) -> Any:
    return input if not kwargs.get("train", training) or p == 0 else NotImplemented


def _grouped_mm(input: Any, weights: Any, offs: Any = None, **kwargs: Any) -> Any:
    """A mixture of experts: each group of rows times its own matrix. An empty group needs no branch."""
    if offs is None or input.ndim != 2 or any(value is not None for value in kwargs.values()):
        return NotImplemented
    output = input.new_zeros(input.size(0), weights.size(2))
    start = 0
    for expert in range(weights.size(0)):
        end = offs[expert].item()
        output[start:end] = input[start:end] @ weights[expert]
        start = end
    return output


def _kthvalue(tensor: Any, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    parts = [part.narrow(dim, k - 1, 1) for part in tensor.sort(dim=dim)]
    return torch.return_types.kthvalue(parts if keepdim else [part.squeeze(dim) for part in parts])


def _bilinear(first: Any, second: Any, weight: Any, bias: Any = None) -> Any:
    product = torch.einsum("...i,oij,...j->...o", first, weight, second)
    return product if bias is None else product + bias


def _rrelu(
    input: Any, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Any:
    return NotImplemented if training else F.leaky_relu(input, (lower + upper) / 2, inplace)


def _pack(padded: Any, lengths: Any, batch_first: bool) -> Any:
    if not ((lengths[:-1] >= lengths[1:]).all() & (lengths[-1] > 0)):
        return NotImplemented  # Torch raises.
    padded = padded.transpose(0, 1) if batch_first else padded
    is_present = torch.arange(lengths[0].item())[:, None] < lengths
    return padded[: is_present.size(0)][is_present], is_present.sum(1)


def _unpack(data: Any, batch_sizes: Any, batch_first: bool, padding: float, total_length: Any) -> Any:
    is_present = torch.arange(batch_sizes[0].item()) < batch_sizes[:, None]
    padded = data.new_full((total_length, is_present.size(1), *data.shape[1:]), padding)
    padded[: is_present.size(0)][is_present] = data
    return padded.transpose(0, 1) if batch_first else padded, is_present.sum(0)


def _same(tensor: Any, *args: Any, **kwargs: Any) -> Any:
    return tensor


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


RULES: dict[str, Rule] = {
    "view": _view,
    "view_as": lambda tensor, other: tensor.reshape(other.shape),
    "cat": _cat,
    "addmm": _addmm,
    "_weight_norm": _weight_norm,
    "_grouped_mm": _grouped_mm,
    "_pack_padded_sequence": _pack,
    "_pad_packed_sequence": _unpack,
    "kthvalue": _kthvalue,
    "bilinear": _bilinear,
    "rrelu": _rrelu,
    "fmax": lambda first, second: torch.where((first > second) | second.isnan(), first, second),
    "fmin": lambda first, second: torch.where((first < second) | second.isnan(), first, second),
    "data": lambda tensor: tensor.detach(),
    "nbytes": lambda tensor: tensor.numel() * tensor.element_size(),
    "__len__": lambda tensor: int(tensor.size(0)),
    "__int__": lambda tensor: int(tensor.item()),
    "__index__": lambda tensor: int(tensor.item()),
    "__float__": lambda tensor: float(tensor.item()),
    "__contains__": lambda tensor, item: bool((tensor == item).any()),
    "__reversed__": lambda tensor: tensor.flip(0),
    "__deepcopy__": lambda tensor, memo: tensor.clone(),
    # Code asks this to decide on a copy before a view, which it no longer needs.
    "is_contiguous": lambda tensor, **kwargs: True,
    **dict.fromkeys("dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout".split(), _dropout),
    **dict.fromkeys("cpu detach_ requires_grad_ resolve_conj resolve_neg".split(), _same),
    **dict.fromkeys(
        "_assert_async _assert_scalar _assert_tensor_metadata sym_constrain_range_for_size".split(), _nothing
    ),
}
"""By name, for any of torch's namespaces."""

_LIBRARY_RULES: dict[str, Rule] = {"transformers::grouped_mm_fallback": _grouped_mm}


def has_own_backward(qualified_name: str) -> bool:
    """Whether a library's operator may have another gradient than the code that it is recorded as."""
    definition = torch._library.custom_ops.OPDEFS.get(qualified_name)
    return qualified_name not in _LIBRARY_RULES and getattr(definition, "_backward_fn", None) is not None


def for_library_operator(qualified_name: str) -> Rule | None:
    """The Python function behind an operator that `torch.library.custom_op` made."""
    if qualified_name in _LIBRARY_RULES:
        return _LIBRARY_RULES[qualified_name]
    definition = torch._library.custom_ops.OPDEFS.get(qualified_name)
    return None if definition is None else definition._init_fn


def _key(dim: int, key: Any, tensor: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (dim % tensor.ndim), key)


def _span(start: Any = None, end: Any = None, step: Any = 1) -> slice:
    is_open = type(end) is int and end >= 2**62
    return slice(start, None if is_open else end, None if type(step) is int and step == 1 else step)


def _indices(indices: list[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if item is None else item for item in indices)


def _with(tensor: Any, key: Any, values: Any) -> Any:
    result = tensor.clone()
    result[key] = values
    return result


def _index_put(tensor: Any, indices: list[Any], values: Any, accumulate: bool = False) -> Any:
    return NotImplemented if accumulate else _with(tensor, _indices(indices), values)


def _convolution(input: Any, weight: Any, bias: Any, *options: Any) -> Any:
    stride, padding, dilation, is_transposed, output_padding, groups = options
    if is_transposed:
        function = getattr(F, f"conv_transpose{weight.ndim - 2}d")
        return function(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return getattr(F, f"conv{weight.ndim - 2}d")(input, weight, bias, stride, padding, dilation, groups)


def _broadcast_in_dim(tensor: Any, shape: list[Any], dims: list[int]) -> Any:
    return tensor[tuple(slice(None) if dim in dims else None for dim in range(len(shape)))].expand(shape)


ATEN_RULES: dict[str, Rule] = {
    "sym_size": lambda tensor, dim: tensor.size(dim) if isinstance(tensor, torch.Tensor) else tensor,
    "sym_numel": lambda tensor: tensor.numel(),
    "_local_scalar_dense": lambda tensor: tensor.item(),
    "slice": lambda tensor, dim=0, *span: tensor[_key(dim, _span(*span), tensor)],
    "select": lambda tensor, dim, position: tensor[_key(dim, position, tensor)],
    "slice_scatter": lambda tensor, values, dim=0, *span: _with(tensor, _key(dim, _span(*span), tensor), values),
    "select_scatter": lambda tensor, values, dim, position: _with(tensor, _key(dim, position, tensor), values),
    "copy": lambda tensor, values, *_: _with(tensor, ..., values),
    "fill": lambda tensor, value: _with(tensor, ..., value),
    "_to_copy": lambda tensor, dtype=None, **_: tensor.to(dtype or tensor.dtype, copy=True),
    "convert_element_type": lambda tensor, dtype: tensor.to(dtype),
    "iota": lambda length, *, start, step, dtype, **_: torch.arange(start, start + step * length, step, dtype=dtype),
    "broadcast_in_dim": _broadcast_in_dim,
    "convolution": _convolution,
    "constant_pad_nd": lambda tensor, widths, value=0: F.pad(tensor, widths, value=value),
    "_softmax": lambda tensor, dim, _: tensor.softmax(dim),
    "_log_softmax": lambda tensor, dim, _: tensor.log_softmax(dim),
    "embedding": lambda weight, ids, *_: F.embedding(ids, weight),
    "_unsafe_view": _view,
    "lift_fresh_copy": lambda tensor: tensor.clone(),
    **dict.fromkeys(("index", "_unsafe_index"), lambda tensor, indices: tensor[_indices(indices)]),
    **dict.fromkeys(("index_put", "_unsafe_index_put"), _index_put),
    **dict.fromkeys(("alias", "lift_fresh", "view_of"), _same),
}
"""For the operators that torch's decompositions give, where fatwood's name or arguments differ."""

NUMBER_RULES: dict[Any, Rule] = {
    torch.sym_float: lambda number: number * 1.0,
    torch.sym_int: lambda number: math.trunc(number),
    torch.sym_max: traced_function(max, "max"),
    torch.sym_min: traced_function(min, "min"),
    torch._sym_sqrt: traced_function(math.sqrt, "math.sqrt"),
}
"""For the functions of sizes in those decompositions."""
