"""Refuses the operators that the tracer cannot record."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fatwood.torch._export import nested
from fatwood.torch._export.trace.operations import Operations
from fatwood.torch._export.trace.spelling import Operation

OUTSIDE_PYTHON = "code that runs outside Python, such as TorchScript or a C++ extension"


class Backstop(TorchDispatchMode):
    """Sees the operators that run without a call from Python, as those in TorchScript and in C++ extensions do."""

    def __init__(self, operations: Operations) -> None:
        super().__init__()
        self.operations = operations

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operations, recorder = self.operations, self.operations.recorder
        with torch._C.DisableTorchFunction():
            result = func(*args, **kwargs or {})
            operands = nested.tensors((args, kwargs))
            is_traced = any(recorder.variable_of(operand) is not None for operand in operands)
            if is_traced and Operation.of(func).name not in ("detach", "alias"):  # The recorder knows these by memory.
                operations.refuse(OUTSIDE_PYTHON)
        return result
