"""Runs and traces a model on its examples and on probes."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from fatwood._errors import Error, ExportError
from fatwood._store import warn_caller
from fatwood.torch._export import nested
from fatwood.torch._export.calls import entry
from fatwood.torch._export.calls.examples import Arguments, Method, copied, counters_in
from fatwood.torch._export.calls.probes import Probe, families, with_other_values
from fatwood.torch._export.calls.shapes import Dimension, Shapes, describe
from fatwood.torch._export.state import Snapshot
from fatwood.torch._export.trace.recorder import Call
from fatwood.torch._export.trace.tracer import Trace, Tracer

_PATIENCE = 8
"""How many draws in a row may find no new path before the search ends."""


class Case(NamedTuple):
    """A call that the package must answer as torch did."""

    shapes: Shapes
    label: str
    arguments: Arguments
    expected: Any
    """Torch's result, flattened."""
    trace: Trace
    changed: set[Dimension] | None = None
    """None for an example. For a probe, the dimensions that it checks at a new size."""


def _paths(call: Call) -> Iterator[tuple[Any, ...]]:
    """The way through each module: the module, its signature, and where it met guards and how they turned out."""
    guards = [(step.head, step.parts[0].head) for step in call.steps if step.form == "check"]
    yield id(call.module), call.signature, *guards
    for step in call.steps:
        if step.form == "invoke":
            yield from _paths(step.head)


def _sizes_label(arguments: Arguments) -> str:
    shown = [
        f"{key} of shape {list(value.shape)}" for key, value in arguments.items() if isinstance(value, torch.Tensor)
    ]
    return ", ".join(shown) or "other arguments"


