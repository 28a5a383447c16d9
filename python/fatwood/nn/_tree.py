"""How a module registers its members, and the one traversal behind all the ways to list them."""

from __future__ import annotations

from fatwood._errors import InvalidKeyError, InvalidTypeError, InvalidValueError
from fatwood._native import Buffer, Parameter, Tensor
from fatwood._store import warn_caller

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from typing import Any, ClassVar, TypeVar

    from fatwood.nn._module import Module

    Member = TypeVar("Member")
    Slot = TypeVar("Slot", bound=Tensor)

PARAMETER, BUFFER, NON_PERSISTENT, MODULE = "parameter", "buffer", "non-persistent buffer", "module"
_PLAIN_TYPES = {bool, int, float, str, tuple, list, dict, type(None), Tensor}

before_state_is_read: dict[int, list[Callable[[bool], None]]] = {}
"""By a module's id, what `fatwood.torch.wrap` must do first, so that the state is never older than the training."""


def _role(value: object) -> str | None:
    if isinstance(value, Buffer):
        return BUFFER if value.persistent else NON_PERSISTENT
    if isinstance(value, Parameter):
        return PARAMETER
    return MODULE if isinstance(value, Tree) else None


def type_name(value: object) -> str:
    """The name of `value`'s type, qualified if it is another library's, since torch's have the same names as ours."""
    cls = type(value)
    is_known = cls.__module__.partition(".")[0] in ("builtins", "fatwood")
    return cls.__name__ if is_known else f"{cls.__module__}.{cls.__qualname__}"


def _is_torch_member(value: object) -> bool:
    """Whether `value` is a torch module or parameter. It compares names, so that torch need not be imported."""
    for base in type(value).__mro__:
        if base.__name__ in {"Module", "Parameter"} and base.__module__.startswith("torch.nn."):
            return True
    return False


def _warn_of_torch(owner: Tree, name: str, value: object) -> None:
    if hasattr(getattr(type(owner), name, None), "__set__"):
        return  # A property may convert it.

    warn_caller(
        f"{type(owner).__name__}.{name} is a {type_name(value)}, which a fatwood module neither saves nor loads; use "
        "fatwood.nn's layers and fatwood.Parameter, or a torch module with fatwood.torch.save_model and load_model"
    )


class _ByName:
    """A read-only dict of the members with these roles, where torch keeps one that model files read."""

    def __init__(self, *roles: str) -> None:
        self._chosen = roles

    def __get__(self, tree: Tree | None, owner: type | None = None) -> Mapping[str, Any]:
        from types import MappingProxyType

        roles = {} if tree is None else tree._roles
        return MappingProxyType({name: vars(tree)[name] for name, role in roles.items() if role in self._chosen})


