"""The torch models, with the inputs that they are exported on and timed with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from benches import models


@dataclass(frozen=True)
class Network:
    name: str
    make: Callable[[], nn.Module]
    examples: list[tuple[torch.Tensor, ...]]
    """The first is the one that is timed."""


class Embedder(nn.Module):
    """MiniLM, with the pooling of sentence-transformers."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = models.torch_minilm()

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        states = self.encoder(input_ids, attention_mask).last_hidden_state
        return nn.functional.normalize((states * attention_mask[..., None]).sum(1))


class UNet(nn.Module):
    """The original design, with padding and batch norms, at a quarter of its width."""

    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128, 256)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(_two_convolutions, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, stride=2) for width in widths[-2::-1])
        self.merge = nn.ModuleList(_two_convolutions(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


def _two_convolutions(inputs: int, outputs: int) -> nn.Module:
    steps = (
        (nn.Conv2d(width, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()) for width in (inputs, outputs)
    )
    return nn.Sequential(*(layer for step in steps for layer in step))


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(30000, 128)
        self.lstm = nn.LSTM(128, 256, num_layers=2, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(512, 17)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.tags(self.lstm(self.words(ids))[0])


def _timm(name: str, *, pretrained: bool) -> Any:
    import timm

    return timm.create_model(name, pretrained=pretrained)


def _images(side: int) -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(batch, 3, side, side, generator=torch.Generator().manual_seed(0)),) for batch in (1, 2)]


def tokens(sentences: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Ids and their mask."""
    ids = torch.from_numpy(models.token_ids(sentences, length))
    return ids, torch.ones_like(ids)


MINILM = Network("minilm", Embedder, [tokens(2, 16), tokens(3, 21)])
RESNET = Network("resnet", lambda: _timm("hf_hub:timm/resnet18.a1_in1k", pretrained=True), _images(224))
MOBILENET = Network("mobilenet", lambda: _timm("mobilenetv3_large_100", pretrained=False), _images(224))
UNET = Network("unet", UNet, _images(256))
LSTM = Network("lstm", Tagger, [tokens(1, 100)[:1], tokens(2, 30)[:1]])
