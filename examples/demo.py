"""Defines a model, saves it, loads it without a copy, and shows what was mapped."""

import tempfile
import time
from pathlib import Path

import numpy as np
import numpy.typing as npt

import fatwood as fw
from fatwood import nn

Array = npt.NDArray[np.float32]


class Linear(nn.Module):
    kind = "Linear"

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = fw.Parameter(fw.zeros(outputs, inputs))
        self.bias = fw.Parameter(fw.zeros(outputs))

    def forward(self, x: Array) -> Array:
        return np.asarray(np.tanh(x @ self.weight.numpy().T + self.bias.numpy()))


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mean = fw.Buffer(fw.zeros(1024))
        self.layers = nn.Sequential(Linear(1024, 4096), Linear(4096, 4096), Linear(4096, 10))

    def forward(self, x: Array) -> Array:
        return np.asarray(self.layers(x - self.mean.numpy()))


def main(path: Path) -> None:
    random = np.random.default_rng(0)
    trained = Net()
    for tensor in trained.state_dict().values():
        tensor.copy_(random.standard_normal(tensor.shape, np.float32) / 64)
    print(trained)

    trained.save(path, metadata={"epoch": "3"})
    print(f"\nSaved {path.stat().st_size / 1e6:.0f} MB: {fw.verify(path)}.")

    net = Net()
    start = time.perf_counter()
    result = net.load(path)
    print(f"Loaded in {(time.perf_counter() - start) * 1e3:.2f} ms: {result}.\n")
    for name, tensor in net.state_dict().items():
        print(f"  {name:16} {tensor.shape!s:13} {tensor.storage_kind} at {tensor.data_ptr():#x}")

    x = random.standard_normal((1, 1024), np.float32)
    np.testing.assert_allclose(net(x), trained(x), atol=1e-5)
    print("\nThe loaded model gives the saved one's answers.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "net.bpk")
