"""Checks that a call is one that the export traced, and holds its results."""

from __future__ import annotations

import fatwood as fw

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HINT = "; export the model again with an example of such a call"


class TensorOf:
    """A tensor of a dtype and a shape, in which None stands for any size."""

    def __init__(self, dtype: fw.DType, *shape: int | None) -> None:
        self.dtype, self.shape = dtype, shape

    def __repr__(self) -> str:
        sizes = ", ".join("any" if size is None else str(size) for size in self.shape)
        return f"{self.dtype} of shape [{sizes}]"

    def fits(self, tensor: fw.Tensor) -> bool:
        shape = tensor.shape
        if tensor.dtype != self.dtype or len(shape) != len(self.shape):
            return False
        pairs = zip(self.shape, shape, strict=True)
        return all(wanted is None or wanted == size for wanted, size in pairs)


def _mismatch(name: str, wanted: object, found: object) -> ValueError:
    return ValueError(f"{name} must be {wanted}, not {found}{_HINT}")


def expect(name: str, value: Any, spec: Any) -> Any:
    """Checks an argument, and returns it with tensors for its arrays and lists."""
    if isinstance(spec, TensorOf):
        if value is None or isinstance(value, str | dict):
            raise _mismatch(name, spec, type(value).__name__)
        tensor = fw.as_tensor(value)
        if not spec.fits(tensor):
            raise _mismatch(name, spec, TensorOf(tensor.dtype, *tensor.shape))
        return tensor
    if isinstance(spec, list | tuple):
        if not isinstance(value, list | tuple):
            raise _mismatch(name, f"{len(spec)} items", type(value).__name__)
        if len(value) != len(spec):
            raise _mismatch(name, f"{len(spec)} items", len(value))
        items = [expect(f"{name}[{i}]", value[i], spec[i]) for i in range(len(spec))]
        return type(spec)(items)
    if isinstance(spec, dict):
        given = dict(value) if hasattr(value, "keys") else {}
        if given.keys() != spec.keys():
            raise _mismatch(name, f"a dict of {list(spec)}", list(given) or value)
        return {key: expect(f"{name}[{key!r}]", given[key], spec[key]) for key in spec}
    if spec is int or spec is float:
        if hasattr(value, "__index__" if spec is int else "__float__"):
            return spec(value)
        raise _mismatch(name, f"of type {spec.__name__}", type(value).__name__)
    if type(value) is not type(spec) or value != spec:
        raise _mismatch(name, repr(spec), repr(value))
    return value


def matches(value: Any, spec: Any) -> bool:
    """Whether `expect` takes a value."""
    try:
        expect("", value, spec)
    except (TypeError, ValueError):
        return False
    return True


def check(condition: object, place: str) -> None:
    """Refuses a call for which torch's code would take a path that was not traced."""
    if not condition:
        import traceback

        line = traceback.extract_stack(limit=2)[0].line or ""
        test = line.removeprefix("check(").rpartition(",")[0]
        reason = f", which needs {test}" if test else ""
        raise ValueError(f"this call leaves the path traced at {place}{reason}{_HINT}")


class Output(dict[str, "Any"]):
    """Results by name, which are also attributes, and items by position."""

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(f"there is no {name} among the results {list(self)}")

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return super().__getitem__(key)
        return tuple(self.values())[key]


_NAMED_TUPLES: dict[tuple[str, ...], Any] = {}


def named_tuple(**items: Any) -> Any:
    """A tuple whose items are also attributes."""
    fields = tuple(items)
    if fields not in _NAMED_TUPLES:
        from collections import namedtuple

        _NAMED_TUPLES[fields] = namedtuple("Result", fields)
    return _NAMED_TUPLES[fields](**items)
