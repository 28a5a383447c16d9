"""A real model that Burn trained and saved, run by NumPy straight from the mapping."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fatwood as fw
from fatwood import nn
from support import ROOT, linux_only, mapped_file

DATA = ROOT.parent / "shared/data/burn-mnist"


def parameter(*shape):
    return fw.Parameter(fw.zeros(shape))


class Conv(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight, self.bias = parameter(outputs, inputs, 3, 3), parameter(outputs)

    def forward(self, x):
        windows = sliding_window_view(x, (3, 3), axis=(1, 2))
        return np.einsum("nhwcij,ocij->nhwo", windows, self.weight.numpy(), optimize=True) + self.bias.numpy()


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gamma, self.beta = parameter(width), parameter(width)
        self.running_mean, self.running_var = fw.Buffer.zeros(width), fw.Buffer.ones(width)

    def forward(self, x):
        x = (x - self.running_mean.numpy()) / np.sqrt(self.running_var.numpy() + 1e-5)
        return x * self.gamma.numpy() + self.beta.numpy()


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv, self.norm = Conv(inputs, outputs), Norm(outputs)

    def forward(self, x):
        x = np.maximum(self.norm(self.conv(x)), 0)
        return sliding_window_view(x, (2, 2), axis=(1, 2))[:, ::2, ::2].max(axis=(-1, -2))


class Linear(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight, self.bias = parameter(inputs, outputs), parameter(outputs)

    def forward(self, x):
        return x @ self.weight.numpy() + self.bias.numpy()


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


class Mnist(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = Block(1, 64), Block(64, 64)
        self.fc1, self.fc2, self.fc3 = Linear(1600, 128), Linear(128, 128), Linear(128, 10)

    def forward(self, images):
        x = self.conv2(self.conv1(((images / 255 - 0.1307) / 0.3081).reshape(-1, 28, 28, 1)))
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        return self.fc3(gelu(self.fc2(gelu(self.fc1(x)))))


@linux_only
@pytest.mark.skipif(not DATA.exists(), reason="Burn's MNIST model is not beside this checkout")
def test_burns_mnist_model_gives_the_expected_logits_from_the_mapping():
    model = Mnist()
    result = model.load(DATA / "model.bpk")
    assert (len(result.applied), result.unused) == (18, [])
    assert {mapped_file(tensor) for tensor in model.state_dict().values()} == {str((DATA / "model.bpk").resolve())}
    with np.load(DATA / "expected.npz") as expected:
        np.testing.assert_allclose(model(expected["images"]), expected["logits"], atol=1e-4)
