"""The files of a pretrained model, in a local folder or a repository on the Hub."""

from __future__ import annotations

import copy
import errno
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from fatwood import _native
from fatwood._errors import FormatError, InvalidValueError

if TYPE_CHECKING:
    from fatwood._remote import hub

HUB_OPTIONS = ("token", "cache_dir", "local_files_only")


class Source:
    """A folder if there is one of that name, and otherwise one commit of a repository. It may be a subfolder."""

    def __init__(self, name: str, revision: str | None, hub_options: Mapping[str, Any] | None = None) -> None:
        self.name = name
        self.address = name
        """The folder or the repository's id, as the libraries' `from_pretrained` takes it."""
        self.options: dict[str, Any] = {}
        """The keywords that go with `address`."""
        self._repository: hub.Repository | None = None
        self._prefix = ""
        if os.path.exists(name) or os.path.isabs(name) or name.startswith("."):
            if revision is not None:
                raise InvalidValueError(f"{name} is a local path, which has no revisions")
            os.listdir(name)  # Raises unless it is a folder.
        else:
            self._locate(revision, hub_options or {})

    def _locate(self, revision: str | None, options: Mapping[str, Any]) -> None:
        from huggingface_hub import errors

        from fatwood._remote import hub

        try:
            self._repository, key = hub.locate(_url(self.name, revision), options, {}, lazily=False)
            commit, _ = self._repository.resolve()
        except errors.HFValidationError:
            raise InvalidValueError(f"{self.name} is neither a folder nor the name of a repository") from None
        except errors.GatedRepoError:
            raise
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
            missing = "revision" if isinstance(error, errors.RevisionNotFoundError) else "folder or repository"
            raise FileNotFoundError(errno.ENOENT, f"No such {missing}", self.name) from error
        if self._repository.address.kind != "model":
            raise InvalidValueError(f"{self.name} is a {self._repository.address.kind}, not a model")
        self.address, self.options = self._repository.address.name, {**options, "revision": commit}
        self._enter(key)

    def _enter(self, subfolder: str) -> None:
        parts = [part for part in subfolder.split("/") if part not in ("", ".")]
        if ".." in parts:
            raise InvalidValueError(f"the subfolder {subfolder!r} leads out of its folder")
        if parts:
            self._prefix += "/".join(parts) + "/"
            self.options = {**self.options, "subfolder": self._prefix[:-1]}

    def inside(self, subfolder: str) -> Source:
        """The source that is one of this one's subfolders."""
        inner = copy.copy(self)
        inner.name = f"{self.name.rstrip('/')}/{subfolder}"
        inner._enter(subfolder)
        return inner

    def parent(self) -> tuple[Source, str]:
        """The source that this is a subfolder of, and its name there; or else itself, and an empty name."""
        above, slash, name = self._prefix[:-1].rpartition("/")
        outer = copy.copy(self)
        outer._prefix, outer.options = above + slash, {**self.options, "subfolder": above}
        return outer, name

    def unpinned_options(self) -> dict[str, Any]:
        """`options` with the caller's revision, for a call that applies it to other repositories too."""
        return self.options | ({} if self._repository is None else {"revision": self._repository.address.revision})

    def has(self, file: str) -> bool:
        if self._repository is None:
            return self.path(file).is_file()
        return self._prefix + file in self._repository.resolve()[1]

    def files(self) -> list[str]:
        """The names of the files directly inside."""
        if self._repository is None:
            return [path.name for path in self.path("").glob("*") if path.is_file()]
        return list(self._repository.list(self._prefix))

    def path(self, file: str) -> Path:
        """Where a file is on the disk, once downloaded."""
        if self._repository is None:
            return Path(self.address, self._prefix, file)
        return Path(str(self._repository.open(self._prefix + file)))

    def folder_with(self, file: str) -> str:
        """The folder on the disk that has `file`, once downloaded."""
        if not self.has(file):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), f"{self.name}/{file}")
        return str(self.path(file).parent)

    def store(self, file: str) -> _native.Store:
        """A store for a file, or for the folder if `file` is empty. Shards are downloaded in parallel."""
        if self._repository is None:
            return _native.Store.from_file(str(self.path(file)))
        return _native.Store.on_server(self._repository, self._prefix + file)

    def json(self, file: str, kind: type = dict) -> Any:
        """The dict or list that a JSON file holds, or an empty one if there is no such file."""
        if not self.has(file):
            return kind()
        try:
            found = json.loads(self.path(file).read_bytes())
        except ValueError as error:
            raise FormatError(f"{file} of {self.name} is not JSON: {error}") from None
        if not isinstance(found, kind):
            raise FormatError(f"{file} of {self.name} is not a JSON {'object' if kind is dict else 'array'}")
        return found


def _url(name: str, revision: str | None) -> str:
    scheme, separator, rest = name.rpartition("://")
    if separator and scheme.lower() != "hf":
        raise InvalidValueError(f"a model comes from a folder or from hf://, not from {scheme}://; download it first")
    if revision is not None:
        if "@" in rest:
            raise InvalidValueError(f"{name} names a revision already")
        parts = rest.removeprefix("models/").split("/")
        rest = "/".join([f"{'/'.join(parts[:2])}@{quote(revision, safe='')}", *parts[2:]])
    return f"hf://{rest}"
