"""A whole process, from its start to its exit after one embedding of 16 tokens. The files are in the page cache."""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

import hub
import minilm
from benches import disk, models
from benches.harness import OURS, Row, Variant
from benches.workspace import Workspace

SENTENCE = "People embed the weights of a model in a package so as to run it without torch."

FATWOOD = """
import fatwood as fw, minilm
fw.set_num_threads({threads})
ids = fw.tensor({ids})
print(minilm.load({path!r})(ids, fw.ones_like(ids)).tolist())
"""

ONNX_RUNTIME = """
import numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = {threads}
{settings}
ids = np.array({ids})
feed = dict(input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
mean = ort.InferenceSession({path!r}, options).run(None, feed)[0].mean(1)
print((mean / np.linalg.norm(mean)).tolist())
"""
UNOPTIMIZED = "options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL"
UNPACKED = f"{UNOPTIMIZED}; options.add_session_config_entry('session.disable_prepacking', '1')"

TRANSFORMERS = """
import torch, transformers
torch.set_num_threads({threads})
with torch.inference_mode():
    hidden = transformers.AutoModel.from_pretrained({path!r})(torch.tensor({ids})).last_hidden_state
print(torch.nn.functional.normalize(hidden.mean(1)).tolist())
"""

# The child reports its own peak, because the figure from `wait4` would include its parent's memory.
PEAK = "print(next(line for line in open('/proc/self/status') if line.startswith('VmHWM')).split()[1])"


def first_embedding(workspace: Workspace) -> Row:
    from huggingface_hub import hf_hub_download

    variant = from_ids(workspace)
    disk.warm(Path(hub.weights(minilm.MODEL)))
    variants = [variant(OURS, "mapped", FATWOOD, hub.weights(minilm.MODEL))]
    if workspace.peers:
        for label, files, settings in onnx_runtime_ways(workspace):
            variants.append(variant("onnxruntime", label, ONNX_RUNTIME, files[0], settings))
        snapshot = Path(hf_hub_download(minilm.MODEL, "config.json")).parent
        variants.append(replace(variant("transformers", "defaults", TRANSFORMERS, snapshot), reference_only=True))
    return Row("MiniLM, whole process, 16 tokens", variants)


def from_ids(workspace: Workspace) -> Callable[..., Variant]:
    """A function that makes a variant of a program's template, which it gives the token ids of one sentence."""
    ids = np.array([hub.tokenizer(minilm.MODEL).encode(SENTENCE).ids[:16]])
    expected = workspace.reference("minilm-start", lambda: models.torch_embeddings(models.torch_minilm(), ids))

    def variant(library: str, label: str, template: str, path: Path | str, settings: str = "") -> Variant:
        program = template.format(ids=ids.tolist(), path=str(path), threads=models.THREADS, settings=settings)
        return process(library, label, program, expected, [sys.executable])

    return variant


def process(library: str, label: str, program: str, expected: np.ndarray, python: Sequence[Path | str]) -> Variant:
    """A variant that runs `program`, which must print `expected`."""

    def output(program: str) -> str:
        return subprocess.run([*python, "-c", program], capture_output=True, text=True, check=True).stdout

    return Variant(
        library,
        label,
        run=lambda: output(program),
        check=lambda printed: models.assert_close(json.loads(printed), expected),
        peak_bytes=lambda: 1024 * int(output(program + PEAK).split()[-1]),
    )


def onnx_runtime_ways(workspace: Workspace) -> list[tuple[str, list[Path], str]]:
    """For each way to start it: a label, the model's files, and the statements that set its options."""
    original, ahead = Path(models.onnx_minilm()), _optimized(workspace.folder)
    return [
        ("defaults", [original], ""),
        ("no optimizations", [original], UNOPTIMIZED),
        ("optimized ahead, mapped", ahead, UNOPTIMIZED),
        ("optimized ahead, mapped, no prepacking", ahead, UNPACKED),
    ]


@cache
def _optimized(folder: Path) -> list[Path]:
    """The model as ONNX Runtime optimizes it, with its weights in a file of their own, which it maps."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "minilm.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "minilm.weights")
    onnxruntime.InferenceSession(models.onnx_minilm(), options)
    return [Path(options.optimized_model_filepath), folder / "minilm.weights"]
