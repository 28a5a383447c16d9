"""What `torch.pt` and `torch.bpk` in `tests/golden/tree-v2` hold. `torch_tree.py FOLDER` writes them."""

import sys
from pathlib import Path

import torch

import fatwood as fw


def tree():
    grid = torch.arange(24.0).reshape(1, 2, 3, 4)
    tagged = torch.nn.Parameter(torch.ones(2))
    tagged.scale, tagged.note = torch.tensor(0.5), "text"
    return {
        "tensors": [grid, grid.to(memory_format=torch.channels_last), grid[0, :, 1], torch.ones(1).expand(3)],
        "dtypes": [grid.to(dtype) for dtype in (torch.bfloat16, torch.bool, torch.float8_e5m2, torch.complex128)],
        "trained": [tagged, torch.nn.Parameter(torch.ones(2), False), torch.ones(2, requires_grad=True)],
        "empty": torch.zeros(0, 2),
        "others": [grid.shape, torch.float16, torch.device("cuda", 1), torch.torch_version.TorchVersion("2.1.0")],
    }


if __name__ == "__main__":
    fw.torch.save(tree(), Path(sys.argv[1], "torch.pt"))
    fw.save_tree(tree(), Path(sys.argv[1], "torch.bpk"))
