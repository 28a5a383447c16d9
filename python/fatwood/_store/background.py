"""`save_async`, and the queue that keeps background saves in order."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import sys
import threading
import warnings
from collections import deque
from concurrent.futures import Future
from typing import TYPE_CHECKING, Unpack

from fatwood import _store

if TYPE_CHECKING:
    from collections.abc import Callable

    from fatwood import _native
    from fatwood._typing import Path, SaveOptions, State

# On Windows, Ctrl-C does not interrupt a wait for a lock.
_LONGEST_WAIT = 0.1 if os.name == "nt" else None


class _SaveFuture(Future[None]):
    """A future that notes when its exception is retrieved, so that the others can be logged at exit."""

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not self.done():
            _queue.work_if_unattended()
        error = super().exception(timeout)
        _queue.unreported.pop(self, None)
        return error

    def add_done_callback(self, fn: Callable[[Future[None]], object]) -> None:
        def call(future: Future[None]) -> None:
            # A callback may take long, or wait for a later save.
            _queue.hand_over()
            fn(future)

        super().add_done_callback(call)


class _Save:
    def __init__(self, store: _native.Store, captured: _native.Captured, key: str, then: Callable[[], None]) -> None:
        self.store, self.captured, self.key, self.then = store, captured, key, then
        self.future, self.ended = _SaveFuture(), threading.Event()
        self.future.set_running_or_notify_cancel()


class _Queue:
    """Saves run one after another, so that the later of two to one path wins. One thread works while there are any."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # A signal handler may save.
        self.waiting: deque[_Save] = deque()
        self.unfinished: dict[str, set[_Save]] = {}
        """By their `_checkpoint_key`."""
        self.worker: threading.Thread | None = None
        """The thread that takes the next save."""
        self.writer: int | None = None
        """The id of the thread that is writing now. That save's `progress` runs on it."""
        self.has_finalizer = False
        self.unreported: dict[Future[None], BaseException] = {}

    def add(self, save: _Save) -> None:
        # Once the interpreter is exiting, it would not wait for a new thread.
        is_exiting = not threading.main_thread().is_alive()
        is_nested = is_exiting and self.is_inside_a_save()
        with self.lock:
            if self.worker is None and not is_exiting:
                self._start_worker()
            self.unfinished.setdefault(save.key, set()).add(save)
            if not is_nested:
                self.waiting.append(save)
        if is_nested:
            self._write(save)
        elif is_exiting:
            self.work_if_unattended()
            Future.exception(save.future)

    def _start_worker(self) -> None:
        """The caller holds the lock, so the thread finds the queue as the caller leaves it."""
        worker = threading.Thread(target=self._work, name="fatwood-save", daemon=False)
        worker.start()
        self.worker = worker

    def _work(self) -> None:
        while save := self._next():
            self._write(save)

    def _next(self) -> _Save | None:
        """The next save, which makes this thread the worker. None if there is none, or another thread is the worker."""
        with self.lock:
            if self.worker not in (None, threading.current_thread()):
                return None
            self.worker = threading.current_thread() if self.waiting else None
            return self.waiting.popleft() if self.waiting else None

    def _write(self, save: _Save) -> None:
        error, outer, self.writer = None, self.writer, threading.get_ident()
        try:
            for message in save.store.write_captured(save.captured):
                warnings.warn(message, stacklevel=1)  # The caller is not on this thread's stack.
            save.then()
        except BaseException as failure:
            error = self.unreported[save.future] = failure
        self.writer = outer
        # Leave the queue before completing the future, since its callbacks may save again.
        save.store.close()
        with self.lock:
            self.unfinished[save.key].remove(save)
            if not self.unfinished[save.key]:
                del self.unfinished[save.key]
        save.ended.set()
        if error is None:
            return save.future.set_result(None)
        save.future.set_exception(error)
        if not threading.main_thread().is_alive():
            _log_unreported()

    def hand_over(self) -> None:
        """If this thread is the worker and between two saves, leaves the rest to another."""
        with self.lock:
            if self.worker is threading.current_thread() and not self.is_inside_a_save():
                self.worker = None
                # The interpreter waits for the thread only if this one is not running its exit handlers.
                if self.waiting and threading.current_thread() is not threading.main_thread():
                    with contextlib.suppress(RuntimeError):
                        self._start_worker()

    def work_if_unattended(self) -> None:
        """An exiting interpreter may refuse to start a worker. Then whoever would wait for the saves runs them."""
        if self.worker is None:
            self._work()

    def wait(self, is_wanted: Callable[[str], bool]) -> None:
        """Waits for the unfinished saves whose key is wanted."""
        if self.is_inside_a_save():
            return
        with self.lock:
            waited = [save for key, saves in self.unfinished.items() if is_wanted(key) for save in saves]
        for save in waited:
            self.work_if_unattended()
            while not save.ended.wait(_LONGEST_WAIT):
                pass

    def is_inside_a_save(self) -> bool:
        """Whether this thread is the writer, which must not wait: earlier saves have ended, and later ones follow."""
        return self.writer == threading.get_ident()


_queue = _Queue()


def save_async(state: State, path: Path, **options: Unpack[SaveOptions]) -> Future[None]:
    """Copies the values to the host's memory, and saves them on another thread. It takes the options of `save`.

    The future's `result()` waits, and raises what the save raised. The interpreter waits for the save at exit, and logs
    any exception that was never retrieved.
    """
    if isinstance(path, str | bytes | os.PathLike) and not _store.is_url(path):
        # The working directory may change before the file is written.
        path = os.path.join(os.getcwd(), os.fsdecode(path))
    store = _store.for_saving(path, options, is_queued=True)
    return start(store, _store.contents_of(state), path)


def start(
    store: _native.Store, contents: _native.Contents, path: Path, then: Callable[[], None] = lambda: None
) -> Future[None]:
    """Copies `contents`, and queues their save to `store`, which is at `path`. `then` is that save's last step."""
    save = _Save(store, store.capture(contents), _checkpoint_key(path), then)
    _queue.add(save)
    # A child of multiprocessing exits without running atexit's handlers. Another thread may be importing the module.
    if not _queue.has_finalizer and (finalize := getattr(sys.modules.get("multiprocessing.util"), "Finalize", None)):
        finalize(None, _finish, exitpriority=0)
        _queue.has_finalizer = True
    return save.future


def _checkpoint_key(path: Path) -> str:
    """Equal for the paths that may be one checkpoint, with or without its extension."""
    name = os.fsdecode(path)
    return (name if _store.is_url(path) else os.path.realpath(name)).removesuffix(".bpk").removesuffix(".safetensors")


def wait_for(path: Path | None) -> None:
    """Waits for the saves to `path`, or with None for all, so that an older state cannot overwrite a newer one."""
    if _queue.unfinished:
        wanted = None if path is None else _checkpoint_key(path)
        _queue.wait(lambda key: wanted in (None, key))


def wait_for_folder(folder: str) -> None:
    """Waits for the saves to the files in `folder`."""
    wanted = os.path.realpath(folder)
    _queue.wait(lambda key: os.path.dirname(key) == wanted)


def take_unreported(future: Future[None]) -> BaseException | None:
    """The exception of a finished save, unless someone has retrieved it. It is then not logged at exit."""
    return _queue.unreported.pop(future, None)


def _finish() -> None:
    wait_for(None)
    _log_unreported()


@atexit.register
def _log_unreported() -> None:
    while _queue.unreported:
        _, error = _queue.unreported.popitem()
        logging.getLogger("fatwood").error("a save in the background failed", exc_info=error)


def _reset_after_fork() -> None:
    global _queue
    _queue = _Queue()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
