"""Write a model of transformers or timm as a package that runs without torch."""

from __future__ import annotations

import argparse
import dataclasses
import importlib.util
import sys
from typing import TYPE_CHECKING

from fatwood._cli.common import Exit, emit, say, table

if TYPE_CHECKING:
    from fatwood.torch._pretrained import Exported

DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a repository on Hugging Face, as owner/name or hf://owner/name, or a folder")
    parser.add_argument("folder", help="the package to write; its name is what Python imports")
    parser.add_argument(
        "--task",
        help="such as feature-extraction or text-generation, or a class of transformers; by default the config's",
    )
    parser.add_argument("--revision", help="a branch, tag or commit of the repository")
    parser.add_argument("--dtype", choices=[*DTYPES.values(), *DTYPES], help="store the weights in this dtype")
    parser.add_argument("--quantize", type=int, choices=[8, 4], metavar="BITS", help="8 or 4; for the large matrices")
    parser.add_argument("--overwrite", action="store_true", help="replace the package's files if they exist")


def run(options: argparse.Namespace) -> Exit:
    if missing := [library for library in ("torch", "transformers") if importlib.util.find_spec(library) is None]:
        raise ModuleNotFoundError(f"export needs {' and '.join(missing)}: pip install 'fatwood[export]'")
    if sys.stderr.isatty():
        print("Loading, tracing and checking the model, which can take minutes.", file=sys.stderr)
    from fatwood.torch._pretrained import export_pretrained

    try:
        exported = export_pretrained(
            options.source,
            options.folder,
            task=options.task,
            revision=options.revision,
            dtype=DTYPES.get(options.dtype, options.dtype),
            quantize=options.quantize,
            overwrite=options.overwrite,
        )
    except FileExistsError as error:
        raise FileExistsError(error.errno, "File exists; pass --overwrite to replace it", error.filename) from None
    if options.json:
        methods = {each.name: {"arguments": each.arguments(), "results": each.results} for each in exported.methods}
        report = dataclasses.asdict(exported.report) | {"folder": str(exported.report.folder)}
        emit(report | {"files": exported.files, "methods": methods})
    else:
        _show(exported)
    return Exit.DONE


def _show(exported: Exported) -> None:
    for line in str(exported.report).splitlines():
        say(line)
    say(f"The folder also has {', '.join(exported.files)}.")
    say()
    package = exported.report.folder.name
    say(f"import {package}")
    say(f"model = {package}.load()")
    for method in exported.methods:
        arguments = method.arguments()
        passed = [f"{key}={key}" if key in ("token_type_ids", "cache") else key for key in arguments]
        callee = "model" if method.name == "forward" else f"model.{method.name}"
        results = f"  # has .{', .'.join(method.results)}" if method.results else ""
        say(f"{'encoded' if method.name == 'encode' else 'result'} = {callee}({', '.join(passed)}){results}")
        table(list(arguments.items()), indent="#   ")
