"""Work on another thread, whose reports are heard on the caller's."""

import queue
import threading
from collections.abc import Callable

Report = Callable[[int], None]


def run(work: Callable[[Report], None], listener: Report) -> None:
    """Like `work(listener)`, but only `listener` runs on this thread.

    The work waits at each report. If the listener raises or Ctrl-C comes, the report fails, the work gets to clean up,
    and the original exception is raised, whatever the work has made of it.
    """
    counts: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    may_go_on: queue.SimpleQueue[bool] = queue.SimpleQueue()
    failures: list[BaseException] = []

    def report(count: int) -> None:
        counts.put(count)
        if not may_go_on.get():
            raise InterruptedError

    def attempt() -> None:
        try:
            work(report)
        except BaseException as error:
            failures.append(error)
        counts.put(None)

    thread = threading.Thread(target=attempt, name="fatwood-relay")
    try:
        try:
            thread.start()
        except RuntimeError:
            # From Python 3.12, an interpreter that is exiting may start no thread. The work matters more than reports.
            return work(lambda count: None)
        while (count := counts.get()) is not None:
            listener(count)
            may_go_on.put(True)
    finally:
        may_go_on.put(False)
        if thread.is_alive():
            thread.join()
    if failures:
        raise failures.pop()
