"""The files that turn raw inputs into a model's arguments, and its results into labels."""

from __future__ import annotations

import json
from typing import Any

import transformers

from fatwood._store import warn_caller
from fatwood.torch._from_pretrained.source import Source
from fatwood.torch._pretrained.sentences import SentenceEncoder

_COPIED = (
    "config.json generation_config.json preprocessor_config.json processor_config.json tokenizer_config.json "
    "chat_template.jinja LICENSE"
).split()
_VOCABULARIES = "tokenizer.json vocab.txt vocab.json tokenizer.model spiece.model source.spm target.spm".split()


def gather(source: Source, model: Any) -> dict[str, bytes]:
    """The contents of each file, by its name."""
    vocabularies = list(filter(source.has, _VOCABULARIES))
    tokenizer = _tokenizer(source, model) if vocabularies else None
    files = {"tokenizer.json": tokenizer.encode()} if tokenizer else {}
    copied = [*([] if tokenizer else vocabularies), *filter(source.has, _COPIED)]
    files |= {file: source.path(file).read_bytes() for file in copied}
    if labels := _labels(source, model):
        files["labels.json"] = json.dumps(labels, indent=0).encode()
    return files


def _tokenizer(source: Source, model: Any) -> str | None:
    """Transformers' tokenizer in the format of `tokenizers`, set to pad a batch to its longest text.

    A repository's own file often pads and cuts to a length left over from training, which transformers ignores.
    """
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            source.address, **source.options, trust_remote_code=False
        )
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        warn_caller(f"the tokenizer's files are only copied, since transformers says: {reason}")
        return None
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        return None
    settings = json.loads(backend.to_str()) | {"padding": None, "truncation": None}
    is_sentences = isinstance(model, SentenceEncoder)
    if token := tokenizer.pad_token or tokenizer.eos_token:
        is_causal = not is_sentences and model.can_generate() and not model.config.is_encoder_decoder
        settings["padding"] = {
            "strategy": "BatchLongest",
            "direction": "Left" if is_causal else tokenizer.padding_side.title(),
            "pad_to_multiple_of": None,
            "pad_id": tokenizer.convert_tokens_to_ids(token),
            "pad_type_id": 0,
            "pad_token": token,
        }
    if is_sentences:  # As sentence-transformers does.
        limit = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512))
        limit = source.json("sentence_bert_config.json").get("max_seq_length") or limit
        settings["truncation"] = {"direction": "Right", "max_length": limit, "strategy": "LongestFirst", "stride": 0}
    return json.dumps(settings, ensure_ascii=False, separators=(",", ":"))


def _labels(source: Source, model: Any) -> list[str]:
    """The name of each class, by its index."""
    if hasattr(model, "pretrained_cfg"):
        from timm.data import ImageNetInfo, infer_imagenet_subset

        if names := model.num_classes and source.json("config.json").get("label_names"):
            return list(names)
        subset = model.num_classes and infer_imagenet_subset(model)
        return list(ImageNetInfo(subset).label_descriptions()) if subset else []
    if not any(word in type(model).__name__ for word in ("Classification", "Detection", "Segmentation")):
        return []
    return [label for _, label in sorted(model.config.id2label.items())]
