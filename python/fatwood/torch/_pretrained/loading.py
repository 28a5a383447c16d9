"""Makes the torch model of a source, in float32. Code that comes with a model is never run."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from fatwood._errors import Error, ExportError, InvalidValueError
from fatwood.torch._from_pretrained import transformers_models
from fatwood.torch._from_pretrained.request import Request
from fatwood.torch._from_pretrained.source import Source
from fatwood.torch._pretrained import sentences

SENTENCES = "sentence-similarity"
TASKS = {
    SENTENCES: "AutoModel",
    "feature-extraction": "AutoModel",
    "fill-mask": "AutoModelForMaskedLM",
    "text-classification": "AutoModelForSequenceClassification",
    "token-classification": "AutoModelForTokenClassification",
    "question-answering": "AutoModelForQuestionAnswering",
    "text-generation": "AutoModelForCausalLM",
    "text2text-generation": "AutoModelForSeq2SeqLM",
    "image-classification": "AutoModelForImageClassification",
    "object-detection": "AutoModelForObjectDetection",
    "audio-classification": "AutoModelForAudioClassification",
}
_ONLY_FOR_TRAINING = ("masked_spec_embed", "mask_token", "num_batches_tracked")


def load(source: Source, task: str | None) -> Any:
    if not source.has("config.json"):
        raise InvalidValueError(f"{source.name} has no config.json, so it is no model of transformers or timm")
    config = source.json("config.json")
    with _explained(source):
        model = _timm(source, task) if "architecture" in config else _transformers(source, task)
    return model.eval()


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silences transformers' advice, which is about calls that the user did not make. Bars stay on a terminal."""
    logging = transformers.logging
    verbosity, hides_bars = logging.get_verbosity(), logging.is_progress_bar_enabled() and not sys.stderr.isatty()
    logging.set_verbosity_error()
    if hides_bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if hides_bars:
            logging.enable_progress_bar()


@contextlib.contextmanager
def _explained(source: Source) -> Iterator[None]:
    """The libraries raise errors of many types for a model that they cannot load."""
    try:
        yield
    except (Error, OSError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise ExportError(f"{source.name} cannot be loaded: {error}") from error


def _timm(source: Source, task: str | None) -> Any:
    if task not in (None, "image-classification", "feature-extraction"):
        raise InvalidValueError(f"a model of timm's does image-classification or feature-extraction, not {task}")
    if importlib.util.find_spec("timm") is None:
        raise ModuleNotFoundError(f"{source.name} needs timm: pip install timm", name="timm")
    import timm

    weights = source.path("model.safetensors" if source.has("model.safetensors") else "pytorch_model.bin")
    source.path("config.json")
    model = timm.create_model(f"local-dir:{weights.parent}", pretrained=True)
    if task == "feature-extraction":
        model.reset_classifier(0)
    return model.float()


def _transformers(source: Source, task: str | None) -> Any:
    raw = source.json("config.json")
    if raw.get("model_type") not in transformers.CONFIG_MAPPING:
        why = "comes with code of its own, which export never runs"
        if "auto_map" not in raw:
            why = f"is of the type {raw.get('model_type')!r}, which transformers {transformers.__version__} lacks"
        raise ExportError(f"{source.name} {why}; load it in Python and call fatwood.torch.export")
    if raw.get("quantization_config"):
        raise ExportError(f"{source.name} is quantized; export the original, with --quantize")
    if task is None and source.has("modules.json"):
        task = SENTENCES
    cls = _class(task, raw.get("architectures") or [])
    request = Request(source, torch.device("cpu"), torch.float32, options={"output_loading_info": True})
    model, loaded = transformers_models.load(cls, request)

    missing = sorted(key for key in loaded["missing_keys"] if not key.endswith(_ONLY_FOR_TRAINING))
    lacks_pooler = bool(missing) and all(key.startswith("pooler.") for key in missing)
    if missing and not lacks_pooler:
        raise ExportError(
            f"{source.name} lacks {len(missing)} of the weights of {type(model).__name__}, such as {missing[0]}, "
            "so its answers would be random; choose another --task"
        )
    if lacks_pooler or (task == SENTENCES and hasattr(model, "pooler")):
        model.pooler = None
    return sentences.encoder(model, source) if task == SENTENCES else model


def _class(task: str | None, architectures: list[str]) -> Any:
    if task is None:
        return next(filter(None, map(_model_class, architectures)), transformers.AutoModel)
    if cls := _model_class(TASKS.get(task, task)):
        return cls
    raise InvalidValueError(f"the task is a model class of transformers or one of {', '.join(TASKS)}; not {task!r}")


def _model_class(name: str) -> Any:
    cls = getattr(transformers, name, None)
    is_model = isinstance(cls, type) and (name.startswith("AutoModel") or issubclass(cls, transformers.PreTrainedModel))
    return cls if is_model else None
