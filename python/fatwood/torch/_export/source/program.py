"""From traces to classes."""

from __future__ import annotations

import inspect

from fatwood._errors import ExportError, InvalidValueError
from fatwood.torch._export import neutral
from fatwood.torch._export.calls.entry import annotation
from fatwood.torch._export.calls.shapes import Shapes
from fatwood.torch._export.calls.survey import Case, Survey
from fatwood.torch._export.source.liveness import Liveness
from fatwood.torch._export.source.merging import Variant, merge
from fatwood.torch._export.source.methods import Parameter
from fatwood.torch._export.source.naming import RESERVED
from fatwood.torch._export.syntax import descendants
from fatwood.torch._export.trace.recorder import InexpressibleError, constant_node
from fatwood.torch._export.tree import Tree


def _analyse(tree: Tree, cases: list[Case]) -> tuple[dict[str, Variant], Liveness]:
    roots = merge(tree, [(case.shapes.method.name, case.trace.root) for case in cases])
    liveness = Liveness(list(roots.values()))
    places: dict[tuple[str, str], list[int]] = {}
    for node in descendants(*(statement for body in liveness.bodies.values() for statement in body)):
        if node.form == "unsupported":
            places.setdefault(node.head[:2], []).append(node.head[2])
    if places:
        lines = [
            f"  {what}\n    at {place}, in {tree.label(tree.objects[modules[0]])}"
            for (what, place), modules in sorted(places.items(), key=lambda item: item[0][::-1])
        ]
        raise ExportError("\n".join(["the model uses what fatwood cannot export:", *lines]))
    liveness.bodies = {variant: neutral.without_copies(body) for variant, body in liveness.bodies.items()}
    return roots, liveness


def analyse(survey: Survey, cases: list[Case]) -> tuple[list[Case], dict[str, Variant], Liveness]:
    """Merges the traces. A probe whose path cannot be exported is left out, and the package refuses such a call."""
    tree = survey.tracer.tree
    try:
        return cases, *_analyse(tree, cases)
    except ExportError:
        kept = [case for case in cases if case.changed is None]
    analysis = _analyse(tree, kept)
    for case in cases[len(kept) :]:
        try:
            analysis = _analyse(tree, [*kept, case])
            kept.append(case)
        except ExportError as error:
            survey.left_out.append((case, str(error)))
    return kept, *analysis


def parameters_of(shapes: Shapes) -> list[Parameter]:
    """The parameters of an exported method."""
    parameters = []
    for item in shapes.method.parameters:
        kinds = {annotation(shapes.flat(example, item.name)) for example in shapes.method.examples}
        try:
            default = None if item.default is item.empty else constant_node(item.default)
        except InexpressibleError:
            default = constant_node(None)
        kinds |= {"None"} if item.default is None else set()
        text = " | ".join(sorted(kinds, key=lambda kind: (kind == "None", kind)))
        parameters.append(Parameter(item.name, text, default, item.kind is inspect.Parameter.KEYWORD_ONLY))
        if item.name in RESERVED - {"l", "I", "O"}:
            raise InvalidValueError(f"exported code needs the name {item.name}, so a parameter cannot have it")
    return parameters
