"""Layers that state their kinds, with PyTorch's names and shapes and random values."""

import numpy as np

import fatwood as fw
from fatwood import nn

_random = np.random.default_rng(0)


def values(*shape):
    return fw.tensor(_random.standard_normal(shape, np.float32))


def parameter(*shape):
    return fw.Parameter(values(*shape))


class Holder(nn.Module):
    def __init__(self, **members):
        super().__init__()
        for name, member in members.items():
            setattr(self, name, member)


def _layer(kind):
    return type(kind, (Holder,), {"kind": kind, "__module__": __name__})


Linear, Embedding, LayerNorm, BatchNorm = map(_layer, ["Linear", "Embedding", "LayerNorm", "BatchNorm"])
RMSNorm, PReLU, MultiheadAttention = map(_layer, ["RMSNorm", "PReLU", "MultiheadAttention"])


def linear(inputs, outputs):
    return Linear(weight=parameter(outputs, inputs), bias=parameter(outputs))


def layer_norm(width):
    return LayerNorm(weight=parameter(width), bias=parameter(width))


def batch_norm(width):
    statistics = {"running_mean": fw.Buffer(values(width)), "running_var": fw.Buffer(values(width))}
    counter = fw.Buffer(fw.tensor(7))
    return BatchNorm(weight=parameter(width), bias=parameter(width), **statistics, num_batches_tracked=counter)


def attention(width):
    fused = {"in_proj_weight": parameter(3 * width, width), "in_proj_bias": parameter(3 * width)}
    return MultiheadAttention(**fused, out_proj=linear(width, width))


def small():
    return Holder(fc=linear(3, 2), norm=batch_norm(2), mask=fw.Buffer(values(2), persistent=False))


def tied():
    model = Holder(embedding=Embedding(weight=parameter(4, 4)), head=Linear())
    model.head.weight = model.embedding.weight
    return model


def like_burns_fixture():
    """The counterpart of the model in `tests/burn/generators/shared/model.rs`."""
    return Holder(
        embedding=Embedding(weight=parameter(5, 4)),
        square=linear(4, 4),
        wide=linear(4, 3),
        layer_norm=layer_norm(3),
        batch_norm=batch_norm(3),
        layers=nn.Sequential(linear(3, 2), Holder(), linear(2, 4)),
        head=linear(4, 2),
        attention=attention(4),
        rms_norm=RMSNorm(weight=parameter(4)),
        prelu=PReLU(weight=parameter(4)),
    )


def contents(module):
    """The module's values as they are now, in a form that compares with ==."""
    return {name: tensor.tolist() for name, tensor in module.state_dict().items()}


def to_bytes(state, **options):
    store = fw.BurnpackStore.from_bytes(**options)
    store.collect_from(state)
    return store.get_bytes()
