"""Repositories on Hugging Face, through huggingface_hub and its cache."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

# By name, so that its lazy imports run now, and not in the threads that open shards.
from huggingface_hub import (
    HfApi,
    constants,
    errors,
    get_hf_file_metadata,
    get_session,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from fatwood import _native
from fatwood._errors import Error, InvalidValueError
from fatwood._remote import headers
from fatwood._remote.common import (
    MAX_WAIT,
    RangedObject,
    ReadOnly,
    RetryableError,
    is_busy,
    log,
    not_found_error,
    with_retries,
)

OPTIONS = {"token", "endpoint", "cache_dir", "local_files_only"}
TIMEOUT = 60
WAIT_IF_CACHED = 2.0
"""The most seconds to wait for a busy hub, if the cache has the checkpoint."""
URL = re.compile(
    r"""(?:(?P<kind>model|dataset|space)s/)?
        (?P<name>[^/@]+ (?:/[^/@]+)?)
        (?:@(?P<revision>refs/pr/[0-9]+ | refs/convert/[\w.-]+ | [^/]*))?
        (?:/(?P<key>.*))?""",
    re.VERBOSE | re.DOTALL,
)


class Address(NamedTuple):
    kind: str
    name: str
    revision: str | None
    key: str


def locate(
    url: str, options: Mapping[str, Any], in_folder: Mapping[str, object], *, lazily: bool
) -> tuple[Repository, str]:
    """The repository of `hf://[datasets/ or spaces/][owner/]name[@revision][/path]`, and the path in it."""
    rest = url.partition("://")[2]
    found = URL.fullmatch(rest)
    if not found or rest.rstrip("/") in ("models", "datasets", "spaces"):
        raise InvalidValueError(f"{url!r} is not of the form hf://[datasets/ or spaces/]owner/model[@revision][/path]")
    for option in set(options) - OPTIONS:
        raise InvalidValueError(f"hf:// has the storage options {sorted(OPTIONS)}, not {option!r}")

    def repository(name_end: int, revision: str | None) -> Repository:
        name, end = rest[found.start("name") : name_end], max(name_end, found.end("revision"))
        address = Address(found["kind"] or "model", name, revision, rest[end + 1 :])
        return Repository(f"hf://{rest[:end]}/", address, options, in_folder, lazily)

    chosen = repository(found.end("name"), unquote(found["revision"] or "") or None)
    if "/" in found["name"] and found["revision"] is None:
        chosen = _choose(chosen, repository(rest.index("/", found.start("name")), None))
    return chosen, chosen.address.key


def _choose(owned: Repository, ownerless: Repository) -> Repository:
    """`a/b` is the repository `b` of the owner `a`. If there is none, it may be the path `b` in the repository `a`."""
    is_cached_without_owner = owned.cached_snapshot() is None and ownerless.is_cached()
    try:
        owned.resolve(WAIT_IF_CACHED if is_cached_without_owner else MAX_WAIT)
    except errors.GatedRepoError:
        raise
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        with contextlib.suppress(errors.RepositoryNotFoundError, errors.HFValidationError):
            if any(file.startswith(ownerless.address.key) for file in ownerless.resolve()[1]):
                return ownerless
        raise
    except ConnectionError:
        if not is_cached_without_owner:
            raise
        return ownerless
    return owned


class Repository(ReadOnly):
    """One commit of a repository: the one that the revision names when it is first resolved."""

    refusal = "hf:// cannot be saved to; save a folder, and upload it with `hf upload`"

    def __init__(
        self, root: str, address: Address, options: Mapping[str, Any], in_folder: Mapping[str, object], lazily: bool
    ) -> None:
        self.root, self.address, self.in_folder, self.lazily = root, address, in_folder, lazily
        self.token, self.endpoint, self.cache = options.get("token"), options.get("endpoint"), options.get("cache_dir")
        self.is_offline = bool(options.get("local_files_only"))
        self._commit: tuple[str, Sequence[str]] | None = None

    @contextlib.contextmanager
    def _retrying_if_busy(self, key: str) -> Iterator[None]:
        try:
            yield
        except errors.HfHubHTTPError as error:
            if not is_busy(status := error.response.status_code):
                raise
            wait = headers.wait_asked_for(error.response.headers)
            advice = f", and asks for a pause of {wait:.0f} s" if wait else ""
            raise RetryableError(f"{self.root}{key}: the hub answered {status}{advice}", wait) from error

    def resolve(self, max_wait: float = MAX_WAIT) -> tuple[str, Sequence[str]]:
        """The commit's hash and files, from the hub, or from the cache if the hub is busy or cannot be reached."""
        if self._commit is None:
            self._commit = self._fetch_commit(max_wait)
        return self._commit

    def _fetch_commit(self, max_wait: float) -> tuple[str, Sequence[str]]:
        kind, name, revision, _ = self.address
        api = HfApi(self.endpoint, self.token)

        def fetch() -> Any:
            if self.is_offline:
                raise errors.OfflineModeIsEnabled("local_files_only is set")
            with self._retrying_if_busy(""):
                return api.repo_info(name, repo_type=kind, revision=revision, timeout=TIMEOUT)

        try:
            info = with_retries(fetch, lambda: WAIT_IF_CACHED if self.is_cached() else max_wait)
        except (errors.HfHubHTTPError, errors.HFValidationError):
            raise
        except Exception as error:
            cached = self.cached_snapshot()
            if cached is None:
                raise ConnectionError(
                    f"{self.root}: the hub cannot be reached, and the cache lacks this {kind}: {error}"
                ) from error
            if not isinstance(error, errors.OfflineModeIsEnabled):
                log.warning("%s: using the cached commit %s, since the hub cannot be reached", self.root, cached.name)
            return cached.name, [path.relative_to(cached).as_posix() for path in cached.rglob("*") if path.is_file()]
        return str(info.sha), [file.rfilename for file in info.siblings or ()]

    def cached_snapshot(self) -> Path | None:
        kind, name, revision, _ = self.address
        folder = Path(self.cache or constants.HF_HUB_CACHE, f"{kind}s--{name.replace('/', '--')}").expanduser()
        reference = folder / "refs" / (revision or "main")
        commit = reference.read_text().strip() if reference.is_file() else revision or ""
        snapshot = folder / "snapshots" / commit
        return snapshot if re.fullmatch(r"\w+", commit) and snapshot.is_dir() else None

    def is_cached(self) -> bool:
        """Whether the cache has all of the checkpoint. It often has only a part of a repository."""
        if snapshot := self.cached_snapshot():
            with contextlib.suppress(Error, OSError):
                return _native.Store.from_file(f"{snapshot}/{self.address.key}").configured(self.in_folder).count() >= 0
        return False

    def list(self, prefix: str) -> Sequence[str]:
        inside = (file.removeprefix(prefix) for file in self.resolve()[1] if file.startswith(prefix))
        return [name for name in inside if "/" not in name]

    def open(self, key: str) -> str | RangedObject:
        commit, files = self.resolve()
        if key not in files:
            raise not_found_error(self.root + key)
        kind, name, _, _ = self.address
        cached = try_to_load_from_cache(name, key, cache_dir=self.cache, revision=commit, repo_type=kind)
        if isinstance(cached, str):
            return cached
        url = hf_hub_url(name, key, repo_type=kind, revision=commit, endpoint=self.endpoint)
        return (self.lazily and self._ranged(key, url, commit)) or with_retries(
            lambda: self._download(key, url, commit)
        )

    def _check_ready(self, url: str) -> None:
        """Raises if the hub is busy, since a download would wait for however long it is told to."""
        try:
            get_hf_file_metadata(url, token=self.token, timeout=TIMEOUT, endpoint=self.endpoint)
        except Exception as error:
            # The download meets any other failure again, and explains it better.
            if isinstance(error, errors.HfHubHTTPError) and is_busy(error.response.status_code):
                raise

    def _download(self, key: str, url: str, commit: str) -> str:
        kind, name, revision, _ = self.address
        fetch = functools.partial(
            hf_hub_download, name, key, repo_type=kind, token=self.token, endpoint=self.endpoint, cache_dir=self.cache
        )
        try:
            with self._retrying_if_busy(key):
                self._check_ready(url)
                # By the revision's name, so that the cache can resolve it offline. If it has moved, use the commit.
                path = str(fetch(revision=revision))
                return path if commit in Path(path).parts else str(fetch(revision=commit))
        except errors.LocalEntryNotFoundError as error:
            # This is a `FileNotFoundError`, though the file is known to exist.
            reason = error.__cause__ or error
            raise ConnectionError(
                f"{self.root}{key}: the cache lacks it, and the hub did not send it: {reason}"
            ) from error

    def _ranged(self, key: str, url: str, commit: str) -> RangedObject | None:
        """The file, read by range requests; None if the server ignores ranges."""

        def get(start: int, end: int) -> tuple[int, bytes] | None:
            asked = {
                **build_hf_headers(token=self.token),
                "Range": f"bytes={start}-{end - 1}",
                "Accept-Encoding": "identity",
            }
            try:
                with get_session().stream(
                    "GET", url, headers=asked, follow_redirects=True, timeout=TIMEOUT
                ) as response:
                    if response.status_code in (200, 416):
                        return None
                    body = response.read()
            except Exception as error:
                raise RetryableError(f"{self.root}{key}: {error}") from error
            with self._retrying_if_busy(key):
                hf_raise_for_status(response)
            *span, size = headers.content_range(response.headers) or [None]
            return (size, body) if size and span == [start, end] else None

        def read(start: int, end: int) -> Sequence[bytes]:
            answer = with_retries(lambda: get(start, end))
            if answer is None:
                raise OSError(f"{self.root}{key}: the server did not send the range that was asked for")
            return [answer[1]]

        first = with_retries(lambda: get(0, 1))
        return None if first is None else (first[0], commit, read)