class Tree:
    """The members of a module. They are plain attributes, so reading one is free; `_roles` lists them in order."""

    kind: ClassVar[str | None] = None
    """What adapters take this module for, such as "Linear". It promises PyTorch's names and shapes for that layer."""

    _roles: dict[str, str]
    _modules, _parameters, _buffers = _ByName(MODULE), _ByName(PARAMETER), _ByName(BUFFER, NON_PERSISTENT)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        tree = super().__new__(cls)
        vars(tree)["_roles"] = {}
        return tree

    def __getstate__(self) -> object:
        self._settle()
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _roles=dict(state["_roles"]))

    def __setattr__(self, name: str, value: Any) -> None:
        role, old = _role(value), self._roles.get(name)
        demotes = role is not None and old in (PARAMETER, MODULE) and role not in (old, PARAMETER)
        if role is not None and not demotes and not hasattr(getattr(type(self), name, None), "__set__"):
            self._register(name, value, role)
        elif old is None or value is None:
            if type(value) not in _PLAIN_TYPES and _is_torch_member(value):
                _warn_of_torch(self, name, value)
            object.__setattr__(self, name, value)
        elif old in (BUFFER, NON_PERSISTENT) and isinstance(value, Tensor):
            vars(self)[name] = Buffer(value, persistent=old == BUFFER)
        else:
            remedy = "; wrap it in Parameter, or call set_data()" if old == PARAMETER else ""
            raise InvalidTypeError(f"{name!r} is a {old}, so it cannot be set to {type_name(value)}{remedy}")

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._roles.pop(name, None)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _register(self, name: str, value: object, role: str) -> None:
        if not isinstance(name, str):
            raise InvalidTypeError(f"the name of a {role} is a string, not {type(name).__name__}")
        if not name or "." in name:
            raise InvalidKeyError(f"the name of a {role} can neither be empty nor contain a dot, as {name!r} does")
        if name in ("_roles", "training") or (name != "forward" and callable(getattr(type(self), name, None))):
            raise InvalidKeyError(f"{name!r} is already an attribute of {type(self).__name__}")
        self._roles[name] = role
        vars(self)[name] = value

    def _declare(self, name: str, value: object, role: str) -> None:
        """Registers a member that may be None, under a name that no other kind of attribute has."""
        if value is not None and _role(value) != role:
            raise InvalidTypeError(f"{name!r} cannot be registered as a {role}: it is {type_name(value)}")
        if isinstance(name, str) and (name in vars(self) or (name != "kind" and hasattr(self, name))):
            old = self._roles.get(name)
            if old != role and {old, role} != {BUFFER, NON_PERSISTENT}:
                raise InvalidKeyError(f"{name!r} is already an attribute of {type(self).__name__}")
        self._register(name, value, role)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a parameter, or with None reserves the name."""
        self._declare(name, param, PARAMETER)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool | None = None) -> None:
        """Adds `tensor` as a buffer. It is persistent unless this call or the Buffer itself says otherwise."""
        if persistent is None:
            persistent = _role(tensor) != NON_PERSISTENT
        role = BUFFER if persistent else NON_PERSISTENT
        if isinstance(tensor, Tensor) and _role(tensor) != role:
            tensor = Buffer(tensor, persistent=persistent)
        self._declare(name, tensor, role)

    def add_module(self, name: str, module: Module | None) -> None:
        """Adds a child module, or with None reserves the name."""
        self._declare(name, module, MODULE)

    def register_module(self, name: str, module: Module | None) -> None:
        """The same as `add_module`."""
        self.add_module(name, module)

    def _members(self, cls: type[Member]) -> list[tuple[str, Member]]:
        attributes = vars(self)
        return [(name, attributes[name]) for name in self._roles if isinstance(attributes[name], cls)]

    def _settle(self, strict: bool = True) -> None:
        for settle in tuple(before_state_is_read.get(id(self), ())):
            settle(strict)

    def _own_state(self) -> list[tuple[str, Tensor]]:
        self._settle()
        persistent = [(name, buffer) for name, buffer in self._members(Buffer) if buffer.persistent]
        return [*self._members(Parameter), *persistent]

    def _describe(self) -> tuple[object, ...]:
        """The tree as Rust reads it: (class name, kind, parameters and buffers, children)."""
        levels: list[list[Any]] = [[]]
        for depth, name, module in self._descend(None):
            if before_state_is_read:
                module._settle()
            kind = type(module).kind or vars(module).get("kind")
            slots = [*module._members(Parameter), *module._members(Buffer)]
            levels[depth + 1 :] = [[]]
            description = type(module).__name__, kind if isinstance(kind, str) else None, slots, levels[-1]
            levels[depth].append((name, description))
        return levels[0][0][1]  # type: ignore[no-any-return]

    def _descend(self, seen: set[int] | None, *, allow_cycles: bool = False) -> Iterator[tuple[int, str, Any]]:
        """This module and all under it, parents first, with their depths and names. It skips and adds to `seen`."""
        ancestors: dict[int, None] = {}
        waiting: list[tuple[int, str, Tree]] = [(0, "", self)]
        while waiting:
            depth, name, module = entry = waiting.pop()
            while len(ancestors) > depth:
                ancestors.popitem()
            if id(module) in ancestors and not allow_cycles:
                raise InvalidValueError(
                    f"a {type(module).__name__} contains itself, as {name!r}, so its state has no end; "
                    "to refer to a parent without registering it, put it in a list"
                )
            if seen is not None:
                if id(module) in seen:
                    continue
                seen.add(id(module))
            yield entry
            if children := module._members(Tree):
                ancestors[id(module)] = None
                waiting += [(depth + 1, name, child) for name, child in reversed(children)]

    def _refuse_cycles(self) -> None:
        for _ in self._descend(set()):
            pass

    def named_modules(self, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        """This module and all under it, with their paths."""
        paths: list[str] = []
        for depth, name, module in self._descend(set() if remove_duplicate else None, allow_cycles=remove_duplicate):
            paths[depth:] = [join(paths[depth - 1], name) if depth else prefix]
            yield paths[-1], module

    def modules(self) -> Iterator[Module]:
        """This module and all under it, each once."""
        return (module for _, module in self.named_modules())

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly under this one, each once, with their names."""
        unique: dict[int, tuple[str, Any]] = {}
        for name, child in self._members(Tree):
            unique.setdefault(id(child), (name, child))
        return iter(unique.values())

    def children(self) -> Iterator[Module]:
        """The modules directly under this one, each once."""
        return (child for _, child in self.named_children())

    def _named(self, cls: type[Slot], prefix: str, recurse: bool, unique: bool) -> Iterator[tuple[str, Slot]]:
        seen = set()
        for path, module in self.named_modules(prefix, unique) if recurse else [(prefix, self)]:
            module._settle(strict=False)
            for name, slot in module._members(cls):
                if not unique or slot._identity not in seen:
                    seen.add(slot._identity)
                    yield join(path, name), slot

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their paths; a tied one appears once, under its first path."""
        return self._named(Parameter, prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Buffer]]:
        """The buffers, persistent or not, with their paths."""
        return self._named(Buffer, prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Buffer]:
        """The buffers, persistent or not, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module at the dotted path `target`."""
        module: Any = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, Tree):
                raise AttributeError(f"{name!r} in {target!r} is not a module")
        return module  # type: ignore[no-any-return]

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Puts `module` at the dotted path `target`. With `strict`, one must be there already."""
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at the dotted path `target`."""
        return self._get(Parameter, target)

    def get_buffer(self, target: str) -> Buffer:
        """The buffer at the dotted path `target`."""
        return self._get(Buffer, target)

    def _get(self, cls: type[Slot], target: str) -> Slot:
        path, _, name = target.rpartition(".")
        slot = getattr(self.get_submodule(path), name)
        if not isinstance(slot, cls):
            raise AttributeError(f"{target!r} is not a {cls.__name__}")
        return slot


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
