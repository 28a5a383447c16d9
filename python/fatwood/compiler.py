"""What model files ask of torch's compiler. Nothing is compiled here."""

from __future__ import annotations

from fatwood._compat.functions import unchanged

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["disable", "is_compiling", "is_exporting"]


def is_compiling() -> bool:
    """False."""
    return False


is_exporting = is_compiling


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """A decorator that changes nothing, with or without parentheses."""
    return unchanged if fn is None else fn
