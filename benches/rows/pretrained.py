"""From `from_pretrained` to a model's first output on the CPU, in a new process whose imports are done."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import smollm
from benches import disk, models
from benches.harness import OURS, Row, Variant
from benches.rows.start import PEAK
from benches.workspace import Workspace

PROGRAM = """
import time, torch
from {library} import {cls} as cls
{imports}
torch.set_num_threads({threads})
arguments = {arguments}
start = time.perf_counter()
model = {load}{folder!r}, dtype={dtype})
with torch.inference_mode():
    output = model(*arguments)[0]
print(time.perf_counter() - start)
print(output.flatten()[:1000].tolist())
"""
TOKENS = "[torch.arange(1000, 1016)[None]]"
IMAGE = "[torch.linspace(-1, 1, 3 * 32 * 32).view(1, 3, 32, 32), 10]"


def _published(name: str, workspace: Workspace) -> Path:
    hf_hub_download(name, "model.safetensors")
    return Path(hf_hub_download(name, "config.json")).parent


def _unet(workspace: Workspace) -> Path:
    """The U-Net of a DDPM for 256 x 256 pixels, with random weights that are stored as float16."""
    if not (folder := workspace.folder / "unet").exists():
        import diffusers

        diffusers.UNet2DModel(
            block_out_channels=(128, 128, 256, 256, 512, 512),
            down_block_types=["DownBlock2D"] * 4 + ["AttnDownBlock2D", "DownBlock2D"],
            up_block_types=["UpBlock2D", "AttnUpBlock2D"] + ["UpBlock2D"] * 4,
        ).half().save_pretrained(folder)
    return folder


@dataclass(frozen=True)
class Case:
    title: str
    cls: str
    folder: Callable[[Workspace], Path]
    dtype: str = "None"
    library: str = "transformers"
    arguments: str = TOKENS


_gpt2, _smollm = partial(_published, "openai-community/gpt2"), partial(_published, smollm.MODEL)
CASES = {
    "bert": Case("BERT, as stored", "BertModel", partial(_published, "google-bert/bert-base-uncased")),
    "gpt2": Case("GPT-2, as stored", "GPT2LMHeadModel", _gpt2),
    "gpt2-bf16": Case("GPT-2, cast to bfloat16", "GPT2LMHeadModel", _gpt2, "torch.bfloat16"),
    "smollm": Case("SmolLM2, as stored", "LlamaForCausalLM", _smollm),
    "smollm-f32": Case("SmolLM2, cast to float32", "LlamaForCausalLM", _smollm, "torch.float32"),
    "unet": Case("U-Net of diffusers, cast to float32", "UNet2DModel", _unet, library="diffusers", arguments=IMAGE),
}


def first_output(name: str, workspace: Workspace) -> Row:
    case = CASES[name]
    folder = case.folder(workspace)
    for path in folder.glob("*.safetensors"):
        disk.warm(path)
    outputs: list[np.ndarray] = []

    def variant(library: str, imports: str, load: str) -> Variant:
        fields = vars(case) | {"folder": str(folder), "threads": models.THREADS, "imports": imports, "load": load}
        command = [sys.executable, "-c", PROGRAM.format(**fields) + PEAK]
        peaks: list[int] = []

        def run() -> float:
            lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
            seconds, output, peak = map(json.loads, lines)
            outputs.append(np.array(output))
            peaks.append(1024 * peak)
            return float(seconds)

        # Every variant's output must be that of the first.
        return Variant(
            library,
            "from_pretrained",
            run,
            check=lambda _: models.assert_close(outputs[-1], outputs[0]),
            peak_bytes=lambda: int(np.median(peaks)),
        )

    variants = [variant(OURS, "import fatwood.torch", "fatwood.torch.from_pretrained(cls, ")]
    if workspace.peers:
        variants.append(variant(case.library, "", "cls.from_pretrained("))
    return Row(f"{case.title}: to the first output", variants, fresh=True)
