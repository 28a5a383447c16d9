"""obstore's settings and errors, and the reading of an object by ranges."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

import obstore
from obstore import exceptions

from fatwood._errors import Error, InvalidValueError
from fatwood._remote.common import (
    RangedObject,
    Reader,
    RetryableError,
    changed_error,
    is_busy,
    not_found_error,
    with_retries,
)

if TYPE_CHECKING:
    from fatwood._typing import BytesLike

HEAD = 4096
"""How many bytes the request that opens an object fetches."""
# A whole request may take long, as long as bytes keep coming.
TIMEOUTS = {"timeout": "12h", "read_timeout": "30s"}
CLIENT_OPTIONS = (
    *TIMEOUTS,
    "connect_timeout",
    "allow_http",
    "allow_invalid_certificates",
    "proxy_url",
    "proxy_excludes",
    "proxy_ca_certificate",
)
PREFIXES = {"s3": "aws_", "gs": "google_", "az": "azure_"}
RETRIES = {"max_retries": 4}
"""These are soon over, so that a wrong address fails fast. A busy server gets more, from `with_retries`."""
UNITS = {"n": 1e-9, "u": 1e-6, "ms": 1e-3, "mil": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}

_first_user: dict[str, int] = {}
"""Under "pid", the process that first used obstore. Its runtime does not survive a fork."""


def with_defaults(scheme: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Gathers the HTTP options in `client_options`, with the environment's, which obstore ignores once any is set."""
    options, prefix = {"retry_config": RETRIES, **given}, PREFIXES.get(scheme)
    client: dict[str, Any] = {**TIMEOUTS, "allow_http": scheme == "http"}
    for name in CLIENT_OPTIONS:
        preset = os.environ.get(f"{prefix}{name}".upper()) if prefix else None
        value = options.pop(name, options.pop(f"{prefix}{name}", preset))
        client.update({} if value is None else {name: value})
    return {**options, "client_options": client | options.get("client_options", {})}


def seconds(duration: str | timedelta) -> float:
    """A duration that obstore has accepted, such as "1m 30s". Weeks and more all count as a week."""
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    total = 0.0
    for count, unit in re.findall(r"([0-9.]+)\s*(mil|ms|mo|\D)", duration):
        total += float(count) * UNITS.get(unit, 7 * 86400)
    return total


def status_of(error: BaseException) -> int | None:
    """The status of the last response, which obstore gives only in its message. None if there was no response."""
    found = re.search(r"non-2xx status code: (\d{3})|Server returned error response", str(error))
    return int(found[1] or 500) if found else None


def without_secrets(reason: str, secrets: Sequence[str]) -> str:
    for secret in filter(None, secrets):
        reason = reason.replace(secret, "...")
    return reason


def exists_error(url: str) -> FileExistsError:
    return FileExistsError(errno.EEXIST, "File exists; pass overwrite=True to replace it", url)


class Part(NamedTuple):
    """The response to a request for a range."""

    size: int
    """That of the whole object."""
    tag: str | None
    version: str
    data: BytesLike


def ranged(url: str, first: Part, get: Callable[[int, int], Part]) -> RangedObject:
    """The object that starts with `first`. Each later response must be of that version."""

    def has_changed() -> bool:
        with contextlib.suppress(OSError):
            return get(0, 1).version != first.version
        return False

    def read(start: int, end: int) -> Sequence[BytesLike]:
        if end <= len(head := memoryview(first.data)):
            return [head[start:end]]
        parts = []
        while start < end:
            try:
                part = with_retries(functools.partial(get, start, end))
            except OSError as error:
                if isinstance(error, FileNotFoundError) or has_changed():
                    raise changed_error(url) from None
                raise
            if part.version != first.version:
                raise changed_error(url)
            # A server may send less than was asked for.
            parts.append(part.data)
            start += len(memoryview(part.data)) or end
        return parts

    return first.size, first.version, read


def spooled(chunks: Iterable[BytesLike]) -> tuple[int, Reader]:
    """Writes `chunks` to a temporary file, and gives its size and a reader that keeps it."""
    lock = threading.Lock()
    with contextlib.ExitStack() as cleanup:
        file = cleanup.enter_context(tempfile.TemporaryFile(prefix="fatwood-"))
        file.writelines(chunks)
        size = file.tell()

        def read(start: int, end: int) -> Sequence[BytesLike]:
            with lock:
                file.seek(start)
                return [file.read(end - start)]

        weakref.finalize(read, cleanup.pop_all().close)
    return size, read


class Client:
    """What a bucket and a web server share. Errors name a key as `root` followed by it, and leave out the `secrets`."""

    def __init__(self, root: str, options: Mapping[str, Any], secrets: Sequence[str] = ()) -> None:
        self.root, self.options, self.secrets = root, options, secrets
        self.has_default_retries = options["retry_config"] is RETRIES

    @contextlib.contextmanager
    def errors(self, key: str, otherwise: type[OSError] = OSError) -> Iterator[None]:
        """Turns obstore's errors into `OSError`s. Every call of obstore runs inside this."""
        url = self.root + key
        if _first_user.setdefault("pid", os.getpid()) != os.getpid():
            raise InvalidValueError(
                f'{url}: obstore would hang in a fork of a process that used it; start this one by "spawn"'
            )
        try:
            yield
        except (FileNotFoundError, exceptions.NotFoundError):
            raise not_found_error(url) from None
        except exceptions.AlreadyExistsError:
            raise exists_error(url) from None
        except (exceptions.BaseError, ValueError) as error:
            if isinstance(error, Error):
                raise
            reason = without_secrets(str(error).partition("\n\nDebug source")[0], self.secrets)
            status = status_of(error)
            if "BadScheme" in str(error):
                raise InvalidValueError(f"{url}: an endpoint with plain HTTP needs the option allow_http") from None
            if status in (401, 403) or isinstance(
                error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError
            ):
                raise PermissionError(errno.EACCES, reason, url) from None
            if isinstance(error, ValueError | exceptions.InvalidPathError | exceptions.UnknownConfigurationKeyError):
                raise InvalidValueError(f"{url}: {reason}") from None
            if isinstance(error, exceptions.NotSupportedError):
                raise OSError(errno.ENOTSUP, reason, url) from None
            if status and is_busy(status) and self.has_default_retries:
                raise RetryableError(f"{url}: {reason}") from None
            raise otherwise(f"{url}: {reason}") from None

    def get(self, store: Any, path: str, key: str, start: int, end: int) -> Part:
        """A range of the object that is `path` to the `store`."""
        with self.errors(key):
            response = obstore.get(store, path, options={"range": (start, end)})
        meta = response.meta
        with self.errors(key, RetryableError):
            return Part(meta["size"], meta["e_tag"], version_of(meta), response.bytes())

    def _touch(self, key: str) -> object:
        """Makes the smallest request that fails if `key` is missing. A signed URL allows no HEAD request."""
        raise NotImplementedError

    def probe(self, prefix: str, names: Sequence[str]) -> Sequence[str]:
        def exists(name: str) -> bool:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                with_retries(lambda: self._touch(prefix + name))
                return True
            return False

        return [name for name in names if exists(name)]


def version_of(meta: Mapping[str, Any]) -> str:
    return f"{meta['size']} {meta['e_tag'] or meta['last_modified']} {meta['version']}"


def has_no_range(error: OSError) -> bool:
    """Whether the server ignores ranges, or the object is empty and so has none."""
    return error.errno == errno.ENOTSUP or status_of(error) == 416
