"""Weights that are shipped inside a package."""

from __future__ import annotations

import os
import sys

from fatwood import _native
from fatwood._errors import InvalidValueError
from fatwood._files import opened
from fatwood._store import for_reading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Unpack

    from fatwood._store import Store
    from fatwood._typing import ApplyOptions


def open_resource(package: str | ModuleType, name: str | os.PathLike[str], **options: Unpack[ApplyOptions]) -> Store:
    """Opens the file `name` of an installed `package`, mapping it in place. `name` may have folders, joined by "/".

    In a package that is imported from a zip, a stored member is mapped too, and a compressed one is read.
    """
    parts = os.fspath(name).split("/")
    if any(part in ("", ".", "..") or os.sep in part for part in parts):
        raise InvalidValueError(f"a resource is named by a relative path inside its package, not {name!r}")
    if isinstance(package, str):
        __import__(package)
        package = sys.modules[package]
    return opened(for_reading(_locate(package, parts), options))


def _locate(package: ModuleType, parts: list[str]) -> _native.Store:
    # importlib.resources takes longer to import than a whole load, so it is left for unusual loaders.
    folders = list(getattr(package, "__path__", None) or [os.path.dirname(package.__file__ or "")])
    paths = [os.path.join(folder, *parts) for folder in folders]
    if all(map(os.path.isdir, folders)):
        return _native.Store.from_file(next(filter(os.path.exists, paths), paths[0]))

    import zipimport

    try:
        archive = zipimport.zipimporter(folders[0]).archive
    except zipimport.ZipImportError:
        pass
    else:
        return _native.Store.from_zip(archive, os.path.relpath(paths[0], archive).replace(os.sep, "/"))

    from importlib.resources import files

    return _native.Store.from_bytes(files(package).joinpath(*parts).read_bytes())
