"""Diffusers' pipelines and its `AutoModel`, whose files name the classes to load."""

from __future__ import annotations

import contextlib
import inspect
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import diffusers
import torch

from fatwood._errors import InvalidTypeError
from fatwood.torch._from_pretrained import diffusers_models
from fatwood.torch._from_pretrained.request import PIPELINE_INDEX, Request, is_pipeline
from fatwood.torch._from_pretrained.source import Source

_WEIGHTS = (".safetensors", ".bin", ".bpk", ".onnx", ".msgpack", ".pt", ".pth", ".ckpt")
_SETTINGS = (".json", ".txt", ".model")


def load(cls: Any, request: Request) -> Any:
    if _is_model(cls):
        return _model(cls, request)
    if is_pipeline(cls):
        return _pipeline(cls, request)
    if issubclass(cls, diffusers.AutoModel):
        return _auto_model(cls, request)
    raise InvalidTypeError(f"{cls.__name__} is neither a model nor a pipeline of models; call its own from_pretrained")


def _is_model(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, torch.nn.Module) and hasattr(cls, "from_pretrained")


def _model(cls: Any, request: Request) -> Any:
    if issubclass(cls, diffusers.ModelMixin):
        return diffusers_models.load(cls, request)
    from fatwood.torch._from_pretrained import transformers_models

    return transformers_models.load(cls, request)


def _class(library: object, name: object) -> Any:
    """The class that a file names, if diffusers or transformers has it. Nothing else is ever imported."""
    if library == "transformers":
        import transformers

        return getattr(transformers, str(name), None)
    return getattr(
        diffusers if library == "diffusers" else getattr(diffusers.pipelines, str(library), None), str(name), None
    )


def _auto_model(cls: Any, request: Request) -> Any:
    source = request.source
    config = source.json("config.json")
    if reason := request.obstacle(config):
        return request.hand_over(cls, reason)
    parent, name = source.parent()
    found = _class(*_components(parent.json(PIPELINE_INDEX)).get(name, ("diffusers", config.get("_class_name"))))
    if found is None and "model_type" in config:
        found = _class("transformers", "AutoModel")
    elif not _is_model(found):
        return request.hand_over(cls, "its class is not one of the library's own")
    return _model(found, request)


def _components(index: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The library and the class of each component, by its name."""
    pairs = {name: pair for name, pair in index.items() if isinstance(pair, list) and len(pair) == 2}
    return {name: pair for name, pair in pairs.items() if name[:1] != "_" and all(isinstance(one, str) for one in pair)}


def _pipeline(cls: Any, request: Request) -> Any:
    """Loads the models, and passes them to the library as ready components. It loads the rest, which has no weights."""
    source, options = request.source, request.other_options()
    folder, index = source.folder_with(PIPELINE_INDEX), source.json(PIPELINE_INDEX)
    named = _class("diffusers", index.get("_class_name"))
    is_generic = cls is diffusers.DiffusionPipeline or not issubclass(cls, diffusers.DiffusionPipeline)
    pipeline: Any = named if is_generic else cls
    if reason := request.obstacle(index):
        return request.hand_over(cls, reason)
    if not is_pipeline(pipeline):
        return request.hand_over(cls, "its class is not one of the library's own")
    # An Auto class chooses a combined pipeline for one that has a prior.
    if pipeline._load_connected_pipes or (is_generic and _names_a_prior(source)):
        return request.hand_over(cls, "it is connected to another repository")

    expected = inspect.signature(pipeline).parameters
    models, others = {}, []
    for name, pair in _components(index).items():
        if name in expected and name not in options:
            # The oldest pipelines have no subfolders.
            own = source.inside(name) if source.inside(name).files() else source
            if _is_model(found := _class(*pair)):
                models[name] = found, own
            elif own is not source and any(file.endswith((*_WEIGHTS, ".py")) for file in own.files()):
                return request.hand_over(cls, f"its {name} is not one of the library's own models")
            else:
                others.append(own)

    for name, (found, own) in models.items():
        dtype = request.dtype
        dtype = dtype.get(name, dtype.get("default", torch.float32)) if isinstance(dtype, dict) else dtype
        variant = _variant(request.variant, own, [other for _, other in models.values()])
        options[name] = _model(
            found, replace(request, source=own, dtype=dtype, variant=variant, options=request.reading_options())
        )
    for own in others:
        for file in own.files():
            if own is not source or file.endswith(_SETTINGS):
                own.path(file)
    with _trusting_components():
        result = cls.from_pretrained(folder, **options)
    result.register_to_config(_name_or_path=source.address)
    return result


def _names_a_prior(source: Source) -> bool:
    return source.has("README.md") and b"\nprior:" in source.path("README.md").read_bytes()


def _variant(variant: str | None, own: Source, everyone: list[Source]) -> str | None:
    """A component without the variant loads its plain weights. If none has it, the first one's load says so."""

    def has_it(source: Source) -> bool:
        return any(f".{variant}." in file or f".{variant}-" in file for file in source.files())

    return variant if variant and (has_it(own) or not any(map(has_it, everyone))) else None


@contextlib.contextmanager
def _trusting_components() -> Iterator[None]:
    """Diffusers prints a passed component whose class is a pipeline's own, such as a safety checker, as a warning."""

    def is_kept(record: logging.LogRecord) -> bool:
        return not record.getMessage().startswith("You have passed a non-standard module")

    logger = logging.getLogger("diffusers.pipelines.pipeline_loading_utils")
    logger.addFilter(is_kept)
    try:
        yield
    finally:
        logger.removeFilter(is_kept)
