"""Made-up arguments of the kinds that a model takes: token ids, images and sound."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from fatwood.torch._from_pretrained.source import Source

Arguments = dict[str, Any]
Size = tuple[int, int]

_LONGEST_WINDOW = 1024


class Inputs:
    """Gives the arguments of each example by its number. Batches and lengths differ from one to the next."""

    COUNT = 3

    def __init__(self, model: Any, source: Source) -> None:
        self.model, self.source = model, source
        self.random = torch.Generator().manual_seed(0)
        self.parameters = inspect.signature(model.forward).parameters

    def normal(self, *shape: int) -> Any:
        return torch.randn(shape, generator=self.random)

    def ids(self, batch: int, length: int) -> Any:
        vocabulary = self.model.config.get_text_config(decoder=True).vocab_size
        # The first and the last ids are special in most vocabularies.
        return torch.randint(vocabulary // 10, vocabulary // 2, (batch, length), generator=self.random)

    def window(self) -> int | None:
        """The span of a sliding window, past which code takes other branches. None if an example would be too long."""
        config = self.model.config.get_text_config()
        window = getattr(config, "local_attention", None) or getattr(config, "sliding_window", None)
        is_reached = isinstance(window, int) and 2 * window < getattr(config, "max_position_embeddings", 0)
        return window if is_reached and window and window <= _LONGEST_WINDOW else None

    def mask(self, number: int) -> Any:
        """That of texts padded on the right, or in the first example of one without padding."""
        mask = torch.ones([(1, 6), (2, 9), (3, 13 + (self.window() or 0))][number], dtype=torch.int64)
        mask[1:, -3:] = 0
        return mask

    def text(self, number: int) -> Arguments:
        config, mask = self.model.config.get_text_config(), self.mask(number)
        ids = self.ids(*mask.shape)
        if isinstance(end := getattr(config, "eos_token_id", None), int) and end < config.vocab_size:
            ids[torch.arange(len(ids)), mask.sum(1) - 1] = end  # Some classifiers read the state at this token.
        if isinstance(padding := getattr(config, "pad_token_id", None), int) and 0 <= padding < config.vocab_size:
            ids[mask == 0] = padding
        return {"input_ids": ids, "attention_mask": mask}

    def image(self, number: int, size: Size) -> Any:
        if hasattr(self.model, "pretrained_cfg"):
            channels = self.model.pretrained_cfg["input_size"][0]
        else:
            channels = getattr(self._vision_config(), "num_channels", 3)
        return self.normal(number + 1, channels, *size)

    def image_sizes(self) -> list[Size]:
        """The sizes that the preprocessor and the config name, the likeliest first."""
        if hasattr(self.model, "pretrained_cfg"):
            return [tuple(self.model.pretrained_cfg["input_size"][1:])]
        processor = self.source.json("preprocessor_config.json")
        named = [processor.get("crop_size"), processor.get("size"), getattr(self._vision_config(), "image_size", None)]
        return list(dict.fromkeys(filter(None, map(_size, named)))) or [(224, 224)]

    def _vision_config(self) -> Any:
        config = self.model.config
        return getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config

    def sounds(self) -> list[Arguments]:
        """Waveforms or spectrograms. There are none if the config does not say what shape the model takes."""
        config, key = self.model.config, self.model.main_input_name
        shapes: list[tuple[int, ...]] = []
        if key == "input_values" and hasattr(config, "num_mel_bins"):
            shapes = [(config.max_length, config.num_mel_bins)] * 2
        elif key == "input_values":
            shapes = [(8000,), (12_345,)]
        elif key == "input_features" and hasattr(config, "num_mel_bins"):
            shapes = [(config.num_mel_bins, 2 * config.max_source_positions)] * 2
        return [{key: self.normal(batch, *shape)} for batch, shape in enumerate(shapes, 1)]


def _size(named: object) -> Size | None:
    if isinstance(named, dict):
        # A size that names only the shortest edge is for images of any shape, and often large.
        return (named["height"], named["width"]) if named.get("height") else None
    if isinstance(named, list | tuple):
        return (named[0], named[-1])
    return (named, named) if isinstance(named, int) else None
