"""Activation checkpointing, as a plain call: the results and the gradients are torch's, but no memory is saved."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

__all__ = ["checkpoint"]


def checkpoint(
    function: Callable[..., T],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> T:
    """Calls `function`. The two options concern only the second run that torch makes in its backward pass."""
    return function(*args, **kwargs)
