"""Exports a model of transformers or timm, from the Hub or a folder. This is the work of `fatwood export`.

`source` finds its files, `loading` makes the torch model, `calls` works out example calls from its kind, and `assets`
gathers the files that turn raw inputs into its arguments.
"""

from __future__ import annotations

import errno
import os
from typing import Literal, NamedTuple

from fatwood._errors import ExportError
from fatwood._store import warn_caller
from fatwood.torch._export import export
from fatwood.torch._export.package.folder import check_target, local_folder
from fatwood.torch._export.package.report import ExportReport
from fatwood.torch._from_pretrained.source import Source
from fatwood.torch._pretrained import assets, calls, loading


class Exported(NamedTuple):
    report: ExportReport
    files: list[str]
    """The tokenizer and the configs that were put in the package."""
    methods: list[calls.Method]


@loading.quietly()
def export_pretrained(
    name: str,
    folder: str | os.PathLike[str],
    *,
    task: str | None = None,
    revision: str | None = None,
    dtype: str | None = None,
    quantize: Literal[4, 8] | None = None,
    overwrite: bool = False,
) -> Exported:
    """Writes the model `name` as the package `folder`, with its tokenizer and configs. Runs no code of the model's."""
    target = local_folder(folder)
    check_target(target, overwrite)
    source = Source(name, revision)
    model = loading.load(source, task)
    files = assets.gather(source, model)
    for path in (target / file for file in files):
        if not overwrite and path.exists():
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))

    def attempt(methods: list[calls.Method]) -> Exported:
        examples = {method.name: method.examples for method in methods}
        report = export(model, examples, target, dtype=dtype, quantize=quantize, overwrite=overwrite)
        for file, contents in files.items():
            (target / file).write_bytes(contents)
        return Exported(report, list(files), methods)

    methods = calls.methods_of(model, source)
    try:
        return attempt(methods)
    except ExportError as error:
        if not any(method.has_variable_images for method in methods):
            raise
        reason = str(error).partition("\n")[0]
    exported = attempt(calls.methods_of(model, source, may_resize=False))
    warn_caller(f"the package takes images of one size, since the export of several failed: {reason}")
    return exported
