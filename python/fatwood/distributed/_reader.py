"""The reader. It shows the planner each tensor as one chunk, and reads just the slice that a rank asks for."""

from __future__ import annotations

import dataclasses
import io
import json
import os
from typing import TYPE_CHECKING, Any, Unpack

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, TensorProperties
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem

from fatwood import _native, _store
from fatwood._errors import FormatError, InvalidValueError
from fatwood.distributed import _values
from fatwood.distributed._writer import CHECKPOINT
from fatwood.torch._copy import can_fill, dtype_of

if TYPE_CHECKING:
    from fatwood._typing import ReadOptions


class StorageReader(dcp.StorageReader):
    """Reads any checkpoint that `fatwood.open` does, with its options, on any number of ranks."""

    def __init__(self, path: str | os.PathLike[str], **options: Unpack[ReadOptions]) -> None:
        self._options, self.checkpoint_id = options, path
        self._failure: Exception | None = None
        self._open(path)

    def _open(self, path: str | os.PathLike[str]) -> None:
        # Prefer the ranks' own index, since the folder may hold other checkpoints too.
        if os.path.exists(own := os.path.join(path, f"{CHECKPOINT}.index.json")):
            path = own.removesuffix(".index.json")
        store = _store.open(path, **self._options)
        if store.layout != "pytorch":
            raise InvalidValueError(f"{path}: the checkpoint is not in PyTorch's layout; convert it first")
        self._files = store.files
        self._snapshots = {snapshot.full_path: snapshot for snapshot, _, _ in store._native.entries()}
        try:
            objects = json.loads(store.metadata.get(_values.KEY, '{"values": {}, "paths": null}'))
            self._values = {
                **store.scalars,
                **{name: _values.decode(value) for name, value in objects["values"].items()},
            }
            self._paths = _values.decode(objects["paths"])
        except (KeyError, TypeError, AttributeError, RecursionError, json.JSONDecodeError) as error:
            raise FormatError(f"{path}: its {_values.KEY!r} is not valid: {error!r}") from None

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        self.checkpoint_id = checkpoint_id or self.checkpoint_id

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return os.path.exists(checkpoint_id)

    def read_metadata(self, *args: Any, **kwargs: Any) -> dcp.Metadata:
        """Reopens the checkpoint. Torch swallows errors from this method, so `set_up_storage_reader` raises them."""
        self._failure = None
        try:
            self._open(self.checkpoint_id)
        except Exception as error:
            self._failure = error
        items: dict[str, Any] = {name: dcp.BytesStorageMetadata() for name in self._values}
        for name, snapshot in self._snapshots.items():
            size, dtype = torch.Size(snapshot.shape), dtype_of(snapshot)
            whole = ChunkStorageMetadata(offsets=torch.Size([0] * len(size)), sizes=size)
            items[name] = dcp.TensorStorageMetadata(TensorProperties(dtype=dtype), size, [whole])
        return dcp.Metadata(items, planner_data=self._paths)

    def set_up_storage_reader(self, metadata: dcp.Metadata, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if self._failure:
            raise self._failure

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return dataclasses.replace(plan, storage_data=[os.path.basename(file) for file in self._files])

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        if any(plan.storage_data != plans[0].storage_data for plan in plans):
            raise FormatError(f"{self.checkpoint_id}: the ranks see different checkpoints; was it replaced just now?")
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> torch.futures.Future[None]:
        waiting: list[tuple[ReadItem, torch.Tensor]] = []
        for item in plan.items:
            if item.type == LoadItemType.BYTE_IO:
                # The planner only accepts a pickle. This one is made here, so nothing from the file is unpickled.
                pickled = io.BytesIO()
                torch.save(self._values[item.storage_index.fqn], pickled)
                pickled.seek(0)
                planner.load_bytes(item, pickled)
                continue
            waiting.append((item, planner.resolve_tensor(item).detach()))
            # A custom planner may reuse one buffer for every item, so fill each at once.
            if type(planner) is not dcp.DefaultLoadPlanner:
                self._fill(waiting, planner)
        self._fill(waiting, planner)
        done: torch.futures.Future[None] = torch.futures.Future()
        done.set_result(None)
        return done

    def _fill(self, waiting: list[tuple[ReadItem, torch.Tensor]], planner: LoadPlanner) -> None:
        parts, staged = [], []
        for item, target in waiting:
            if target.device.type in ("cpu", "cuda"):
                _native.require_memory(item.dest_index.fqn, target)
            if not can_fill(target):
                staged.append((target, target := torch.empty_like(target, device="cpu")))
            parts.append((self._snapshots[item.storage_index.fqn], list(item.storage_offsets), target))
        _native.fill(parts)
        for target, values in staged:
            target.copy_(values)
        for item, target in waiting:
            planner.commit_tensor(item, target)
        waiting.clear()
