"""One call of `load_model`: Rust matches, checks and reads the tensors, and the modules' own load code sees them."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.parameter import is_lazy

from fatwood import _native, _store
from fatwood._errors import ApplyError, InvalidTypeError
from fatwood.torch import _copy, _hooks, _undo
from fatwood.torch._allocator import Allocator
from fatwood.torch._tree import ModuleTree, about, owner, require_dense

if TYPE_CHECKING:
    from fatwood._typing import ApplyOptions

_BATCH_COUNTER = "num_batches_tracked"
_EXTRA_STATE = "_extra_state"


class Load:
    """A name is "open" if it lies under a module with load code of its own. Only that code can say what fits there."""

    def __init__(
        self,
        model: torch.nn.Module,
        state: dict[str, Any],
        store: _native.Store,
        assign: bool,
        checks_first: bool,
        kinds: Mapping[type, str] | None,
        options: ApplyOptions,
    ) -> None:
        self.model, self.state, self.store = model, state, store
        self.assign, self.checks_first, self.kinds, self.options = assign, checks_first, kinds, options
        self.modules = dict(model.named_modules(remove_duplicate=False))
        self.open_modules = _hooks.open_modules(self.modules, state)
        self.slots, self.allocator = self._slots(), Allocator()
        # The open names that the source has and the model has not, or not in that shape and dtype.
        self.foreign: dict[str, _native.TensorSnapshot] = {}
        # By the id of their slot, the tensors that a copy has checked and left in the file.
        self.unread: dict[int, _native.TensorSnapshot] = {}

    def run(self) -> _native.ApplyResult:
        if self.open_modules:
            try:
                result = self._run_with_hooks()
            except ApplyError as error:
                self._explain_extra_state(error)
                raise
        else:
            result = self._apply(self.store)
            values = self._values(result.applied)
            if self.assign:
                _hooks.load_state_dict(self.model, self._versioned(self.state | values), assign=True)
            else:
                self._commit(values)
        if self.assign:
            self._finish_meta_tensors(result.skipped)
        return _store.warn_if_nothing_applied(self.store, result)

    def _explain_extra_state(self, error: ApplyError) -> None:
        """Extra state that is no tensor counts as missing, and the usual hint would have it skipped."""
        if any(_leaf(name) == _EXTRA_STATE for name in error.result.missing):
            others = (*self.store.keys(), *self.store.metadata(), *self.store.scalars(), *dict(self.store.ignored()))
            if any(_EXTRA_STATE in name.split(".") for name in others):
                error.add_note("Extra state loads only if it is a tensor; allow_partial=True would leave it as it is.")

    def _apply(self, store: _native.Store) -> _native.ApplyResult:
        """Loads into the slots, which leaves the model as it is."""
        if self.assign:
            return self.allocator.run(lambda: store.apply_to(self._tree(), True))
        result, unread = store.stage(self._tree())
        self.unread = {id(self.slots[snapshot.full_path]): snapshot for snapshot in unread}
        return result

    def _write(self, values: Mapping[str, _native.TensorSnapshot]) -> None:
        _copy.copy_into({id(self.slots[name]): (self.state[name], new) for name, new in values.items()}.values())

    def _commit(self, values: Mapping[str, _native.TensorSnapshot]) -> None:
        """The last step of a copy. It fails only if the file or a device does so after the checks."""
        try:
            self._write(values)
        except BaseException as error:
            error.add_note("The model may be partly loaded.")
            raise

    def _tree(self) -> ModuleTree:
        return ModuleTree(self.model, self.slots, self.kinds)

    def _is_open(self, name: str) -> bool:
        return bool(self.open_modules) and owner(name, self.modules) in self.open_modules

    def _slots(self) -> dict[str, _native.Tensor]:
        """A placeholder for each tensor of the state. They allocate nothing: the load supplies their memory."""
        slots: dict[str, _native.Tensor] = {}
        tied: dict[object, _native.Tensor] = {}
        for name, tensor in self.state.items():
            if self._is_open(name) and (_leaf(name) == _EXTRA_STATE or is_lazy(tensor)):
                slots[name] = _placeholder(name, (), torch.uint8)
                continue
            require_dense(name, tensor)
            if (identity := tie_key(tensor)) not in tied:
                slot = _placeholder(name, self._stored_shape(name, tensor), tensor.dtype)
                is_for_gpu = tensor.is_cuda and (self.assign or (_copy.is_plain(tensor) and not self._is_open(name)))
                tied[identity] = slot.to(str(tensor.device)) if is_for_gpu else slot
            slots[name] = tied[identity]
        # Rust knows that a batch norm can do without its counter. This is for classes that only act as one.
        norm = torch.nn.modules.batchnorm._NormBase
        counters = [name for name in slots if _leaf(name) == _BATCH_COUNTER]
        counters = [name for name in counters if not isinstance(self.modules[owner(name, self.modules)], norm)]
        if counters and self.store.layout() == "pytorch" and _BATCH_COUNTER not in map(_leaf, self.store.keys()):
            for name in counters:
                del slots[name]
        return slots

    def _stored_shape(self, name: str, tensor: torch.Tensor) -> tuple[int, ...]:
        """Torch had no scalars before 0.4, and still loads a vector of one element into one."""
        stored = self.store.get_snapshot(name) if tensor.ndim == 0 else None
        return (1,) if stored is not None and stored.shape == (1,) else tuple(tensor.shape)

    def _admit_foreign_tensors(self) -> None:
        """Gives each open name of the source a slot that it fits."""
        # Hooks know PyTorch's old names and not Burn's, where a new slot could also change how a list is numbered.
        takes_new_names = self.options.get("layout", self.store.layout()) != "burn"
        for snapshot in self.store.snapshots_for(self._tree()):
            name, dtype = snapshot.full_path, _copy.dtype_of(snapshot)
            if snapshot.dtype is None or not self._is_open(name) or not (name in self.slots or takes_new_names):
                continue
            own: Any = self.state.get(name)
            if name in self.slots and _leaf(name) != _EXTRA_STATE and not is_lazy(own):
                is_alike = own.dtype == dtype or (own.is_floating_point() and dtype.is_floating_point)
                if is_alike and self.slots[name].shape == snapshot.shape:
                    continue
            self.foreign[name] = snapshot
            self.slots[name] = _placeholder(name, snapshot.shape, dtype)

    def _run_with_hooks(self) -> _native.ApplyResult:
        self._admit_foreign_tensors()
        read = self._apply(self.store.configured({"allow_partial": True}))
        closed_missing = [name for name in read.missing if not self._is_open(name)]
        lacking = [name for name in read.missing if self._is_open(name)]
        new_names = [name for name in read.applied if name not in self.state]
        if closed_missing:  # No hook can supply those, so fail before any has run.
            self._refuse_unless_partial(read, lacking, new_names)

        left_out = {*lacking, *(name for name, own in self.state.items() if is_lazy(own))}
        values = self._values(read.applied)
        plain = {name: values.pop(name) for name in read.applied if not self.assign and not self._is_open(name)}
        given = {name: own for name, own in self.state.items() if name not in left_out} | values
        given = self._versioned(given, self._outdated_modules(lacking, new_names))
        is_risky = bool(lacking) or any(_leaf(name) != _EXTRA_STATE for name in self.foreign)
        # The plain modules are copied last, which spares a backup of them, unless a post-hook may want their values.
        is_first = not self.assign and any(module._load_state_dict_post_hooks for module in self.modules.values())
        exposed = self.modules.keys() if is_first else self.open_modules
        follows_device = self.assign and self.options.get("device") is None
        with _undo.restored_on_failure(self.modules, exposed, self.state, self.assign, is_risky):
            if is_first:
                self._write(plain)
            with _hooks.Checks({path: self.modules[path] for path in self.open_modules}, follows_device) as checks:
                missing, unused = _hooks.load_state_dict(self.model, given, self.assign, checks)
            result = self._judge(read, checks, [*closed_missing, *missing], unused)
        if not is_first:
            self._commit(plain)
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
        names = self.state.keys() if is_exact else self.state.keys() | self.model.state_dict(keep_vars=True).keys()
        # A wrapper's state dict may spell a name otherwise than its modules do.
        as_state = self._state_names({*checks.reported_missing, *missing, *(error.path for error in errors)})
        skipped = [name for name in read.skipped if name in self.state]
        missing = _without((as_state[name] for name in missing if as_state[name] in names), skipped)
        excused = (as_state[name] for name in checks.reported_missing if as_state[name] in names)
        skipped += _without(excused, missing, skipped)
        failed = [as_state[error.path] for error in errors]
        applied = _without((name for name in self.slots if name in names), missing, skipped, failed, rejected)
        unused = [*read.unused, *_without(read.skipped, self.state), *_without(rejected, self.state.keys() - matched)]
        return self.store.judge([applied, skipped, missing, unused], errors, matched if missing else [])

    def _state_names(self, names: set[str]) -> dict[str, str]:
        """For each of `names`, which follow the tree of modules, what the state dict calls that tensor."""
        if names <= self.state.keys():
            return {name: name for name in names}
        by_tensor = {id(tensor): name for name, tensor in self.state.items()}
        found = {}
        for name in names:
            tensor = getattr(self.modules[owner(name, self.modules)], _leaf(name), None)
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

    def _versioned(self, tensors: Mapping[str, Any], outdated: Iterable[str] = ()) -> dict[str, Any]:
        """`tensors` with the model's `_metadata`, without which torch's layers assume an old version."""
        versioned: Any = OrderedDict(tensors)
        versioned._metadata = {path: dict(own) for path, own in getattr(self.state, "_metadata", {}).items()}
        versioned._metadata.update({path: {} for path in outdated})
        return versioned  # type: ignore[no-any-return]

    def _values(self, names: Iterable[str]) -> dict[str, Any]:
        """The loaded slots: snapshots to copy from, or torch's tensors to assign. Tied parameters get one."""
        made: dict[tuple[int, int], Any] = {}
        values = {}
        for name in names:
            key = id(self.slots[name]), id(old := self.state.get(name))
            if _leaf(name) == _EXTRA_STATE and name in self.foreign:
                made[key] = self._extra_state(name, old)
            elif key not in made:
                made[key] = self._replacement(name, old) if self.assign else self._source(name, old)
            values[name] = made[key]
        return values

    def _extra_state(self, name: str, old: object) -> torch.Tensor:
        new = _copy.read([self.foreign[name]])[0]  # It is opaque, so `dtype=` must not cast it.
        return new.to(old.device) if self.assign and isinstance(old, torch.Tensor) and not old.is_meta else new

    def _source(self, name: str, old: torch.Tensor | None) -> _native.TensorSnapshot:
        slot = self.slots[name]
        if old is not None and not is_lazy(old):
            _copy.require_writable(name, old)
        if id(slot) in self.unread:
            return self.unread[id(slot)]
        slot._check()  # Damage must be found before the model changes.
        return _native.TensorSnapshot.from_tensor(name, slot)

    def _replacement(self, name: str, old: torch.Tensor | None) -> torch.Tensor:
        slot, is_open = self.slots[name], self._is_open(name)
        other_device = old.device if old is not None and old.device.type not in ("cpu", "cuda", "meta") else None
        if self.checks_first or is_open or other_device:
            slot._check()  # Torch will read it through a bare pointer.
        if slot.is_quantized:
            dtype = "float32" if old is None else self.options.get("dtype") or old.dtype
            dequantized = _native.TensorSnapshot.from_tensor(name, slot).to(dtype)  # This warns of an overflow.
            slot = self.allocator.run(dequantized.to_tensor)
        new = slot.torch().to(other_device) if other_device else self.allocator.to_torch(slot)
        if isinstance(old, torch.nn.Parameter):
            return new if name in self.foreign else torch.nn.Parameter(new, old.requires_grad)
        # The module's code may resize a buffer, which the file's memory does not allow for.
        return new.clone() if is_open and old is not None else new

    def _finish_meta_tensors(self, skipped: list[str]) -> None:
        """Starts the batch counters that the source lacks at zero, as torch does, and warns of other empty tensors."""
        for name in (name for name in skipped if _leaf(name) == _BATCH_COUNTER):
            module = self.modules[owner(name, self.modules)]
            counter, mean = getattr(module, _BATCH_COUNTER, None), getattr(module, "running_mean", None)
            if counter is not None and counter.is_meta and mean is not None:
                setattr(module, _BATCH_COUNTER, torch.zeros_like(counter, device=mean.device))
        tensors = (*self.model.named_parameters(), *self.model.named_buffers())
        if empty := [name for name, tensor in tensors if tensor.is_meta]:
            shown = ", ".join(map(repr, empty[:5])) + ", ..." * (len(empty) > 5)
            _store.warn_caller(f"the file has no values for {shown}, which stay on the meta device")


def _leaf(name: str) -> str:
    return name.rpartition(".")[2]


def _without(names: Iterable[str], *others: Iterable[str]) -> list[str]:
    excluded = set().union(*others)
    return [name for name in dict.fromkeys(names) if name not in excluded]


def tie_key(tensor: torch.Tensor) -> object:
    """Equal for tied tensors: the same object, or the same view of the same memory."""
    with contextlib.suppress(RuntimeError):  # Some tensors without memory refuse to give a pointer.
        if not tensor.is_meta and tensor.numel() > 0 and tensor.untyped_storage().data_ptr():
            signs = tensor.is_conj(), tensor.is_neg()
            return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), signs
    return id(tensor)


def _placeholder(name: str, shape: tuple[int, ...], dtype: Any) -> _native.Tensor:
    try:
        return _native.initial(shape, None, dtype, value=0)
    except TypeError as error:
        raise about(name, InvalidTypeError(f"tensor {name!r}: {error}")) from None
