"""Exports a torch model as a package of Python source and weights, which runs without torch.

`calls` reads the examples and derives calls at other sizes. `trace` records each as fatwood's operations, with a guard
for whatever the model's code decided by a size or a value. `source` merges the traces into classes, and `package`
writes them and compares their results with torch's.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch

import fatwood as fw
from fatwood._errors import ExportError, InvalidTypeError, InvalidValueError
from fatwood._store import warn_caller
from fatwood.torch._export import fusing
from fatwood.torch._export.calls.examples import methods_of
from fatwood.torch._export.calls.survey import Case, Survey
from fatwood.torch._export.package import checking, constants, runtime, shrinking
from fatwood.torch._export.package.folder import check_target, local_folder, staged
from fatwood.torch._export.package.report import ExportReport
from fatwood.torch._export.source import files, program
from fatwood.torch._export.source.classes import Classes
from fatwood.torch._export.source.methods import Methods
from fatwood.torch._export.state import borrowed
from fatwood.torch._export.trace.tracer import Tracer
from fatwood.torch._export.tree import Tree

Calls = Sequence[tuple[Any, ...] | Mapping[str, Any]]

_LARGE_CHANGE = 0.25


def export(
    model: torch.nn.Module,
    examples: Calls | Mapping[str, Calls],
    folder: str | os.PathLike[str],
    *,
    dtype: Any = None,
    quantize: Literal[4, 8] | None = None,
    dynamic_shapes: Any = None,
    overwrite: bool = False,
) -> ExportReport:
    """Writes `folder` as a package whose `load()` gives the model without torch, and checks it against torch.

    `examples` is a list of calls, each a tuple of arguments or a dict of keywords, or a mapping from the names of
    methods to such lists. A dimension is variable if it differs between calls, or if `dynamic_shapes` names it as
    `torch.export` would. `dtype` and `quantize` shrink the weights, and the report says what that did to the results.
    An `ExportError` means that nothing was written. The model is left as it was.
    """
    target = local_folder(folder)
    dtype = shrinking.checked_options(dtype, quantize)
    model = _checked_model(model)
    check_target(target, overwrite)
    with borrowed(model) as state:
        methods = methods_of(model, examples)
        tree = Tree(model)
        survey = Survey(Tracer(tree), state, methods, _by_method(dynamic_shapes, [method.name for method in methods]))
        cases, roots, liveness = program.analyse(survey, survey.cases())
        survey.require_coverage(cases)
        liveness = fusing.fuse(tree, survey.tracer.layers, list(roots.values()), liveness)
        survey.tracer.warn_of_backwards()

        shrunk = shrinking.Shrinking(tree, survey.tracer.layers, liveness.bodies.values(), dtype, quantize)
        liveness.bodies = {variant: shrunk.adjust(body) for variant, body in liveness.bodies.items()}
        writer = Methods(tree, liveness)
        exported = [
            writer.exported(shapes.method.name, roots[shapes.method.name], program.parameters_of(shapes))
            for shapes in survey.shapes
        ]
        classes = Classes(tree, survey.tracer.layers, writer, exported)
        tensors = dict(classes.state(model))
        weights = {path: tensor for path, tensor in tensors.items() if id(tensor) not in tree.optional}

        with staged(target, overwrite) as stage:
            (stage / "model.py").write_text(files.model_source(classes.classes), "utf-8", newline="\n")
            loader = files.package_source(classes, is_quantized=bool(shrunk.quantized))
            (stage / "__init__.py").write_text(loader, "utf-8", newline="\n")
            constants.write(stage, {path: tensor for path, tensor in tensors.items() if path not in weights})
            shutil.copyfile(runtime.__file__, stage / "_runtime.py")
            fw.save(shrinking.converted(weights), stage / files.WEIGHTS)
            original_nbytes = (stage / files.WEIGHTS).stat().st_size
            difference = checking.verify(stage, survey, cases, checking.tolerance_for(tensors, cases))
            changes = {}
            if dtype or quantize:
                shrunk.save(weights, stage / files.WEIGHTS)
                changes = _changes(stage, [case for case in cases if case.changed is None])
            nbytes = (stage / files.WEIGHTS).stat().st_size
    return ExportReport(target, nbytes, len(cases), difference, original_nbytes, changes)


def _checked_model(model: Any) -> Any:
    model = getattr(model, "_orig_mod", model)  # What `torch.compile` was given.
    if isinstance(model, fw.nn.Module):  # A wrapped one is torch's too.
        raise InvalidTypeError(
            f"{type(model).__name__} is a fatwood model, which needs no export: ship its source with the file that "
            "fatwood.save writes, and load that with fatwood.open_resource, as docs/packaging.md shows"
        )
    if not isinstance(model, torch.nn.Module):
        raise InvalidTypeError(f"export takes a torch.nn.Module, not {type(model).__name__}")
    for path, module in model.named_modules():
        if isinstance(module, fw.nn.Module):
            raise InvalidTypeError(
                f"{path} is a wrapped fatwood model, which needs no export: export the torch modules around it on "
                "their own, or write them with fatwood.nn, and ship them as docs/packaging.md shows"
            )
        if isinstance(module, torch.jit.ScriptModule):
            raise InvalidTypeError(
                f"{path or 'the model'} is TorchScript; export needs the module that it was made from"
            )
    for path, tensor in (*model.named_parameters(), *model.named_buffers()):
        if tensor.device.type != "cpu":
            raise InvalidValueError(f"{path} is on {tensor.device}; export runs on the CPU, so call model.cpu() first")
    return model


def _by_method(dynamic_shapes: Any, names: list[str]) -> dict[str, Any]:
    if isinstance(dynamic_shapes, Mapping) and set(dynamic_shapes) <= set(names):
        return dict(dynamic_shapes)
    if len(names) > 1 and dynamic_shapes is not None:
        raise InvalidValueError(f"for several methods, dynamic_shapes has an entry for each: {', '.join(names)}")
    return {names[0]: dynamic_shapes}


def _changes(stage: Path, examples: list[Case]) -> dict[str, float]:
    """How far each result of the shrunk package is from torch's."""
    changes: dict[str, float] = {}
    for case, reply in zip(examples, checking.answers(stage, examples), strict=True):
        if "error" in reply:
            raise ExportError(f"with shrunk weights, the package fails on {case.label} with {reply['error']}")
        method = case.shapes.method.name
        for found in checking.differences(reply["result"], case.expected):
            key = found.output if method == "forward" else f"{method}() {found.output}"
            changes[key] = max(changes.get(key, 0.0), found.largest)
    if changes and changes[worst := max(changes, key=changes.__getitem__)] > _LARGE_CHANGE:
        warn_caller(f"shrinking the weights changes {worst} by {changes[worst]:.0%} of its largest value")
    return changes
