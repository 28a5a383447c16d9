"""A pretrained model's tensors: which file has them, and reading each in the dtype that the model wants."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from fatwood import _native, _store
from fatwood._errors import InvalidValueError
from fatwood._state_dict import StateDict
from fatwood.torch import _copy
from fatwood.torch._allocator import Allocator
from fatwood.torch._from_pretrained.request import Request

BATCH_BYTES = 256 << 20
"""How much is sent to a GPU ahead of the library's requests. It bounds what unused tensors can cost there."""

# We cast as torch does between these. From float64, torch rounds twice.
_CAST = (torch.float32, torch.float16, torch.bfloat16)


def has_pipeline(device: torch.device) -> bool:
    """Whether we can upload to `device`. Torch moves tensors to any other."""
    return bool(device.type == "cuda" and torch.version.hip is None)


def file_names(stem: str, extension: str, variant: str | None) -> tuple[str, str, str]:
    """What the libraries call a single file, an index of shards, and an index in the older spelling."""
    suffix = f".{variant}" if variant else ""
    return (
        f"{stem}{suffix}.{extension}",
        f"{stem}.{extension}.index{suffix}.json",
        f"{stem}.{extension}{suffix}.index.json",
    )


def choose_file(request: Request, safetensors: Sequence[str], pickles: Sequence[str]) -> str | None:
    """The first of the library's names that the source has and the options allow, or else a Burnpack file."""
    source, wanted = request.source, request.options.get("use_safetensors")
    suffix = f".{request.variant}" if request.variant else ""
    ours = [f"{stem}{suffix}.bpk{end}" for stem in ("model", "diffusion_pytorch_model") for end in ("", ".index.json")]
    theirs = [*(safetensors if wanted is not False else ()), *(pickles if not wanted else ())]
    file, burnpack = (next(filter(source.has, names), None) for names in (theirs, ours))
    if file and burnpack:
        _store.warn_caller(f"{source.name} has both {file} and {burnpack}; as in the library, the first is loaded")
    if not (file or burnpack) and request.variant:
        source.store("").configured({"variant": request.variant}).count()  # Its error lists the other variants.
    return file or burnpack


class Weights:
    """The tensors of a checkpoint. Nothing is read until it is asked for, and any thread may ask."""

    def __init__(self, request: Request, file: str) -> None:
        self.device, self.checks = request.device, request.verify is not False
        self.is_batched = has_pipeline(self.device)
        options = {
            "verify": request.verify,
            "zero_copy": False if request.options.get("disable_mmap") else None,
            # `torch.save` rewrites a file in place, as `save_pretrained` may do over the model's own folder.
            "protect": ".bin" in file,
        }
        self.store = request.source.store(file).configured(options).reading_quantized()
        if self.store.layout() not in (None, "pytorch"):
            raise InvalidValueError(
                f'{request.source.name}/{file} has Burn\'s layout; convert it with layout="pytorch"'
            )
        entries = self.store.entries()
        # An index may list a tensor that its shard lacks, which the libraries take for a missing one.
        self.stored = {one.full_path: one for one, _, _ in entries if one.dtype is not None or one.data_len}
        ties = {one.full_path: entries[first][0].full_path for one, first, _ in entries if first is not None}
        self._leaders = ties | {leader: leader for leader in ties.values()}
        self._tied: dict[tuple[str, torch.dtype], torch.Tensor] = {}
        self._ahead: dict[str, torch.Tensor] = {}
        self._last_batch: list[str] = []
        # What may yet be read ahead, with the next one last.
        plain = (name for name in self.stored if name not in self._leaders and self.dtype(name) in _CAST)
        self._unread = dict.fromkeys(sorted(plain, key=_natural_order, reverse=True) if self.is_batched else ())
        self._lock = threading.RLock()

    def dtype(self, name: str) -> torch.dtype:
        return _copy.dtype_of(self.stored[name])

    def read(self, names: Iterable[str], dtype: torch.dtype) -> dict[str, torch.Tensor]:
        """These tensors as `dtype` on the device, in one pass."""
        names = list(names)
        if self.device.type == "meta" or not names:
            return {name: torch.empty(self.stored[name].shape, dtype=dtype, device="meta") for name in names}
        options: dict[str, Any] = {"filter": _native.PathFilter().with_full_path(*names)}
        if dtype in _CAST and all(self.dtype(name) in _CAST for name in names):
            options["dtype"] = dtype
        if self.is_batched:
            options["device"] = str(self.device)
        store, state, allocator = self.store.configured(options), StateDict(), Allocator()

        def load() -> dict[str, torch.Tensor]:
            store.load_into(state)
            return {name: allocator.to_torch(self._checked(state[name]).dequantize()) for name in names}

        return {name: tensor.to(self.device, dtype) for name, tensor in allocator.run(load).items()}

    def take(self, name: str, dtype: torch.dtype, usual_dtype: torch.dtype) -> torch.Tensor:
        """One tensor as `dtype`. A GPU also gets those that will probably be next, as `usual_dtype`."""
        if name in self._leaders:
            with self._lock:
                key = self._leaders[name], dtype
                if key not in self._tied:
                    self._tied[key] = self._read_one(name, dtype)
                return self._tied[key]
        if not self.is_batched or dtype != usual_dtype:
            return self._read_one(name, dtype)
        with self._lock:
            if name in self._unread:
                self._read_batch(name, dtype)
            tensor = self._ahead.pop(name, None)
        return self._read_one(name, dtype) if tensor is None else tensor

    def _read_batch(self, first: str, dtype: torch.dtype) -> None:
        """Reads on from `first`, in the order in which transformers asks."""
        # Requests come slightly out of order, so what is left of the last batch is kept for one more.
        self._ahead = {name: self._ahead[name] for name in self._last_batch if name in self._ahead}
        while self._unread.popitem()[0] != first:
            pass
        batch, size = [first], self.stored[first].data_len
        while self._unread and (size := size + self.stored[next(reversed(self._unread))].data_len) <= BATCH_BYTES:
            batch.append(self._unread.popitem()[0])
        self._ahead |= self.read(batch, dtype)
        self._last_batch = batch

    def _read_one(self, name: str, dtype: torch.dtype) -> torch.Tensor:
        if self.is_batched or self.device.type == "meta":
            return self.read([name], dtype)[name]
        snapshot = self.stored[name]
        tensor = (snapshot.to(dtype) if dtype in _CAST and self.dtype(name) in _CAST else snapshot).to_tensor()
        return self._checked(tensor).torch().to(self.device, dtype)

    def _checked(self, tensor: _native.Tensor) -> _native.Tensor:
        if self.checks:
            tensor._check()  # Torch will read it through a bare pointer.
        return tensor

    def finish(self, model: torch.nn.Module) -> None:
        """Frees what was not taken, and parts the tensors that the file ties and the model does not."""
        self._ahead.clear()
        self._tied.clear()
        seen = set()
        for tensor in (*model.parameters(), *model.buffers()) if self._leaders else ():
            if tensor.data_ptr() in seen and tensor.numel() and not tensor.is_meta:
                tensor.data = tensor.data.clone()
            seen.add(tensor.data_ptr())


def _natural_order(name: str) -> list[tuple[int, int | str]]:
    return [(0, int(part)) if part.isdecimal() else (1, part) for part in re.findall(r"\d+|[^\d.]+", name)]
