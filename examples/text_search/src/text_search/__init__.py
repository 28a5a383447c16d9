"""Ranks texts by their meaning. `fatwood export` writes the model and its tokenizer into the folder `minilm`."""

import os

from tokenizers import Tokenizer

import fatwood as fw

from .minilm import load

_model = load()  # Maps the weights, and reads none of them yet.
_tokenizer = Tokenizer.from_file(os.path.join(os.path.dirname(__file__), "minilm", "tokenizer.json"))
if hasattr(_tokenizer, "compile"):  # From tokenizers 1.0 on. Transformers installs an older one.
    _tokenizer = _tokenizer.compile()


def embed(texts: list[str]) -> fw.Tensor:
    """A unit vector for each text."""
    encoded = _tokenizer.encode_batch(texts)
    return _model([one.ids for one in encoded], [one.attention_mask for one in encoded])


def search(query: str, texts: list[str]) -> list[tuple[float, str]]:
    """The texts with their cosine similarity to the query, the closest first."""
    vectors = embed([query, *texts])
    return sorted(zip((vectors[1:] @ vectors[0]).tolist(), texts, strict=True), reverse=True)
