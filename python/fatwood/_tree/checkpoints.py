"""`Checkpoints`."""

from __future__ import annotations

import errno
import operator
import os
from functools import partial
from typing import TYPE_CHECKING, Any

from fatwood import _native, _store
from fatwood._errors import FormatError, InvalidTypeError, InvalidValueError
from fatwood._store import background
from fatwood._tree.functions import contents_of, load_tree, save_tree

if TYPE_CHECKING:
    from concurrent.futures import Future

    from fatwood._typing import DeviceLike, Path


class Checkpoints:
    """The last `keep` steps of a training, as one file each in `folder`. With `keep=None`, it keeps them all.

    A step holds whatever `save_tree` takes. An old one is removed only once the new one is on the disk, so a kill or a
    crash at any moment leaves a step to resume from. Every call first waits for the folder's background saves.
    """

    __module__ = "fatwood"

    def __init__(self, folder: Path, keep: int | None = 3) -> None:
        if _store.is_url(folder):
            raise InvalidValueError("Checkpoints needs a folder on a file system; save_tree also takes a URL")
        if keep is not None and operator.index(keep) < 1:
            raise InvalidValueError(f"keep is at least 1, or None for all steps, not {keep}")
        self._folder, self._keep = os.path.abspath(os.fsdecode(folder)), keep
        self._pending: dict[Future[None], int] = {}
        self._damaged: set[int] = set()
        self._later: set[int] = set()
        """The steps after the one last saved, which a warning has covered."""

    def __repr__(self) -> str:
        return f"Checkpoints({self._folder!r}, keep={self._keep})"

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._folder, self._keep)

    def save(self, step: int, tree: object) -> None:
        """Saves `tree` as `step`, in place of any file that it has, and then removes the steps that are too old.

        It warns once if the folder has a later step, which stays and which `load_latest` would give.
        """
        path = self._path(step)
        self._wait()
        self._warn_of_later_steps(step)
        self._steps.create()
        save_tree(tree, path, overwrite=True)
        self._prune(step)

    def save_async(self, step: int, tree: object) -> Future[None]:
        """`save` on another thread. It returns once it has copied the values, which you may then change.

        It first waits for the folder's previous save, so that a slow disk never makes copies pile up in memory.
        The future's `result()` waits, and raises what the save raised. If you do not ask, a later call warns.
        """
        path = self._path(step)
        background.wait_for_folder(self._folder)
        self._warn_of_failures()
        self._warn_of_later_steps(step)
        self._steps.create()
        store = _store.for_saving(path, {"overwrite": True}, is_queued=True)
        future = background.start(store, contents_of(tree, store), path, partial(self._prune, operator.index(step)))
        self._pending[future] = step
        return future

    def steps(self) -> list[int]:
        """The steps that have a file, from the oldest to the newest."""
        self._wait()
        return self._steps.all()

    def load(self, step: int, *, key: str | None = None, device: DeviceLike | None = None) -> Any:
        """The tree of `step`, checked and in memory of its own. The options are those of `load_tree`."""
        self._wait()
        return load_tree(self._path(step), key=key, device=device)

    def load_latest(self, *, key: str | None = None, device: DeviceLike | None = None) -> tuple[int, Any] | None:
        """The newest step that is intact, and its tree; None if there is no step.

        It warns of each damaged step that it passes. If all are damaged it raises, so that no run starts over unasked.
        """
        damage: dict[int, Exception] = {}
        gone: set[int] = set()
        # Another process may save a step and remove an old one meanwhile, so each try lists the folder anew.
        while untried := set(self.steps()) - damage.keys() - gone:
            step = max(untried)
            try:
                tree = self.load(step, key=key, device=device)
            except (FormatError, OSError) as error:
                if isinstance(error, FileNotFoundError) and not os.path.lexists(self._path(step)):
                    gone.add(step)
                elif isinstance(error, FormatError) or error.errno == errno.EIO:
                    damage[step] = error
                    self._damaged.add(step)
                else:
                    raise
            else:
                for damaged, cause in damage.items():
                    _store.warn_caller(f"step {damaged} is damaged, so step {step} is loaded: {cause}")
                return step, tree
        if not damage:
            return None
        newest = damage[max(damage)]
        newest.add_note(f"None of the steps {sorted(damage)} is intact. To start over, remove their files.")
        raise newest

    @property
    def _steps(self) -> _native.Steps:
        return _native.Steps(self._folder)

    def _path(self, step: int) -> str:
        if not hasattr(step, "__index__"):
            raise InvalidTypeError(f"the first argument is the step, an integer, not {type(step).__name__}")
        if not 0 <= operator.index(step) < 2**64:
            raise InvalidValueError(f"a step is an integer from 0 to 2**64 - 1, not {step}")
        return self._steps.path(operator.index(step))

    def _prune(self, saved: int) -> None:
        self._damaged.discard(saved)
        if self._keep is not None:
            self._steps.prune(saved, self._keep, list(self._damaged))

    def _wait(self) -> None:
        # Another instance may be saving into the same folder.
        background.wait_for(None)
        self._warn_of_failures()

    def _warn_of_later_steps(self, step: int) -> None:
        """They are another run's, or were left behind by going back. Either way, a restart would resume from them."""
        later = {other for other in self._steps.all() if other > operator.index(step)} - self._damaged
        if later - self._later:
            _store.warn_caller(
                f"{self._folder} already has step {max(later)}, which load_latest() will prefer to step {step}; "
                "give a new run a folder of its own, or to go back for good remove the files of the later steps"
            )
        self._later = later

    def _warn_of_failures(self) -> None:
        """A training that never looks at its futures must not learn only at exit that nothing was saved."""
        for future, step in list(self._pending.items()):
            if error := background.take_unreported(future):
                _store.warn_caller(f"the background save of step {step} failed: {error}")
            if error or future.done():
                self._pending.pop(future, None)
