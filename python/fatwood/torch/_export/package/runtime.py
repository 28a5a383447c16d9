"""Checks that a call is one that the export traced, and holds its results."""

from __future__ import annotations

import fatwood as fw

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HINT = "; export the model again with an example of such a call"
_MASK_HINT = "; attention_mask needs a column for each cached and each new token"
_TENSOR = fw.Tensor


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
        axis = 0
        for wanted in self.shape:
            if wanted is not None and wanted != shape[axis]:
                return False
            axis += 1  # noqa: SIM113
        return True

    def advice(self, found: TensorOf) -> str:
        """What to do about a tensor that does not fit."""
        missing = len(self.shape) - len(found.shape)
        if missing == 1:
            return "; if it lacks the batch dimension, add one with [None]"
        if missing:
            return f"; reshape it to {len(self.shape)} dimensions"
        if found.dtype == self.dtype:
            return _HINT
        advice = f"; convert it to {self.dtype}"
        if found.dtype.is_floating_point and self.dtype.is_floating_point:
            advice += (
                ". The code is for that dtype even if the weights are cast; "
                f"to compute in {found.dtype}, cast the torch model and export that"
            )
        return advice


def _mismatch(name: str, wanted: object, found: object, fix: str = _HINT) -> ValueError:
    return ValueError(f"{name} must be {wanted}, not {found}{fix}")


def _are_ready(values: Any, specs: Any) -> bool:
    """Whether a list or a tuple holds only tensors that fit, nested as they must be."""
    if type(values) is not type(specs) or len(values) != len(specs):
        return False
    for position, spec in enumerate(specs):
        value, kind = values[position], type(spec)
        if kind is TensorOf:
            if type(value) is not _TENSOR or not spec.fits(value):
                return False
        elif (kind is not tuple and kind is not list) or not _are_ready(value, spec):
            return False
    return True


def _tensor(name: str, value: Any, spec: TensorOf) -> fw.Tensor:
    if value is None or isinstance(value, dict):
        raise _mismatch(name, spec, type(value).__name__)
    first = value[0] if isinstance(value, list | tuple) and value else value
    if isinstance(first, str):
        advice = "; turn text into numbers first, as with the model's tokenizer"
        raise _mismatch(name, spec, "str", advice)
    tensor = fw.as_tensor(value)
    if not spec.fits(tensor):
        found = TensorOf(tensor.dtype, *tensor.shape)
        raise _mismatch(name, spec, found, spec.advice(found))
    return tensor


def _number(name: str, value: Any, spec: type) -> Any:
    """An int is no float here: code may ask for the type, and dtypes follow it."""
    is_int = hasattr(value, "__index__")
    if is_int if spec is int else not is_int and hasattr(value, "__float__"):
        return spec(value)
    advice = _HINT
    if hasattr(value, "__float__"):
        advice = (
            ", since torch may treat the two differently; "
            f"pass {spec.__name__}({name}) if that is what you mean, or {_HINT[2:]}"
        )
    raise _mismatch(name, f"of type {spec.__name__}", type(value).__name__, advice)


def expect(name: str, value: Any, spec: Any) -> Any:
    """Checks an argument, and returns it with tensors for its arrays and lists."""
    kind = type(spec)
    if kind is TensorOf:
        if type(value) is _TENSOR and spec.fits(value):
            return value
        return _tensor(name, value, spec)
    if kind is list or kind is tuple:
        if _are_ready(value, spec):
            return kind(value)
        if not isinstance(value, list | tuple):
            raise _mismatch(name, f"{len(spec)} items", type(value).__name__)
        if len(value) != len(spec):
            raise _mismatch(name, f"{len(spec)} items", len(value))
        items = [expect(f"{name}[{i}]", value[i], spec[i]) for i in range(len(spec))]
        return kind(items)
    if kind is dict:
        given = dict(value) if hasattr(value, "keys") else {}
        if given.keys() != spec.keys():
            raise _mismatch(name, f"a dict of {list(spec)}", list(given) or value)
        return {key: expect(f"{name}[{key!r}]", given[key], spec[key]) for key in spec}
    if spec is int or spec is float:
        return value if type(value) is spec else _number(name, value, spec)
    if type(value) is not kind or value != spec:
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
        hint = _MASK_HINT if place.startswith("masking_utils.py") else ""
        hint += f". If it has those, {_HINT[2:]}" if hint else _HINT
        raise ValueError(f"this call leaves the path traced at {place}{reason}{hint}")


def refuse_forward(model: object, *methods: str) -> None:
    """Stands for a `forward` that was not exported."""
    calls = " or ".join(f"{method}()" for method in methods)
    problem = f"{type(model).__name__} was exported without forward()"
    raise NotImplementedError(f"{problem}; call {calls}")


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
