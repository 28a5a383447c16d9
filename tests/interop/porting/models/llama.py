"""A decoder with rotary positions, grouped queries, a key-value cache and a mixture of experts."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.parameter import Parameter


class RMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = Parameter(torch.empty(width))
        self.reset_parameters()

    def reset_parameters(self):
        nn.init.ones_(self.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        wide = x.float()
        return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).type_as(x) * self.weight


def rotate(x, angles):
    first, second = x.chunk(2, dim=-1)
    return x * angles.cos().repeat(1, 2) + torch.cat([-second, first], dim=-1) * angles.sin().repeat(1, 2)


class Experts(nn.Module):
    def __init__(self, width, count=3):
        super().__init__()
        self.router = nn.Linear(width, count, bias=False)
        self.up = Parameter(nn.init.xavier_uniform_(torch.empty(count, 4 * width, width)))
        self.down = Parameter(torch.empty(count, width, 2 * width).normal_(std=0.3))

    def forward(self, x):
        rows = x.reshape(-1, x.shape[-1])
        shares, chosen = self.router(rows).softmax(-1).topk(2, dim=-1)
        output = torch.zeros_like(rows)
        for expert, mask in enumerate(F.one_hot(chosen, len(self.up)).permute(2, 0, 1)):
            row, rank = torch.where(mask)
            gate, value = F.linear(rows[row], self.up[expert]).chunk(2, -1)
            output.index_add_(0, row, F.linear(F.silu(gate) * value, self.down[expert]) * shares[row, rank, None])
        return output.view_as(x)


class Model(nn.Module):
    def __init__(self, words=20, width=16, head=4):
        super().__init__()
        self.embed, self.norm1, self.norm2 = nn.Embedding(words, width), RMSNorm(width), RMSNorm(width)
        self.q, self.kv = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
        self.experts, self.head = Experts(width), head
        self.register_buffer("rates", 1.0 / 100 ** (torch.arange(0, head, 2).float() / head), persistent=False)

    def forward(self, ids, cache, start):
        x, end = self.embed(ids), start + ids.shape[1]
        angles = torch.outer(torch.arange(start, end).type_as(self.rates), self.rates)
        q, kv = (part(self.norm1(x)).unflatten(-1, (-1, self.head)).transpose(1, 2) for part in (self.q, self.kv))
        cache[0, :, :, start:end], cache[1, :, :, start:end] = rotate(kv[:, :2], angles), kv[:, 2:]
        k, v = torch.repeat_interleave(cache[..., :end, :], 2, dim=2)
        mask = torch.hstack([x.new_zeros(end - start, start), x.new_full((end - start,) * 2, -torch.inf).triu_(1)])
        x = x + F.scaled_dot_product_attention(rotate(q, angles), k, v, attn_mask=mask).transpose(1, 2).flatten(2)
        return (x + self.experts(self.norm2(x))) @ self.embed.weight.T


def run(model):
    cache = torch.zeros(2, 1, 2, 8, 4)
    with torch.inference_mode():
        return [model(torch.tensor([[3, 1, 4, 1]]), cache, 0), model(torch.tensor([[5]]), cache, 4), cache]
