"""From a path, a URL or a package's resource to the native store for it."""

from __future__ import annotations

import os
import sys
from _collections_abc import Mapping  # Python has loaded this already, and `collections.abc` is slow to import.

from fatwood import _native
from fatwood._errors import InvalidTypeError, InvalidValueError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

    from fatwood._typing import Path

_SCHEMES = {"hf", "s3", "gs", "az", "http", "https"}


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path and path.partition("://")[0].lower() in _SCHEMES


def for_path(path: Path, options: Mapping[str, object], *, lazily: bool = False) -> _native.Store:
    """A store for a path or a URL. Unless `lazily` is set, a whole remote file may be downloaded into a cache."""
    options = {option: value for option, value in options.items() if value is not None}
    name = path if isinstance(path, str) else os.fsdecode(path)
    storage_options = options.pop("storage_options", None)
    if not is_url(path):
        store = _native.Store.from_file(name)
        return store.configured(options) if options else store

    from fatwood import _remote

    is_partial = "filter" in options or "key" in options
    in_folder: dict[str, object] = {option: options[option] for option in ("subfolder", "variant") if option in options}
    return _remote.for_url(name, storage_options, in_folder, lazily=lazily or is_partial).configured(options)


def for_saving(path: Path, options: Mapping[str, object], *, is_queued: bool = False) -> _native.Store:
    """A store to save to. It first waits for background saves to `path`, unless this save `is_queued` behind them."""
    if not isinstance(path, str | bytes | os.PathLike):
        problem = f"a save takes the state and then a path, but the path is {type(path).__name__}"
        if hasattr(path, "collect_from"):
            problem += "; to save into a store, call its collect_from(state)"
        elif hasattr(path, "write"):
            problem += "; for bytes, use BurnpackStore.from_bytes(), with its collect_from(state) and get_bytes()"
        raise InvalidTypeError(problem)
    if is_url(path) and not str(path).lower().startswith(("s3:", "gs:", "az:")):
        raise InvalidValueError(
            f"{str(path).partition(':')[0]}:// can only be read; save to a path, s3://, gs:// or az://"
        )
    if not is_queued:
        wait_for_saves(path)
    return for_path(path, options, lazily=True)


def wait_for_saves(path: Path | None) -> None:
    """Waits for the background saves to `path`, or with None for all of them."""
    # There are none until `save_async` is imported in full, and importing it here would slow every save.
    if wait_for := getattr(sys.modules.get("fatwood._store.background"), "wait_for", None):
        wait_for(path)


def for_resource(package: ModuleType, parts: list[str]) -> _native.Store:
    """A store for the file at the path `parts` inside `package`."""
    # importlib.resources takes longer to import than a whole load, so it is only the fallback for unusual loaders.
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
