"""Running the load code of torch's modules: their hooks, `_load_from_state_dict` and `set_extra_state`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.nn.modules.module import _IncompatibleKeys
from torch.nn.parameter import is_lazy

from fatwood import _native
from fatwood.torch import _copy
from fatwood.torch._tree import leaf_of, owner

# The norms' own versions only deal with batch counters and old statistics, as the plain load does.
_PLAIN_LOADS = {cls._load_from_state_dict for cls in (torch.nn.Module, _NormBase, _InstanceNorm)}


def _method(module: torch.nn.Module, name: str) -> object:
    return vars(module).get(name) or getattr(type(module), name)


def _overrides(module: torch.nn.Module, name: str) -> bool:
    return _method(module, name) is not getattr(torch.nn.Module, name)


def _reads_state(module: torch.nn.Module) -> bool:
    """Whether the module's own code is handed the tensors of the modules under it."""
    return bool(module._load_state_dict_pre_hooks) or _method(module, "_load_from_state_dict") not in _PLAIN_LOADS


def open_modules(modules: Mapping[str, torch.nn.Module], state: Mapping[str, object]) -> set[str]:
    """The paths of the modules that load or save in their own way, and of all under them.

    In `modules`, parents come first.
    """
    found: set[str] = set()
    for name, value in state.items():
        module, leaf = modules[path := owner(name, modules)], leaf_of(name)
        registered = module._parameters if leaf in module._parameters else module._buffers
        if name != f"{path}.{leaf}".removeprefix(".") or leaf not in registered or registered[leaf] is not value:
            found.add(path)
    for path, module in modules.items():
        if (
            (found and path and owner(path, modules) in found)
            or _reads_state(module)
            or module._load_state_dict_post_hooks
            or _overrides(module, "set_extra_state")
            or (not path and _overrides(module, "load_state_dict"))
        ):
            found.add(path)
    return found


class Checks:
    """Checks each tensor against its slot after the module's own code has run, just before torch puts it there.

    It does so as each module's last pre-hook, while the context lasts.
    """

    def __init__(self, modules: Mapping[str, torch.nn.Module], follows_device: bool) -> None:
        self._modules = {id(module): module for module in modules.values()}.values()
        self.paths = modules.keys()
        self.readers = {path for path, module in modules.items() if _reads_state(module)}
        """The modules whose own code sees the tensors under them."""
        self._follows_device = follows_device
        self._handles: list[Any] = []
        self.errors: list[_native.Mismatch] = []
        self.reported_missing: list[str] = []
        """The names that torch found missing, including those that a post-hook then excused."""

    def __enter__(self) -> Self:
        self._handles = [module._register_load_state_dict_pre_hook(self._check, True) for module in self._modules]
        return self

    def __exit__(self, *exception: object) -> None:
        for handle in self._handles:
            handle.remove()

    def _check(self, module: torch.nn.Module, state: dict[str, Any], prefix: str, *_: object) -> None:
        for name, own in (*module._parameters.items(), *module._buffers.items()):
            new = state.get(prefix + name)
            if own is None or new is own or not isinstance(new, torch.Tensor) or is_lazy(own):
                continue
            if name in module._non_persistent_buffers_set:
                continue
            if misfit := _misfit(own, new):
                self.errors.append(_native.Mismatch._restore(prefix + name, *misfit))
                state[prefix + name] = own
            elif self._follows_device and new.device != own.device and new.is_cpu and not own.is_meta:
                state[prefix + name] = new.to(own.device)


def _misfit(own: torch.Tensor, new: torch.Tensor) -> tuple[str, str] | None:
    """The kind of mismatch and its message, if torch would refuse `new`, or would change its meaning by a cast."""
    if new.shape != own.shape and (own.shape, new.shape) != ((), (1,)):
        return "shape", f"expected shape {tuple(own.shape)}, found {tuple(new.shape)}"
    if new.dtype == own.dtype or (own.is_floating_point() and new.is_floating_point()):
        return None
    are_integers = not any(one.is_floating_point() or one.is_complex() for one in (own, new))
    if are_integers and torch.equal(new.to(own.dtype).to(torch.int64), new.to(torch.int64)):
        return None
    expected, found = (str(one.dtype).removeprefix("torch.") for one in (own, new))
    return "dtype", f"expected {expected}, found {found}; an adapter can cast it"


def load_state_dict(
    model: torch.nn.Module, state: Any, assign: bool, checks: Checks | None = None
) -> tuple[list[str], list[str]]:
    """Does what `model.load_state_dict(state, strict=False)` does, and returns the missing and the unexpected names.

    Torch's own method searches all of a module's names for each of its children, which takes quadratic time. Here
    `state` may also hold snapshots, each of which is in memory only for the turn of the first module that sees it.
    A copy leaves out the modules that `checks` does not cover.
    """
    if _overrides(model, "load_state_dict"):
        _read(state)
        return _call_override(model, state, assign, checks)
    missing: list[str] = []
    unexpected: list[str] = []
    errors: list[str] = []

    def load(module: torch.nn.Module, own: dict[str, Any], prefix: str) -> None:
        path, known = prefix[:-1], len(missing)
        if assign or not checks or path in checks.paths:
            _read(own, None if checks and path in checks.readers else prefix)
            metadata = state._metadata.get(path, {}) | ({"assign_to_params_buffers": True} if assign else {})
            module._load_from_state_dict(own, prefix, metadata, True, missing, unexpected, errors)
        if checks:
            checks.reported_missing += missing[known:]
        parts: dict[str, dict[str, Any]] = {}
        for name, value in own.items() if module._modules else ():
            if name.startswith(prefix) and (dot := name.find(".", len(prefix))) >= 0:
                parts.setdefault(name[len(prefix) : dot], {})[name] = value
        for name, child in module._modules.items():
            inner = f"{prefix}{name}."
            if child is not None and "." in name:  # `setattr` lets a child have a dot in its name.
                load(child, {key: value for key, value in own.items() if key.startswith(inner)}, inner)
            elif child is not None:
                load(child, parts.pop(name, {}), inner)
        for hook in module._load_state_dict_post_hooks.values():
            hook(module, _IncompatibleKeys(missing, unexpected))

    load(model, state, "")
    if errors:
        raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(model).__name__}:", *errors]))
    return missing, unexpected


def _read(state: dict[str, Any], prefix: str | None = None) -> None:
    """Replaces the snapshots with tensors: all, or those directly under `prefix`."""
    names = [name for name, value in state.items() if isinstance(value, _native.TensorSnapshot)]
    if names := [name for name in names if prefix is None or "." not in name.removeprefix(prefix)]:
        state.update(zip(names, _copy.read([state[name] for name in names]), strict=True))


def _call_override(
    model: torch.nn.Module, state: Any, assign: bool, checks: Checks | None
) -> tuple[list[str], list[str]]:
    """An override often returns nothing, so the names are taken from the lists that torch hands to a hook."""
    seen: list[Any] = []
    handle = model._register_load_state_dict_pre_hook(lambda *arguments: seen.append(arguments[4:6]))
    try:
        outcome = model.load_state_dict(state, strict=False, **({"assign": True} if assign else {}))
    finally:
        handle.remove()
    missing, unexpected = outcome if isinstance(outcome, _IncompatibleKeys) else seen[-1] if seen else ([], [])
    if checks and seen:
        checks.reported_missing += seen[-1][0]
    return missing, unexpected
