"""The markers of TorchScript. Nothing is scripted or traced here, so each leaves its function or module as it is."""

from typing import Any, Final, TypeVar

from fatwood._compat.functions import unchanged

__all__ = [
    "Final", "annotate", "export", "ignore", "interface", "is_scripting", "is_tracing", "script", "script_if_tracing",
    "unused",
]  # fmt: skip

_T = TypeVar("_T")

export = interface = script_if_tracing = unused = unchanged
_overload = _overload_method = _script_if_tracing = unchanged


def script(obj: _T) -> _T:
    """Returns `obj`."""
    return obj


def ignore(drop: Any = False) -> Any:
    """A decorator that changes nothing, with or without parentheses."""
    return unchanged if isinstance(drop, bool) else drop


def annotate(the_type: object, the_value: _T) -> _T:
    """Returns `the_value`."""
    return the_value


def is_scripting() -> bool:
    """False."""
    return False


def is_tracing() -> bool:
    """False."""
    return False
