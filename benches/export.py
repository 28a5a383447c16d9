"""Saves GPT-2's weights to the given path, for the benchmark against Burn."""

import sys
from pathlib import Path

import fatwood as fw
from benches.workspace import Workspace

if __name__ == "__main__":
    path = Path(sys.argv[1])
    fw.save(Workspace(path.parent).gpt2.arrays, path, overwrite=True)
