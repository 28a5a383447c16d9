"""Builds a package beside its place, and moves it there only when it is whole."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from keyword import iskeyword
from pathlib import Path

from fatwood._errors import InvalidValueError
from fatwood._native import replace_file
from fatwood._store import is_url
from fatwood.torch._export.package import constants
from fatwood.torch._export.source.files import WEIGHTS

_FILES = (WEIGHTS, constants.FILE, "_runtime.py", "model.py", "__init__.py")


def local_folder(folder: str | os.PathLike[str]) -> Path:
    if is_url(folder):
        raise InvalidValueError("an export writes a folder on a file system, and takes no URL")
    return Path(os.path.abspath(folder))


def check_target(folder: Path, overwrite: bool) -> None:
    if not folder.name.isidentifier() or iskeyword(folder.name):
        raise InvalidValueError(f"the folder's name is the package's, and Python cannot import {folder.name!r}")
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(folder))
    if not overwrite and (taken := [file for file in _FILES if (folder / file).exists()]):
        raise FileExistsError(errno.EEXIST, "File exists; pass overwrite=True to replace it", str(folder / taken[0]))


@contextmanager
def staged(folder: Path, overwrite: bool) -> Iterator[Path]:
    """A folder to write the package in. Any other files that the target has, such as a tokenizer's, are kept."""
    nearest = next(parent for parent in (folder, *folder.parents) if parent.is_dir())
    with tempfile.TemporaryDirectory(prefix=".fatwood-", dir=nearest) as scratch:
        stage = Path(scratch, folder.name)
        stage.mkdir()
        yield stage
        check_target(folder, overwrite)
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            stage.rename(folder)
            return
        for file in _FILES:
            if (stage / file).exists():
                replace_file(stage / file, folder / file)
            else:
                (folder / file).unlink(missing_ok=True)
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
