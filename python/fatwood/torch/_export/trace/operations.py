"""Records each call of a torch function or of a tensor's method."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fatwood.torch._export import nested, neutral
from fatwood.torch._export.syntax import Node, Var, assign, attribute, binary, call, do, index, literal
from fatwood.torch._export.trace import frames, lowering, numbers, rules, spelling
from fatwood.torch._export.trace.recorder import InexpressibleError, Recorder, constant_node, version
from fatwood.torch._export.trace.spelling import Operation, concrete

_CASTS = {
    "float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16", "long": "int64",
    "int": "int32", "bool": "bool",
}  # fmt: skip
_CAST_METHODS = {getattr(torch, dtype): method for method, dtype in _CASTS.items()}
_ALL_CASTS = {*_CASTS, "to", "type", "type_as", "short", "byte", "char"}
_FIXED = {
    "dim", "ndimension", "element_size", "get_device", "is_floating_point", "is_complex", "is_signed", "is_inference",
    "is_conj", "is_neg", "result_type", "can_cast", "promote_types", "__repr__", "__format__", "__hash__", "__dir__",
    "_is_view", "register_hook", "retain_grad", "device",
}  # fmt: skip
"""What is the same in every call that meets the guards, or does not matter."""
_ESCAPES = {"numpy", "__array__", "__dlpack__", "data_ptr", "untyped_storage", "storage", "__reduce_ex__"}
_RESHAPES = {"squeeze_", "unsqueeze_", "transpose_", "t_", "swapaxes_", "swapdims_"}
_UNTRACEABLE = {"resize_", "resize_as_", "set_", "as_strided_"}
_OF_ANY_LENGTH = {"split", "chunk", "unbind", "tensor_split", "unsafe_split", "unsafe_chunk"}
_DEEPEST_LOWERING = 8
_LONGEST_LITERAL = 16


class Operations(TorchFunctionMode):
    """Sees each call of torch's Python interface, runs it, and records its spelling in fatwood."""

    def __init__(self, recorder: Recorder, trials: spelling.Trials, lowered: lowering.Lowering) -> None:
        super().__init__()
        self.recorder, self.trials, self.lowered = recorder, trials, lowered
        self._lowering: list[tuple[Any, str]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch._C._set_grad_enabled:
            return func(*args, **kwargs or {})
        self.recorder.gradients.read_mode()
        with self.guarding_errors(args, kwargs):
            return self.operate(func, args, kwargs or {})

    @contextmanager
    def guarding_errors(self, *arguments: Any) -> Iterator[None]:
        """A model that catches an operation's error takes a branch, on whatever made the operation fail."""
        recorder = self.recorder
        try:
            yield
        except (RuntimeError, IndexError, ValueError) as error:
            with recorder.paused():
                for _, leaf in nested.walk(arguments):
                    if numbers.is_traced(leaf):
                        leaf.pinned()
                    elif recorder.variable_of(leaf) is not None:
                        self._pin_sizes(leaf)
                        if not leaf.is_floating_point() or isinstance(error, torch.linalg.LinAlgError):
                            self.refuse("catching an error that may depend on a tensor's values")
            raise

    def _pin_sizes(self, tensor: Any) -> None:
        for dim in range(tensor.ndim):
            self.recorder.size(tensor, dim).pinned()

    def operate(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        operation = Operation.of(function)
        is_operator = isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
        if operation.namespace == "profiler" or operation.name in _FIXED:
            return self._run(function, args, kwargs)
        if function.__name__ == "__set__":
            if operation.name == "data":
                self.refuse("assigning to Tensor.data")
            return self._run(function, args, kwargs)
        if operation.name == "detach_" and not is_operator and self.recorder.variable_of(args[0]) is not None:
            self.recorder.track(args[0], self.recorder.borrow(self.operate(torch.Tensor.detach, args, {})))
            return args[0]
        rule = (is_operator and rules.ATEN_RULES.get(operation.name)) or rules.RULES.get(operation.name)
        if is_operator and operation.namespace not in ("aten", "prims"):
            rule = rules.for_library_operator(key := "::".join(operation))
            if rules.has_own_backward(key):
                self.recorder.gradients.backwards.setdefault(key, frames.users_place(self.recorder.stack[0].frame))
        if rule and args:
            with self:
                result = rule(*args, **kwargs)
            if result is not NotImplemented:
                return result
        if kwargs.get("out") is not None and isinstance(kwargs["out"], torch.Tensor):
            return self._copy(kwargs["out"], self.operate(function, args, _without(kwargs, "out")))
        if operation.name in _RESHAPES and (self.recorder.variable_of(args[0]) is not None):
            return self._reshape_in_place(function, operation, args, kwargs)
        if not is_operator and operation.namespace in ("method", "attribute"):
            with self.recorder.paused():
                result = self._query(function, operation, args, kwargs)
            if result is not NotImplemented:
                return result
        return self._record(function, operation, args, kwargs)

    def _run(self, function: Any, args: Any, kwargs: dict[str, Any], written: Any = None) -> Any:
        with self.recorder.paused():
            return function(*concrete(args, written), **concrete(kwargs, written))

    def _copy(self, target: Any, values: Any) -> Any:
        return self.operate(torch.Tensor.copy_, (target, values), {})

    def _reshape_in_place(self, function: Any, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        """A variable's shape never changes, so the tensor gets a new variable."""
        reshaped = self.operate(getattr(torch.Tensor, operation.name[:-1]), args, kwargs)
        self.recorder.track(args[0], self.recorder.borrow(reshaped))
        return self._run(function, args, kwargs)

    def _query(self, function: Any, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        """Handles the methods that give Python a tensor's sizes or values, and the casts."""
        recorder, tensor, key = self.recorder, args[0], operation.name
        dim = args[1] if len(args) > 1 else kwargs.get("dim")
        if key == "size" and dim is not None:
            return recorder.size(tensor, int(dim))
        if key in ("size", "shape"):
            return torch.Size([recorder.size(tensor, dim) for dim in range(tensor.ndim)])
        if key in ("numel", "nelement"):
            node = recorder.node(tensor)
            count = tensor.numel()
            return recorder.number(call(attribute(node, "numel")), count) if node.form == "var" else count
        if key in ("__bool__", "is_nonzero"):
            return recorder.bind(call("bool", recorder.node(tensor)), bool(tensor))
        if (key == "tolist" or key in _ESCAPES) and id(tensor) in recorder.tree.written:
            recorder.borrow(tensor)
        if key == "tolist":
            return self._to_list(tensor)
        if key in _ESCAPES or key in _UNTRACEABLE:
            if key in _UNTRACEABLE or recorder.variable_of(tensor) is not None:
                self.refuse(operation.label)
            return self._run(function, args, kwargs)
        if key in _ALL_CASTS:
            result = self._run(function, args, kwargs)
            return self._cast(tensor, result) if isinstance(result, torch.Tensor) else result
        if operation.namespace == "attribute" and not isinstance(value := function(tensor), torch.Tensor):
            return value
        return NotImplemented

    def _cast(self, tensor: Any, result: Any) -> Any:
        if result is tensor:
            return tensor
        node = self.recorder.node(tensor)
        node = self.recorder.gradients.stopped(node, {node: tensor}, result)
        if result.dtype == tensor.dtype:
            return self.recorder.bind(call(attribute(node, "clone")), result)
        if result.dtype in _CAST_METHODS:
            return self.recorder.bind(call(attribute(node, _CAST_METHODS[result.dtype])), result)
        try:
            return self.recorder.bind(call(attribute(node, "to"), constant_node(result.dtype)), result)
        except InexpressibleError:
            return self.recorder.bind(self._unsupported(f"the dtype {result.dtype}", [node]), result)

    def _to_list(self, tensor: Any) -> Any:
        recorder = self.recorder
        if recorder.variable_of(tensor) is None:
            return tensor.tolist()
        self._pin_sizes(tensor)
        recorder.add(assign((var := Var("list", "values")).node, call(attribute(recorder.node(tensor), "tolist"))))
        return nested.rebuilt(tensor.tolist(), lambda path, value: recorder.bind(index(var.node, *path), value))

    def _unsupported(self, what: str, operands: Any = ()) -> Node:
        if self._lowering:
            what = self._lowering[0][1]
        place = frames.users_place(self.recorder.stack[0].frame)
        return Node("unsupported", (what, place, id(self.recorder.current.module)), tuple(operands))

    def refuse(self, what: str) -> None:
        """Records an operation that fails the export even if its result seems unused."""
        self.recorder.add(do(self._unsupported(what)))
        for running in self.recorder.stack:
            running.has_effect = True

    def _record(self, function: Any, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        recorder = self.recorder
        first = args[0] if args else kwargs.get("input")
        written = first if operation.writes_first_argument(kwargs) and isinstance(first, torch.Tensor) else None
        with recorder.paused():
            recorder.read_names()
            operands = nested.tensors((args, kwargs))
            versions = [version(operand) for operand in operands]
            seed = torch.get_rng_state()
            result = self._run(function, args, kwargs, written)
            is_random = not seed.equal(torch.get_rng_state())
            has_effect = written is not None or versions != [version(operand) for operand in operands]
            values: dict[Node, Any] = {}
            node, problem = self._spell(function, operation, args, kwargs, values, result, written)
        if not values and not is_random and (node is None or _is_long_literal(operation, result)):
            return result  # It depends on nothing, so it is saved as a constant when it is used.
        label = operation.label + (f" ({problem})" if problem else "")
        if is_random:
            node = self._unsupported(f"{operation.label}, which is random: pass the noise in as an argument", values)
        elif node is None:
            if (lowered := self._lower(function, label, args, kwargs, written)) is not NotImplemented:
                return lowered
            node = self._unsupported(label, values)
        with recorder.paused():
            node = recorder.gradients.stopped(node, values, result, written)
            node = neutral.marked(node, values, result) if written is None else node
        if written is not None:
            recorder.add(node if node.form == "store" else do(node))
            return self._run(function, args, kwargs)
        with recorder.paused():
            return self._bind(operation, node, result, has_effect)

    def _spell(
        self, function: Any, operation: Operation, args: Any, kwargs: Any, values: Any, result: Any, written: Any
    ) -> tuple[Node | None, str]:
        """The first spelling that works, or what was wrong with the closest. It fills `values` with the operands."""
        try:
            nodes = [self.recorder.node(arg, values.__setitem__) for arg in args]
            given = spelling.significant(function, kwargs)
            keywords = {key: self.recorder.node(value, values.__setitem__) for key, value in given.items()}
        except InexpressibleError as error:
            for _, leaf in nested.walk((args, kwargs)):
                if isinstance(leaf, torch.Tensor) or numbers.is_traced(leaf):
                    self.recorder.node(leaf, values.__setitem__)
            return None, f"with an argument of type {error}"
        problems = []
        if operation.namespace in ("aten", "prims", "method", "attribute", "F") or operation.namespace.startswith("fw"):
            for node, is_own in spelling.candidates(operation, nodes, keywords):
                problem = self.trials.problem(node, values, result, is_own=is_own, written=written)
                if problem is None:
                    return node, ""
                problems += [problem] * is_own
        return None, next(filter(None, problems), "")

    def _lower(self, function: Any, label: str, args: Any, kwargs: dict[str, Any], written: Any) -> Any:
        if written is not None and (pure := _out_of_place(function, kwargs)) is not None:
            return self._copy(written, self.operate(pure, args, _without(kwargs, "inplace")))
        if len(self._lowering) >= _DEEPEST_LOWERING or any(function is outer for outer, _ in self._lowering):
            return NotImplemented
        self._lowering.append((function, label))
        try:
            if body := lowering.python_body(function):
                with self:
                    return body(*args, **kwargs)
            with self.recorder.paused():
                prepared = self.lowered.prepare(self.recorder, function, args, kwargs)
            if prepared is None:
                return NotImplemented
            result = lowering.replay(*prepared, self.operate)
        finally:
            self._lowering.pop()
        return result if written is None or result is None else written

    def _bind(self, operation: Operation, node: Node, result: Any, has_effect: bool) -> Any:
        recorder = self.recorder
        is_variable = operation.name in _OF_ANY_LENGTH and node.form == "call" and not _has_fixed_length(node)
        if is_variable and (self._lowering or not frames.is_unpacked(recorder.current.frame)):
            node = recorder.guard_length(node, result)
        result = recorder.bind(node, result, has_effect=has_effect)
        if operation.name == "squeeze":
            recorder.guard(binary("==", attribute(recorder.node(result), "ndim"), literal(result.ndim)))
        return result


def _without(kwargs: dict[str, Any], key: str) -> dict[str, Any]:
    return {other: value for other, value in kwargs.items() if other != key}


def _has_fixed_length(node: Node) -> bool:
    """Whether a split is given a list of sizes."""
    return any((part.parts[0] if part.form == "keyword" else part).form in ("tuple", "list") for part in node.parts)


def _is_long_literal(operation: Operation, result: Any) -> bool:
    return operation.name in ("tensor", "as_tensor") and result.numel() > _LONGEST_LITERAL


def _out_of_place(function: Any, kwargs: dict[str, Any]) -> Any:
    if kwargs.get("inplace"):
        return function
    key = Operation.of(function).name
    key = f"__{key[3:]}" if key.startswith("__i") else key[:-1]
    owners = (torch.ops.aten,) if isinstance(function, torch._ops.OpOverload) else (torch.Tensor, torch.nn.functional)
    return next((getattr(owner, key) for owner in owners if hasattr(owner, key)), None)
