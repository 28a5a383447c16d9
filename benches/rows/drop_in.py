"""Each call of `fatwood.safetensors` beside the official one. Both run the same code, on files that they saved.

So fatwood's rows include making and checking checksums. Neither package waits for the disk.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benches import checks, disk
from benches.checks import Arrays
from benches.harness import OURS, Row, Variant
from benches.workspace import SMALL_COUNT, Dataset, Workspace

PACKAGES = {OURS: "fatwood.safetensors", "safetensors": "safetensors"}
DATASETS = {"gpt2": "GPT-2", "small": f"{SMALL_COUNT:,} small tensors"}


@dataclass(frozen=True)
class Side:
    """One package, with one framework and one dataset."""

    library: str
    framework: str
    data: Dataset

    @property
    def module(self) -> Any:
        return import_module(f"{PACKAGES[self.library]}.{self.framework}")

    @property
    def tensors(self) -> dict[str, Any]:
        return self.data.torch_tensors if self.framework == "torch" else self.data.arrays

    def file(self) -> Path:
        path = self.data.stem.with_suffix(f".drop-in-{self.library}.safetensors")
        if not path.exists():
            self.module.save_file(self.tensors, path)
            os.sync()
        disk.warm(path)
        return path

    def model(self, *, is_filled: bool) -> Any:
        """A tree of modules that has each tensor under its own name."""
        import torch

        model = torch.nn.Module()
        for name, tensor in self.tensors.items():
            *parents, leaf = name.split(".")
            module = model
            for parent in parents:
                if parent not in module._modules:
                    module.add_module(parent, torch.nn.Module())
                module = module._modules[parent]
            module.register_buffer(leaf, tensor if is_filled else torch.ones_like(tensor))
        return model

    def reading(self, run: Callable[[], Any], expected: Arrays | None = None) -> Variant:
        expected = self.data.arrays if expected is None else expected

        def check(found: dict[str, Any]) -> None:
            # Torch's slices are views with gaps, in both packages.
            checks.same_bits(
                {name: np.asarray(checks.as_array(one), order="C") for name, one in found.items()}, expected
            )

        return Variant(self.library, self.framework, run, check)

    def saving(self, save: Callable[[Path], object]) -> Variant:
        path = self.data.stem.with_name("saved.safetensors")

        def check(_: None) -> None:
            checks.same_bits(import_module("safetensors.numpy").load_file(path), self.data.arrays)

        return Variant(self.library, self.framework, lambda: save(path), check, before=os.sync, after=path.unlink)


def save_file(side: Side) -> Variant:
    return side.saving(partial(side.module.save_file, side.tensors))


def save_model(side: Side) -> Variant:
    return side.saving(partial(side.module.save_model, side.model(is_filled=True)))


def save(side: Side) -> Variant:
    def check(data: bytes) -> None:
        checks.same_bits(import_module("safetensors.numpy").load(data), side.data.arrays)

    return Variant(side.library, side.framework, partial(side.module.save, side.tensors), check)


def load_file(side: Side, backend: str = "mmap") -> Variant:
    return side.reading(partial(side.module.load_file, side.file(), backend=backend))


def load(side: Side) -> Variant:
    return side.reading(partial(side.module.load, side.file().read_bytes()))


def deserialize(side: Side) -> Variant:
    def check(items: list[tuple[str, dict[str, Any]]]) -> None:
        found = {name: np.frombuffer(item["data"], np.float32).reshape(item["shape"]) for name, item in items}
        checks.same_bits(found, side.data.arrays)

    return Variant(side.library, "bytes", partial(side.module.deserialize, side.file().read_bytes()), check)


def load_model(side: Side) -> Variant:
    model, path = side.model(is_filled=False), side.file()
    run = partial(side.module.load_model, model, path)
    return Variant(side.library, "torch", run, lambda _: checks.same_bits(model.state_dict(), side.data.arrays))


def _opened(side: Side, read: Callable[[Any], Any], expected: Arrays | None = None) -> Variant:
    safe_open, path = side.module.safe_open, side.file()

    def run() -> Any:
        with safe_open(path, side.framework) as file:
            return read(file)

    return side.reading(run, expected)


def get_one(side: Side) -> Variant:
    name = min(side.data.arrays, key=lambda name: side.data.arrays[name].size)
    return _opened(side, lambda file: {name: file.get_tensor(name)}, {name: side.data.arrays[name]})


def get_tensor(side: Side) -> Variant:
    return _opened(side, lambda file: {name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118


def get_slice(side: Side, dim: int) -> Variant:
    """The first half of each tensor along `dim`, as one of two ranks would take it."""
    halves = {name: slice(array.shape[dim] // 2 or 1) for name, array in side.data.arrays.items()}
    keys = {name: (..., half) if dim else half for name, half in halves.items()}
    expected = {name: side.data.arrays[name][key] for name, key in keys.items()}
    return _opened(side, lambda file: {name: file.get_slice(name)[key] for name, key in keys.items()}, expected)


BOTH = ("numpy", "torch")
# By name: the title, the frameworks, and the variant for a side.
CALLS: dict[str, tuple[str, tuple[str, ...], Callable[[Side], Variant]]] = {
    "save-file": ("save_file", BOTH, save_file),
    "save-model": ("save_model", ("torch",), save_model),
    "save": ("save to bytes", BOTH, save),
    "load-file": ("load_file", BOTH, load_file),
    "pread": ("load_file with pread", BOTH, partial(load_file, backend="pread")),
    "load-model": ("load_model", ("torch",), load_model),
    "load": ("load from bytes", BOTH, load),
    "deserialize": ("deserialize", ("numpy",), deserialize),
    "get-one": ("safe_open and one get_tensor", BOTH, get_one),
    "get-tensor": ("get_tensor for each key", BOTH, get_tensor),
    "rows": ("get_slice, half of the rows", BOTH, partial(get_slice, dim=0)),
    "columns": ("get_slice, half of the columns", BOTH, partial(get_slice, dim=-1)),
}


def _row(call: str, framework: str, dataset: str, workspace: Workspace) -> Row:
    (title, _, variant), data = CALLS[call], getattr(workspace, dataset)
    sides = [Side(library, framework, data) for library in PACKAGES if library in data.readers]
    return Row(f"{DATASETS[dataset]}, {framework}: {title}", [variant(side) for side in sides])


ROWS = {
    f"{dataset}-{framework}-{call}": partial(_row, call, framework, dataset)
    for dataset in DATASETS
    for call, (_, frameworks, _) in CALLS.items()
    for framework in frameworks
}
