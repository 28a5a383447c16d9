"""Torch's layers that fatwood has too, which exported code uses as they are."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

import torch

from fatwood import nn
from fatwood.torch._export.syntax import Node, call
from fatwood.torch._export.trace.recorder import InexpressibleError, constant_node
from fatwood.torch._export.trace.spelling import to_fatwood
from fatwood.torch._export.tree import Tree

CONTAINERS = ("Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict")
_HARMLESS = ("__init__", "reset_parameters", "extra_repr", "__repr__", "__annotate_func__")
_NOT_STORED = ("device", "dtype")


class Layer(NamedTuple):
    construction: Node
    """Its arguments have the form `argument`, with the name and the default as head."""
    twin: nn.Module
    """The fatwood layer, over the memory of torch's."""


def torch_class(module: Any) -> str | None:
    """The name of the class in `torch.nn` that decides all that a module does, if there is one."""
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        return None
    for cls in type(module).__mro__:
        if getattr(torch.nn, cls.__name__, None) is cls:
            return str(cls.__name__)
        methods = [key for key, value in vars(cls).items() if inspect.isroutine(value) or isinstance(value, property)]
        if not set(methods) <= set(_HARMLESS):
            break
    return None


def _options(cls: type, module: Any) -> dict[inspect.Parameter, Any]:
    """The arguments that construct a layer, read from torch's attributes of the same names."""
    options = {}
    # Early releases of Python 3.11 give a class the signature of any `__new__` that it inherits.
    _, *parameters = inspect.signature(cls.__init__).parameters.items()  # type: ignore[misc]
    for key, parameter in parameters:
        if key in _NOT_STORED or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        source = {"bias": "in_proj_bias", "add_bias_kv": "bias_k"} if cls is nn.MultiheadAttention else {}
        value = getattr(module, source.get(key, key), parameter.default)
        if isinstance(parameter.default, bool) and not isinstance(value, bool):
            value = value is not None if isinstance(value, torch.Tensor | None) else bool(value)
        is_uniform = isinstance(value, tuple) and len(set(value)) == 1
        if is_uniform and (
            len(value) == 1 or key in ("kernel_size", "stride", "padding", "dilation", "output_padding")
        ):
            value = value[0] if key not in ("unflattened_size", "size") else value
        options[parameter] = value
    return options


def find(tree: Tree, module: Any) -> Layer | None:
    """The layer of fatwood's that has a module's options and state."""
    key = torch_class(module)
    if key is None or key == "Module" or key in CONTAINERS or key not in nn.__all__:
        return None
    return as_layer(tree, module, getattr(nn, key))


def as_layer(tree: Tree, module: Any, cls: type) -> Layer | None:
    """A layer of class `cls` with a module's options and state, if it can have them."""
    state = module.state_dict(keep_vars=True)
    if (
        module is tree.root
        or any(held in tree.optional for held in tree.routes(module))
        or any(map(_has_hooks, module.modules()))
    ):
        return None
    try:
        options = _options(cls, module)
        twin = cls(**{parameter.name: value for parameter, value in options.items()})
        twin.load_state_dict({path: to_fatwood(tensor) for path, tensor in state.items()}, assign=True)
        arguments = [
            Node("argument", (parameter.name, _default(parameter)), (constant_node(value),))
            for parameter, value in options.items()
        ]
    except (TypeError, ValueError, InexpressibleError):
        return None
    return Layer(call(f"nn.{cls.__name__}", *arguments), twin.eval())


def _has_hooks(module: Any) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def _default(parameter: inspect.Parameter) -> Node | None:
    return None if parameter.default is parameter.empty else constant_node(parameter.default)
