"""Models for the tests of `fatwood.torch.wrap`."""

import torch

import fatwood as fw
from fatwood import nn


def tagger(lib):
    """One definition for both libraries, with ties, a shared module, batch norm, dropout and a padding row."""
    F = lib.nn.functional

    class Tagger(lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = lib.nn.Embedding(11, 8, padding_idx=0)
            self.positions = lib.nn.Embedding(16, 8)
            self.norm = lib.nn.BatchNorm1d(8)
            block = lib.nn.Sequential(lib.nn.Linear(8, 8), lib.nn.GELU(), lib.nn.Dropout(0.25))
            self.blocks = lib.nn.ModuleList([block, block])
            self.attention = lib.nn.MultiheadAttention(8, 2, batch_first=True)
            self.head = lib.nn.Linear(8, 11, bias=False)
            self.head.weight = self.embed.weight
            self.register_buffer("scale", lib.full((8,), 0.5))
            self.register_buffer("shift", lib.ones(8), persistent=False)

        def forward(self, ids):
            x = self.embed(ids) + self.positions(lib.arange(ids.shape[1]))
            x = self.norm(x.transpose(1, 2)).transpose(1, 2)
            for block in self.blocks:
                x = x + block(x)
            x = x + self.attention(x, x * 2, x, key_padding_mask=ids == 0)[0]
            x = lib.cat([F.relu(x[..., :4]), lib.tanh(x[..., 4:])], dim=-1)
            return self.head(x * self.scale + self.shift)

    return Tagger()


IDS = torch.tensor([[1, 4, 2, 0], [7, 3, 9, 10], [5, 5, 0, 0]])


def train(model, steps=3, optimizer=None):
    """The loss of each step."""
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    losses = []
    torch.manual_seed(0)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(IDS).flatten(0, 1), IDS.roll(1, 1).flatten())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def assert_saves(original, wrapped, path):
    """Saving the original writes exactly the state of the wrapped module."""
    fw.save(original, path, overwrite=True)
    torch.testing.assert_close(fw.torch.load_file(path), dict(wrapped.state_dict()), rtol=0, atol=0)


class Calls(nn.Module):
    """Its `forward` is the function that it is given, which takes the module first."""

    def __init__(self, function):
        self.function = function
        self.weight = fw.Parameter(fw.tensor([1.0, 2.0, 3.0]))

    def forward(self, *args):
        return self.function(self, *args)
