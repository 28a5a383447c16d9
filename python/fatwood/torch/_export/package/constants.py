"""Writes the tensors that are no part of a model's state into the package's source.

In torch, `__init__` makes them, and no checkpoint has them. So they cannot be in the weights, which a user may replace.
"""

from __future__ import annotations

import base64
import zlib
from pathlib import Path
from typing import Any

import fatwood as fw

FILE = "_constants.py"

_SOURCE = '''"""The values of the non-persistent buffers, which no checkpoint holds."""

import binascii
import zlib

import fatwood as fw


def load_constants(model: fw.nn.Module, **options) -> None:
    """Fills those buffers. It takes the options of `fatwood.load`."""
    tensors = fw.load(zlib.decompress(binascii.a2b_base64(_BURNPACK)), **options)
    for path, tensor in tensors.items():
        model.get_buffer(path).set_data(tensor.clone())


_BURNPACK = b"""
{}"""
'''


def write(folder: Path, constants: dict[str, Any]) -> None:
    """Writes the file, if there are any. A tensor with several paths is one buffer, which is filled once."""
    if constants:
        paths = {id(tensor): path for path, tensor in constants.items()}
        scratch = folder / "constants.bpk"
        fw.save({path: constants[path] for path in paths.values()}, scratch, durable=False)
        text = base64.encodebytes(zlib.compress(scratch.read_bytes())).decode()
        scratch.unlink()
        (folder / FILE).write_text(_SOURCE.format(text), "utf-8", newline="\n")
