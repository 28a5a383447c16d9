"""Keeps the runs of an export from changing the user's model."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from fatwood.torch._export import nested


class Snapshot:
    """A model's attributes, however nested, and the values of its tensors other than parameters."""

    def __init__(self, model: Any) -> None:
        self._containers: dict[int, tuple[str, Any, Any]] = {}
        self._tensors: dict[int, tuple[Any, Any]] = {}
        for prefix, module in model.named_modules():
            for path, obj in nested.walk(vars(module)):
                container = vars(obj) if nested.is_opaque(obj) else obj
                if isinstance(container, dict | list) and id(container) not in self._containers:
                    keys = [prefix, *(str(key) for key in path if key not in ("_buffers", "_parameters"))]
                    self._containers[id(container)] = (".".join(filter(None, keys)), container, _contents(container))
                elif isinstance(obj, torch.Tensor) and not isinstance(obj, torch.nn.Parameter):
                    self._tensors[id(obj)] = (obj, obj.detach().clone())

    def reassigned(self) -> list[str]:
        """The paths of the attributes that now hold another object."""
        found = []
        for path, container, before in self._containers.values():
            after = _contents(container)
            keys = [key for key in before | after if before.get(key, self) is not after.get(key, self)]
            found += [f"{path}.{key}".lstrip(".") for key in keys]
        return found

    def restore(self) -> None:
        for _, container, before in self._containers.values():
            after = _contents(container)
            if before.keys() != after.keys() or any(after[key] is not value for key, value in before.items()):
                container.clear()
                container.update(before) if isinstance(container, dict) else container.extend(before.values())
        with torch.inference_mode():
            for tensor, values in self._tensors.values():
                if not tensor.equal(values):
                    tensor.data.copy_(values)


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
