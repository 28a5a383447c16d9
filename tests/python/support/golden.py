"""What the files in `tests/golden` hold. None of it is random. `python -m support.golden FOLDER` writes the trees."""

import sys
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import fatwood as fw
from support import DTYPES, numpy_dtype

GRID = np.arange(-12, 12, dtype=np.float32).reshape(3, 8)
LABELS = {"metadata": {"note": "é"}, "scalars": {"step": -7, "seed": 2**64 - 1, "rate": 0.1, "done": True}}


def _tensors():
    weight = fw.TensorSnapshot.from_tensor("", GRID, tensor_id=2**63 + 5)
    dtypes = {dtype: np.arange(3).astype(numpy_dtype(dtype)) for dtype in DTYPES}
    return {
        "embedding.weight": weight,
        "head.weight": weight,
        **dtypes,
        "number": np.array(1.5),
        "none": np.zeros((0, 2)),
    }


def files():
    """Each file's state, and the options that it was saved with."""
    grid = fw.tensor(GRID)
    quantized = {
        "q8": grid.quantize(),
        "q4": grid.quantize(4, block=4),
        "q8 for 0.22": grid.quantize(block=(3, 2), burn="0.22"),
    }
    odd = {
        dtype: fw.arange(24, dtype="uint8").view(dtype) for dtype in ("float8_e4m3fn", "float4_e2m1fn_x2", "complex64")
    }
    two_chunks = {"long": (np.arange(70_000) % 251).astype(np.int32)}
    burn = fw.StateDict({"weight": grid.T, "col": grid}, layout={"": "burn", "col": "pytorch"})
    return {
        "plain.bpk": (_tensors() | quantized | two_chunks, {**LABELS, "bool_store": "u32"}),
        "plain.safetensors": (_tensors() | odd, LABELS),
        "burn.bpk": (burn, {}),
        "burn.safetensors": (burn, {}),
        "shards/model.bpk": (_tensors(), {**LABELS, "max_shard_size": 150}),
        "shards/model.safetensors": (_tensors(), {**LABELS, "max_shard_size": 150}),
    }


def pickled():
    return [fw.Parameter(fw.tensor(GRID)), fw.Buffer(fw.arange(4, dtype="uint8").view("float8_e5m2"), persistent=False)]


def plain_values():
    """One of each kind of value that both a tree and a pickle hold."""
    versioned = OrderedDict(b=1, a=2)
    versioned._metadata = OrderedDict({"": {"version": 1}})
    defaults = [defaultdict(list, a=[1]), defaultdict(int), defaultdict(None, a=1)]
    return {
        "constants": [None, True, False, "", "é\0\n", "lone \ud800", b"", b"\0\xff", bytearray(b"\x80"), bytearray()],
        "integers": [0, -1, 2**31, 2**63 - 1, -(2**63), 2**63, 2**64, -(2**63) - 1, 2**127, -(2**127), 7**200],
        "floats": (0.1, -0.0, 5e-324, float("inf"), float("-inf"), float("nan"), complex(-0.0, 2)),
        "keys": {1: "int", "1": "str", 1.5: "float", None: "none", (1, "a"): "tuple", b"1": "bytes", "a.b": 0, "": 0},
        "bools": {True: "bool", "True": "str", 2**70: "huge", frozenset([1]): "set"},
        "empty": [[], (), {}, set(), frozenset(), OrderedDict(), Counter(), deque(), Namespace()],
        "sets": [{"a", "b", 3, (4, 5)}, frozenset([1.5, None])],
        "dicts": [versioned, Counter({30: 1, 10: 2}), *defaults],
        "others": [deque([1, 2], 5), range(1, 9, 2), slice(None, 3), Path("runs/a")],
        "arguments": [Namespace(rate=0.1, mean=GRID[0]), SimpleNamespace(depth=3)],
        "numpy": [np.float32(0.1), np.float64(0.1), np.uint64(2**64 - 1), np.bool_(True), np.str_("é"), np.dtype("i2")],
        "arrays": [GRID, GRID.T, np.array(1.5), np.zeros((0, 2), np.int8)],
    }  # fmt: skip


def tree():
    tied = fw.tensor(GRID + 1)
    return plain_values() | {
        "model": fw.StateDict({"embedding.weight": tied, "head.weight": tied}, scalars={"step": 1}),
        "state": {0: {"step": fw.tensor(3.0)}, "0": {"step": fw.tensor(4.0)}},
        "own": [fw.Buffer(fw.arange(2), persistent=False), fw.bfloat16, fw.Device("cpu"), fw.Size([2, 3])],
        "complex": np.array([1 + 2j, 3j]),
    }


TREES = {
    "tree.bpk": {},
    "tree.safetensors": {},
    "shards/tree.bpk": {"max_shard_size": 250},
    "shards/tree.safetensors": {"max_shard_size": 250},
}

if __name__ == "__main__":
    Path(sys.argv[1], "shards").mkdir(parents=True)
    for name, options in TREES.items():
        fw.save_tree(tree(), Path(sys.argv[1], name), **options)
