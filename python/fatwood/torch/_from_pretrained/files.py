"""Which file holds a model's weights. The names and their order are the libraries', so that we load what they would."""

from __future__ import annotations

from collections.abc import Sequence

from fatwood import _store
from fatwood.torch._from_pretrained.request import Request


def file_names(stem: str, extension: str, variant: str | None) -> tuple[str, str, str]:
    """What the libraries call a single file, an index of shards, and an index in the older spelling."""
    suffix = f".{variant}" if variant else ""
    return (
        f"{stem}{suffix}.{extension}",
        f"{stem}.{extension}.index{suffix}.json",
        f"{stem}.{extension}{suffix}.index.json",
    )


def choose_file(request: Request, safetensors: Sequence[str], pickles: Sequence[str]) -> str | None:
    """The first of the library's names that the source has and the options allow, or else a Burnpack file."""
    source, wanted = request.source, request.options.get("use_safetensors")
    suffix = f".{request.variant}" if request.variant else ""
    ours = [f"{stem}{suffix}.bpk{end}" for stem in ("model", "diffusion_pytorch_model") for end in ("", ".index.json")]
    theirs = [*(safetensors if wanted is not False else ()), *(pickles if not wanted else ())]
    file, burnpack = (next(filter(source.has, names), None) for names in (theirs, ours))
    if file and burnpack:
        _store.warn_caller(f"{source.name} has both {file} and {burnpack}; as in the library, the first is loaded")
    if not (file or burnpack) and request.variant:
        source.store("").configured({"variant": request.variant}).count()  # Its error lists the other variants.
    return file or burnpack
