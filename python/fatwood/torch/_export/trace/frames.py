"""Reads the stack of the running model, for the places and the names in its code."""

from __future__ import annotations

import contextlib
import dis
import functools
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType

import torch

import fatwood

_OURS = os.path.dirname(fatwood.__file__) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_TORCH_LAYERS = os.path.join(_TORCH, "nn", "modules", "")
_PLUMBING = (_OURS, *(_TORCH_LAYERS + file for file in ("module.py", "container.py")), "<frozen")
_PLUMBING += (contextlib.__file__,)


def model_frames(until: FrameType | None, start: FrameType | None = None) -> Iterator[FrameType]:
    """The frames of the model's code, innermost first, that were entered after `until`. Torch's layers count."""
    frame: FrameType | None = start or sys._getframe()
    while frame is not None and frame is not until:
        file = frame.f_code.co_filename
        if not file.startswith(_PLUMBING) and (not file.startswith(_TORCH) or file.startswith(_TORCH_LAYERS)):
            yield frame
        frame = frame.f_back


def short_place(until: FrameType | None) -> str:
    """The running line, with no folder: exported source must not hold the paths of the machine that wrote it."""
    frame = next(model_frames(until), None)
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else "torch"


def users_place(until: FrameType | None, start: FrameType | None = None) -> str:
    """The innermost running line that is not torch's own, if there is one."""
    frames = list(model_frames(until, start))
    frame = next(iter([frame for frame in frames if not frame.f_code.co_filename.startswith(_TORCH)] or frames), None)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "torch"


def is_unpacked(until: FrameType | None) -> bool:
    """Whether the running call is followed by `a, b = ...`, which checks by itself how many items it gets."""
    frame = next(model_frames(until), None)
    if frame is None:
        return False
    following = (opname for offset, opname in _instructions(frame.f_code) if offset > frame.f_lasti)
    return next(following, None) == "UNPACK_SEQUENCE"


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[tuple[int, str]]:
    return [(instruction.offset, instruction.opname) for instruction in dis.get_instructions(code)]
