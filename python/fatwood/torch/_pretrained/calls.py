"""Works out from a model's kind which methods to export, and example calls in which their sizes vary."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from fatwood._errors import Error, ExportError
from fatwood.torch._from_pretrained.source import Source
from fatwood.torch._pretrained import generating
from fatwood.torch._pretrained.inputs import Arguments, Inputs, Size
from fatwood.torch._pretrained.sentences import SentenceEncoder

_IMAGES = ("pixel_values", "x")
_AXES = {"input_values": ["samples"], "encoded": ["input length"], **dict.fromkeys(_IMAGES, ["", "height", "width"])}  # noqa: RUF024
_CACHE = "cache"
_NO_CACHE = "its state between tokens is not a key-value cache"


class Method(NamedTuple):
    name: str
    examples: list[Arguments]
    results: list[str]
    """The names of its results, or none if it gives one tensor."""

    @property
    def has_variable_images(self) -> bool:
        return any(
            len({each[key].shape[2:] for each in self.examples}) > 1 for key in _IMAGES if key in self.examples[0]
        )

    def arguments(self) -> dict[str, str]:
        """What each argument is, in words."""
        described = {}
        for key in max(self.examples, key=len):
            values = [example[key] for example in self.examples if key in example]
            if key == _CACHE:
                described[key] = "what the call before gave, or None at first"
                continue
            names = ["batch", *_AXES.get(key, ["length"]), "", ""]
            if key == "attention_mask" and self.name == "decode":
                names[1] = "input length"
            elif key == "attention_mask" and _CACHE in self.results:
                names[1] = "cached + length"
            axes = zip(*(value.shape for value in values), strict=True)
            shape = [name if len(set(sizes)) > 1 else str(sizes[0]) for name, sizes in zip(names, axes, strict=False)]
            described[key] = f"{str(values[0].dtype).removeprefix('torch.')} [{', '.join(shape)}]"
            described[key] += ", optional" * (len(values) < len(self.examples))
        return described


def methods_of(model: Any, source: Source, *, may_resize: bool = True) -> list[Method]:
    """Gives `model` any methods that its kind is exported with, and returns their examples."""
    try:
        with torch.no_grad():
            calls = _Calls(model, source, may_resize).by_method()
            return [Method(name, examples, _results(model, name, examples[0])) for name, examples in calls.items()]
    except (Error, OSError, MemoryError):
        raise
    except Exception as error:
        raise _unknown(model, f"it fails on made-up inputs with {error!r}") from error


def _unknown(model: Any, reason: str) -> ExportError:
    return ExportError(
        f"the command does not know how to call {type(model).__name__}: {reason}. Choose another --task, or give "
        "example calls to fatwood.torch.export in Python"
    )


def _results(model: Any, name: str, example: Arguments) -> list[str]:
    result = getattr(model, name)(**example)
    if isinstance(result, generating.Step):
        return list(vars(result))
    return list(result) if isinstance(result, Mapping) else []


class _Calls:
    def __init__(self, model: Any, source: Source, may_resize: bool) -> None:
        self.model, self.inputs, self.may_resize = model, Inputs(model, source), may_resize

    def by_method(self) -> dict[str, list[Arguments]]:
        model, parameters = self.model, self.inputs.parameters
        if hasattr(model, "pretrained_cfg"):
            return {"forward": self._images("forward", "x")}
        if isinstance(model, SentenceEncoder) or not model.can_generate():
            model.config.use_cache = False
            if "input_ids" in parameters and "pixel_values" in parameters and hasattr(model, "get_text_features"):
                texts, images = self._texts(), self._images("get_image_features", "pixel_values")
                return {"get_text_features": texts, "get_image_features": images}
            return {"forward": self._plain("forward")}
        if (key := generating.cache_name(model)) is None:
            raise _unknown(model, _NO_CACHE)
        if model.config.is_encoder_decoder:
            return self._encoder_decoder(key)
        if model.main_input_name != "input_ids" or "pixel_values" in parameters:
            raise _unknown(model, "it generates from more than text")
        generating.adapt_causal(model, key)
        ids = self.inputs.ids(1, 2)
        if not any(hasattr(layer, "keys") for layer in model(ids, torch.ones_like(ids)).cache.layers):
            raise _unknown(model, _NO_CACHE)
        return {"forward": self._causal()}

    def _plain(self, method: str) -> list[Arguments]:
        """Calls that pass the model's main input."""
        main = getattr(self.model, "main_input_name", "input_ids")
        if main == "input_ids":
            return self._texts()
        if main == "pixel_values":
            return self._images(method, main)
        if sounds := self.inputs.sounds():
            return sounds
        raise _unknown(self.model, f"it takes {main}")

    def _texts(self) -> list[Arguments]:
        examples = list(map(self.inputs.text, range(Inputs.COUNT)))
        if "token_type_ids" in self.inputs.parameters and getattr(self.model.config, "type_vocab_size", 0) > 1:
            for pair in map(self.inputs.text, range(2)):
                examples.append(pair | {"token_type_ids": (pair["attention_mask"].cumsum(1) > 3).long()})
        return examples

    def _images(self, method: str, key: str) -> list[Arguments]:
        """Images of the model's own sizes, and if it takes another, of that too."""

        def fits(size: Size) -> bool:
            try:
                getattr(self.model, method)(**{key: self.inputs.image(0, size)})
            except (AssertionError, IndexError, RuntimeError, ValueError):
                return False
            return True

        named = self.inputs.image_sizes()
        sizes = list(filter(fits, named)) or named
        height, width = sizes[0]
        # Steps that keep a multiple of the usual strides and patches.
        others = ((height + step, width + 2 * step) for step in (32, 28))
        other = next(filter(fits, others), None) if self.may_resize else None
        sizes = [*sizes[::-1], other] if other else [sizes[0]] * 2
        return [{key: self.inputs.image(number, size)} for number, size in enumerate(sizes)]

    def _causal(self) -> list[Arguments]:
        """Prompts, single tokens and several tokens after a cache; each with masked tokens and without."""

        def call(batch: int, cached: int, length: int, padding: int) -> Arguments:
            mask = torch.ones(batch, cached + length, dtype=torch.int64)
            # Not the first token: one that attends to nothing has meaningless states, which magnify rounding errors.
            mask[1:, 1 : 1 + padding] = 0
            arguments = {"input_ids": self.inputs.ids(batch, length), "attention_mask": mask}
            if cached:
                arguments[_CACHE] = self.model(self.inputs.ids(batch, cached), mask[:, :cached]).cache
            return arguments

        sizes = [(1, 0, 5, 0), (2, 0, 7, 2), (1, 5, 1, 0), (2, 6, 1, 2), (3, 8, 3, 2)]
        if window := self.inputs.window():
            sizes[2:2] = [(2, 0, window + 3, 2), (1, window + 2, 1, 0)]
        return [call(*each) for each in sizes]

    def _encoder_decoder(self, cache_key: str) -> dict[str, list[Arguments]]:
        model = self.model
        main = model.main_input_name
        generating.adapt_encoder_decoder(model, cache_key, [main, "attention_mask"] if main == "input_ids" else [main])
        encodings = self._plain("encode")[: Inputs.COUNT]
        states = [model.encode(**arguments) for arguments in encodings]
        prompts, continuations = [], []
        for number in range(Inputs.COUNT):
            # The encoder's own states, since random ones magnify rounding errors. A few take the same branches as all.
            mask, encoded = self.inputs.mask(number), states[number % len(states)]
            for axis, size in enumerate(mask.shape):
                encoded = encoded.index_select(axis, torch.arange(size) % encoded.shape[axis])
            batch, shared = len(mask), {"encoded": encoded}
            shared |= {"attention_mask": mask} if "attention_mask" in encodings[0] else {}
            prompts.append({"decoder_input_ids": self.inputs.ids(batch, [1, 4, 5][number]), **shared})
            cache = model.decode(**prompts[-1]).cache
            for length in [[1], [1, 3], [2]][number]:
                ids = self.inputs.ids(batch, length)
                continuations.append({"decoder_input_ids": ids, **shared, _CACHE: copy.deepcopy(cache)})
        return {"encode": encodings, "decode": prompts + continuations}
