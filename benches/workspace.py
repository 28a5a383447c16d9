"""The weights that the rows work on, and their files. Each is made on first use."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from huggingface_hub import hf_hub_download

import fatwood as fw
from benches import checks, disk, libraries
from benches.checks import Arrays
from benches.harness import OURS, Variant

SUFFIXES = {OURS: ".bpk", "safetensors": ".safetensors", "ztensor": ".zt", "torch": ".pt"}
SMALL_COUNT = 50_000

Loader = tuple[str, str, Callable[[Path], Any]]
"""A library, a label, and a function that reads that library's file."""


@dataclass
class Dataset:
    """Named float32 tensors, with a file of them in each library's own format."""

    stem: Path
    arrays: Arrays
    ztensor_align: int | None = None

    @cached_property
    def torch_tensors(self) -> libraries.Tensors:
        return {name: torch.from_numpy(array) for name, array in self.arrays.items()}

    @cached_property
    def fatwood_tensors(self) -> dict[str, fw.Tensor]:
        return {name: fw.from_numpy(array) for name, array in self.arrays.items()}

    @cached_property
    def files(self) -> dict[str, Path]:
        files = {library: self.stem.with_suffix(suffix) for library, suffix in SUFFIXES.items()}
        fw.save(self.arrays, files[OURS])
        safetensors.numpy.save_file(self.arrays, files["safetensors"])
        libraries.ztensor_save(self.arrays, files["ztensor"], align=self.ztensor_align)
        libraries.torch_save(self.torch_tensors, files["torch"])
        os.sync()
        return files

    def in_format_of(self, library: str) -> "Dataset":
        """The same tensors, for which all that can read the file that `library` wrote."""
        shared = replace(self)
        shared.files = dict.fromkeys((OURS, "ztensor", library), self.files[library])
        return shared

    def variants(self, loaders: Iterable[Loader], **demands: Any) -> list[Variant]:
        """`loading` for each library that has a file here."""
        return [self.loading(loader, **demands) for loader in loaders if loader[0] in self.files]

    def warm_files(self) -> None:
        for path in set(self.files.values()):
            disk.warm(path)

    def loading(self, loader: Loader, *, expected: Arrays | None = None, mapped: bool | None = None) -> Variant:
        """A variant that loads its file. It must give `expected` (all, by default), and map or copy if told which."""
        library, label, load = loader
        path = self.files[library]

        def check(found: Any) -> None:
            checks.same_bits(found, self.arrays if expected is None else expected)
            if mapped is not None:
                checks.residence(found, path, mapped=mapped)

        return Variant(library, label, lambda: load(path), check)


@dataclass
class Workspace:
    """The datasets of one run, with their files in `folder`."""

    folder: Path

    @cached_property
    def gpt2(self) -> Dataset:
        source = hf_hub_download("openai-community/gpt2", "model.safetensors")
        return Dataset(self.folder / "gpt2", safetensors.numpy.load_file(source))

    @cached_property
    def small(self) -> Dataset:
        random = np.random.default_rng(0)
        arrays = {
            f"layers.{index // 100}.experts.{index % 100}.weight": random.standard_normal((16, 16), np.float32)
            for index in range(SMALL_COUNT)
        }
        # ztensor's default pads each of these 1 KiB tensors to 64 KiB.
        return Dataset(self.folder / "small", arrays, ztensor_align=libraries.ZTENSOR_MIN_ALIGN)
