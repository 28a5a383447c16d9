"""SmolLM2 in llama.cpp, whose `llama-bench` must be on the PATH."""

import json
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np

import fatwood as fw
import hub
import smollm
from benches import models

_TYPES = {8: gguf.GGMLQuantizationType.Q8_0, 4: gguf.GGMLQuantizationType.Q4_0}


def is_installed() -> bool:
    return shutil.which("llama-bench") is not None


def written(bits: int, folder: Path) -> Path:
    """A GGUF file with every matrix at that width, the embeddings too. It has no tokenizer, since none is timed."""
    path = folder / f"smollm-{bits}.gguf"
    if path.exists():
        return path
    weights = {key: tensor.float().numpy() for key, tensor in fw.load(hub.weights(smollm.MODEL)).items()}
    vocabulary, width = weights["model.embed_tokens.weight"].shape
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_block_count(smollm.LAYERS)
    writer.add_feed_forward_length(len(weights["model.layers.0.mlp.up_proj.weight"]))
    writer.add_head_count(width // smollm.HEAD)
    writer.add_head_count_kv(smollm.SHARED_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(vocabulary)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, smollm.LAYERS)
    for key, array in weights.items():
        kind = _TYPES[bits] if array.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(key, [".weight"]), gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def seconds_per_token(path: Path, seen: int, flash_attention: bool) -> float:
    """Its own timing of 32 tokens, around a cache of `seen`."""
    options = {"m": path, "t": models.THREADS, "p": 0, "n": 32, "d": seen - 16, "fa": int(flash_attention), "o": "json"}
    command = ["llama-bench", *(str(part) for key, value in options.items() for part in (f"-{key}", value))]
    [result] = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return float(np.median(result["samples_ns"])) / 32e9
