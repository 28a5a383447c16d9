"""A GPT with learned positions, tied embeddings and a loss."""

import math

import torch
import torch.nn as nn
from torch.nn import functional as F


class Attention(nn.Module):
    def __init__(self, width, heads, context):
        super().__init__()
        self.heads = heads
        self.qkv, self.proj, self.drop = nn.Linear(width, 3 * width), nn.Linear(width, width), nn.Dropout(0.1)
        self.register_buffer("seen", torch.tril(torch.ones(context, context)).view(1, 1, context, context))

    def forward(self, x):
        batch, length, width = x.size()
        q, k, v = (part.view(batch, length, self.heads, -1).transpose(1, 2) for part in self.qkv(x).split(width, dim=2))
        scores = torch.einsum("bhqd,bhkd->bhqk", q, k) / math.sqrt(k.size(-1))
        scores = scores.masked_fill(self.seen[:, :, :length, :length] == 0, torch.finfo(scores.dtype).min)
        mixed = self.drop(F.softmax(scores, dim=-1)) @ v
        return self.proj(mixed.transpose(1, 2).contiguous().view(batch, length, width))


class Block(nn.Module):
    def __init__(self, width, context):
        super().__init__()
        self.norm1, self.attention, self.norm2 = nn.LayerNorm(width), Attention(width, 2, context), nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Model(nn.Module):
    def __init__(self, words=20, width=8, context=12):
        super().__init__()
        self.embed = nn.ModuleDict({"words": nn.Embedding(words, width), "places": nn.Embedding(context, width)})
        self.blocks = nn.ModuleList([Block(width, context) for _ in range(2)])
        self.head = nn.Linear(width, words, bias=False)
        self.embed.words.weight = self.head.weight
        self.apply(self._init_weights)

    def _init_weights(self, module):
        if isinstance(module, nn.Linear):
            torch.nn.init.normal_(module.weight, mean=0.0, std=0.2)
            if module.bias is not None:
                module.bias.data.zero_()

    def forward(self, ids, targets=None):
        places = torch.arange(0, ids.size(1), dtype=torch.long, device=ids.device)
        x = self.embed.words(ids) + self.embed.places(places)
        for block in self.blocks:
            x = block(x)
        if targets is None:
            return self.head(x[:, [-1], :])
        return F.cross_entropy(self.head(x).flatten(0, 1), targets.view(-1), ignore_index=-1)

    @torch.no_grad()
    def generate(self, ids, count):
        for _ in range(count):
            logits = self(ids)[:, -1, :]
            logits[logits < torch.topk(logits, 3).values[:, [-1]]] = -float("inf")
            ids = torch.cat((ids, logits.argmax(dim=-1, keepdim=True)), dim=1)
        return ids


def run(model):
    ids = torch.LongTensor([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]])
    targets = torch.roll(ids, -1, 1)
    targets[:, -1] = -1
    return [model(ids, targets), model(ids), model.generate(ids, 3)]
