"""Modules that hold their members by position."""

from __future__ import annotations

from _collections_abc import Mapping  # Python has loaded this already, and `collections.abc` is slow to import.

from fatwood._errors import InvalidIndexError, InvalidTypeError
from fatwood._native import Parameter, Tensor
from fatwood.nn._fused import fused
from fatwood.nn._module import Module
from fatwood.nn._tree import MODULE, PARAMETER, type_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any, ClassVar, Self

_DERIVED = ("_entry_count", "_entry_names", "_is_numbered")


class Container(Module):
    """The base of the lists and the dicts, whose members are all modules or all parameters."""

    _role: ClassVar[str] = MODULE

    # Derived from `_roles` on first use, and kept up to date, so that no operation on one entry looks at the others.
    _entry_count: int | None = None
    _entry_names: list[str] | None = None
    _is_numbered = False  # Whether the names are known to be "0", "1" and so on.

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._forget_entries()  # A shallow copy must not share the list.

    def _forget_entries(self) -> None:
        for name in _DERIVED:
            vars(self).pop(name, None)

    def _names(self) -> list[str]:
        """The names of the entries, in order. The list is not a copy."""
        names = self._entry_names
        if names is None:
            names = [name for name, role in self._roles.items() if role == self._role]
            is_numbered = all(name == str(index) for index, name in enumerate(names))
            vars(self).update(_entry_names=names, _entry_count=len(names), _is_numbered=is_numbered)
        return names

    def _register(self, name: str, value: object, role: str) -> None:
        old = self._roles.get(name) if isinstance(name, str) else None
        super()._register(name, value, role)
        if old not in (None, role):
            self._forget_entries()
        elif old is None and role == self._role and (count := self._entry_count) is not None:
            vars(self).update(_entry_count=count + 1, _is_numbered=self._is_numbered and name == str(count))
            if self._entry_names is not None:
                self._entry_names.append(name)

    def __delattr__(self, name: str) -> None:
        is_entry = self._roles.get(name) == self._role
        super().__delattr__(name)
        if is_entry and self._entry_count is not None:
            vars(self)["_entry_count"] = self._entry_count - 1
            if self._entry_names and self._entry_names[-1] == name:
                self._entry_names.pop()
            else:
                vars(self).update(_entry_names=None, _is_numbered=False)

    def _checked(self, item: object) -> Any:
        if self._role == PARAMETER and isinstance(item, Tensor):
            return item if isinstance(item, Parameter) else Parameter(item)
        if item is None or (self._role == MODULE and isinstance(item, Module)):
            return item
        raise InvalidTypeError(f"a {type(self).__name__} holds {self._role}s, not {type_name(item)}")

    def __len__(self) -> int:
        return len(self._names()) if self._entry_count is None else self._entry_count


class _List(Container):
    def __iter__(self) -> Iterator[Any]:
        return iter([vars(self)[name] for name in self._names()])

    def _name(self, index: int) -> str:
        try:
            return self._names()[index]
        except IndexError:
            raise InvalidIndexError(f"index {index} is out of range for {len(self)} entries") from None

    def _splice(self, start: int, stop: int, items: list[Any]) -> None:
        """Puts `items` in place of the entries from `start` up to `stop`, and numbers all entries by position."""
        names, attributes = self._names(), vars(self)
        first = start if self._is_numbered else 0
        tail = [attributes[name] for name in names[first:]]
        tail[start - first : stop - first] = items
        kept = min(len(names) - first, len(tail)) if self._is_numbered else 0
        for name in reversed(names[first + kept :]):
            delattr(self, name)
        attributes.update(zip(names[first:], tail[:kept], strict=True))
        attributes["_is_numbered"] = True
        for index, item in enumerate(tail[kept:], first + kept):
            self._register(str(index), item, self._role)

    def _subset(self, names: list[str]) -> Module:
        """A plain container of the members called `names`."""
        items = [vars(self)[name] for name in names]
        return ModuleList(items) if self._role == MODULE else ParameterList(items)

    def __getitem__(self, index: int | slice) -> Any:
        return self._subset(self._names()[index]) if isinstance(index, slice) else vars(self)[self._name(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        self._register(self._name(index), self._checked(item), self._role)

    def __delitem__(self, index: int | slice) -> None:
        names = self._names()
        if not isinstance(index, slice):
            self._name(index)
            index = slice(start := range(len(names))[index], start + 1)
        dropped = range(len(names))[index]
        start, stop = (min(dropped), max(dropped) + 1) if dropped else (len(names), len(names))
        self._splice(start, stop, [vars(self)[names[at]] for at in range(start, stop) if at not in dropped])

    def __iadd__(self, items: Iterable[Any]) -> Self:
        return self.extend(items)

    def append(self, item: Any) -> Self:
        """Adds `item` at the end."""
        return self.extend([item])

    def extend(self, items: Iterable[Any]) -> Self:
        """Adds `items` at the end."""
        index = len(self)
        for item in [self._checked(item) for item in items]:
            while str(index) in self._roles:
                index += 1
            self._register(str(index), item, self._role)
        return self

    def insert(self, index: int, item: Any) -> Self:
        """Puts `item` before position `index`, and renumbers the rest."""
        position = len(range(len(self._names()))[:index])
        self._splice(position, position, [self._checked(item)])
        return self

    def pop(self, index: int = -1) -> Any:
        """Removes and returns the entry at `index`, and renumbers the rest."""
        item = self[index]
        del self[index]
        return item


class ModuleList(_List):
    """A list of modules."""

    kind = "ModuleList"

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(() if modules is None else modules)

    def __add__(self, modules: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *modules])


class ParameterList(_List):
    """A list of parameters. A plain tensor becomes one."""

    kind = "ParameterList"
    _role = PARAMETER

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        self.extend(() if values is None else values)


class Sequential(_List):
    """Modules that are called one after another. A single mapping gives them names instead of numbers."""

    kind = "Sequential"

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            self.extend(modules)

    def _subset(self, names: list[str]) -> Module:
        return Sequential({name: vars(self)[name] for name in names})

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other) if isinstance(other, Sequential) else NotImplemented

    def forward(self, input: Any) -> Any:
        return fused(input, *self)
