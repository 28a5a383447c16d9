"""Ordinary torch model files, run as they are and with only their imports changed."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import fatwood as fw

FILES = sorted(Path(__file__).with_name("models").glob("*.py"))
each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)


def imported(path, library):
    source = re.sub(r"^import torch$", f"import {library} as torch", path.read_text(), flags=re.MULTILINE)
    source = re.sub(r"^(import|from) torch\b", rf"\1 {library}", source, flags=re.MULTILINE)
    names = {"__name__": path.stem}
    exec(compile(source, path, "exec"), names)
    return SimpleNamespace(**names)


def twins(path):
    """Each library's version of the file, with its model. Both have the weights that ours drew."""
    fw.manual_seed(0)
    ours, theirs = imported(path, "fatwood"), imported(path, "torch")
    model, reference = ours.Model().eval(), theirs.Model().eval()
    assert isinstance(model, fw.nn.Module)
    assert list(model.state_dict()) == list(reference.state_dict())
    reference.load_state_dict({name: tensor.torch() for name, tensor in model.state_dict().items()})
    return (ours, model), (theirs, reference)


@each_file
def test_a_file_gives_torchs_results(path):
    (ours, model), (theirs, reference) = twins(path)
    found = [tensor.torch() for tensor in ours.run(model)]
    torch.testing.assert_close(found, theirs.run(reference), rtol=1e-4, atol=1e-4)


@each_file
def test_a_model_that_skipped_its_initializers_loads_torchs_weights(path, tmp_path):
    (ours, _), (theirs, reference) = twins(path)
    torch.save(reference.state_dict(), tmp_path / "model.pt")
    model = fw.nn.utils.skip_init(ours.Model).eval()
    model.load(tmp_path / "model.pt")
    torch.testing.assert_close(ours.run(model)[0].torch(), theirs.run(reference)[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("path", [path for path in FILES if path.stem != "llama"], ids=lambda path: path.stem)
def test_a_wrapped_model_has_torchs_gradients(path):
    (_, model), (theirs, reference) = twins(path)
    gradients = []
    for module in (fw.torch.wrap(model), reference):
        (loss,) = (output for output in theirs.run(module) if output.ndim == 0)
        loss.backward()
        gradients.append({name: parameter.grad for name, parameter in module.named_parameters()})
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
