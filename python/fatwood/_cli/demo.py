"""Classify digits with weights that are mapped from the installed package."""

import argparse
import time

import fatwood
from fatwood._cli.common import Exit, emit, say

SHADES = " .:-=+*#@"
SHOWN = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(options: argparse.Namespace) -> Exit:
    from fatwood.demo import load_classifier, load_samples

    start = time.perf_counter()
    model = load_classifier()
    loaded = time.perf_counter()
    images, labels = load_samples()
    answers = model(images).argmax(1)
    load_ms, run_ms = (loaded - start) * 1e3, (time.perf_counter() - loaded) * 1e3

    state = model.state_dict().values()
    mapped = sum(tensor.storage_kind == "mapped" for tensor in state)
    size, right = sum(tensor.nbytes for tensor in state), (answers == labels).sum().item()
    if options.json:
        counts = {"bytes": size, "tensors": len(state), "mapped": mapped, "digits": len(labels), "right": right}
        emit({**counts, "load_ms": load_ms, "run_ms": run_ms})
        return Exit.DONE
    for row in images[:SHOWN].transpose(0, 1).tolist():
        say(" ".join("".join(SHADES[pixel // 2] * 2 for pixel in line) for line in row))
    say(" ".join(f"is a {answer}".center(16) for answer in answers[:SHOWN]))
    say()
    say(f"Ready in {load_ms:.1f} ms: {mapped} of this classifier's {len(state)} tensors are mapped, not copied.")
    say(f"Right on {right} of {len(labels)} digits that it was not trained on, in {run_ms:.0f} ms, without torch.")
    say(f"With one bit of its weights flipped, {_after_damage(images[:1])}.")
    return Exit.DONE


def _after_damage(images: fatwood.Tensor) -> str:
    """What becomes of a run on a damaged copy of the weights."""
    from importlib.resources import files

    from fatwood.demo import DigitClassifier

    weights = bytearray(files("fatwood.demo").joinpath("classifier.bpk").read_bytes())
    weights[len(weights) // 2] ^= 1
    model = DigitClassifier().eval()
    try:
        model.load(weights)
        model(images)
    except fatwood.ChecksumError as error:
        return f"it raises ChecksumError for {error.tensor}, and gives no answer"
    return "it still gives an answer"
