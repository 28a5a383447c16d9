"""Keeps the members of a module and of its wrapped module the same."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fatwood import nn
from fatwood._errors import InvalidValueError
from fatwood.nn._tree import MODULE, NON_PERSISTENT, PARAMETER, before_state_is_read
from fatwood.torch._wrap.pair import Pair
from fatwood.torch._wrap.scope import suspended

_ABSENT: Any = object()


class Pairs:
    """The pairs of one wrapped tree, by either of their tensors."""

    def __init__(self) -> None:
        self.by_slot: weakref.WeakValueDictionary[int, Pair] = weakref.WeakValueDictionary()
        self._by_tensor: weakref.WeakValueDictionary[int, Pair] = weakref.WeakValueDictionary()

    def add(self, pair: Pair) -> Pair:
        self.by_slot[pair.slot._identity] = self._by_tensor[id(pair.tensor)] = pair
        return pair

    def of_slot(self, name: str, slot: Any) -> Pair:
        return self.by_slot.get(slot._identity) or self.add(Pair.of_slot(name, slot))

    def of_tensor(self, tensor: Any) -> Pair | None:
        pair = self._by_tensor.get(id(tensor))
        return pair if pair is not None and pair.tensor is tensor else None

    def retarget(self, pair: Pair, tensor: Any) -> Pair:
        pair.retarget(tensor)
        return self.add(pair)


class Link:
    """Joins one module to its wrapped module. It holds both weakly: the wrapped one keeps the original alive.

    It outlives the wrapped module until the original's state is next read, so that no last change is lost.
    """

    def __init__(self, original: nn.Module, wrapped: Any, pairs: Pairs) -> None:
        self._original, self._wrapped = weakref.ref(original), weakref.ref(wrapped)
        self._label, self.pairs = type(original).__name__, pairs
        self._known: dict[str, weakref.ref[Any] | None] = {}
        """The original's members, as they last were."""
        self._own: dict[str, Pair] = {}

    def watch(self) -> None:
        """Has the original call `settle` before its state is listed, copied, saved, loaded, moved or run."""
        key = id(original := self._original())
        if key not in before_state_is_read:
            before_state_is_read[key] = []
            weakref.finalize(original, before_state_is_read.pop, key, None)
        before_state_is_read[key].append(self.settle)

    def update(self, wrap_child: Callable[[nn.Module], Any]) -> None:
        """Follows changes of memory on both sides, and gives the wrapped module the original's new members."""
        original, wrapped = self._both()
        attributes, known = vars(original), self._known
        for name, role in original._roles.items():
            member, before = attributes[name], known.get(name, _ABSENT)
            if before is not _ABSENT and (before is None if member is None else before and before() is member):
                continue
            pair = None if member is None or role == MODULE else self.pairs.of_slot(self._path(name), member)
            value = pair.tensor if pair else None if member is None else wrap_child(member)
            wrapped._wrap_put(name, role, value)
            self._note(name, member, pair)
        if len(known) != len(original._roles):
            for name in known.keys() - original._roles.keys():
                wrapped._wrap_put(name, None, None)
                self._note(name, None, None)
                del known[name]
        for name, pair in self._own.items():
            pair.update(self._path(name))

    def push(self, name: str) -> None:
        """Gives the original what the wrapped module now has under `name`, if it has that member and can hold it."""
        original, wrapped = self._both()
        role = original._roles.get(name)
        value = _members(wrapped, role).get(name, _ABSENT)
        old = self._own.get(name)
        if name not in self._known or value is _ABSENT or (old is not None and old.tensor is value):
            return
        if value is None:
            member = pair = None
        elif role == MODULE:
            if (member := vars(value).get("_wrap_original")) is None:
                return
            pair = None
        else:
            pair = self.pairs.of_tensor(value)
            if pair is None and old is not None and old.holders == 1:
                pair = self.pairs.retarget(old, value)
            pair = pair or self.pairs.add(Pair.of_tensor(value, role != NON_PERSISTENT))
            member = pair.slot
        vars(original)[name] = member
        self._note(name, member, pair)

    def settle(self, strict: bool) -> None:
        """Brings the original's state up to date. If `strict`, raises where it cannot hold the wrapped module's."""
        with suspended():
            wrapped = self._wrapped()
            if wrapped is None:
                for pair in self._own.values():
                    pair.release()
                with suppress(ValueError):  # Another thread's call came first.
                    before_state_is_read[id(self._original())].remove(self.settle)
                return
            wrapped._wrap_update_own()
            if not strict:
                return
            for name, pair in list(self._own.items()):
                if _members(wrapped, self._both()[0]._roles[name]).get(name) is not pair.tensor:
                    self.push(name)
            self._refuse_differences()

    def _refuse_differences(self) -> None:
        original, wrapped = self._both()
        for name, pair in self._own.items():
            if not pair.is_shared and original._roles[name] != NON_PERSISTENT:
                raise InvalidValueError(
                    f"the wrapped module has moved {self._path(name)!r} to a {type(pair.tensor).__name__} on "
                    f"{pair.tensor.device}, where fatwood cannot read it; move the wrapped module back to the CPU first"
                )
        ours = {name: vars(original)[name] for name, role in original._roles.items() if role != NON_PERSISTENT}
        theirs = {
            name: vars(child).get("_wrap_original", child)
            for name, child in wrapped._modules.items()
            if child is not None
        }
        for name, tensor in (wrapped._parameters | wrapped._buffers).items():
            if name not in wrapped._non_persistent_buffers_set:
                theirs[name] = self._own[name].slot if name in self._own else tensor
        for name in ours | theirs:
            one, other = ours.get(name), theirs.get(name)
            is_same = one is other or (name in self._own and other is self._own[name].slot)
            if not is_same and (_has_state(one) or _has_state(other)):
                raise InvalidValueError(
                    f"{self._path(name)!r} was added, removed or replaced in the wrapped module, so the original lacks "
                    "its state; save the wrapped module with fatwood.torch.save_model, or change the original instead"
                )

    def _note(self, name: str, member: object, pair: Pair | None) -> None:
        self._known[name] = None if member is None else weakref.ref(member)
        if (old := self._own.pop(name, None)) is not None:
            old.holders -= 1
        if pair is not None:
            self._own[name] = pair
            pair.holders += 1

    def _both(self) -> tuple[Any, Any]:
        return self._original(), self._wrapped()

    def _path(self, name: str) -> str:
        return f"{self._label}.{name}"


@contextmanager
def originals_following(modules: list[Any]) -> Iterator[None]:
    """A block in which torch may replace the wrapped modules' tensors. Their originals follow, and ties are kept."""
    places = [
        (module, members, name, tensor)
        for module in modules
        for members in (module._parameters, module._buffers)
        for name, tensor in members.items()
        if tensor is not None
    ]
    try:
        yield
    finally:
        first: dict[int, Any] = {}
        for module, members, name, old in places:
            members[name] = first.setdefault(id(old), members[name])
            if module._wrap_link is not None and (pair := module._wrap_link.pairs.of_tensor(old)) is not None:
                module._wrap_link.pairs.retarget(pair, members[name]).pin()


def _members(wrapped: Any, role: str | None) -> Any:
    return wrapped._modules if role == MODULE else wrapped._parameters if role == PARAMETER else wrapped._buffers


def _has_state(member: Any) -> bool:
    if not hasattr(member, "parameters"):
        return member is not None
    return next(member.parameters(), None) is not None or next(member.buffers(), None) is not None
