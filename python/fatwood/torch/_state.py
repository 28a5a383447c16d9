"""Saving and loading the state of torch's modules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Unpack

import torch

from fatwood import _native, _store
from fatwood._errors import InvalidValueError
from fatwood._state_dict import StateDict
from fatwood.torch._allocator import Allocator
from fatwood.torch._load import Load
from fatwood.torch._tree import ModuleTree, leaf_of, require_dense, state_of, tie_key

if TYPE_CHECKING:
    from fatwood._typing import ApplyOptions, Path, ReadOptions, SaveOptions, Source


def save_model(
    model: torch.nn.Module, path: Path, *, kinds: Mapping[type, str] | None = None, **options: Unpack[SaveOptions]
) -> None:
    """Saves the state dict of `model`, with the options of `fatwood.save`. A model for Burn needs `layout="burn"`.

    `kinds` tells adapters the kind of your own classes, such as `{MyNorm: "RMSNorm"}`. Torch's are built in.
    """
    state = state_of(model)
    for name, tensor in state.items():
        require_dense(name, tensor)
        _native.require_memory(name, tensor)
    if options.get("layout") == "burn":
        _refuse_parametrizations(state)
    # A misaligned tensor is copied, so a tied one is imported only once.
    keys = {name: tie_key(tensor) for name, tensor in state.items()}
    imported = {key: _native.from_dlpack(state[name]) for key, name in {k: name for name, k in keys.items()}.items()}
    slots = {name: imported[key] for name, key in keys.items()}
    store = _store.for_saving(path, options)
    _store.warn_caller(*store.write(_native.Contents.of_module(ModuleTree(model, slots, kinds))))


def load_model(
    model: torch.nn.Module,
    source: Source,
    *,
    assign: bool | None = None,
    kinds: Mapping[type, str] | None = None,
    **options: Unpack[ApplyOptions],
) -> _native.ApplyResult:
    """Loads `source` into `model`, with the options and the checks of `Module.load`.

    By default it copies into the tensors that the model has. With `assign`, the model adopts the mapped or device
    memory instead, in the file's dtypes, so build an optimizer afterwards. That is the default for a model with
    tensors on the meta device, and where `device` or `dtype` is given. Checksums are checked before the model changes,
    unless you pass `assign=True` yourself.

    Load hooks run as in `load_state_dict`, and may rename and resize. If the load then fails, the model is restored.
    """
    state = state_of(model)
    has_meta = any(isinstance(tensor, torch.Tensor) and tensor.is_meta for tensor in state.values())
    is_moved = options.get("device") is not None or options.get("dtype") is not None
    checks_first = not assign
    if assign is None:
        assign = has_meta or is_moved
    if not assign and (has_meta or is_moved):
        raise InvalidValueError(
            "a copy needs tensors with memory, and keeps their devices and dtypes; leave out assign=False"
        )
    return Load(model, state, _for_torch(source, options), assign, checks_first, kinds, options).run()


def load_file(source: Source, **options: Unpack[ReadOptions]) -> dict[str, torch.Tensor]:
    """`fatwood.load`, as torch tensors over the same memory. They are as stored, which may be in Burn's layout.

    Tied names get one tensor, and a quantized one is dequantized. On a GPU, the memory comes from torch's allocator.
    """
    store, allocator = _for_torch(source, options), Allocator()

    def load() -> dict[str, torch.Tensor]:
        store.load_into(state := StateDict())
        distinct = {id(one): one for one in state.values()}
        tensors = {key: allocator.to_torch(tensor.dequantize()) for key, tensor in distinct.items()}
        return {name: tensors[id(tensor)] for name, tensor in state.items()}

    return allocator.run(load)


def _for_torch(source: Source, options: Mapping[str, object]) -> _native.Store:
    """A store that does not map quantized tensors: they are dequantized at once, and a mapping can kill the process."""
    return _store.for_source(source, options).reading_quantized()


def _refuse_parametrizations(state: Mapping[str, object]) -> None:
    for name in state:
        if "parametrizations" in name.split(".") or leaf_of(name) in ("weight_v", "weight_orig"):
            raise InvalidValueError(
                f"tensor {name!r} only stands for a weight, which Burn needs itself; remove the parametrization first"
            )
