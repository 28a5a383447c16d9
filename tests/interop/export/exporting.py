"""Compares exported packages with the torch models that they came from."""

import subprocess
import sys

import torch
from torch.utils._pytree import tree_map_only

import fatwood as fw


class Lambda(torch.nn.Module):
    """A module of one function of one tensor."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def arrays(nested):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone().numpy(), nested)


def as_torch(result):
    if isinstance(result, dict):
        return {key: as_torch(value) for key, value in result.items()}
    if isinstance(result, list | tuple):
        return [as_torch(item) for item in result]
    return result.torch() if isinstance(result, fw.Tensor) else result


def assert_matches(exported, original, *args, **kwargs):
    """The two give the same result. The exported one gets NumPy's arrays."""
    found = exported(*arrays(args), **arrays(kwargs))
    with torch.no_grad():
        torch.testing.assert_close(as_torch(found), as_torch(original(*args, **kwargs)), rtol=1e-4, atol=1e-4)


def assert_passes_ruff(folder):
    rules = ["--select", "B,C4,E,F,I,RUF,SIM,UP,W"]
    for command in (["check", *rules], ["format", "--diff"]):
        arguments = [sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache", folder]
        done = subprocess.run(arguments, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
