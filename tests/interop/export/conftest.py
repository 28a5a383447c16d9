import importlib.util
import itertools
import sys

import pytest
import torch

import fatwood as fw


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def export(tmp_path):
    """Exports a model, and returns the loaded package's module with its `source`, `folder` and `report`."""
    numbers, names = itertools.count(), []

    def export(model, examples, **options):
        folder = tmp_path / f"package_{next(numbers)}"
        report = fw.torch.export(model, examples, folder, **options)
        spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
        sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
        names.append(spec.name)
        spec.loader.exec_module(package)
        loaded = package.load()
        vars(loaded).update(source=(folder / "model.py").read_text(), folder=folder, report=report)
        return loaded

    yield export
    for name in [name for name in sys.modules if name.partition(".")[0] in names]:
        del sys.modules[name]
