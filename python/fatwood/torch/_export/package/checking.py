"""Compares an exported package with torch."""

from __future__ import annotations

import math
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import torch

import fatwood as fw
from fatwood._errors import ExportError
from fatwood.torch._export import nested
from fatwood.torch._export.calls.examples import copied
from fatwood.torch._export.calls.survey import Case, Survey, keeps_state
from fatwood.torch._export.trace.spelling import to_fatwood

_TOLERANCE = 1e-4
_LOOSER = {torch.float16: 2e-2, torch.bfloat16: 1e-1}
_FLOOR = 1e-2
"""Results that are smaller than this throughout are measured against it, as they may be mere rounding errors."""
_MASKED = 1e30
_ROUNDINGS = 10
"""A probe may differ by this many times what one rounding error in each input and parameter does to torch's result."""
_MOST_SLACK = 100
"""But by no more than this many tolerances."""


class Difference(NamedTuple):
    """How far one result of the package is from torch's."""

    output: str
    largest: float
    """The largest difference of an element, over the largest value. For integers, the share of those that differ."""
    is_exact: bool = False
    """Whether any difference is an error, as it is for integers, shapes and nesting."""
    detail: str = ""


def _difference(output: str, found: Any, expected: Any) -> Difference:
    if isinstance(expected, float) and isinstance(found, float):
        found, expected = fw.tensor(found), torch.tensor(expected)
    if not isinstance(expected, torch.Tensor) or not isinstance(found, fw.Tensor):
        is_same = type(found) is type(expected) and found == expected
        return Difference(output, 0.0 if is_same else math.inf, True, f"is {found!r}, not {expected!r}")
    found = found.torch()
    if found.shape != expected.shape or found.dtype != expected.dtype:
        ours, theirs = (f"{tensor.dtype} of shape {list(tensor.shape)}" for tensor in (found, expected))
        return Difference(output, math.inf, True, f"is {ours}, not {theirs}")
    if not expected.numel():
        return Difference(output, 0.0)
    if not expected.is_floating_point():
        share = float((found != expected).double().mean())
        return Difference(output, share, True, f"differs in {share:.1%} of its elements")
    found, expected = found.double(), expected.double()
    scale = max(float(expected.abs().where(expected.abs() < _MASKED, 0).max()), _FLOOR)
    gaps = (found - expected).abs() / expected.abs().clamp(min=scale)
    gaps = gaps.masked_fill((found == expected) | (found.isnan() & expected.isnan()), 0).nan_to_num(math.inf, math.inf)
    return Difference(
        output, float(gaps.max()), False, f"differs by up to {float(gaps.max()):.2g} of its largest value"
    )


def _leaves(result: Any) -> dict[nested.Path, Any]:
    leaves = {}
    for path, leaf in nested.walk(result):
        if not isinstance(leaf, list | tuple | dict) and not nested.is_inside_opaque(path):
            leaves[path] = leaf
    return leaves


def differences(found: Any, expected: Any) -> list[Difference]:
    ours, theirs = _leaves(found), _leaves(expected)
    if list(ours) != list(theirs):
        return [Difference("the result", math.inf, True, "is nested differently")]
    names = {path: "result" + "".join(f"[{key!r}]" for key in path) for path in theirs}
    return [_difference(names[path], ours[path], leaf) for path, leaf in theirs.items()]


def answers(
    folder: Path, cases: list[Case], *, is_watched: bool = False, is_history: bool = False
) -> Iterator[dict[str, Any]]:
    """The package's reply to each case: its `result` or `error`, and if watched its `log` and what was `running`.

    Each case gets a model of its own, unless they are a history.
    """
    calls = []
    for case in cases:
        flat = {key: _sendable(case.shapes.flat(case.arguments, key)) for key in case.arguments}
        calls.append((case.shapes.method.name, flat, is_watched))
    with tempfile.TemporaryDirectory() as scratch:
        request, reply = Path(scratch, "request"), Path(scratch, "reply")
        request.write_bytes(pickle.dumps((calls, is_history)))
        parent = os.path.dirname(os.path.dirname(fw.__file__))
        command = [sys.executable, "-B", "-P", Path(__file__).with_name("worker.py"), parent, folder, request, reply]
        process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")  # type: ignore[arg-type]
        if process.returncode:
            raise ExportError(
                f"the exported package does not run (exit status {process.returncode}):\n{process.stderr}"
            )
        with reply.open("rb") as replies:
            yield from (pickle.load(replies) for _ in cases)


def _sendable(flat: Any) -> Any:
    if isinstance(flat, dict):
        return {key: _sendable(value) for key, value in flat.items()}
    return [_sendable(item) for item in flat] if isinstance(flat, list | tuple) else to_fatwood(flat)


def tolerance_for(weights: dict[str, Any], cases: list[Case]) -> float:
    """How far a result may be from torch's. The least precise dtype of the weights and the results decides."""
    tensors = nested.tensors([weights, *(case.expected for case in cases)])
    return max((_LOOSER.get(tensor.dtype, _TOLERANCE) for tensor in tensors), default=_TOLERANCE)


