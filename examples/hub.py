"""Fetches a model from Hugging Face for the other examples."""

from pathlib import Path

import huggingface_hub
import tokenizers


def weights(model: str) -> Path:
    """The model's weights in Hugging Face's cache, from where they are mapped as they are."""
    return Path(huggingface_hub.hf_hub_download(model, "model.safetensors"))


def tokenizer(model: str) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_file(huggingface_hub.hf_hub_download(model, "tokenizer.json"))
