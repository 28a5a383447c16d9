"""Convolutions over a spectrogram, an LSTM, and a Transformer that decodes text from them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm


class CentredConv1d(nn.Conv1d):
    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return super()._conv_forward(x, weight - weight.mean(dim=(1, 2), keepdim=True), bias)


class Round(torch.autograd.Function):
    """Rounds to quarters, and passes the gradient of small values straight through."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.round(x * 4) / 4

    @staticmethod
    def backward(ctx, gradient):
        return torch.where(torch.abs(ctx.saved_tensors[0]) < 1, gradient, 0)


def sinusoids(length, width):
    angles = torch.arange(length)[:, None] * torch.exp(-math.log(1e4) * torch.arange(0, width, 2) / width)
    table = torch.zeros(length, width)
    table[:, 0::2], table[:, 1::2] = torch.sin(angles), torch.cos(angles)
    return table


class Model(nn.Module):
    def __init__(self, bands=5, width=8, words=20):
        super().__init__()
        self.conv1 = CentredConv1d(bands, width, kernel_size=3, padding=1)
        self.conv2 = weight_norm(nn.Conv1d(width, width, kernel_size=3, stride=2, padding=1))
        self.lstm = nn.LSTM(width, width // 2, batch_first=True, bidirectional=True)
        self.words = nn.Embedding(words, width, padding_idx=0)
        self.transformer = nn.Transformer(width, 2, 1, 2, 16, activation="gelu", batch_first=True)
        self.register_buffer("places", sinusoids(16, width))
        nn.init.orthogonal_(self.lstm.weight_hh_l0)

    def forward(self, mel: Tensor, tokens: Tensor) -> Tensor:
        audio, _ = self.lstm(F.gelu(self.conv2(F.gelu(self.conv1(mel)))).permute(0, 2, 1))
        text = Round.apply(self.words(tokens)) + self.places[: tokens.shape[-1]]
        later = nn.Transformer.generate_square_subsequent_mask(tokens.shape[-1]).isinf()
        decoded = self.transformer(audio, text, tgt_mask=later, tgt_key_padding_mask=tokens.eq(0))
        return F.log_softmax(decoded @ torch.transpose(self.words.weight.to(decoded.dtype), 0, 1), dim=-1)


def run(model):
    tokens = torch.tensor([[1, 7, 3, 2], [1, 9, 2, 0]])
    logs = model(torch.arange(2 * 5 * 12.0).cos().view(2, 5, 12), tokens)
    return [logs, nn.NLLLoss(ignore_index=0)(logs[:, :-1].transpose(1, 2), tokens[:, 1:])]
