"""What the kinds of server share."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from fatwood._errors import FormatError

if TYPE_CHECKING:
    from fatwood._typing import BytesLike

Reader: TypeAlias = "Callable[[int, int], Sequence[BytesLike]]"
"""Takes the start and the end of a range, and gives it in one or more buffers."""
Ranged: TypeAlias = "tuple[int, str, Reader]"
"""An object's size, its version, and its reader."""

T = TypeVar("T")
PAUSES = (0.05, 0.2, 0.8, 3.0)


class Dropped(ConnectionError):
    """A response broke off, and asking again may help."""


def persistently(fetch: Callable[[], T]) -> T:
    for pause in PAUSES:
        try:
            return fetch()
        except Dropped:
            time.sleep(pause)
    try:
        return fetch()
    except Dropped as error:
        raise ConnectionError(*error.args) from None


def missing(url: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)


def changed(url: str) -> FormatError:
    return FormatError(f"{url}: the object was changed or removed after it was opened; open it again")
