"""Running a generator inside a mode or a scope."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any


def resumed_by(run: Callable[..., Any], generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """`generator`, with each step made as `run(resume, value)`. Its consumer stays outside what `run` sets up."""
    resume: Callable[[Any], Any] = generator.send
    received: Any = None
    while True:
        try:
            produced = run(resume, received)
        except StopIteration as stop:
            return stop.value
        try:
            resume, received = generator.send, (yield produced)
        except BaseException as error:
            resume, received = generator.throw, error
