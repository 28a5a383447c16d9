"""A training checkpoint: GPT-2 with the state of AdamW, beside `torch.save` and `torch.load`.

Every load gives tensors that `load_state_dict` takes and an optimizer can update. A mapped page is copied on its first
write, which is not timed, so the read into owned memory is listed too.
"""

import os
import random
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import fatwood as fw
from benches import checks, disk
from benches.harness import OURS, Row, Variant
from benches.workspace import Workspace

TITLE = "GPT-2 with AdamW state"


@cache
def _checkpoint(folder: Path) -> dict[str, Any]:
    import torch

    weights = Workspace(folder).gpt2.torch_tensors
    # The file also has the attention masks, which are not trained.
    model = {name: weight for name, weight in weights.items() if not name.endswith(".attn.bias")}
    optimizer = torch.optim.AdamW(model.values(), fused=True)
    for weight in model.values():
        weight.grad = weight.clone()
    optimizer.step()
    optimizer.zero_grad()
    return {"model": model, "optimizer": optimizer.state_dict(), "step": 1, "random": random.getstate()}


def _check(found: dict[str, Any], expected: dict[str, Any]) -> None:
    def arrays(checkpoint: dict[str, Any]) -> checks.Arrays:
        states = checkpoint["optimizer"]["state"].items()
        tensors = checkpoint["model"] | {f"{at}.{name}": one for at, state in states for name, one in state.items()}
        return {name: tensor.numpy() for name, tensor in tensors.items()}

    def plain(checkpoint: dict[str, Any]) -> object:
        return checkpoint["optimizer"]["param_groups"], checkpoint["step"], checkpoint["random"]

    checks.same_bits(arrays(found), arrays(expected))
    if plain(found) != plain(expected):
        raise checks.WrongResultError("a plain value is wrong")


def save(workspace: Workspace, *, durable: bool) -> Row:
    import torch

    checkpoint, path = _checkpoint(workspace.folder), workspace.folder / "saved.pt"

    def with_torch() -> None:
        torch.save(checkpoint, path)
        if durable:
            disk.make_durable(path)

    def variant(library: str, label: str, run: Callable[[], None], read: Callable[[Path], Any]) -> Variant:
        return Variant(library, label, run, lambda _: _check(read(path), checkpoint), before=os.sync, after=path.unlink)

    variants = [
        variant(OURS, "fw.torch.save", lambda: fw.torch.save(checkpoint, path, durable=durable), fw.torch.load),
        variant("torch", "torch.save", with_torch, torch.load),
    ]
    return Row(f"{TITLE}: save, {'with' if durable else 'without'} fsync", variants)


def load(workspace: Workspace, *, old: bool) -> Row:
    """With `old`, fatwood reads torch's file too."""
    import torch

    checkpoint, theirs = _checkpoint(workspace.folder), workspace.folder / "training.pt"
    ours = theirs if old else workspace.folder / "training.ckpt"
    for path, write in [(theirs, torch.save), (ours, fw.torch.save)]:
        if not path.exists():
            write(checkpoint, path)
        disk.warm(path)

    def variant(library: str, label: str, read: Callable[[Path], Any], path: Path) -> Variant:
        return Variant(library, label, lambda: read(path), lambda found: _check(found, checkpoint))

    variants = [
        variant(OURS, "mapped, verified", fw.torch.load, ours),
        variant(OURS, "mmap=False, verified", lambda path: fw.torch.load(path, mmap=False), ours),
        variant("torch", "torch.load", torch.load, theirs),
    ]
    return Row(f"{TITLE}: load{' of the file that torch.save wrote' * old}", variants)
