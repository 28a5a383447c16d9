"""Stand-ins for the built-ins that would pin a traced number: `len`, `int`, `float`, `max`, `min` and `math`.

A trace notes the modules whose code ran into a guard, and the next one puts the stand-ins in those modules' globals.
"""

from __future__ import annotations

import builtins
import math
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fatwood.torch._export.trace.numbers import is_traced, traced_function


def _len(obj: Any) -> Any:
    return obj.size(0) if isinstance(obj, torch.Tensor) and obj.ndim else len(obj)


def _extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    traced = traced_function(function, function.__name__)

    def extreme(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], list | tuple) and len(args[0]) > 1 and not kwargs:
            args = tuple(args[0])
        return traced(*args, **kwargs)

    return extreme


def _conversion(original: type) -> type:
    traced = traced_function(original, original.__name__)

    class StandIn(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if len(args) == 1 and isinstance(args[0], torch.Tensor):
                args = (args[0].item(),)
            if len(args) == 1 and is_traced(args[0]) and type(args[0].value) is original:
                return args[0]
            return traced(*args, **kwargs)

        def __instancecheck__(cls, obj: object) -> bool:
            return isinstance(obj, original)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is original

        def __hash__(cls) -> int:
            return hash(original)

    return StandIn(original.__name__, (original,), {"dtype": original})


_BUILT_INS = {"len": _len, "max": _extreme(max), "min": _extreme(min)}
_BUILT_INS |= {"int": _conversion(int), "float": _conversion(float)}
_FUNCTIONS = {
    key: traced_function(getattr(math, key), f"math.{key}")
    for key in "sqrt isqrt log log2 log10 log1p exp pow gcd lcm sin cos tan tanh fabs isnan isinf isfinite".split()
}
_MATH = types.SimpleNamespace(**vars(math) | _FUNCTIONS)
_BY_ORIGINAL = {id(math): _MATH} | {id(getattr(math, key)): function for key, function in _FUNCTIONS.items()}


class StandIns:
    """The globals to replace, each as its namespace and its name."""

    def __init__(self) -> None:
        self._wanted: dict[tuple[int, str], tuple[dict[str, Any], Any]] = {}

    def __len__(self) -> int:
        return len(self._wanted)

    def note(self, frame: types.FrameType) -> None:
        """Notes what the code of a frame uses that may have caused a guard."""
        namespace = frame.f_globals
        for key in frame.f_code.co_names:
            stand_in = _BY_ORIGINAL.get(id(namespace[key])) if key in namespace else _BUILT_INS.get(key)
            if stand_in is not None and (key in namespace or frame.f_builtins is vars(builtins)):
                self._wanted.setdefault((id(namespace), key), (namespace, stand_in))

    @contextmanager
    def installed(self) -> Iterator[None]:
        replaced = []
        try:
            for (_, key), (namespace, stand_in) in list(self._wanted.items()):
                replaced.append((namespace, key, namespace.get(key)))
                namespace[key] = stand_in
            yield
        finally:
            for namespace, key, original in replaced:
                if original is None:
                    del namespace[key]
                else:
                    namespace[key] = original
