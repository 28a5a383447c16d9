"""The base of all models."""

from __future__ import annotations

from fatwood import _native, _store
from fatwood._errors import InvalidTypeError, InvalidValueError
from fatwood._state_dict import StateDict
from fatwood._store import Store
from fatwood.nn._tree import Tree, before_state_is_read, join

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Any, Self, Unpack

    from fatwood._native import ApplyResult, Tensor, TensorSnapshot
    from fatwood._typing import (
        AdapterLike,
        ApplyOptions,
        DeviceLike,
        Devices,
        DTypeLike,
        Filter,
        Layout,
        Path,
        SaveOptions,
        Source,
    )
    from fatwood.utils.hooks import RemovableHandle


class _StoreOfCall(Store):
    """A store with the options of the call that it serves, so that a hint can advise that call's keywords."""

    def apply_to(self, module: Module) -> ApplyResult:
        return _store.apply(self._native, module)


class Module(Tree):
    """A model, or a part of one. Assigning a Parameter, a Buffer or a Module registers it; a plain tensor does not."""

    training: bool = True
    _call_hooks: Sequence[RemovableHandle] = ()

    def __init__(self) -> None:
        pass

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module does."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls `forward`. An argument that is a NumPy array reaches it as a tensor over the same memory."""
        if before_state_is_read and before_state_is_read.get(id(self)):
            for _, _, module in self._descend(set(), allow_cycles=True):
                module._settle(False)
        if kwargs:
            kwargs = dict(zip(kwargs, _native.adopt_arrays(tuple(kwargs.values())), strict=True))
        if self._call_hooks:
            from fatwood.utils.hooks import call_with_hooks

            return call_with_hooks(self, _native.adopt_arrays(args), kwargs)
        return self.forward(*_native.adopt_arrays(args), **kwargs)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args)` before each call. A result other than None replaces the arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and returns None or both.
        """
        from fatwood.utils.hooks import RemovableHandle

        return RemovableHandle(self, hook, True, with_kwargs, False)._install(prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args, output)` after each call. A result other than None replaces the output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`. With `always_call` it runs after an error too.
        """
        from fatwood.utils.hooks import RemovableHandle

        return RemovableHandle(self, hook, False, with_kwargs, always_call)._install(prepend)

    def train(self, mode: bool = True) -> Self:
        """Sets `training` here and in all modules under this one."""
        if not isinstance(mode, bool):
            raise InvalidTypeError(f"train() takes True or False, not {mode!r}")
        self._refuse_cycles()
        self._set_training(mode)
        return self

    def _set_training(self, mode: bool) -> None:
        self.training = mode
        for child in self.children():
            # Going through `train` would search each subtree for cycles again.
            if _overrides(child, "train"):
                child.train(mode)
            else:
                child._set_training(mode)

    def eval(self) -> Self:
        """Short for `train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Sets `requires_grad` on every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Does nothing, since our parameters have no gradients. Those of a wrapped module are its own to clear."""
        self._settle(False)
        if before_state_is_read.get(id(self)):
            raise InvalidValueError("the gradients are in the module that wrap() gave, so call zero_grad() on that")

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on each module under this one, children first, and then on this one."""
        self._refuse_cycles()
        self._apply_to_all(fn)
        return self

    def _apply_to_all(self, fn: Callable[[Module], object]) -> None:
        for child in self.children():
            if _overrides(child, "apply"):
                child.apply(fn)
            else:
                child._apply_to_all(fn)
        fn(self)

    def to(
        self, *args: Any, device: Devices | None = None, dtype: DTypeLike | None = None, non_blocking: bool = False
    ) -> Self:
        """Moves every parameter and buffer to a device, and casts the floating-point ones, in place and all or nothing.

        The device may be a mapping from paths to devices, in which the longest matching prefix wins.
        """
        _native.move_module(self, args, device, dtype, non_blocking)
        return self

    def cuda(self, device: DeviceLike | None = None) -> Self:
        """Short for `to` with a GPU, by default the current one."""
        gpu = _native.Device("cuda" if device is None else device)
        if gpu.type != "cuda":
            raise InvalidValueError("expected a CUDA device, not the CPU")
        return self.to(gpu)

    def cpu(self) -> Self:
        """Short for `to("cpu")`."""
        return self.to("cpu")

    def float(self) -> Self:
        """Short for `to(float32)`."""
        return self.to("float32")

    def double(self) -> Self:
        """Short for `to(float64)`."""
        return self.to("float64")

    def half(self) -> Self:
        """Short for `to(float16)`."""
        return self.to("float16")

    def bfloat16(self) -> Self:
        """Short for `to(bfloat16)`."""
        return self.to("bfloat16")

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> StateDict:
        """Each parameter and persistent buffer by its path, as a plain tensor over its memory unless `keep_vars`."""
        state = StateDict()
        shared: dict[int, Tensor] = {}
        for path, module in self.named_modules(remove_duplicate=False):
            for name, slot in module._own_state():
                tensor = slot if keep_vars else slot.detach()
                state[prefix + join(path, name)] = shared.setdefault(slot._identity, tensor)
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> ApplyResult:
        """Copies the tensors into the memory that the module has, all or nothing. With `assign` it shares theirs.

        With `strict`, a missing or an unused name is an `ApplyError`.
        """
        if isinstance(state_dict, str | bytes) or hasattr(state_dict, "__fspath__") or hasattr(state_dict, "readinto"):
            raise InvalidTypeError(
                f"load_state_dict() takes a mapping of tensors, not {type(state_dict).__name__}; load() reads a file"
            )
        how = "share" if assign else "copy"
        return _native.apply(self, _store.contents_of(state_dict), how, allow_missing=not strict, refuse_unused=strict)

    def save(self, path: Path, **options: Unpack[SaveOptions]) -> None:
        """Saves the state. It takes the options of `fatwood.save`; a model for Burn needs `layout="burn"`."""
        _store.save(self, path, **options)

    def load(self, source: Source, **options: Unpack[ApplyOptions]) -> ApplyResult:
        """Loads `source` into the parameters and buffers, without a copy and all or nothing.

        It takes the options of `fatwood.load`. A tensor that the file lacks is an `ApplyError` unless `allow_partial`,
        and so is one that does not fit unless `validate=False`.
        """
        return self.load_from(_StoreOfCall(_store.for_source(source, options)))

    def save_into(self, store: Store) -> None:
        """Saves the state with the store's options."""
        store.collect_from(self)

    def load_from(self, store: Store) -> ApplyResult:
        """Loads the state with the store's options."""
        return store.apply_to(self)

    def collect(self, filter: Filter | None = None, adapter: AdapterLike | None = None) -> list[TensorSnapshot]:
        """A snapshot of each parameter and persistent buffer that `filter` chooses."""
        return _native.collect(_store.contents_of(self), filter, adapter)

    def apply_snapshots(
        self,
        snapshots: Iterable[TensorSnapshot] | Mapping[str, TensorSnapshot],
        filter: Filter | None = None,
        adapter: AdapterLike | None = None,
        *,
        layout: Layout | None = None,
        allow_partial: bool = False,
        validate: bool = True,
    ) -> ApplyResult:
        """Like `load`, but from snapshots. Snapshots of another module's tensors are copied."""
        contents = _store.contents_of(snapshots)
        return _native.apply(
            self,
            contents,
            "adopt",
            filter=filter,
            adapter=adapter,
            layout=layout,
            allow_missing=allow_partial,
            validate=validate,
        )

    def extra_repr(self) -> str:
        """What `repr` shows of this module itself. By default, the shapes of its own parameters and buffers."""
        slots = self._members(_native.Tensor)
        return "\n".join(f"({name}): {type(slot).__name__}({slot.shape}, {slot.dtype})" for name, slot in slots)

    def _get_name(self) -> str:
        return type(self).__name__

    def _repr_html_(self) -> str:
        from fatwood._display import html

        return html.of_module(self)

    def __repr__(self) -> str:
        own = self.extra_repr().splitlines()
        try:
            children = [f"({name}): {child!r}" for name, child in self._members(Module)]
        except RecursionError:
            try:
                self._refuse_cycles()
            except InvalidValueError as error:
                raise error from None
            raise
        if not children and len(own) <= 1 and not "".join(own).startswith("("):
            return f"{type(self).__name__}({''.join(own)})"
        body = "\n".join(own + children).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"


def _overrides(module: Module, method: str) -> bool:
    return method in vars(module) or getattr(type(module), method) is not getattr(Module, method)
