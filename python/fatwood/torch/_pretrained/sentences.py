"""A model of sentence-transformers: a transformer, and the steps that make one vector of its tokens' states."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from fatwood._errors import ExportError
from fatwood.torch._from_pretrained.source import Source

_ADVICE = "with --task feature-extraction, the package gives the tokens' states instead"


def _mean(states: Any, mask: Any) -> Any:
    mask = mask[..., None].to(states.dtype)
    return (states * mask).sum(1) / mask.sum(1).clamp(min=1e-9)


def _last(states: Any, mask: Any) -> Any:
    last = (mask * torch.arange(mask.shape[1])).argmax(1)
    return states[torch.arange(mask.shape[0]), last]


_POOLINGS: dict[str, Callable[[Any, Any], Any]] = {
    "cls": lambda states, _: states[:, 0],
    "max": lambda states, mask: states.masked_fill(mask[..., None] == 0, -1e9).amax(1),
    "mean": _mean,
    "lasttoken": _last,
}


class SentenceEncoder(torch.nn.Module):
    def __init__(self, transformer: Any, pooling: str, is_normalized: bool) -> None:
        super().__init__()
        self.transformer, self.pooling, self.is_normalized = transformer, pooling, is_normalized

    @property
    def config(self) -> Any:
        return self.transformer.config

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        states = self.transformer(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        vectors = _POOLINGS[self.pooling](states, attention_mask)
        return torch.nn.functional.normalize(vectors) if self.is_normalized else vectors


def encoder(transformer: Any, source: Source) -> SentenceEncoder:
    """The steps that `modules.json` lists. Without that file, the vector is the tokens' mean."""
    modules = source.json("modules.json", list)
    if not modules:
        return SentenceEncoder(transformer, "mean", False)
    steps = [module["type"].rpartition(".")[2] for module in modules]
    if steps not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise ExportError(f"{source.name} has the steps {', '.join(steps)}, not all of which export knows; {_ADVICE}")
    settings = source.json(f"{modules[1]['path']}/config.json")
    flags = [key for key, value in settings.items() if key.startswith("pooling_mode_") and value]
    modes = [flag.removeprefix("pooling_mode_").removesuffix("_tokens").removesuffix("_token") for flag in flags]
    pooling = str(settings.get("pooling_mode") or " and ".join(modes))
    if pooling not in _POOLINGS:
        raise ExportError(f"{source.name} pools by {pooling!r}, and export knows {', '.join(_POOLINGS)}; {_ADVICE}")
    return SentenceEncoder(transformer, pooling, "Normalize" in steps)
