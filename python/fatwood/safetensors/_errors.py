"""`SafetensorError`, and fatwood's errors in its terms."""

from __future__ import annotations

import contextlib
import sys
from importlib.machinery import PathFinder

from fatwood._errors import ChecksumError, CudaError, Error

_EXTENSION = "safetensors._safetensors_rust"


def _official_class() -> type[Exception] | None:
    """The official package's exception, if that is installed. An alias that leads back here must not be imported."""
    with contextlib.suppress(ImportError):
        package = sys.modules.get("safetensors")
        spec = getattr(package, "__spec__", None) if package else PathFinder.find_spec("safetensors")
        folders = spec and spec.submodule_search_locations
        if folders and PathFinder.find_spec(_EXTENSION, list(folders)):
            return getattr(__import__("safetensors"), "SafetensorError", None)
    return None


class SafetensorError(Exception):
    """A file, a name, an index or an argument cannot be used. Its cause, if it has one, is fatwood's own error."""

    __module__ = "fatwood.safetensors"


# With one class for both packages, an `except` clause catches the errors of either, whichever it names.
SafetensorError = _official_class() or SafetensorError  # type: ignore[assignment, misc]


class SafetensorChecksumError(SafetensorError, ChecksumError):
    """Damage, which a caller can catch by either package's name."""


def translated(error: Error, context: str = "") -> Exception:
    """What to raise for `error`: a `SafetensorError`, unless memory ran out or the GPU failed."""
    new: Exception
    if isinstance(error, CudaError | MemoryError):
        new = type(error)(*error.args)
    else:
        new = (SafetensorChecksumError if isinstance(error, ChecksumError) else SafetensorError)(f"{context}{error}")
    vars(new).update(vars(error))
    return new
