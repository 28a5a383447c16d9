"""Checkpoints for Lightning, as `lightning` or as `pytorch_lightning`."""

from __future__ import annotations

import inspect
import io
import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from fatwood._errors import InvalidTypeError
from fatwood.torch._checkpoint import load, save

if TYPE_CHECKING:
    from fatwood._typing import Path
    from fatwood.torch._values import MapLocation

__all__ = ["CheckpointIO", "load_from_checkpoint"]

T = TypeVar("T")

# Each of the two distributions has its own copy of the classes, and its trainer recognizes only that.
_PACKAGES = [name for name in ("lightning.fabric", "lightning_fabric") if find_spec(name.partition(".")[0])]
if not _PACKAGES:
    raise ModuleNotFoundError("fatwood.torch.lightning needs Lightning: pip install lightning", name="lightning")
_Base: Any = import_module(f"{_PACKAGES[0]}.plugins.io").TorchCheckpointIO


def _remote_file_system(path: Path) -> Any:
    """The file system that Lightning has for a URL, with the credentials that it would use. None for a local path."""
    name = os.fsdecode(path)
    return import_module(f"{_PACKAGES[0]}.utilities.cloud_io").get_filesystem(name) if "://" in name else None


def _load(path: Path, map_location: MapLocation) -> Any:
    remote = _remote_file_system(path)
    return load(path if remote is None else remote.cat_file(os.fsdecode(path)), map_location)


class CheckpointIO(_Base):  # type: ignore[misc]
    """The plugin for `Trainer(plugins=[CheckpointIO()])`. It also resumes from the checkpoints that you have."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Path, storage_options: object = None) -> None:
        """Saves as `fatwood.torch.save` does."""
        if storage_options is not None:
            raise InvalidTypeError("this CheckpointIO takes no storage_options")
        name, remote = os.fsdecode(path), _remote_file_system(path)
        if remote is None:
            os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
            return save(checkpoint, name)
        save(checkpoint, buffer := io.BytesIO())
        remote.makedirs(os.path.dirname(name), exist_ok=True)
        with remote.transaction, remote.open(name, "wb") as file:
            file.write(buffer.getbuffer())

    def load_checkpoint(
        self, path: Path, map_location: MapLocation = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        """Loads as `fatwood.torch.load` does, but by default onto the CPU, as Lightning's own plugin does."""
        checkpoint: dict[str, Any] = _load(path, "cpu" if map_location is None else map_location)
        return checkpoint


for _package in _PACKAGES[1:]:
    import_module(f"{_package}.plugins.io").CheckpointIO.register(CheckpointIO)


def load_from_checkpoint(cls: type[T], checkpoint_path: Path, map_location: MapLocation = None, **arguments: Any) -> T:
    """`cls.load_from_checkpoint`, which calls `torch.load` itself and so never asks a plugin."""
    # A pickle is the only public way in. This one has just the plain values that were loaded.
    torch.save(_load(checkpoint_path, "cpu"), buffer := io.BytesIO())
    buffer.seek(0)
    restore = cls.load_from_checkpoint  # type: ignore[attr-defined]
    if "weights_only" in inspect.signature(restore).parameters:
        arguments["weights_only"] = False
    restored: T = restore(buffer, map_location=map_location, **arguments)
    return restored
