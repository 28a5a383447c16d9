"""Keeps the runs of an export from changing the user's model."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.nn.parameter import is_lazy
from torch.utils._python_dispatch import TorchDispatchMode

from fatwood.torch._export import nested


class Snapshot:
    """A model's attributes, however nested, and the values of its tensors. Parameters are copied only if written."""

    def __init__(self, model: Any) -> None:
        self._containers: dict[int, tuple[str, Any, Any]] = {}
        self._tensors: dict[int, tuple[Any, Any]] = {}
        """Each tensor, with a view of the memory that it has now."""
        self._values: dict[int, Any] = {}
        self._by_storage: dict[int, list[int]] = {}
        self.written: set[int] = set()
        """The `id` of each tensor whose memory was written while `watching`."""
        for prefix, module in model.named_modules():
            for path, obj in nested.walk(vars(module)):
                container = vars(obj) if nested.is_opaque(obj) else obj
                if isinstance(container, dict | list) and id(container) not in self._containers:
                    keys = [prefix, *(str(key) for key in path if key not in ("_buffers", "_parameters"))]
                    self._containers[id(container)] = (".".join(filter(None, keys)), container, _contents(container))
                elif isinstance(obj, torch.Tensor) and id(obj) not in self._tensors and not is_lazy(obj):
                    self._tensors[id(obj)] = (obj, obj.data)
                    self._by_storage.setdefault(_storage(obj), []).append(id(obj))
                    if not isinstance(obj, torch.nn.Parameter):
                        self._values[id(obj)] = obj.detach().clone()

    def watching(self) -> TorchDispatchMode:
        """A block in which writes to the model's tensors are noted."""
        return _Writes(self._before_write)

    def _before_write(self, target: Any) -> None:
        for key in self._by_storage.get(_storage(target), ()):
            self.written.add(key)
            if key not in self._values:
                self._values[key] = self._tensors[key][1].clone()

    def reassigned(self) -> dict[str, Any]:
        """The attributes that now hold another object, by their paths."""
        found: dict[str, Any] = {}
        for path, container, before in self._containers.values():
            after = _contents(container)
            keys = [key for key in before | after if before.get(key, self) is not after.get(key, self)]
            found |= {f"{path}.{key}".lstrip("."): after.get(key) for key in keys}
        return found

    def restore(self) -> None:
        for _, container, before in self._containers.values():
            after = _contents(container)
            if before.keys() != after.keys() or any(after[key] is not value for key, value in before.items()):
                container.clear()
                container.update(before) if isinstance(container, dict) else container.extend(before.values())
        for tensor, memory in self._tensors.values():
            if _storage(tensor) != _storage(memory):
                tensor.data = memory
        with torch.inference_mode():
            for key, values in self._values.items():
                if not (memory := self._tensors[key][1]).equal(values):
                    memory.copy_(values)


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else 0


class _Writes(TorchDispatchMode):
    """Calls a function with each tensor that an operator is about to write to."""

    supports_higher_order_operators = True

    def __init__(self, before_write: Callable[[Any], None]) -> None:
        super().__init__()
        self._before_write = before_write

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.OpOverload) and func._schema.is_mutable:
            for position, parameter in enumerate(func._schema.arguments):
                if parameter.alias_info and parameter.alias_info.is_write:
                    for target in nested.tensors(args[position] if args[position:] else kwargs.get(parameter.name)):
                        self._before_write(target)
        return func(*args, **kwargs)


def _contents(container: Any) -> dict[Any, Any]:
    return dict(container if isinstance(container, dict) else enumerate(container))


@contextmanager
def borrowed(model: Any) -> Iterator[Snapshot]:
    """Puts a model in eval mode, and at the end leaves it and torch's random numbers as they were."""
    original = Snapshot(model)
    fast_path = torch.backends.mha.get_fastpath_enabled()
    try:
        # The fused path of torch's Transformer layers cannot be traced, and differs at padded positions.
        torch.backends.mha.set_fastpath_enabled(False)
        eager = torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
        with eager, torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.no_grad():
            torch.nn.Module.eval(model)
            yield Snapshot(model)
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        original.restore()
