"""`wrap`: a fatwood module as a torch module over the same memory.

| file | job |
| --- | --- |
| `module` | the wrapped module, whose class has the original's methods on top of `torch.nn.Module` |
| `classes` | derives that class, and makes each of its methods run in a scope |
| `attributes` | copies the plain attributes, and points them at the wrapped tree |
| `link`, `pair` | keep the two modules' members, and the two tensors of each member, in step |
| `scope` | the state of a thread while it runs a wrapped method. Our native functions call it in their own place |
| `counterparts` | torch's function for each of ours |
| `patches` | makes our tensors, dtypes and devices act as torch's inside a scope |
"""

from __future__ import annotations

from typing import Any

from fatwood import nn
from fatwood._errors import InvalidTypeError
from fatwood.nn._tree import type_name
from fatwood.torch._wrap.module import Wrapped, Wrapper


def wrap(module: nn.Module) -> Any:
    """A `torch.nn.Module` over the memory of `module`, which runs its `forward` and other methods on torch's tensors.

    Parameters get gradients and buffers do not. Names and ties are kept, and saving `module` saves what was trained.
    The result starts in the mode of `module`, and has its own from then on.
    """
    if isinstance(module, Wrapped):
        return module
    if not isinstance(module, nn.Module):
        raise InvalidTypeError(f"wrap() takes a fatwood.nn.Module, not {type_name(module)}")
    return Wrapper().wrap(module)
