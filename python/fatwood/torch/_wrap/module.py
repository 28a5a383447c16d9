"""The wrapped module, and how one is made from an original."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import chain
from typing import Any, ClassVar, cast

import numpy as np
import torch

from fatwood import nn
from fatwood._errors import InvalidTypeError
from fatwood._native import Buffer, Parameter, Tensor, torch_scope
from fatwood.nn._tree import MODULE, NON_PERSISTENT, PARAMETER
from fatwood.torch._wrap import patches
from fatwood.torch._wrap.attributes import LINK_ATTRIBUTES, copy_attributes, move_attributes
from fatwood.torch._wrap.classes import Unshadowed, derive
from fatwood.torch._wrap.link import Link, Pairs, originals_following
from fatwood.torch._wrap.pair import share
from fatwood.torch._wrap.scope import run, suspended
from fatwood.utils.hooks import call_with_hooks


class Wrapped(torch.nn.Module, nn.Module):
    """What all wrapped modules share. Torch's methods come before those of `fatwood.nn.Module`.

    Its own names start with `_wrap`, since the user's class and its members share the namespace.
    """

    _wraps: ClassVar[Any]
    _parameters: Any
    _buffers: Any
    _modules: Any
    # A copy has memory of its own, and so none of these.
    _wrap_original: nn.Module | None = None
    _wrap_link: Link | None = None
    _wrap_wrapper: Any = None
    _wrap_device = torch.device("cpu")
    """Where `to` last put it, which a module without tensors could not tell otherwise."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return run(self, self._wrap_call_with_arrays, args, kwargs)

    def _wrap_call_with_arrays(self, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(value, np.ndarray) for value in chain(args, kwargs.values())):
            adopt = torch_scope().adopt
            args, kwargs = tuple(map(adopt, args)), {name: adopt(value) for name, value in kwargs.items()}
        if self._call_hooks:
            return call_with_hooks(self, args, kwargs, partial(torch.nn.Module.__call__, self))
        return torch.nn.Module.__call__(self, *args, **kwargs)

    def _wrap_device_for(self, args: tuple[Any, ...], enclosing: Any) -> Any:
        """Where the tensors go that this module's methods make."""
        for tensor in chain(self._parameters.values(), self._buffers.values()):
            if tensor is not None:
                return tensor.device
        if enclosing is not None:
            return enclosing
        tensors = (one for one in chain(self.parameters(), self.buffers(), args) if isinstance(one, torch.Tensor))
        return next((tensor.device for tensor in tensors), self._wrap_device)

    def _wrap_update_own(self) -> None:
        if self._wrap_link is not None:
            with suspended():
                self._wrap_follow(self._wrap_link, self._wrap_linked_original())

    def _wrap_follow(self, link: Link, original: nn.Module) -> None:
        if type(original) is not self._wraps:  # A parametrization changes it.
            self.__class__ = _class_for(cast("type", type(original)))
        if original._call_hooks is not self._call_hooks:
            self.__dict__["_call_hooks"] = original._call_hooks
        link.update(self._wrap_wrapper.wrap)

    def _wrap_update_all(self) -> list[Wrapped]:
        """Makes each wrapped module in this tree catch up with its original, and lists them."""
        found, seen, waiting = [], {id(None)}, [self]
        while waiting:
            if id(module := waiting.pop()) not in seen:
                seen.add(id(module))
                if isinstance(module, Wrapped):
                    found.append(module)
                    if module._wrap_link is not None:
                        module._wrap_follow(module._wrap_link, module._wrap_linked_original())
                waiting += module._modules.values()
        return found

    def _wrap_put(self, name: str, role: str | None, value: Any) -> None:
        """Sets a member without telling the original, or with no role removes it."""
        own = {MODULE: self._modules, PARAMETER: self._parameters, None: {}}.get(role, self._buffers)
        for members in (self.__dict__, self._parameters, self._buffers, self._modules):
            if members is not own:
                members.pop(name, None)
        own[name] = value
        self._non_persistent_buffers_set.discard(name)
        if role == NON_PERSISTENT:
            self._non_persistent_buffers_set.add(name)
        cls = type(self)
        if hasattr(cls, name) and not isinstance(vars(cls).get(name), Unshadowed):
            setattr(cls, name, Unshadowed(cls, name))

    def _wrap_push(self, name: str) -> None:
        if self._wrap_link is not None:
            with suspended():
                self._wrap_link.push(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if issubclass(type(value), Tensor | nn.Module) and not isinstance(value, Wrapped):
            with suspended():
                if self._wrap_original is not None and isinstance(value, nn.Module | Parameter | Buffer):
                    setattr(self._wrap_original, name, value)
                    self._wrap_update_own()
                    return
                value = Wrapper().wrap(value) if isinstance(value, nn.Module) else share(value).to(self._wrap_device)
        super().__setattr__(name, _without_gradient(value) if name in self._buffers else value)
        if name in self._parameters or name in self._buffers or name in self._modules:
            self._wrap_push(name)

    def register_buffer(self, name: str, tensor: Any, persistent: Any = True) -> None:
        super().register_buffer(name, _without_gradient(tensor), persistent)
        self._wrap_push(name)

    def add_module(self, name: str, module: Any) -> None:
        super().add_module(name, module)
        self._wrap_push(name)

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        """What `to`, `cuda`, `half` and their like call. The original follows, and ties are kept."""
        if isinstance(fn, _Move):
            return self._wrap_move(fn, recurse)
        with suspended(), originals_following(self._wrap_update_all() if recurse else [self]):
            return self._wrap_move(_Move(fn), recurse)

    def _wrap_move(self, fn: _Move, recurse: bool) -> Any:
        super()._apply(fn, recurse)
        move_attributes(self, fn(torch.empty(0, device=self._wrap_device)).device)
        return self

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Any]]:
        # `parameters`, `buffers` and `modules` all come through here.
        if torch_scope() is None:
            self._wrap_update_own()
        return super().named_modules(*args, **kwargs)

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._wrap_update_own()
        super()._save_to_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._wrap_update_own()
        super()._load_from_state_dict(*args, **kwargs)

    def _members(self, cls: Any) -> Any:
        """With `_describe`, it makes fatwood's `save` and `load` act on the original."""
        return self._wrap_linked_original()._members(cls)

    def _describe(self) -> tuple[object, ...]:
        return self._wrap_linked_original()._describe()

    def _wrap_linked_original(self) -> nn.Module:
        if self._wrap_original is None:
            raise InvalidTypeError(
                f"this {type(self).__name__} is a copy of a wrapped module, and so a torch module with no original; "
                "fatwood.torch.save_model and load_model take those"
            )
        return self._wrap_original

    _repr_html_ = None  # type: ignore[assignment]

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        self._wrap_update_own()
        state = {
            name: value for name, value in torch.nn.Module.__getstate__(self).items() if name not in LINK_ATTRIBUTES
        }
        # Not every class pickles by its name, but an empty instance of it does.
        return _blank_like, (self._wraps.__new__(self._wraps),), state


