"""A pretrained model's tensors, each read in the dtype that the model wants and onto its device."""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

import torch

from fatwood import _native, _store
from fatwood._errors import InvalidValueError
from fatwood._state_dict import StateDict
from fatwood.cuda._pipeline import has_pipeline
from fatwood.torch import _copy
from fatwood.torch._from_pretrained.request import Request
from fatwood.torch._state import load_file

BATCH_BYTES = 256 << 20
"""The most that is read ahead of a request. It bounds the memory that unused tensors can take."""
HEAD_BYTES = 512 << 20
"""The most that is read while the library builds the model."""

# We cast as torch does between these. From float64, torch rounds twice.
_CAST = (torch.float32, torch.float16, torch.bfloat16)

Loaded: TypeAlias = "dict[str, _native.Tensor | torch.Tensor]"


class Weights:
    """The tensors of a checkpoint, for which any thread may ask. Each is given away, and not kept."""

    def __init__(self, request: Request, file: str) -> None:
        self.device, self._has_pipeline = request.device, has_pipeline(request.device.type)
        options = {
            "verify": False if request.verify is False else None,
            "zero_copy": False if request.options.get("disable_mmap") else None,
            # `torch.save` rewrites a file in place, as `save_pretrained` may do over the model's own folder.
            "protect": ".bin" in file,
        }
        self._reader = store = request.source.store(file).configured(options).reading_quantized()
        if store.layout() not in (None, "pytorch"):
            raise InvalidValueError(
                f'{request.source.name}/{file} has Burn\'s layout; convert it with layout="pytorch"'
            )
        if request.verify:
            store.verify()
        entries, absent = store.entries(), set(store.absent())
        # An index may list a tensor that its shard lacks, which the libraries take for a missing one.
        self.stored = {one.full_path: one for one, _, _ in entries if one.full_path not in absent}
        self.dtypes = {name: _copy.dtype_of(one) for name, one in self.stored.items()}
        ties = {one.full_path: entries[first][0].full_path for one, first, _ in entries if first is not None}
        self._leaders = ties | {leader: leader for leader in ties.values()}
        self._tied: dict[tuple[str, torch.dtype], torch.Tensor] = {}
        # Many published files are misaligned. Torch computes on them where they lie, as it does for the libraries.
        self._misaligned = {} if self._has_pipeline else dict(store.misaligned_bytes())

        self._lock = threading.Lock()
        self._usual_dtype: torch.dtype | None = None
        self._unread: dict[str, None] = {}  # What may yet be read ahead, with the next one last.
        self._head: Future[Loaded] | None = None
        self._batches: tuple[Loaded, Loaded] = {}, {}

    @contextlib.contextmanager
    def reading_ahead(
        self, dtype: torch.dtype, exceptions: Collection[str], likely: Mapping[str, bool]
    ) -> Iterator[None]:
        """Expects requests to be for `dtype`, unless a name contains one of `exceptions`. A wrong guess costs time.

        Another thread starts on the `likely` names, while the library spends its time in Python. The value of each says
        whether a forward pass reads all of that tensor, so that its pages are worth bringing in.
        """
        # One that cannot be read would fail its whole batch, though the model may have no use for it.
        readable = (name for name, one in self.stored.items() if one.dtype is not None)
        plain = (name for name in readable if self.dtypes[name] in _CAST and name not in self._leaders)
        usual = (name for name in plain if not any(part in name for part in exceptions))
        self._usual_dtype, self._unread = dtype, dict.fromkeys(usual)
        # On a GPU each allocation takes the GIL, for which that thread would mostly wait.
        head = [] if self.device.type == "meta" or self._has_pipeline else self._head_of(likely)
        self._unread = dict.fromkeys(sorted(self._unread, key=_natural_order, reverse=True))
        with ThreadPoolExecutor(1, "fatwood-read-ahead") as thread:
            if head:
                self._head = thread.submit(self._load_head, head, dtype, likely, thread)
            try:
                yield
            finally:
                self._head, self._batches, self._tied, self._misaligned = None, ({}, {}), {}, {}

    def _head_of(self, names: Iterable[str]) -> list[str]:
        head, size = [], 0
        for name in filter(self._unread.__contains__, names):
            if (size := size + self.stored[name].data_len) > HEAD_BYTES:
                break
            head.append(name)
            del self._unread[name]
        return head

    def _load_head(
        self, names: list[str], dtype: torch.dtype, is_read_whole: Mapping[str, bool], thread: ThreadPoolExecutor
    ) -> Loaded:
        try:
            loaded = self._load(names, dtype)
            thread.submit(_native.Store.page_in, [tensor for name, tensor in loaded.items() if is_read_whole[name]])
        except Exception:
            return {}  # The error comes again if the model needs that tensor.
        return loaded

    def read(self, names: Iterable[str], dtype: torch.dtype) -> dict[str, torch.Tensor]:
        """These tensors as `dtype`, in one pass."""
        loaded = {name: self._pop(name, dtype) for name in names}
        loaded |= self._load([name for name, tensor in loaded.items() if tensor is None], dtype)
        return {name: self._to_torch(name, tensor, dtype) for name, tensor in loaded.items()}

    def take(self, name: str, dtype: torch.dtype) -> torch.Tensor:
        """One tensor as `dtype`. Those that will probably be next are read with it."""
        with self._lock:
            if name in self._leaders:
                if (key := (self._leaders[name], dtype)) not in self._tied:
                    self._tied[key] = self.read([name], dtype)[name]
                return self._tied[key]
            if name in self._unread and dtype == self._usual_dtype:
                # Requests come slightly out of order, so what is left of the last batch is kept for one more.
                self._batches = {}, self._batches[0]
                self._batches[0].update(self._load(self._batch_from(name), dtype))
            tensor = self._pop(name, dtype)
        return self._to_torch(name, self._load([name], dtype)[name] if tensor is None else tensor, dtype)

    def _batch_from(self, first: str) -> list[str]:
        """The next names in the order in which transformers asks. A model may well lack the next top-level module."""
        while self._unread.popitem()[0] != first:
            pass
        batch, size = [first], self.stored[first].data_len
        while self._unread and top_level(name := next(reversed(self._unread))) == top_level(first):
            if (size := size + self.stored[name].data_len) > BATCH_BYTES:
                break
            batch.append(self._unread.popitem()[0])
        return batch

    def _pop(self, name: str, dtype: torch.dtype) -> _native.Tensor | torch.Tensor | None:
        for loaded in (self._head.result() if self._head else {}, *self._batches):
            if name in loaded:
                tensor = loaded.pop(name)
                return tensor if dtype == self._usual_dtype else None
        return None

    def _load(self, names: list[str], dtype: torch.dtype) -> Loaded:
        """The tensors, as `dtype` if we can cast them. Those on the host are still ours, and not yet checked."""
        if self.device.type == "meta" and all(self.stored[name].dtype is not None for name in names):
            return {name: torch.empty(self.stored[name].shape, dtype=dtype, device="meta") for name in names}
        as_stored = (name for name in names if self.dtypes[name] == dtype)
        loaded: Loaded = {name: self._misaligned[name] for name in as_stored if name in self._misaligned}
        if not (names := [name for name in names if name not in loaded]):
            return loaded
        options: dict[str, Any] = {"filter": _native.PathFilter().with_full_path(*names)}
        if dtype in _CAST and all(self.dtypes[name] in _CAST for name in names):
            options["dtype"] = dtype
        if self._has_pipeline:
            return dict(load_file(_store.Store(self._reader), device=str(self.device), **options))
        self._reader.configured(options).load_into(state := StateDict())
        return loaded | state

    def _to_torch(self, name: str, tensor: Any, dtype: torch.dtype) -> torch.Tensor:
        if name in self._misaligned and tensor is self._misaligned[name]:
            tensor = tensor.torch().view(dtype).view(self.stored[name].shape)
        elif isinstance(tensor, _native.Tensor):
            tensor._check()  # Torch will read it through a bare pointer.
            tensor = (tensor.dequantize() if tensor.is_quantized else tensor).torch()
        return tensor.to(self.device, dtype)

    def untie(self, model: torch.nn.Module) -> None:
        """Gives their own memory to the tensors that the file ties and the model does not."""
        seen = set()
        for tensor in (*model.parameters(), *model.buffers()) if self._leaders else ():
            if tensor.data_ptr() in seen and tensor.numel() and not tensor.is_meta:
                tensor.data = tensor.data.clone()
            seen.add(tensor.data_ptr())


def top_level(name: str) -> str:
    return name.partition(".")[0]


def _natural_order(name: str) -> list[tuple[int, int | str]]:
    return [(0, int(part)) if part.isdecimal() else (1, part) for part in re.findall(r"\d+|[^\d.]+", name)]
