"""`save_async`."""

from __future__ import annotations

import atexit
import logging
import os
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING, Unpack

from fatwood import _store

if TYPE_CHECKING:
    from fatwood._typing import Path, SaveOptions, State


class _Save(Future[None]):
    """It knows whether its failure has been seen."""

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        _queue.unseen.pop(self, None)
        return error


class _Queue:
    """Saves run one after another, so that the later of two to one path wins."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.last: threading.Thread | None = None
        self.unseen: dict[_Save, BaseException] = {}


_queue = _Queue()


def save_async(state: State, path: Path, **options: Unpack[SaveOptions]) -> Future[None]:
    """Copies the values to the host's memory, and saves them on another thread. It takes the options of `save`.

    The future's `result()` waits, and raises what the save raised. The interpreter waits for the save at exit, and logs
    any failure that no one asked for.
    """
    if isinstance(path, str | bytes | os.PathLike) and not _store.is_url(path):
        # The working directory may change before the file is written.
        path = os.path.join(os.getcwd(), os.fsdecode(path))
    store, future = _store.for_saving(path, options), _Save()
    captured = store.capture(_store.contents(state))
    future.set_running_or_notify_cancel()

    def write(earlier: list[threading.Thread]) -> None:
        while earlier:
            earlier.pop().join()
        try:
            _store.warn(store.write_captured(captured), stacklevel=1)
        except BaseException as error:
            _queue.unseen[future] = error
            future.set_exception(error)
        else:
            future.set_result(None)
        finally:
            store.close()

    with _queue.lock:
        earlier = [_queue.last] if _queue.last else []
        # Once the interpreter is exiting, it would not wait for a new thread.
        if threading.main_thread().is_alive():
            thread = threading.Thread(target=write, args=(earlier,), name="fatwood-save", daemon=False)
            thread.start()
            _queue.last = thread
            return future
    write([thread for thread in earlier if thread is not threading.current_thread()])
    _log_unseen()
    return future


@atexit.register
def _log_unseen() -> None:
    while _queue.unseen:
        _, error = _queue.unseen.popitem()
        logging.getLogger("fatwood").error("a save in the background failed", exc_info=error)


def _start_afresh() -> None:
    global _queue
    _queue = _Queue()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
