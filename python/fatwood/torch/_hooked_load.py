"""A `load_model` in which the modules' own load code runs, and may rename, resize, supply or excuse tensors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from torch.nn.parameter import is_lazy

from fatwood import _native
from fatwood._errors import ApplyError
from fatwood.torch import _hooks, _undo
from fatwood.torch._tree import EXTRA_STATE, leaf_of, owner

if TYPE_CHECKING:
    from fatwood.torch._load import Load


class HookedLoad:
    """Runs a load that has open names, and judges its outcome only once the modules' code has had its turn."""

    def __init__(self, load: Load) -> None:
        self.load, self.store, self.state, self.modules = load, load.store, load.state, load.modules

    def run(self) -> _native.ApplyResult:
        try:
            return self._run()
        except ApplyError as error:
            self._explain_extra_state(error)
            raise

    def _explain_extra_state(self, error: ApplyError) -> None:
        """Extra state that is no tensor counts as missing, and the usual hint would have it skipped."""
        if any(leaf_of(name) == EXTRA_STATE for name in error.result.missing):
            others = (*self.store.keys(), *self.store.metadata(), *self.store.scalars(), *dict(self.store.ignored()))
            if any(EXTRA_STATE in name.split(".") for name in others):
                error.add_note("Extra state loads only if it is a tensor; allow_partial=True would leave it as it is.")

    def _run(self) -> _native.ApplyResult:
        load = self.load
        load.admit_foreign_tensors()
        read = load.apply(self.store.configured({"allow_partial": True}))
        closed_missing = [name for name in read.missing if not load.is_open(name)]
        lacking = [name for name in read.missing if load.is_open(name)]
        new_names = [name for name in read.applied if name not in self.state]
        if closed_missing:  # No hook can supply those, so fail before any has run.
            self._refuse_unless_partial(read, lacking, new_names)

        left_out = {*lacking, *(name for name, own in self.state.items() if is_lazy(own))}
        values = load.values(read.applied)
        plain = {name: values.pop(name) for name in read.applied if not load.assign and not load.is_open(name)}
        given = {name: own for name, own in self.state.items() if name not in left_out} | values
        given = load.versioned(given, self._outdated_modules(lacking, new_names))
        is_risky = bool(lacking) or any(leaf_of(name) != EXTRA_STATE for name in load.foreign)
        # The plain modules are copied last, which spares a backup of them, unless a post-hook may want their values.
        is_first = not load.assign and any(module._load_state_dict_post_hooks for module in self.modules.values())
        exposed = self.modules.keys() if is_first else load.open_modules
        follows_device = load.assign and load.options.get("device") is None
        with _undo.restored_on_failure(self.modules, exposed, self.state, load.assign, is_risky):
            if is_first:
                load.write(plain)
            with _hooks.Checks({path: self.modules[path] for path in load.open_modules}, follows_device) as checks:
                missing, unused = _hooks.load_state_dict(load.model, given, load.assign, checks)
            result = self._judge(read, checks, [*closed_missing, *missing], unused)
        if not is_first:
            load.commit(plain)
        return result

    def _refuse_unless_partial(self, read: _native.ApplyResult, lacking: list[str], new_names: list[str]) -> None:
        """Raises for the missing names, leaving out those that a hook may yet make of other names."""
        hooked = {owner(name, self.modules) for name in new_names} & self._outdated_modules(lacking, new_names)
        hooked = {path for path in hooked if self.modules[path]._load_state_dict_pre_hooks}
        renamed = [name for name in (*lacking, *new_names) if not hooked.isdisjoint(self._owners(name))]
        matched = _without(read.applied, new_names)
        missing, unused = _without(read.missing, renamed), _without(new_names + read.unused, renamed)
        self.store.judge([matched, read.skipped, missing, unused], read.errors, matched)

    def _owners(self, name: str) -> Iterator[str]:
        """The paths of the modules above `name`."""
        while name:
            yield (name := owner(name, self.modules))

    def _judge(
        self, read: _native.ApplyResult, checks: _hooks.Checks, missing: list[str], rejected: list[str]
    ) -> _native.ApplyResult:
        """The outcome after the hooks have run, or its error. `missing` and `rejected` are torch's lists."""
        errors = [*read.errors, *checks.errors]
        matched = [name for name in read.applied if name in self.state]
        # A hook may register a tensor, and a state dict may leave one out, which is then not missing.
        is_exact = len(matched) == len(read.applied) and not missing and not checks.reported_missing
        names = self.state.keys() if is_exact else self.state.keys() | self.load.model.state_dict(keep_vars=True).keys()
        # A wrapper's state dict may spell a name otherwise than its modules do.
        as_state = self._state_names({*checks.reported_missing, *missing, *(error.path for error in errors)})
        skipped = [name for name in read.skipped if name in self.state]
        missing = _without((as_state[name] for name in missing if as_state[name] in names), skipped)
        excused = (as_state[name] for name in checks.reported_missing if as_state[name] in names)
        skipped += _without(excused, missing, skipped)
        failed = [as_state[error.path] for error in errors]
        applied = _without((name for name in self.load.slots if name in names), missing, skipped, failed, rejected)
        unused = [*read.unused, *_without(read.skipped, self.state), *_without(rejected, self.state.keys() - matched)]
        return self.store.judge([applied, skipped, missing, unused], errors, matched if missing else [])

    def _state_names(self, names: set[str]) -> dict[str, str]:
        """For each of `names`, which follow the tree of modules, what the state dict calls that tensor."""
        if names <= self.state.keys():
            return {name: name for name in names}
        by_tensor = {id(tensor): name for name, tensor in self.state.items()}
        found = {}
        for name in names:
            tensor = getattr(self.modules[owner(name, self.modules)], leaf_of(name), None)
            found[name] = name if name in self.state or tensor is None else by_tensor.get(id(tensor), name)
        return found

    def _outdated_modules(self, lacking: list[str], new_names: list[str]) -> set[str]:
        """The modules whose tensors the source names otherwise, so that their code should take it for an old one."""
        incomplete = {owner(name, self.modules) for name in lacking}
        above = set()
        for path in incomplete:
            while path not in above:
                above.add(path)
                path = owner(path, self.modules)
        return incomplete | (above & {owner(name, self.modules) for name in new_names})


def _without(names: Iterable[str], *others: Iterable[str]) -> list[str]:
    excluded = set().union(*others)
    return [name for name in dict.fromkeys(names) if name not in excluded]