def _without_gradient(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) and value.requires_grad else value


class _Move:
    """Marks the function of an `_apply` that a wrapped module further up will finish."""

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self._fn = fn

    def __call__(self, tensor: Any) -> Any:
        return self._fn(tensor)


class _Sequential(Wrapped, torch.nn.Sequential, nn.Sequential):
    def __getitem__(self, index: Any) -> Any:
        # Torch would call the class, whose arguments may be the user's own.
        if not isinstance(index, slice):
            return super().__getitem__(index)
        part = torch.nn.Sequential()
        part._modules.update(list(self._modules.items())[index])
        return part


class _ModuleList(Wrapped, torch.nn.ModuleList, nn.ModuleList):
    def __getitem__(self, index: Any) -> Any:
        return torch.nn.ModuleList(list(self)[index]) if isinstance(index, slice) else super().__getitem__(index)


class _ModuleDict(Wrapped, torch.nn.ModuleDict, nn.ModuleDict):
    pass


class _ParameterList(Wrapped, torch.nn.ParameterList, nn.ParameterList):
    def __getitem__(self, index: Any) -> Any:
        return torch.nn.ParameterList(list(self)[index]) if isinstance(index, slice) else super().__getitem__(index)

    def _wrap_put(self, name: str, role: str | None, value: Any) -> None:
        super()._wrap_put(name, role, value)
        self._size = len(self._parameters)


class _ParameterDict(Wrapped, torch.nn.ParameterDict, nn.ParameterDict):
    def _wrap_put(self, name: str, role: str | None, value: Any) -> None:
        super()._wrap_put(name, role, value)
        if role == PARAMETER:
            self._keys[name] = None
        else:
            self._keys.pop(name, None)


_BASES: dict[type, type] = {
    base.__bases__[-1]: base
    for base in (_Sequential, _ModuleList, _ModuleDict, _ParameterList, _ParameterDict, Wrapped)
}


@cache
def _class_for(original: type) -> type:
    patches.apply()
    return derive(original, next(base for ours, base in _BASES.items() if issubclass(original, ours)))


def _blank(original: type) -> Any:
    """A wrapped module of that class with no members, and not yet linked."""
    cls = _class_for(original)
    wrapped: Any = object.__new__(cls)
    vars(wrapped).update(vars(torch.nn.Module()), _roles={})
    if isinstance(wrapped, _ParameterList):
        wrapped.__dict__["_size"] = 0
    elif isinstance(wrapped, _ParameterDict):
        wrapped.__dict__["_keys"] = {}
    return wrapped


def _blank_like(empty: nn.Module) -> Any:
    return _blank(type(empty))


class Wrapper:
    """Wraps the modules of one tree, each once."""

    def __init__(self) -> None:
        self._pairs = Pairs()
        self._done: weakref.WeakValueDictionary[int, Wrapped] = weakref.WeakValueDictionary()

    def wrap(self, original: nn.Module) -> Wrapped:
        with suspended():
            original._describe()  # Refuses a cycle, and takes in what an earlier wrapped module has changed.
            made: list[Wrapped] = []
            wrapped = self._wrap_members(original, made)
            # An attribute may refer to any member of the tree, so these come second.
            device = wrapped._wrap_device_for((), None)
            for one in made:
                copy_attributes(one, self._done, self._pairs)
                move_attributes(one, one._wrap_device_for((), device))
            for one in made:
                one._wrap_link.watch()  # type: ignore[union-attr]
            return wrapped

    def _wrap_members(self, original: nn.Module, made: list[Wrapped]) -> Wrapped:
        if isinstance(original, Wrapped):
            return original
        wrapped = self._done.get(id(original))
        if wrapped is None:
            wrapped = self._done[id(original)] = _blank(type(original))
            link = Link(original, wrapped, self._pairs)
            vars(wrapped).update(
                _wrap_original=original, _wrap_link=link, _wrap_wrapper=self, training=original.training
            )
            made.append(wrapped)
            link.update(partial(self._wrap_members, made=made))
        return wrapped
