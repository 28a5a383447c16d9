"""Fetches a model from Hugging Face for the other examples."""

from pathlib import Path
from typing import Any

import huggingface_hub
import tokenizers

import fatwood as fw


def weights(model: str) -> Path:
    """The model's weights as a `.bpk`, converted once: the misaligned tensors of older uploads cannot be mapped."""
    source = Path(huggingface_hub.hf_hub_download(model, "model.safetensors"))
    revision = source.parent.name
    path = huggingface_hub.cached_assets_path("fatwood", namespace=model) / f"{revision}.bpk"
    if not path.exists():
        fw.convert(source, path, overwrite=True)
    return path


def tokenizer(model: str) -> Any:
    """The model's tokenizer. From tokenizers 1.0 on, only a compiled one encodes."""
    loaded = tokenizers.Tokenizer.from_file(huggingface_hub.hf_hub_download(model, "tokenizer.json"))
    return loaded.compile() if hasattr(loaded, "compile") else loaded
