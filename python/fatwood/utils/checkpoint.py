"""Activation checkpointing, which is torch's in a wrapped module, and otherwise a plain call."""

from __future__ import annotations

from fatwood._native import torch_scope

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
    if (scope := torch_scope()) is None:
        return function(*args, **kwargs)
    options = {"use_reentrant": use_reentrant, "preserve_rng_state": preserve_rng_state}
    return scope.checkpoint(function, *args, **options, **kwargs)  # type: ignore[no-any-return]
