"""Restoring a torch model after a load has failed in the model's own code."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from fatwood.torch._tree import EXTRA_STATE, has_memory, repeats_elements

MAX_PRECAUTION = 1 << 30
"""The most bytes that are copied for a load in which all names and shapes fit, so that only a hook could fail."""

_TABLES = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set")


class _Backup:
    """The attributes of `modules`, the memory that their tensors have, and the values of those in `written`."""

    def __init__(self, modules: list[torch.nn.Module], written: list[torch.Tensor]) -> None:
        self._attributes = [(module, dict(vars(module))) for module in modules]
        tables = (vars(module).get(name) for module in modules for name in _TABLES)
        self._tables = [(table, table.copy()) for table in tables if isinstance(table, dict | set)]
        self._memory = [(tensor, type(tensor), tensor.data, tensor.requires_grad) for tensor in _tensors(modules)]
        self._values = [(tensor.data, tensor.detach().to("cpu", copy=True)) for tensor in written]

    def restore(self) -> None:
        for module, attributes in self._attributes:
            vars(module).clear()
            vars(module).update(attributes)
        for table, entries in self._tables:
            table.clear()
            table.update(entries)
        for tensor, cls, data, requires_grad in self._memory:
            tensor.data, tensor.__class__, tensor.requires_grad = data, cls, requires_grad
        for data, values in self._values:
            with torch.inference_mode(data.is_inference()):
                if has_memory(data):
                    data.copy_(values)


def _tensors(modules: list[torch.nn.Module], tables: tuple[str, ...] = _TABLES[:2]) -> list[torch.Tensor]:
    found = (tensor for module in modules for name in tables for _, tensor in getattr(module, name).items())
    return list({id(tensor): tensor for tensor in found if tensor is not None}.values())


def _has_values(tensor: torch.Tensor) -> bool:
    return not is_lazy(tensor) and has_memory(tensor) and not repeats_elements(tensor)


@contextlib.contextmanager
def restored_on_failure(
    modules: Mapping[str, torch.nn.Module],
    exposed: Collection[str],
    state: Mapping[str, Any],
    assign: bool,
    is_risky: bool,
) -> Iterator[None]:
    """Restores the modules' attributes, tensors and extra state if the block raises.

    The block writes only to the tensors of the `exposed` modules.
    `is_risky` says that names or shapes differ, so that it is not yet known whether the load will be refused.
    """
    everything = list({id(module): module for module in modules.values()}.values())
    # Assigning replaces tensors, which needs no copy, but hooks resize and fill buffers in place.
    written = _tensors([modules[path] for path in exposed], ("_buffers",) if assign else _TABLES[:2])
    written = [tensor for tensor in written if _has_values(tensor)]
    is_complete = is_risky or sum(tensor.nbytes for tensor in written) <= MAX_PRECAUTION
    backup = _Backup(everything, written) if is_complete else None
    extras = {path: f"{path}.{EXTRA_STATE}".removeprefix(".") for path in exposed}
    extra_states = {path: _copied(state[name]) for path, name in extras.items() if name in state}
    try:
        yield
    except BaseException as error:
        if backup is None:
            error.add_note(
                "The model is partly loaded: it was too large to keep a copy in case of a failure in its hooks."
            )
            raise
        for path, extra_state in extra_states.items():
            # The module may keep it in an object of its own. Its setter may also be what has failed.
            with contextlib.suppress(Exception):
                modules[path].set_extra_state(extra_state)
        backup.restore()
        raise


def _copied(value: object) -> object:
    if isinstance(value, torch.Tensor):
        return value.detach().clone() if _has_values(value) else value
    try:
        return copy.deepcopy(value)
    except Exception:
        return value
