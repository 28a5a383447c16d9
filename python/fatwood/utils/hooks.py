"""A module's forward hooks, and the handles that remove them."""

from __future__ import annotations

from fatwood._errors import InvalidTypeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Self

    from fatwood.nn import Module

__all__ = ["RemovableHandle"]


class RemovableHandle:
    """A hook on a module. `remove()` takes it off, as does the end of a `with` block."""

    def __init__(
        self, module: Module, hook: Callable[..., Any], is_pre: bool, with_kwargs: bool, always_call: bool
    ) -> None:
        if not callable(hook):
            raise InvalidTypeError(f"a hook is a function, not {type(hook).__name__}")
        # Not the module itself: that cycle would keep its weights alive until the next garbage collection.
        self._hooks = vars(module).setdefault("_call_hooks", [])
        self._hook, self._is_pre, self._with_kwargs, self._always_call = hook, is_pre, with_kwargs, always_call

    def _install(self, prepend: bool) -> Self:
        self._hooks.insert(0 if prepend else len(self._hooks), self)
        return self

    def remove(self) -> None:
        """Takes the hook off. A second call does nothing."""
        if self in self._hooks:
            self._hooks.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def _before(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The arguments and keywords that `forward` should get."""
        if not self._with_kwargs:
            result = self._hook(module, args)
            return (args if result is None else result if isinstance(result, tuple) else (result,)), kwargs
        result = self._hook(module, args, kwargs)
        if result is not None and not (isinstance(result, tuple) and len(result) == 2):
            raise InvalidTypeError(f"a hook with_kwargs returns None or (args, kwargs), not {type(result).__name__}")
        return result or (args, kwargs)

    def _after(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
        """The output that the caller should get."""
        result = self._hook(module, args, kwargs, output) if self._with_kwargs else self._hook(module, args, output)
        return output if result is None else result


def call_with_hooks(
    module: Module, args: tuple[Any, ...], kwargs: dict[str, Any], forward: Callable[..., Any] | None = None
) -> Any:
    """Calls `forward`, by default the module's, between its hooks."""
    hooks, output, called = module._call_hooks, None, []
    try:
        for hook in [hook for hook in hooks if hook._is_pre]:
            args, kwargs = hook._before(module, args, kwargs)
        output = (forward or module.forward)(*args, **kwargs)
        for hook in [hook for hook in hooks if not hook._is_pre]:
            called.append(hook)
            output = hook._after(module, args, kwargs, output)
    except Exception as error:
        for hook in [hook for hook in hooks if hook._always_call and hook not in called]:
            try:
                hook._after(module, args, kwargs, output)
            except Exception as second:
                error.add_note(f"a hook with always_call then raised {second!r}")
        raise
    return output
