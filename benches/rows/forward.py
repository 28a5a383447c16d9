"""Warm forward passes of the models in `examples`, beside torch in eager mode."""

import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

import fatwood as fw
import hub
import minilm
import resnet
import smollm
from benches import models
from benches.harness import OURS, Row, Variant
from benches.workspace import Workspace

PAUSE_SECONDS = 0.5
"""Long enough for the previous library's threads to stop spinning."""
WARM_SECONDS, TIMED_SECONDS = 0.3, 1.0
SHORT_WARM_SECONDS, SHORT_TIMED_SECONDS = 0.1, 0.4
"""For a comparison of two builds, which should be quick."""


def one_sentence(workspace: Workspace) -> Row:
    return _minilm(workspace, 1, 16)


def batch(workspace: Workspace) -> Row:
    return _minilm(workspace, 8, 128)


def minilm_work(workspace: Workspace, sentences: int, length: int) -> tuple[Any, Any, Callable[..., Variant]]:
    """Token ids, their mask, and a function that makes a variant of a call that embeds them."""
    ids = models.token_ids(sentences, length)
    expected = workspace.reference(
        f"minilm-{sentences}x{length}", lambda: models.torch_embeddings(models.torch_minilm(), ids)
    )
    return ids, np.ones_like(ids), partial(warm_variant, workspace, expected)


def _minilm(workspace: Workspace, sentences: int, length: int) -> Row:
    ids, mask, variant = minilm_work(workspace, sentences, length)
    variants = [variant(OURS, "mapped", partial(minilm.load(hub.weights(minilm.MODEL)), ids, mask))]
    if workspace.peers:
        variants += [
            variant("torch", "fused attention", partial(models.torch_embeddings, models.torch_minilm(), ids)),
            variant("torch", "plain attention", partial(models.torch_embeddings, models.torch_minilm("eager"), ids)),
            variant("onnxruntime", "all optimizations", _onnx_minilm(ids, mask), reference_only=True),
        ]
    return Row(f"MiniLM, warm, {sentences} x {length} tokens", variants, self_timed=True)


def _onnx_minilm(ids: np.ndarray, mask: np.ndarray) -> Callable[[], np.ndarray]:
    session = models.onnx_session(models.onnx_minilm())

    def forward() -> np.ndarray:
        mean = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0].mean(1)
        return mean / np.linalg.norm(mean, axis=1, keepdims=True)

    return forward


def one_image(workspace: Workspace) -> Row:
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    peer = cache(partial(_torch_resnet, image))
    expected = workspace.reference("resnet", lambda: peer(channels_last=False)().numpy())
    variant = partial(warm_variant, workspace, expected)
    variants = [variant(OURS, "mapped", partial(resnet.load(hub.weights(resnet.MODEL)), image))]
    if workspace.peers:
        variants += [
            variant("torch", "channels first", peer(channels_last=False)),
            variant("torch", "channels last", peer(channels_last=True)),
        ]
    return Row("ResNet-18, warm, one image", variants, self_timed=True)


def _torch_resnet(image: np.ndarray, *, channels_last: bool) -> Callable[[], Any]:
    import timm
    import torch

    torch.set_num_threads(models.THREADS)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = timm.create_model(f"hf_hub:{resnet.MODEL}", pretrained=True).eval().to(memory_format=layout)
    return partial(torch.inference_mode()(model), torch.from_numpy(image).contiguous(memory_format=layout))


def next_token(workspace: Workspace) -> Row:
    ids = models.token_ids(1, 65)
    seen, last = ids[:, :-1], ids[:, -1:]
    ours = smollm.load(hub.weights(smollm.MODEL))
    kv_cache = fw.zeros(smollm.LAYERS, 2, smollm.SHARED_HEADS, ids.size, smollm.HEAD)
    ours(seen[0], 0, kv_cache)

    peer = cache(partial(torch_smollm, seen, last))
    variant = partial(warm_variant, workspace, workspace.reference("smollm", lambda: peer()().numpy()))
    variants = [variant(OURS, "mapped bfloat16", partial(ours, last[0], seen.size, kv_cache))]
    if workspace.peers:
        variants.append(variant("torch", "float32", peer()))
    return Row("SmolLM2-135M, warm, the token after 64", variants, self_timed=True)


def torch_smollm(seen: np.ndarray, last: np.ndarray) -> Callable[[], Any]:
    import torch
    import transformers

    torch.set_num_threads(models.THREADS)
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm.MODEL, dtype=torch.float32)
    with torch.inference_mode():
        past = model(torch.from_numpy(seen)).past_key_values

    @torch.inference_mode()
    def forward() -> Any:
        logits = model(torch.from_numpy(last), past_key_values=past).logits[0, -1]
        past.crop(-1)
        return logits

    return forward


def warm_variant(
    workspace: Workspace,
    expected: np.ndarray,
    library: str,
    label: str,
    call: Callable[[], Any],
    reference_only: bool = False,
    tolerance: float = models.TOLERANCE,
) -> Variant:
    if workspace.peers:
        pause, warm, timed = PAUSE_SECONDS, WARM_SECONDS, TIMED_SECONDS
    else:
        # No pause is needed: fatwood's threads sleep within a millisecond.
        pause, warm, timed = 0.0, SHORT_WARM_SECONDS, SHORT_TIMED_SECONDS

    def run() -> float:
        _durations(call, warm)
        return statistics.median(_durations(call, timed))

    def check(_: float) -> None:
        models.assert_close(call(), expected, tolerance)

    return Variant(library, label, run, check, before=partial(time.sleep, pause), reference_only=reference_only)


def _durations(call: Callable[[], Any], seconds: float) -> list[float]:
    """The duration of each call, when calling repeatedly for `seconds`."""
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < seconds:
        call()
        marks.append(time.perf_counter())
    return np.diff(marks).tolist()