class Survey:
    def __init__(self, tracer: Tracer, state: Snapshot, methods: list[Method], dynamic_shapes: dict[str, Any]) -> None:
        self.tracer, self.state = tracer, state
        self.reassigned: dict[str, Any] = {}
        """The attributes that some call assigns to."""
        results = {method.name: self._run_examples(method) for method in methods}
        tracer.tree.written = state.written
        counters = counters_in([item for method in methods for item in method.examples + results[method.name]])
        self.shapes = [Shapes(method, dynamic_shapes.get(method.name), counters) for method in methods]
        self._results = results
        for shapes in self.shapes:
            shapes.reads_order = self._reads_order(shapes)
        self.left_out: list[tuple[Case, str]] = []
        """The probes that torch took but that the code is not made from, each with the reason."""

    def run(self, method: Method, arguments: Arguments) -> Any:
        try:
            with self.state.watching():
                result = copied(method.run(arguments))
            self.reassigned |= self.state.reassigned()
            return result
        finally:
            self.state.restore()

    def _run_examples(self, method: Method) -> list[Any]:
        results = []
        for number, example in enumerate(method.examples, 1):
            try:
                with self.state.watching():
                    results.append(copied(method.run(example)))
                if first := self.state.reassigned():
                    self.reassigned |= first
                    self._refuse_state(method, example, results[-1], first)
            except Exception as error:
                if isinstance(error, ExportError):
                    raise
                raise ExportError(f"torch fails on example {number} of {method.name}(): {error!r}") from error
            finally:
                self.state.restore()
        return results

    def _refuse_state(self, method: Method, example: Arguments, result: Any, reassigned: dict[str, Any]) -> None:
        """An attribute may hold what a call left over, as long as the next call's result does not depend on it.

        A count of the calls is refused in any case, since it may matter only much later.
        """
        is_same = _agree(result, method.run(example))
        again = self.state.reassigned()
        counts = [path for path, value in reassigned.items() if type(value) is int and again.get(path) != value]
        if counts or not is_same:
            raise ExportError(f"{method.name}() {keeps_state(counts or reassigned)}")

    def _reads_order(self, shapes: Shapes) -> bool:
        """Whether a method's results depend on the order of the keys in its arguments."""
        method = shapes.method
        for example, result in zip(method.examples, self._results[method.name], strict=True):
            if any(nested.dicts(value) for value in example.values()):
                reordered = copied(example)
                for mapping in nested.dicts(list(reordered.values())).values():
                    key = next(iter(mapping))
                    mapping[key] = mapping.pop(key)
                try:
                    if not _agree(result, self.run(method, reordered)):
                        return True
                except Exception:
                    return True
        return False

    def history(self, cases: list[Case]) -> list[Case]:
        """If calls leave anything behind in the model, calls to make one after another on one model."""
        if not self.reassigned and not self.state.written:
            return []
        examples = [case for case in cases if case.changed is None]
        calls = [case._replace(arguments=with_other_values(case.arguments)) for case in examples] + cases + examples
        history = []
        try:
            for case in calls:
                result = copied(case.shapes.method.run(case.arguments))
                history.append(case._replace(expected=nested.flattened(result, case.shapes.counters)))
        except Exception:
            pass  # The model does not take these calls in a row.
        finally:
            self.state.restore()
        return history

    def _trace(self, shapes: Shapes, arguments: Arguments) -> Trace:
        while True:
            before = self.tracer.progress
            try:
                trace = self.tracer.trace(functools.partial(entry.trace_call, shapes, arguments))
            except Error:
                raise
            except Exception as error:
                raise ExportError(f"{shapes.method.name}() runs in torch, but cannot be traced: {error!r}") from error
            finally:
                self.state.restore()
            if self.tracer.progress == before:
                return trace

    def cases(self) -> list[Case]:
        """The examples, then the probes. All are traced alike: what a later trace teaches repeats the earlier ones."""
        self._trace(self.shapes[0], self.shapes[0].method.examples[0])
        while True:
            before, self.left_out = self.tracer.progress, []
            cases = [case for shapes in self.shapes for case in self._examples(shapes)]
            if self.tracer.progress == before:
                cases += [probe for shapes in self.shapes for probe in self._probes(shapes, cases)]
            if self.tracer.progress == before:
                return cases

    def _examples(self, shapes: Shapes) -> list[Case]:
        method = shapes.method
        return [
            Case(
                shapes,
                f"example {number} of {method.name}()",
                example,
                nested.flattened(result, shapes.counters),
                self._trace(shapes, example),
            )
            for number, (example, result) in enumerate(zip(method.examples, self._results[method.name], strict=True), 1)
        ]

    def _probes(self, shapes: Shapes, examples: list[Case]) -> list[Case]:
        """A probe for each variable dimension, the edges, and if the model branches on sizes, draws that find more."""
        changed = self._probe(shapes, Probe(with_other_values(shapes.method.examples[0]), set()), examples)
        cases, unchecked = [changed] if changed else [], set(shapes.variable)
        for family in families(shapes) + families(shapes, by_axis=True):
            for probe in family.steps() if unchecked else ():
                if probe.changed & unchecked and (case := self._probe(shapes, probe, examples)):
                    cases.append(case)
                    unchecked -= probe.changed
        for family in families(shapes):
            # A path for a size of 1 alone does not make a dimension variable, so the rest count for none.
            edges = (self._probe(shapes, Probe(probe.arguments, set()), examples) for probe in family.edges())
            cases += filter(None, edges)
            known = {path for case in examples + cases for path in _paths(case.trace.root)}
            patience = _PATIENCE if len(known) > len({path[:2] for path in known}) else 0
            for probe in family.draws():
                if not patience:
                    break
                if case := self._probe(shapes, Probe(probe.arguments, set()), examples):
                    found = set(_paths(case.trace.root)) - known
                    cases += [case] * bool(found)
                    known |= found
                    patience = _PATIENCE if found else patience - 1
        return cases

    def _probe(self, shapes: Shapes, probe: Probe, examples: list[Case]) -> Case | None:
        with warnings.catch_warnings(action="ignore"):
            try:
                expected = nested.flattened(self.run(shapes.method, probe.arguments), shapes.counters)
            except Exception:
                return None  # The model does not take these sizes.
            trace = self._trace(shapes, probe.arguments)
        label = f"{shapes.method.name}() with {_sizes_label(probe.arguments)}"
        case = Case(shapes, label, probe.arguments, expected, trace, probe.changed)
        # A branch for one more value of a pinned number would not make the dimension variable.
        for place, values in trace.pins.items():
            seen = set().union(*(example.trace.pins.get(place, ()) for example in examples))
            if seen and values - seen:
                module = self.tracer.tree.label(self.tracer.tree.objects[place[0]])
                reason = f"{place[1]}, in {module}, needs it as a plain number, say for a loop"
                self.left_out.append((case, reason))
                return None
        return case

    def require_coverage(self, cases: list[Case]) -> None:
        """Fails if the code fixes a variable dimension, and warns if torch took no other size of one."""
        for shapes in self.shapes:
            checked = {dimension for case in cases if case.shapes is shapes for dimension in case.changed or ()}
            unchecked = [dimension for dimension in shapes.seen if dimension in shapes.variable - checked]
            for dimension, (case, reason) in itertools.product(unchecked, self.left_out):
                if case.shapes is shapes and dimension in (case.changed or ()):
                    raise ExportError(
                        f"{describe(dimension)} cannot vary in {shapes.method.name}(): {reason}. Give it one size in "
                        "all examples, or compute that step with tensors"
                    )
            if unchecked:
                warn_caller(
                    f"{shapes.method.name}() is checked only at its examples' sizes of {describe(unchecked[0])}, since "
                    "torch took no other size that was tried"
                )


def _agree(first: Any, second: Any) -> bool:
    """Whether two results hold the same tensors."""
    ours, theirs = (
        {path: leaf for path, leaf in nested.walk(result) if isinstance(leaf, torch.Tensor)}
        for result in (first, second)
    )
    return ours.keys() == theirs.keys() and all(
        (a := ours[path]).shape == b.shape and a.dtype == b.dtype and a.allclose(b, equal_nan=True)
        for path, b in theirs.items()
    )


def keeps_state(attributes: Iterable[str]) -> str:
    return (
        f"keeps state between calls by assigning to {', '.join(list(attributes)[:4])}; pass the state in and return "
        "it, or write it into a buffer in place"
    )
