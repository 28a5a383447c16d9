"""Checkpoints on servers. These modules only fetch and send bytes: what to ask for is decided in Rust."""

from __future__ import annotations

from collections.abc import Mapping

from fatwood import _native
from fatwood._errors import InvalidTypeError


def for_url(url: str, storage_options: object, in_folder: Mapping[str, object], *, lazily: bool) -> _native.Store:
    """`in_folder` has the subfolder and the variant, which decide whether a cache holds the checkpoint."""
    if not isinstance(storage_options, Mapping | None):
        raise InvalidTypeError(f"storage_options= is a mapping, not {type(storage_options).__name__}")
    is_hub = url.lower().startswith("hf://")
    library, extra = ("huggingface_hub", "hub") if is_hub else ("obstore", "remote")
    try:
        __import__(library)
    except ModuleNotFoundError as error:
        scheme = url.partition("://")[0]
        raise ModuleNotFoundError(
            f"{scheme}:// needs {library}: pip install 'fatwood[{extra}]'", name=library
        ) from error
    if is_hub:
        from fatwood._remote import hub

        return _native.Store.on_server(*hub.locate(url, storage_options or {}, in_folder, lazily=lazily))

    from fatwood._remote import objects, web

    locate = web.locate if url.lower().startswith("http") else objects.locate
    return _native.Store.on_server(*locate(url, storage_options or {}))
