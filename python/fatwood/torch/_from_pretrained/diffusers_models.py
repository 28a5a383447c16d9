"""The models of diffusers. Its `from_pretrained` takes no state dict, so we build the model and assign its tensors."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeAlias

import diffusers
import torch

from fatwood import _native, _store
from fatwood._errors import InvalidTypeError, InvalidValueError
from fatwood.torch._from_pretrained.files import choose_file, file_names
from fatwood.torch._from_pretrained.request import Request
from fatwood.torch._from_pretrained.skip_init import SkipInit
from fatwood.torch._from_pretrained.weights import Weights

STEM = "diffusion_pytorch_model"

Stored: TypeAlias = dict[str, _native.TensorSnapshot]
"""The file's tensors, by the model's names for them."""
Info: TypeAlias = dict[str, list[Any]]
"""What `output_loading_info` gives."""


def load(cls: Any, request: Request) -> Any:
    source, dtype, overrides = request.source, request.dtype, request.other_options()
    if isinstance(dtype, dict):
        raise InvalidTypeError(f"only a pipeline takes a dict as dtype=, and {cls.__name__} is a model")
    if reason := request.obstacle(source.json(cls.config_name)):
        return request.hand_over(cls, reason)
    # The base classes' own only choose the class, as `from_config` does too.
    if cls.from_pretrained.__module__ != diffusers.ModelMixin.__module__:
        return request.hand_over(cls, "its class has its own way to load")
    folder = source.folder_with(cls.config_name)
    file = _weights_file(request)
    if file is None:
        return request.hand_over(cls, "it has no file of weights under a usual name")

    wants_info = overrides.pop("output_loading_info", False)
    weights = Weights(request, file)
    kept = _kept_in_float32(cls) if dtype not in (None, torch.float32) else ()
    with weights.reading_ahead(dtype or torch.get_default_dtype(), kept, dict.fromkeys(weights.stored, True)):
        model, stored, info = _build(cls, cls.load_config(folder), overrides, weights, request)
        _assign(model, stored, weights, dtype)
    if dtype is not None and dtype.itemsize == 1 and not _kept_in_float32(model):
        model.to(dtype)
    request.move(model)
    model.register_to_config(_name_or_path=source.address)
    _warn(f"{type(model).__name__} has no use for these tensors of {source.name}", info["unexpected_keys"])
    _warn(f"these tensors are newly initialized, since {source.name} has none that fit", _new_names(info))
    return (model.eval(), info) if wants_info else model.eval()


def _build(
    cls: Any, config: dict[str, Any], overrides: dict[str, Any], weights: Weights, request: Request
) -> tuple[Any, Stored, Info]:
    """The model, in which only what the file lacks is initialized; the tensors that fit it; and how they compare."""
    ignores_sizes = overrides.pop("ignore_mismatched_sizes", False)

    def build(skipping: SkipInit) -> tuple[Any, Stored]:
        with _default_dtype(request.dtype), skipping:
            model = cls.from_config(dict(config), **overrides)
        stored = dict(weights.stored)
        model._fix_state_dict_keys_on_load(stored)  # It renames, and may drop parts that the file lacks.
        return model, stored

    model, stored = build(skipping := SkipInit())
    info = _compare(model, stored)
    if info["mismatched_keys"] and not ignores_sizes:
        name, found, expected = info["mismatched_keys"][0]
        raise InvalidValueError(
            f"{request.source.name}: tensor {name!r} has the shape {tuple(found)}, but {type(model).__name__} needs "
            f"{tuple(expected)}; ignore_mismatched_sizes=True initializes such tensors anew"
        )
    if new := set(_new_names(info)):
        loaded = (tensor for name, tensor in model.state_dict(keep_vars=True).items() if name not in new)
        model, stored = build(skipping.only_for(loaded))
    return model, {name: one for name, one in stored.items() if name not in new}, info


def _new_names(info: Info) -> list[str]:
    return [*info["missing_keys"], *(name for name, _, _ in info["mismatched_keys"])]


def _weights_file(request: Request) -> str | None:
    safetensors, pickles = (file_names(STEM, extension, request.variant) for extension in ("safetensors", "bin"))
    # Diffusers looks for an index first.
    return choose_file(request, [*safetensors[1:], safetensors[0]], [*pickles[1:], pickles[0]])


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype | None) -> Iterator[None]:
    previous = torch.get_default_dtype()
    # Torch can build no model in 8 bits.
    torch.set_default_dtype(previous if dtype is None or dtype.itemsize == 1 else dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)


def _compare(model: Any, stored: Stored) -> Info:
    state, ignored = model.state_dict(), model._keys_to_ignore_on_load_unexpected or ()
    # A tensor that cannot be read may have no shape. Reading it says what is wrong.
    readable = ((name, one) for name, one in stored.items() if one.dtype is not None)
    shapes = ((name, torch.Size(one.shape), state[name].shape) for name, one in readable if name in state)
    unexpected = (name for name in stored if name not in state)
    return {
        "missing_keys": [name for name in state if name not in stored],
        "unexpected_keys": [name for name in unexpected if not any(re.search(one, name) for one in ignored)],
        "mismatched_keys": [(name, found, expected) for name, found, expected in shapes if found != expected],
        "error_msgs": [],
    }


def _kept_in_float32(model: Any) -> set[str]:
    kept = model._keep_in_fp32_modules or ()
    return {kept} if isinstance(kept, str) else set(kept)


def _assign(model: Any, stored: Stored, weights: Weights, dtype: torch.dtype | None) -> None:
    state, kept = model.state_dict(keep_vars=True), _kept_in_float32(model)
    by_dtype: dict[torch.dtype, dict[str, str]] = defaultdict(dict)
    for name in filter(state.__contains__, stored):
        wanted, stored_name = state[name].dtype, stored[name].full_path
        if dtype is not None and weights.dtypes[stored_name].is_floating_point:
            wanted = dtype if kept.isdisjoint(name.split(".")) else torch.float32
        by_dtype[wanted][stored_name] = name
    replacements = {}
    for wanted, names in by_dtype.items():
        for stored_name, tensor in weights.read(names, wanted).items():
            old = state[names[stored_name]]
            new = tensor.contiguous() if old.is_contiguous() else tensor
            is_parameter = isinstance(old, torch.nn.Parameter)
            replacements[id(old)] = torch.nn.Parameter(new, old.requires_grad) if is_parameter else new
    for name, old in state.items():
        if id(old) in replacements:
            path, _, leaf = name.rpartition(".")
            setattr(model.get_submodule(path), leaf, replacements[id(old)])
    weights.untie(model)


def _warn(message: str, names: list[str]) -> None:
    if names:
        _store.warn_caller(f"{message}: {', '.join(names[:8])}" + f", and {len(names) - 8} more" * (len(names) > 8))
