"""A torch module's state, and its tree in the form that `fatwood.nn.Module` gives to Rust."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import torch

from fatwood import _native
from fatwood._errors import Error, InvalidTypeError, InvalidValueError

EXTRA_STATE = "_extra_state"

_KINDS: dict[type, str] = {
    torch.nn.Linear: "Linear",
    torch.nn.Embedding: "Embedding",
    torch.nn.LayerNorm: "LayerNorm",
    torch.nn.RMSNorm: "RMSNorm",
    torch.nn.GroupNorm: "GroupNorm",
    torch.nn.modules.batchnorm._BatchNorm: "BatchNorm",
    torch.nn.modules.instancenorm._InstanceNorm: "InstanceNorm",
    torch.nn.PReLU: "PReLU",
    torch.nn.MultiheadAttention: "MultiheadAttention",
    torch.nn.Sequential: "Sequential",
    torch.nn.ModuleList: "ModuleList",
    torch.nn.ParameterList: "ParameterList",
    torch.nn.ModuleDict: "ModuleDict",
    torch.nn.ParameterDict: "ParameterDict",
    **{getattr(torch.nn, name): name for rank in "123" for name in (f"Conv{rank}d", f"ConvTranspose{rank}d")},
}


class ModuleTree:
    """A torch module's tree, with each tensor of `slots` placed in the innermost module on its path."""

    def __init__(
        self, model: torch.nn.Module, slots: Mapping[str, _native.Tensor], kinds: Mapping[type, str] | None
    ) -> None:
        for unknown in set((kinds or {}).values()) - set(_KINDS.values()):
            raise InvalidValueError(f"the kind {unknown!r} is none of {sorted(_KINDS.values())}")
        known = {**_KINDS, **(kinds or {})}
        nodes: dict[str, tuple[str, str | None, list[Any], list[Any]]] = {}
        for path, module in model.named_modules(remove_duplicate=False):
            kind = next((known[base] for base in type(module).__mro__ if base in known), None)
            nodes[path] = (type(module).__name__, kind, [], [])
            if path:
                parent = owner(path, nodes)
                nodes[parent][3].append((path.removeprefix(f"{parent}."), nodes[path]))
        for name, slot in slots.items():
            parent = owner(name, nodes)
            nodes[parent][2].append((name.removeprefix(f"{parent}.") if parent else name, slot))
        self._root = nodes[""]

    def _describe(self) -> tuple[object, ...]:
        return self._root


def owner(path: str, modules: Mapping[str, object]) -> str:
    """The path of the innermost module above `path`."""
    while (path := path.rpartition(".")[0]) not in modules:
        pass
    return path


def leaf_of(name: str) -> str:
    return name.rpartition(".")[2]


def state_of(model: torch.nn.Module) -> dict[str, Any]:
    """The model's own tensors by name, and its extra state."""
    if not isinstance(model, torch.nn.Module):
        raise InvalidTypeError(f"expected a torch.nn.Module, not {type(model).__name__}")
    try:
        return model.state_dict(keep_vars=True)  # type: ignore[no-any-return]
    except RecursionError:
        raise InvalidValueError(
            f"a {type(model).__name__} has a module that contains itself, or is nested too deep"
        ) from None


def about(name: str, error: Error) -> Error:
    """`error`, with `name` as its tensor."""
    error.tensor = name
    return error


def require_dense(name: str, tensor: object) -> None:
    """Refuses what has no shape, or is more than an array of elements."""
    if not isinstance(tensor, torch.Tensor):
        raise about(name, InvalidTypeError(f"{name!r} in the state dict is {type(tensor).__name__}, not a tensor"))
    if torch.nn.parameter.is_lazy(tensor):
        message = f"tensor {name!r} belongs to a lazy module; run the model once to give it a shape"
        raise about(name, InvalidValueError(message))
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise about(name, InvalidTypeError(f"tensor {name!r} is sparse, quantized, nested or for MKL-DNN, not dense"))
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        remedy = "; fatwood.distributed handles those" if type(tensor).__name__ == "DTensor" else ""
        raise about(name, InvalidTypeError(f"tensor {name!r} is a {type(tensor).__name__}, not a plain tensor{remedy}"))


def tie_key(tensor: torch.Tensor) -> object:
    """Equal for tied tensors: the same object, or the same view of the same memory."""
    with contextlib.suppress(RuntimeError):  # Some tensors without memory refuse to give a pointer.
        if not tensor.is_meta and tensor.numel() > 0 and tensor.untyped_storage().data_ptr():
            signs = tensor.is_conj(), tensor.is_neg()
            return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), signs
    return id(tensor)


def has_memory(tensor: torch.Tensor) -> bool:
    """Whether torch can read and write the elements. It does not check that itself, and crashes."""
    if tensor.device.type not in ("cpu", "cuda", "meta"):
        return True  # Such a device may keep its memory out of sight.
    try:
        _native.require_memory("", tensor)
    except Error:
        return False
    return True


def repeats_elements(tensor: torch.Tensor) -> bool:
    """Whether the tensor is expanded, so that torch refuses to write to it."""
    return any(stride == 0 and extent > 1 for stride, extent in zip(tensor.stride(), tensor.shape, strict=True))
