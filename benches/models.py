"""The models that the rows run, in each library, and their inputs."""

import importlib
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import fatwood as fw
import minilm
import smollm

THREADS = fw.get_num_threads()
TOLERANCE = 1e-4


def token_ids(sentences: int, length: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1000, 30000, (sentences, length))


def smollm_text_ids(length: int) -> np.ndarray:
    """The start of a real text. On random ids, a quantized model's errors would say little."""
    import transformers

    text = " ".join((Path(__file__).parents[1] / "LICENSE-MIT").read_text().split())
    return transformers.AutoTokenizer.from_pretrained(smollm.MODEL)(text, return_tensors="np")["input_ids"][:, :length]


def export(model: str, package: Path, *options: str) -> None:
    """Runs `fatwood export` in another process, so that this one needs no torch."""
    subprocess.run([sys.executable, "-m", "fatwood", "export", model, package, *options], stdout=sys.stderr, check=True)


def imported(package: Path) -> Any:
    sys.path.insert(0, str(package.parent))
    try:
        return importlib.import_module(package.name)
    finally:
        del sys.path[0]


def onnx_session(path: Path | str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(path, options)


def onnx_minilm() -> str:
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@cache
def torch_minilm(attention: str = "sdpa") -> Any:
    import torch
    import transformers

    torch.set_num_threads(THREADS)
    model = transformers.AutoModel.from_pretrained(minilm.MODEL, attn_implementation=attention)
    model.pooler = None
    return model.eval()


def torch_embeddings(model: Any, ids: np.ndarray) -> np.ndarray:
    """No token is padding, so torch runs without an attention mask."""
    import torch

    with torch.inference_mode():
        return torch.nn.functional.normalize(model(torch.from_numpy(ids)).last_hidden_state.mean(1)).numpy()


def assert_close(found: Any, expected: np.ndarray, tolerance: float = TOLERANCE) -> None:
    np.testing.assert_allclose(np.asarray(found), expected, rtol=0, atol=tolerance * np.abs(expected).max())
