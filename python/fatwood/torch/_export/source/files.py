"""The text of the package's Python files."""

from __future__ import annotations

from collections.abc import Iterator

from fatwood.torch._export import printer
from fatwood.torch._export.printer import INDENT, WIDTH
from fatwood.torch._export.source.classes import Class, Classes
from fatwood.torch._export.syntax import Node, descendants

WEIGHTS = "weights.bpk"
_QUANTIZE_ACTIVATIONS = "    fw.nn.quantize_activations(model, quantize_activations)\n"
_HELPERS = ("Output", "TensorOf", "check", "expect", "matches", "named_tuple", "refuse_forward")
_PLACE_CONSTANTS = """\
    if options.get("dtype") is not None:
        load_constants(model, dtype=options["dtype"])
    if options.get("device") is not None:
        model.to(device=options["device"])  # The constants follow the weights.
"""


def _method(method: Node) -> Iterator[str]:
    key, parameters, returns = method.head
    items = ["self"]
    for parameter in parameters:
        items += ["*"] * (parameter.is_keyword and "*" not in items)
        default = "" if parameter.default is None else f" = {printer.text(parameter.default)}"
        items.append(f"{parameter.name}: {parameter.annotation}{default}")
    ending = f") -> {returns}:" if returns else "):"
    line = f"{INDENT}def {key}({', '.join(items)}{ending}"
    if len(line) <= WIDTH:
        yield line
    else:
        yield from [f"{INDENT}def {key}(", *(f"{INDENT * 2}{item}," for item in items), INDENT + ending]
    yield from printer.lines(method.parts, 2)


def model_source(classes: list[Class]) -> str:
    methods = [method for cls in classes for method in cls.methods]
    parameters = [parameter for method in methods for parameter in method.head[1]]
    nodes = list(descendants(*methods, *(parameter.default for parameter in parameters if parameter.default)))
    texts = [
        node.head for node in nodes if node.form == "name" or (node.form == "literal" and node.head[-1] not in "\"'")
    ]
    texts += [parameter.annotation for parameter in parameters] + [method.head[2] or "" for method in methods]
    used = {word.lstrip("-").partition(".")[0] for text in texts for word in text.split()} | {
        node.form for node in nodes
    }

    imports = [["import math"] * ("math" in used), ["import fatwood as fw"] * ("fw" in used)]
    imports[-1] += ["import fatwood.nn.functional as F"] * ("F" in used) + ["from fatwood import nn"]
    imports.append(["from ._constants import load_constants"] * ("load_constants" in used))
    if helpers := [helper for helper in _HELPERS if helper in used]:
        imports[-1].append(f"from ._runtime import {', '.join(helpers)}")
    header = [
        f'"""{classes[-1].name}, exported from torch by fatwood."""',
        *("\n".join(group) for group in imports if group),
    ]
    parts = ["\n\n".join(header)]
    for cls in classes:
        body = "\n\n".join("\n".join(_method(method)) for method in cls.methods) or f"{INDENT}pass"
        parts.append(f"class {cls.name}({cls.base}):\n{body}")
    return "\n\n\n".join(parts) + "\n"


def package_source(classes: Classes, *, is_quantized: bool = False) -> str:
    root = classes.classes[-1].name
    imports = "from ._constants import load_constants\n" * classes.has_constants
    option = "*, quantize_activations: bool = True, " * is_quantized
    steps = _PLACE_CONSTANTS * classes.has_constants + _QUANTIZE_ACTIVATIONS * is_quantized
    return f'''"""{root} with its weights. It needs only fatwood."""

import fatwood as fw

{imports}from .model import {root}

__all__ = ["{root}", "load"]


def load({option}**options) -> {root}:
    """The model in eval mode. It takes the options of `fatwood.load`."""
    model = {root}()
    model.load(fw.open_resource(__name__, "{WEIGHTS}"), **options)
{steps}    return model.eval()
'''
