"""The methods that a generating model is exported with, in place of the steps of transformers' `generate`."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any

from transformers import DynamicCache
from transformers.modeling_outputs import BaseModelOutput


@dataclasses.dataclass
class Step:
    logits: Any
    cache: Any


def cache_name(model: Any) -> str | None:
    """What the model calls its cache, which depends on transformers' version. None if it takes none."""
    parameters = inspect.signature(model.forward).parameters
    return next((name for name in ("cache", "past_key_values") if name in parameters), None)


def adapt_causal(model: Any, key: str) -> None:
    """Has `forward` count positions from the mask, so that a prompt gives the same logits when padded on the left.

    `key` is the model's name for its cache.
    """
    original = model.forward
    takes_positions = "position_ids" in inspect.signature(original).parameters
    kinds = set(getattr(model.config, "layer_types", None) or ())
    has_window = getattr(model.config, "sliding_window", None) and kinds <= {"full_attention", "sliding_attention"}

    def forward(input_ids: Any, attention_mask: Any, cache: Any = None) -> Step:
        if cache is None and has_window:
            cache = DynamicCache()  # It keeps every token and needs no counter; the mask applies the window.
        arguments = {"input_ids": input_ids, "attention_mask": attention_mask, key: cache}
        if takes_positions:
            arguments["position_ids"] = (attention_mask.cumsum(1) - 1).clamp(min=0)[:, -input_ids.shape[1] :]
        output = original(**arguments, use_cache=True)
        return Step(output.logits, output[key])

    model.forward = forward


def adapt_encoder_decoder(model: Any, key: str, inputs: list[str]) -> None:
    """Adds `encode`, which takes `inputs`, and `decode`."""

    def encode(*arguments: Any, **keywords: Any) -> Any:
        return model.get_encoder()(**signature.bind(*arguments, **keywords).arguments).last_hidden_state

    def decode(decoder_input_ids: Any, encoded: Any, attention_mask: Any = None, cache: Any = None) -> Step:
        output = model(
            decoder_input_ids=decoder_input_ids,
            encoder_outputs=BaseModelOutput(last_hidden_state=encoded),
            use_cache=True,
            **{key: cache},
            **({} if attention_mask is None else {"attention_mask": attention_mask}),
        )
        return Step(output.logits, output[key])

    signature = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in inputs])
    encode.__signature__ = signature  # type: ignore[attr-defined]
    model.encode, model.decode = encode, decode
