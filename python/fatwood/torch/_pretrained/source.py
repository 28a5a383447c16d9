"""The files of a pretrained model, in a local folder or a repository on the Hub."""

from __future__ import annotations

import errno
import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from huggingface_hub import errors

from fatwood._errors import FormatError, InvalidValueError
from fatwood._remote import hub


class Source:
    """A folder if there is one of that name, and otherwise one commit of a repository."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.name = name
        self._repository: hub.Repository | None = None
        self._prefix = ""
        self.pretrained: dict[str, str] = {"pretrained_model_name_or_path": name}
        """The arguments that name this model to transformers' `from_pretrained`."""
        if os.path.exists(name) or os.path.isabs(name) or name.startswith("."):
            if revision is not None:
                raise InvalidValueError(f"{name} is a local path, which has no revisions")
            os.listdir(name)  # Raises unless it is a folder.
            return
        try:
            self._repository, key = hub.locate(_url(name, revision), {}, {}, lazily=False)
            commit, _ = self._repository.resolve()
        except errors.HFValidationError:
            raise InvalidValueError(f"{name} is neither a folder nor the name of a repository") from None
        except errors.GatedRepoError:
            raise
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
            missing = "revision" if isinstance(error, errors.RevisionNotFoundError) else "folder or repository"
            raise FileNotFoundError(errno.ENOENT, f"No such {missing}", name) from error
        if self._repository.address.kind != "model":
            raise InvalidValueError(f"{name} is a {self._repository.address.kind}, not a model")
        self._prefix = f"{key.strip('/')}/".lstrip("/")
        self.pretrained = {
            "pretrained_model_name_or_path": self._repository.address.name,
            "revision": commit,
            "subfolder": key.strip("/"),
        }

    def has(self, file: str) -> bool:
        if self._repository is None:
            return Path(self.name, file).is_file()
        return self._prefix + file in self._repository.resolve()[1]

    def path(self, file: str) -> Path:
        """Where a file is on the disk, once downloaded."""
        if self._repository is None:
            return Path(self.name, file)
        return Path(str(self._repository.open(self._prefix + file)))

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