def verify(folder: Path, survey: Survey, cases: list[Case], tolerance: float) -> float:
    """Returns the largest difference from torch, or raises an error that names the first module that differs.

    The package may refuse a probe that its code was not made from, but must not answer it wrongly.
    """
    largest, required = 0.0, len(cases)
    cases = cases + [case for case, _ in survey.left_out]
    for position, (case, reply) in enumerate(zip(cases, answers(folder, cases), strict=True)):
        if "error" in reply:
            if position >= required:
                continue
            problem = f"it fails with {reply['error']}"
        else:
            found = differences(reply["result"], case.expected)
            wrong = _wrong(found, tolerance)
            if wrong and case.changed is not None:
                wrong = _beyond_rounding(wrong, survey, case, tolerance)
            if not wrong:
                largest = max([largest, *(each.largest for each in found)])
                continue
            problem = f"{wrong[0].output} {wrong[0].detail}"
        culprit = _first_to_differ(folder, survey, case, tolerance)
        raise ExportError(
            f"the exported package does not match torch on {case.label}: {problem}. The first module that differs is "
            f"{culprit}"
        )
    if history := survey.history(cases[:required]):
        _verify_history(folder, survey, history, tolerance)
    return largest


def _verify_history(folder: Path, survey: Survey, history: list[Case], tolerance: float) -> None:
    """The package must keep from call to call whatever torch's model keeps."""
    for case, reply in zip(history, answers(folder, history, is_history=True), strict=True):
        if "error" in reply:
            return  # The two models' states may differ from here on.
        if wrong := _wrong(differences(reply["result"], case.expected), tolerance):
            cause = (
                keeps_state(survey.reassigned)
                if survey.reassigned
                else "keeps state that the package does not, say in two attributes that view the same memory"
            )
            raise ExportError(
                f"after other calls, the exported package does not match torch on {case.shapes.method.name}(): "
                f"{wrong[0].output} {wrong[0].detail}. The model {cause}"
            )


def _wrong(found: list[Difference], tolerance: float) -> list[Difference]:
    return [each for each in found if each.largest > (0 if each.is_exact else tolerance)]


def _beyond_rounding(wrong: list[Difference], survey: Survey, case: Case, tolerance: float) -> list[Difference]:
    """Leaves out the differences that come of a probe's made-up values being ill-conditioned, in torch as well."""
    if any(each.is_exact or each.largest > _MOST_SLACK * tolerance for each in wrong):
        return wrong
    generator = torch.Generator().manual_seed(0)

    def nudged(_: object, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor) or not leaf.is_floating_point():
            return leaf
        steps = torch.randint(-1, 2, leaf.shape, generator=generator, dtype=torch.int8).to(leaf.dtype)
        return leaf * (1 + steps * torch.finfo(leaf.dtype).eps)

    for _ in range(3):
        for parameter in survey.tracer.tree.root.parameters():
            parameter.data = nudged(None, parameter.data)  # The run gives each its own memory back.
        try:
            result = survey.run(case.shapes.method, nested.rebuilt(case.arguments, nudged))
        except Exception:
            continue
        result = nested.flattened(result, case.shapes.counters)
        moved = differences(nested.rebuilt(result, lambda _, leaf: to_fatwood(leaf)), case.expected)
        noise = {each.output: each.largest for each in moved if not each.is_exact}
        if not (wrong := [each for each in wrong if each.largest > _ROUNDINGS * noise.get(each.output, 0.0)]):
            break
    return wrong


def _first_to_differ(folder: Path, survey: Survey, case: Case, tolerance: float) -> str:
    """The first module to return a tensor that none of torch's calls of it returned, or else the one that failed."""
    tree = survey.tracer.tree
    seen: dict[int, list[Any]] = {}

    def record(module: Any, args: Any, kwargs: Any, result: Any) -> None:
        seen.setdefault(id(module), []).extend(copied(nested.tensors((result, args, kwargs))))

    with ExitStack() as hooks:
        for module in tree.root.modules():
            hooks.enter_context(module.register_forward_hook(record, with_kwargs=True))
        args, kwargs = case.shapes.method.split(copied(case.arguments))
        case.shapes.method.function(*args, **kwargs)
    survey.state.restore()

    def module_at(path: str) -> Any:
        module = tree.root
        for key in path.split("."):
            module = tree.members(module)[key]
        return module

    [reply] = answers(folder, [case], is_watched=True)
    for path, result in reply["log"]:
        candidates = seen.get(id(module_at(path)))
        for tensor in (leaf for leaf in _leaves(result).values() if isinstance(leaf, fw.Tensor)):
            gaps = (_difference("", tensor, candidate) for candidate in candidates or ())
            if candidates and all(gap.largest > (0 if gap.is_exact else tolerance) for gap in gaps):
                return tree.label(module_at(path))
    return tree.label(module_at(reply["running"][-1]) if reply["running"] else tree.root)
