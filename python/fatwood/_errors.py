"""The exceptions. Each derives from `Error`, and from the built-in that a caller would catch."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from fatwood._native import ApplyResult


class Remedy:
    """What the caller can do about an error. `str()` gives it as advice in Python's syntax."""

    def __init__(self, name: str, text: str, /, **arguments: str | tuple[str, ...]) -> None:
        self.name = name
        """Which remedy this is, such as "overwrite". Names are stable, while the wording may change."""
        self.arguments = arguments
        """The values that the advice mentions, such as the `prefix` of "strip_prefix"."""
        self._text = text

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<Remedy {self.name}: {self}>"

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, Remedy) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.name, self._text))


class Error(Exception):
    """The base of this package's exceptions. Each attribute is None where it is unknown.

    Errors of the operating system stay `OSError`. They have a `remedy` attribute only if there is one.
    """

    __module__ = "fatwood"

    file: str | None = None
    """The path or URL of the file concerned."""
    tensor: str | None = None
    """The name of the tensor concerned."""
    expected: int | tuple[int, ...] | str | None = None
    """The number, shape or name that should have been there. For a `LimitError`, it is the limit."""
    found: int | tuple[int, ...] | str | None = None
    """What was there instead."""
    remedy: Remedy | None = None
    """What the caller can do about it. The message ends with its wording."""


class FormatError(Error, ValueError):
    """The bytes are not a file that can be read."""

    __module__ = "fatwood"


class ChecksumError(FormatError):
    """The bytes differ from those that were saved."""

    __module__ = "fatwood"


class LimitError(FormatError):
    """A file passes one of the stated limits."""

    __module__ = "fatwood"


class ApplyError(Error, RuntimeError, ValueError):
    """The tensors do not fit the module, which is unchanged. `result` has the details."""

    __module__ = "fatwood"

    def __init__(self, message: str, result: ApplyResult) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (*self.args, self.result), vars(self)


class SnapshotError(Error, RuntimeError):
    """The closure behind the snapshot of `tensor` failed. What it raised is the cause."""

    __module__ = "fatwood"

    tensor: str

    def __init__(self, message: str, tensor: str, kind: Literal["io", "data", "panic"]) -> None:
        super().__init__(message)
        self.tensor = tensor
        self.kind = kind

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (*self.args, self.tensor, self.kind), vars(self)


class ExportError(Error, RuntimeError):
    """A torch model cannot be exported, or its package does not give torch's answers. Nothing was written."""

    __module__ = "fatwood"


class CudaError(Error, RuntimeError):
    """There is no CUDA driver or no such device, or the driver has failed."""

    __module__ = "fatwood"


class CudaOutOfMemoryError(CudaError, MemoryError):
    """The CUDA driver has no more device memory or pinned memory to give."""


class InvalidValueError(Error, ValueError):
    """An argument has a value that cannot be used."""


class InvalidTypeError(Error, TypeError):
    """An argument has the wrong type or dtype."""


class InvalidIndexError(Error, IndexError):
    """An index or a dimension is out of range."""


class InvalidKeyError(Error, KeyError):
    """A name is unknown, or cannot be used."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed."""
