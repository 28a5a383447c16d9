"""A network in each runtime. Files are made on first use."""

import copy
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

import fatwood as fw
from benches import models
from benches.runtimes.networks import MINILM, Network

Runner = Callable[..., Any]


@cache
def in_torch(make: Callable[[], torch.nn.Module]) -> torch.nn.Module:
    torch.set_num_threads(models.THREADS)
    torch.manual_seed(0)
    return make().eval()


def channels_last(network: Network) -> Runner:
    return torch.inference_mode()(copy.deepcopy(in_torch(network.make)).to(memory_format=torch.channels_last))


def in_fatwood(network: Network, folder: Path, quantize: Any = None) -> Any:
    """The exported package."""
    package = folder / f"exported_{network.name}_{quantize or 32}"
    if not package.exists():
        fw.torch.export(in_torch(network.make), network.examples, package, quantize=quantize)
    return models.imported(package)


def in_onnx_runtime(network: Network, folder: Path, quantize: Any = None) -> Iterator[tuple[str, Runner]]:
    """Each way to run it, with a label. A runner takes NumPy arrays."""
    plain = folder / f"{network.name}.onnx"
    with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
        files = {"all optimizations": plain} if network is not MINILM else _minilm_files(folder)
        if network is not MINILM and not plain.exists():
            torch.onnx.export(in_torch(network.make), network.examples[0], plain, dynamo=False)
        if quantize:
            files = {f"{label}, dynamic int8": _quantized(path, folder) for label, path in files.items()}
    for label, path in files.items():
        yield label, (_embedder if network is MINILM else _runner)(models.onnx_session(path))


def _minilm_files(folder: Path) -> dict[str, Path]:
    """Xenova's export, and that with attention, norms and GELU fused by ONNX Runtime's optimizer for transformers."""
    from onnxruntime.transformers.optimizer import optimize_model

    fused = folder / "minilm-fused.onnx"
    if not fused.exists():
        optimize_model(models.onnx_minilm(), "bert", num_heads=12, hidden_size=384).save_model_to_file(str(fused))
    return {"all optimizations": Path(models.onnx_minilm()), "optimizer for transformers": fused}


def _quantized(source: Path, folder: Path) -> Path:
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic

    target = folder / f"{source.stem}-int8.onnx"
    if not target.exists():
        quantize_dynamic(source, target, per_channel=True, extra_options={"DefaultTensorType": TensorProto.FLOAT})
    return target


def _runner(session: Any) -> Runner:
    name = session.get_inputs()[0].name
    return lambda input: session.run(None, {name: input})[0]


def _embedder(session: Any) -> Runner:
    def embed(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        total = (mask[:, None].astype(np.float32) @ states)[:, 0]
        return total / np.linalg.norm(total, axis=1, keepdims=True)

    return embed
