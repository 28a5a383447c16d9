"""Runs an exported package in a process without torch. It is started by its path, since its own package needs torch.

Usage: worker.py FATWOOD_PARENT PACKAGE REQUEST REPLY
"""

from __future__ import annotations

import functools
import importlib.util
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any


def _plain(obj: Any) -> Any:
    """A copy without the package's own classes, which the parent cannot unpickle."""
    if isinstance(obj, dict):
        return {key: _plain(value) for key, value in obj.items()}
    if isinstance(obj, list | tuple):
        return [_plain(item) for item in obj]
    return obj.clone() if hasattr(obj, "clone") else obj


def _watch(model: Any, log: list[tuple[str, Any]], running: list[str]) -> None:
    """Logs the results of each module under the model, in the order in which they return."""

    def watched(path: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            running.append(path)
            result = method(*args, **kwargs)
            log.append((running.pop(), _plain(result)))
            return result

        return run

    for path, module in list(model.named_modules())[1:]:
        for key in dir(type(module)):
            if key == "forward" or key.removeprefix("forward_").isdigit():
                vars(module)[key] = watched(path, getattr(module, key))


def _answer(load: Callable[[], Any], method: str, arguments: dict[str, Any], is_watched: bool) -> dict[str, Any]:
    reply: dict[str, Any] = {"log": [], "running": []}
    try:
        model = load()
        if is_watched:
            _watch(model, reply["log"], reply["running"])
        reply["result"] = _plain((model if method == "forward" else getattr(model, method))(**arguments))
    except Exception as error:
        reply["error"] = f"{type(error).__name__}: {error}"
    return reply


def main(parent: str, folder: str, request: str, reply: str) -> None:
    sys.modules["torch"] = None  # type: ignore[assignment]
    sys.path.insert(0, parent)
    spec = importlib.util.spec_from_file_location("_exported", os.path.join(folder, "__init__.py"))
    assert spec is not None
    assert spec.loader is not None
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    with open(request, "rb") as source, open(reply, "wb") as target:
        calls, is_history = pickle.load(source)
        load = functools.cache(package.load) if is_history else package.load
        for call in calls:
            pickle.dump(_answer(load, *call), target)


if __name__ == "__main__":
    main(*sys.argv[1:])
