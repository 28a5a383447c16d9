"""Taking an object apart for a tree, as `(class, value, state)`. Only exact types count: a subclass would be lost."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

from fatwood import _native
from fatwood._errors import InvalidTypeError
from fatwood._native import Buffer, Parameter, Tensor

Reduced = tuple[str, object, object]

FACTORIES: dict[str, type] = {kind.__name__: kind for kind in (list, dict, set, tuple, int, float, bool, str)}
"""What a `defaultdict` may make."""


def tensor_state(tensor: Any, **fields: object) -> dict[str, object] | None:
    """Those of `fields`, the tensor's `requires_grad` and its attributes that are not false or empty."""
    fields |= {"requires_grad": tensor.requires_grad, "attributes": getattr(tensor, "__dict__", None)}
    return {name: value for name, value in fields.items() if value} or None


def _integer(value: int) -> Reduced:
    return "int", value.to_bytes((~value if value < 0 else value).bit_length() // 8 + 1, "little", signed=True), None


def _defaultdict(value: Any) -> Reduced:
    factory = value.default_factory
    if factory is not None and factory not in FACTORIES.values():
        raise InvalidTypeError(f"its factory is code, unlike {', '.join(FACTORIES)}; save dict(it)")
    return "collections.defaultdict", dict(value), factory and factory.__name__


def _array(value: Any) -> Reduced:
    if not _has_dtype(value.dtype.name):
        raise InvalidTypeError(f"no tensor holds the elements of an array of {value.dtype}; save its tolist()")
    return "numpy.ndarray", _native.from_numpy(value), None


def _has_dtype(name: str) -> bool:
    try:
        return str(_native.DType(name)) == name
    except (TypeError, ValueError):
        return False


# By the package and the name of the type, so that no module is imported for the sake of a comparison.
_REDUCERS: dict[str, Callable[[Any], Reduced]] = {
    # A tree has its own nodes for the integers that fit 64 bits, and for the strings without lone surrogates.
    "builtins.int": _integer,
    "builtins.str": lambda value: ("str", value.encode(errors="surrogatepass"), None),
    "builtins.complex": lambda value: ("complex", [value.real, value.imag], None),
    "builtins.bytearray": lambda value: ("bytearray", bytes(value), None),
    "builtins.set": lambda value: ("set", list(value), None),
    "builtins.frozenset": lambda value: ("frozenset", list(value), None),
    "builtins.range": lambda value: ("range", [value.start, value.stop, value.step], None),
    "builtins.slice": lambda value: ("slice", [value.start, value.stop, value.step], None),
    "collections.OrderedDict": lambda value: ("collections.OrderedDict", dict(value), vars(value) or None),
    "collections.Counter": lambda value: ("collections.Counter", dict(value), None),
    "collections.defaultdict": _defaultdict,
    "collections.deque": lambda value: ("collections.deque", list(value), value.maxlen),
    "argparse.Namespace": lambda value: ("argparse.Namespace", vars(value), None),
    "types.SimpleNamespace": lambda value: ("types.SimpleNamespace", vars(value), None),
    "pathlib.PosixPath": lambda value: ("pathlib.Path", value.as_posix(), None),
    "pathlib.WindowsPath": lambda value: ("pathlib.Path", value.as_posix(), None),
    "numpy.ndarray": _array,
    "numpy.memmap": _array,
    "numpy.str_": lambda value: ("numpy.str_", str(value), None),
    "fatwood.Size": lambda value: ("Size", list(value), None),
    "fatwood.DType": lambda value: ("dtype", str(value), None),
    "fatwood.Device": lambda value: ("device", str(value), None),
    "fatwood.Unsigned": lambda value: ("fatwood.Unsigned", int(value), None),
    "fatwood.StateDict": lambda value: ("fatwood.StateDict", dict(value), vars(value)),
}


def reduce(value: Any, *, torch_prefix: str) -> Reduced:
    """`torch_prefix` goes before the names of torch's classes. Without one, the load picks the library."""
    kind = type(value)
    if kind in (Tensor, Parameter, Buffer):
        return kind.__name__, value, tensor_state(value, transient=kind is Buffer and not value.persistent)
    package = str(kind.__module__).partition(".")[0]
    if reducer := _REDUCERS.get(f"{package}.{kind.__qualname__}"):
        return reducer(value)
    if package == "torch":
        from fatwood.torch import _values

        if reduced := _values.reduce(value):
            return torch_prefix + reduced[0], reduced[1], reduced[2]
    if (numpy := sys.modules.get("numpy")) and package in ("numpy", "ml_dtypes"):
        if isinstance(value, numpy.generic) and _has_dtype(value.dtype.name):
            return f"numpy.{value.dtype.name}", value.item(), None
        if isinstance(value, numpy.dtype) and value.isnative and _has_dtype(value.name):
            return "numpy.dtype", value.name, None
    name = kind.__qualname__ if package == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
    raise InvalidTypeError(f"an object of type {name} would need pickle; {_way_out(value)}")


def _way_out(value: Any) -> str:
    kind = type(value)
    if getattr(value, "__name__", None) == "state_dict":
        return "call it: state_dict()"
    if isinstance(value, type) or (callable(value) and not hasattr(kind, "state_dict")):
        return "save its name, and look it up when you load"
    for method in ("state_dict", "getstate", "get_state", "full_tensor", "_asdict", "isoformat", "total_seconds"):
        if hasattr(kind, method):
            return f"save its {method}()"
    ways = {
        "bit_generator": "save its bit_generator.state",
        "__dataclass_fields__": "save dataclasses.asdict(it)",
        "__members__": "save its value",
        "as_subclass": "save its as_subclass(torch.Tensor)",
        "__dlpack__": "save fatwood.from_dlpack(it)",
    }
    if way := next((way for attribute, way in ways.items() if hasattr(kind, attribute)), None):
        return way
    if isinstance(value, Mapping):
        return "save dict(it)"
    if base := next((base for base in (list, tuple, set, int, float, str, bytes) if isinstance(value, base)), None):
        return f"save {base.__name__}(it)"
    return "save what it is made of, as dicts, lists, numbers, strings and tensors"
