"""Warm calls of what `fw.torch.export` writes, beside ONNX Runtime, torch and llama.cpp.

The runtimes are imported late, since a comparison of two builds runs without them.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import smollm
from benches import models
from benches.harness import OURS, Row, Variant
from benches.rows import forward
from benches.workspace import Workspace

SEEN = 64
"""The tokens in the cache of a language model."""
TOLERANCES = {None: models.TOLERANCE, 8: 0.25, 4: 0.6}
"""Of a result's largest value. The table of accuracy says more about quantized models."""


def network(name: str, title: str, workspace: Workspace, tokens: Any = None, quantize: int | None = None) -> Row:
    import torch

    from benches.runtimes import builds, networks

    chosen = getattr(networks, name)
    inputs = networks.tokens(*tokens) if tokens else chosen.examples[0]
    arrays, eager = [tensor.numpy() for tensor in inputs], torch.inference_mode()(builds.in_torch(chosen.make))
    variant = partial(forward.warm_variant, workspace, eager(*inputs).numpy(), tolerance=TOLERANCES[quantize])
    variants = [
        variant(OURS, "exported", partial(builds.in_fatwood(chosen, workspace.folder, quantize).load(), *arrays))
    ]
    if workspace.peers:
        ways = builds.in_onnx_runtime(chosen, workspace.folder, quantize)
        variants += [variant("onnxruntime", label, partial(run, *arrays)) for label, run in ways]
        variants.append(variant("torch", "float32", partial(eager, *inputs)))
        if inputs[0].ndim == 4:
            last = [tensor.contiguous(memory_format=torch.channels_last) for tensor in inputs]
            variants.append(variant("torch", "channels last", partial(builds.channels_last(chosen), *last)))
    return Row(title, variants, self_timed=True)


def decoding(bits: int, workspace: Workspace) -> Row:
    from benches.runtimes import llama

    ids = models.smollm_text_ids(SEEN + 1)
    seen, last = ids[:, :-1], ids[:, -1:]
    eager = forward.torch_smollm(seen, last)

    def exported(*options: str) -> Any:
        package = workspace.folder / f"exported_smollm_{options[-1]}"
        if not package.exists():
            models.export(smollm.MODEL, package, *options)
        return models.imported(package).load()

    def decoder(library: str, model: Any, **options: Any) -> Variant:
        answer = partial(_logits_after, model, seen, last)
        checked = variant(library, "exported", answer, **options)
        return replace(variant(library, "exported", partial(next, _tokens(model, ids)), **options), check=checked.check)

    variant = partial(forward.warm_variant, workspace, eager().numpy())
    variants = [decoder(OURS, exported("--quantize", str(bits)), tolerance=TOLERANCES[bits])]
    caveats = set() if llama.is_installed() else {"llama-bench is not on the PATH, so llama.cpp is left out."}
    if workspace.peers:
        variants.append(decoder("fatwood in bfloat16", exported("--dtype", "bfloat16"), reference_only=True))
        variants.append(variant("torch", "float32", eager))
        for flash in () if caveats else (False, True):
            run = partial(llama.seconds_per_token, llama.written(bits, workspace.folder), SEEN, flash)
            label = f"Q{bits}_0" + ", flash attention" * flash
            variants.append(Variant("llama.cpp", label, run, check=float))  # It shows no result to check.
    return Row(
        f"SmolLM2-135M, {bits} bits, each of the 32 tokens after {SEEN - 16}",
        variants,
        self_timed=True,
        caveats=caveats,
    )


def _logits_after(model: Any, seen: np.ndarray, last: np.ndarray) -> Any:
    mask = np.ones((1, SEEN + 1), np.int64)
    return model(last, mask, model(seen, mask[:, :-1]).cache).logits[0, -1]


def _tokens(model: Any, ids: np.ndarray) -> Iterator[None]:
    """Decodes the 32 tokens around `SEEN` over and over, as `llama-bench` does."""
    mask = np.ones((1, SEEN + 16), np.int64)
    prompt = model(ids[:, : SEEN - 16], mask[:, : SEEN - 16]).cache
    while True:
        cache = prompt
        for length in range(SEEN - 15, SEEN + 17):
            cache = model(ids[:, -1:], mask[:, :length], cache).cache
            yield


def accuracy(workspace: Workspace) -> str:
    from benches.runtimes.accuracy import search

    return search(workspace.folder)
