"""Making a tree's objects again. A file only picks a row of these tables, and each row takes one type of value."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from fatwood import _native
from fatwood._errors import InvalidValueError
from fatwood._native import Buffer, Parameter, Tensor
from fatwood._state_dict import StateDict, Unsigned
from fatwood._store import warn_caller
from fatwood._tree.reduce import FACTORIES

if TYPE_CHECKING:
    from fatwood._typing import DeviceLike
    from fatwood.torch._values import TorchBuilder

ARRAY = "numpy.ndarray"
TENSORS = ("Tensor", "Parameter", "Buffer")
# The classes that torch and fatwood both have, by the type of their value.
_SHARED: dict[str, type] = dict.fromkeys(TENSORS, Tensor) | {
    "Size": list,
    "dtype": str,
    "device": str,
    "TorchVersion": str,
}


def _with_attributes(instance: object, attributes: Any) -> object:
    """Through `vars`, so that no setter runs."""
    vars(instance).update(attributes or {})
    return instance


def _defaultdict(value: dict[object, object], factory: Any) -> object:
    if factory is not None and factory not in FACTORIES:
        raise InvalidValueError(f"the factory {factory!r} of a defaultdict is unknown")
    return collections.defaultdict(FACTORIES.get(factory), value)


def _numpy_dtype(name: str) -> Any:
    return _native.zeros(0, dtype=name).numpy().dtype


def _numpy_scalar(name: str, value: Any) -> object:
    import numpy

    dtype = _numpy_dtype(name)
    # NumPy 1 would wrap it around.
    if dtype.kind in "iu" and not numpy.iinfo(dtype).min <= value <= numpy.iinfo(dtype).max:
        raise ValueError(f"{value} is out of bounds for {name}")
    return dtype.type(value)


_BUILDERS: dict[str, tuple[type, Callable[[Any, Any], object]]] = {
    "int": (bytes, lambda value, _: int.from_bytes(value, "little", signed=True)),
    "str": (bytes, lambda value, _: value.decode(errors="surrogatepass")),
    "complex": (list, lambda value, _: complex(*value)),
    "bytearray": (bytes, lambda value, _: bytearray(value)),
    "set": (list, lambda value, _: set(value)),
    "frozenset": (list, lambda value, _: frozenset(value)),
    "range": (list, lambda value, _: range(*value)),
    "slice": (list, lambda value, _: slice(*value)),
    "collections.OrderedDict": (dict, lambda value, state: _with_attributes(collections.OrderedDict(value), state)),
    "collections.Counter": (dict, lambda value, _: collections.Counter(value)),
    "collections.defaultdict": (dict, _defaultdict),
    "collections.deque": (list, collections.deque),
    "argparse.Namespace": (dict, lambda value, _: _with_attributes(import_module("argparse").Namespace(), value)),
    "types.SimpleNamespace": (dict, lambda value, _: _with_attributes(types.SimpleNamespace(), value)),
    "pathlib.Path": (str, lambda value, _: import_module("pathlib").Path(value)),
    "numpy.str_": (str, lambda value, _: import_module("numpy").str_(value)),
    "numpy.dtype": (str, lambda value, _: _numpy_dtype(value)),
    "fatwood.Unsigned": (int, lambda value, _: Unsigned(value)),
    "fatwood.StateDict": (dict, lambda value, state: _with_attributes(StateDict(value), state)),
}


def _own(kind: str, value: Any, state: dict[str, Any]) -> object:
    """fatwood's type for one of the shared classes. What fatwood lacks, such as the device `mps`, stays a name."""
    if kind == "Size":
        return import_module("fatwood").Size(value)
    if kind not in TENSORS:
        try:
            return {"dtype": _native.DType, "device": _native.Device, "TorchVersion": str}[kind](value)
        except ValueError:
            return value
    requires_grad, attributes = bool(state.get("requires_grad")) and value.is_floating_point(), state.get("attributes")
    if kind == "Parameter":
        return _with_attributes(Parameter(value, requires_grad), attributes)
    if kind == "Buffer":
        return _with_attributes(Buffer(value, persistent=not state.get("transient")), attributes)
    if attributes:
        warn_caller(f"a tensor's attributes {list(attributes)} are left out; fatwood.torch.load gives them")
    return value.detach().requires_grad_() if requires_grad else value


class Builder:
    """One load. With `torch`, all shared classes become torch's; without, only those that were saved as torch's."""

    def __init__(self, device: DeviceLike | None = None, torch: TorchBuilder | None = None) -> None:
        self._device, self._torch, self._is_all_torch = device, torch, torch is not None
        # By the tensor that was read, which the load keeps alive, so that tied names get one object.
        self._tensors: dict[tuple[int, str], object] = {}

    def load(self, store: _native.Store) -> Any:
        branch = store.branch()
        devices = {origin: self._place(*origin) for origin in branch.origins()}
        if self._torch is None or all(
            device == "cpu" for (kind, _), device in devices.items() if self._torch_for(kind)
        ):
            return branch.load(devices, self._build)
        return self._torch.allocator.run(lambda: branch.load(devices, self._build))

    def _torch_for(self, kind: str) -> TorchBuilder | None:
        """What makes the instances of `kind`, if they are to be torch's."""
        if not kind.startswith("torch."):
            return self._torch if self._is_all_torch and kind in _SHARED else None
        if self._torch is None and find_spec("torch"):
            from fatwood.torch._values import TorchBuilder

            self._torch = TorchBuilder(str(device) if isinstance(device := self._device, _native.Device) else device)
        return self._torch

    def _place(self, kind: str, location: str | None) -> DeviceLike:
        if torch := self._torch_for(kind):
            return torch.place(location)
        return "cpu" if kind == ARRAY or self._device is None else self._device

    def _build(self, kind: str, value: Any, state: Any) -> object:
        name = kind.removeprefix("torch.")
        if name in _SHARED or kind == ARRAY:
            _require(kind, value, _SHARED.get(name, Tensor))
            _require(kind, state := state or {}, dict)
            if not isinstance(value, Tensor):
                return self._shared(kind, value, state)
            key = id(value), kind
            if key not in self._tensors:
                self._tensors[key] = self._shared(kind, value, state)
            return self._tensors[key]
        if kind in _BUILDERS:
            expected, build = _BUILDERS[kind]
            _require(kind, value, expected)
            return build(value, state)
        if kind.startswith("numpy."):
            _require(kind, value, int | float | complex)
            return _numpy_scalar(kind.removeprefix("numpy."), value)
        raise InvalidValueError(f"the class {kind!r} is unknown; a newer fatwood may read it")

    def _shared(self, kind: str, value: Any, state: dict[str, Any]) -> object:
        if kind == ARRAY:
            return value.dequantize().numpy()
        torch = self._torch_for(kind)
        return (torch.build if torch else _own)(kind.removeprefix("torch."), value, state)


def _require(kind: str, part: object, expected: type | types.UnionType) -> None:
    if not isinstance(part, expected):
        raise InvalidValueError(f"{kind} is not made of {type(part).__name__}")
