"""What the files in `tests/golden` hold. None of it is random."""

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
