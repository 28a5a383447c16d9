"""Runs `fatwood export`, and the packages that it writes."""

import importlib.util
import sys

import numpy as np
import torch

import fatwood as fw
from fatwood._cli import main


def imported(folder):
    """The model of the package in `folder`, which leaves no modules behind."""
    spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
    sys.modules[folder.name] = package = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(package)
        return package.load()
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == folder.name]:
            del sys.modules[name]


def exported(source, folder, *options):
    assert main(["export", str(source), str(folder), *options]) == 0
    return imported(folder)


def assert_matches(found, expected, tolerance=1e-4):
    expected = expected.detach().numpy()
    assert found.shape == expected.shape
    np.testing.assert_allclose(found.numpy(), expected, rtol=0, atol=tolerance * np.abs(expected).max())


def continued(model, ids, mask, count):
    """The next `count` tokens of each prompt and their logits, by greedy decoding with the cache."""
    ids, mask, cache, logits = fw.as_tensor(ids), fw.as_tensor(mask), None, []
    for _ in range(count):
        result = model(ids, mask, cache=cache)
        logits.append(result.logits[:, -1])
        ids, cache = logits[-1].argmax(-1, keepdim=True), result.cache
        mask = fw.cat([mask, fw.ones_like(ids)], 1)
    return fw.stack(logits, 1)


def decoded(model, prompt, count, *encoded):
    """The same for an encoder-decoder."""
    ids, cache, logits = fw.as_tensor(prompt), None, []
    for _ in range(count):
        result = model.decode(ids, *encoded, cache=cache)
        logits.append(result.logits[:, -1])
        ids, cache = logits[-1].argmax(-1, keepdim=True), result.cache
    return fw.stack(logits, 1)


def generated(reference, count, **inputs):
    """The logits of transformers' greedy decoding, which does not stop at the end of a text."""
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True, "eos_token_id": None}
    return torch.stack(reference.generate(**inputs, max_new_tokens=count, **options).logits, 1)


def assert_same_tokens(found, expected):
    assert found.argmax(-1).tolist() == expected.argmax(-1).tolist()
    assert_matches(found, expected)
