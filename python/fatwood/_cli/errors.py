"""Errors as the command line reports them: in its own flags, and as JSON."""

from __future__ import annotations

import argparse
import json
from typing import Any

from fatwood._errors import Remedy

# By the remedy's name: the flag that a command must have, as argparse stores it, and the advice.
WITH_FLAG = {
    "overwrite": ("overwrite", "pass --overwrite to replace it"),
    "exclude_tensor": ("exclude", "--exclude can leave this tensor out"),
    "specify_layout": ("from_layout", "pass --from-layout burn, or --from-layout pytorch if it was saved for PyTorch"),
    "specify_kinds": ("kinds", "give patterns with --linear, --embedding, --norm or --kind"),
    "raise_shard_size": ("max_shard_size", "raise --max-shard-size"),
    "omit_shard_size": ("max_shard_size", "leave out --max-shard-size"),
    "cast_all": ("dtype", "--dtype casts all tensors"),
    "dequantize": ("dtype", "dequantize it first, in a conversion of its own with --dtype"),
    "dequantize_or_use_burnpack": ("dtype", "save to a .bpk file, or dequantize it with --dtype"),
}
WITHOUT_FLAG = {
    "fetch_again": "get the file again",
    "reopen": "run the command again",
    "give_extension": "name the second in full, or rename the first",
    "specify_blocks": "dequantize it in Python, where you can say which",
    "specify_packing": "dequantize it in Python, where you can say how",
}


def advise(remedy: Remedy, options: argparse.Namespace) -> str | None:
    """The remedy in the flags of the command that `options` belongs to, or None if that command cannot follow it."""
    if remedy.name == "dequantize_or_use_burnpack" and getattr(options, "quantize", None):
        return "save to a .bpk file, or leave out --quantize"
    if remedy.name in WITH_FLAG:
        flag, advice = WITH_FLAG[remedy.name]
        return advice if flag in options else None
    if remedy.name == "choose_key":
        given, candidates = (json.dumps(remedy.arguments[name], ensure_ascii=False) for name in ("given", "candidates"))
        if not getattr(options, "is_opening_second", False):
            return f"instead of --key {given}, choose among {candidates}"
        if options.second_key is None:
            return f"give the second file a --second-key of its own: '' for all of it, or one among {candidates}"
        return f"instead of --second-key {given}, choose among {candidates}"
    if remedy.name == "change_option":
        option = str(remedy.arguments["option"])
        if getattr(options, "is_opening_second", False) and f"second_{option}" in options:
            return f"give the second a --second-{option} of its own"
        return f"change --{option}" if option in options else None
    if remedy.name == "advice":
        return str(remedy)
    return WITHOUT_FLAG.get(remedy.name)


def explain(error: BaseException, options: argparse.Namespace) -> str:
    """The error's message, with flags in place of Python's keywords.

    Only the parts that the library put around the message are replaced, since the rest may have come from a file.
    """
    message = str(error)
    if isinstance(error, OSError) and error.filename and error.strerror:
        message = f"{error.filename}: {error.strerror}"
    if keyword := getattr(error, "_option", None):
        flag = f"--{keyword.replace('_', '-')}: " if keyword in options else ""
        message = flag + message.removeprefix(f"{keyword}=: ")
    if remedy := getattr(error, "remedy", None):
        advice = advise(remedy, options)
        message = message.removesuffix(f"; {remedy}") + (f"; {advice}" if advice else "")
    return message


def as_json(error: BaseException, options: argparse.Namespace) -> dict[str, Any]:
    file = error.filename if isinstance(error, OSError) else getattr(error, "file", None)
    remedy = getattr(error, "remedy", None)
    return {
        "error": explain(error, options),
        "type": type(error).__name__,
        "file": None if file is None else str(file),
        "tensor": getattr(error, "tensor", None),
        "expected": getattr(error, "expected", None),
        "found": getattr(error, "found", None),
        "remedy": remedy and remedy.name,
    }
