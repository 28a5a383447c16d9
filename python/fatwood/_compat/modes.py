"""The gradient modes and autocast.

Neither changes our own operations. Each also enters torch's mode of the same name if torch is imported, so that it
has its meaning in a `forward` that runs on torch's tensors.
"""

from __future__ import annotations

from _thread import _local
from functools import wraps

from fatwood._compat import loaded_torch
from fatwood._compat.generators import resumed_by
from fatwood._errors import InvalidTypeError
from fatwood._native import DType
from fatwood._store import warn_caller

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    from fatwood._typing import DTypeLike

    Function = TypeVar("Function", bound=Callable[..., Any])

_GENERATOR_FLAG = 0x20  # `inspect.CO_GENERATOR`; that module is slow to import.


class _Thread(_local):
    grad_enabled = True

    def __init__(self) -> None:
        # For each open block: the flag before it, and torch's context manager. A mode holds no state of its own, so
        # one object can be entered by several threads, and by a function that calls itself.
        self.blocks: list[tuple[bool, Any]] = []


_thread = _Thread()


class _Mode:
    """A context manager that is also a decorator."""

    _grad_enabled: bool | None = None
    """What `is_grad_enabled` gives inside, or None if the mode leaves that alone."""

    def _in_torch(self, torch: Any) -> Any:
        """Torch's context manager for this mode."""
        return torch.set_grad_enabled(self._grad_enabled)

    def __enter__(self) -> None:
        torch = loaded_torch()
        twin = None if torch is None else self._in_torch(torch)
        if twin is not None:
            twin.__enter__()
        _thread.blocks.append((_thread.grad_enabled, twin))
        if self._grad_enabled is not None:
            _thread.grad_enabled = self._grad_enabled

    def __exit__(self, *exception: object) -> None:
        _thread.grad_enabled, twin = _thread.blocks.pop()
        if twin is not None:
            twin.__exit__(*exception)

    def __call__(self, function: Function) -> Function:
        def step(resume: Callable[[Any], Any], value: Any) -> Any:
            with self:
                return resume(value)

        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            return (yield from resumed_by(step, function(*args, **kwargs)))

        is_generator = getattr(getattr(function, "__code__", None), "co_flags", 0) & _GENERATOR_FLAG
        return wraps(function)(generate if is_generator else call)  # type: ignore[return-value]


class _BareDecorator(_Mode):
    """A mode that also decorates without parentheses."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls()(args[0]) if len(args) == 1 and callable(args[0]) else super().__new__(cls)


class no_grad(_BareDecorator):
    """A block or a function in which torch records no gradients."""

    _grad_enabled = False

    def __init__(self) -> None:
        pass


class enable_grad(_BareDecorator):
    """A block or a function in which torch records gradients, even inside `no_grad`."""

    _grad_enabled = True

    def __init__(self) -> None:
        pass


class inference_mode(_BareDecorator):
    """Like `no_grad`, with torch's inference mode."""

    def __init__(self, mode: bool = True) -> None:
        self._grad_enabled = not _checked(mode)

    def _in_torch(self, torch: Any) -> Any:
        return torch.inference_mode(not self._grad_enabled)


class set_grad_enabled:
    """Turns the recording of gradients on or off: from now on, for a `with` block, or for a decorated function."""

    def __init__(self, mode: bool) -> None:
        self._mode, self._before = _checked(mode), is_grad_enabled()
        _set_grad_enabled(mode)

    def __enter__(self) -> None:
        _set_grad_enabled(self._mode)

    def __exit__(self, *exception: object) -> None:
        _set_grad_enabled(self._before)

    def __call__(self, function: Function) -> Function:
        _set_grad_enabled(self._before)
        return (enable_grad() if self._mode else no_grad())(function)


def _set_grad_enabled(mode: bool) -> None:
    _thread.grad_enabled = mode
    if (torch := loaded_torch()) is not None:
        torch.set_grad_enabled(mode)


def _checked(mode: bool) -> bool:
    if not isinstance(mode, bool):
        raise InvalidTypeError(f"mode is True or False, not {mode!r}")
    return mode


def is_grad_enabled() -> bool:
    """Whether this thread is outside `no_grad` and its like."""
    torch = loaded_torch()
    return _thread.grad_enabled if torch is None else bool(torch.is_grad_enabled())


class autocast(_Mode):
    """Torch's mixed precision, for torch's tensors. Ours keep their dtypes, so enabling it for the CPU warns."""

    def __init__(
        self, device_type: str, dtype: DTypeLike | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        if not isinstance(device_type, str):
            raise InvalidTypeError(f'device_type is a string, such as "cpu", not {type(device_type).__name__}')
        self._device_type, self._dtype = device_type, None if dtype is None else DType(dtype)
        self._enabled, self._cache_enabled = enabled, cache_enabled

    def _in_torch(self, torch: Any) -> Any:
        dtype = None if self._dtype is None else getattr(torch, str(self._dtype))
        return torch.autocast(self._device_type, dtype, self._enabled, self._cache_enabled)

    def __enter__(self) -> None:
        # In torch too, autocast for a GPU leaves operations on the CPU alone.
        if self._enabled and self._device_type == "cpu":
            warn_caller("autocast does not change the dtypes of fatwood's operations; cast the input with to() instead")
        super().__enter__()


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether torch is imported and has autocast on for that kind of device."""
    torch = loaded_torch()
    return torch is not None and bool(torch.is_autocast_enabled(device_type))
