"""One call of `load_model`: Rust matches, checks and reads the tensors, and the modules' own load code sees them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.parameter import is_lazy

from fatwood import _native, _store
from fatwood._errors import InvalidTypeError
from fatwood.torch import _copy, _hooks
from fatwood.torch._allocator import Allocator
from fatwood.torch._hooked_load import HookedLoad
from fatwood.torch._tree import EXTRA_STATE, ModuleTree, about, leaf_of, owner, require_dense, tie_key

if TYPE_CHECKING:
    from fatwood._typing import ApplyOptions

_BATCH_COUNTER = "num_batches_tracked"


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
            result = HookedLoad(self).run()
        else:
            result = self.apply(self.store)
            values = self.values(result.applied)
            if self.assign:
                _hooks.load_state_dict(self.model, self.versioned(self.state | values), assign=True)
            else:
                self.commit(values)
        if self.assign:
            self._finish_meta_tensors(result.skipped)
        return _store.warn_if_nothing_applied(self.store, result)

    def apply(self, store: _native.Store) -> _native.ApplyResult:
        """Loads into the slots, which leaves the model as it is."""
        if self.assign:
            return self.allocator.run(lambda: store.apply_to(self._tree(), True))
        result, unread = store.stage(self._tree())
        self.unread = {id(self.slots[snapshot.full_path]): snapshot for snapshot in unread}
        return result

    def write(self, values: Mapping[str, _native.TensorSnapshot]) -> None:
        _copy.copy_into({id(self.slots[name]): (self.state[name], new) for name, new in values.items()}.values())

    def commit(self, values: Mapping[str, _native.TensorSnapshot]) -> None:
        """The last step of a copy. It fails only if the file or a device does so after the checks."""
        try:
            self.write(values)
        except BaseException as error:
            error.add_note("The model may be partly loaded.")
            raise

    def _tree(self) -> ModuleTree:
        return ModuleTree(self.model, self.slots, self.kinds)

    def is_open(self, name: str) -> bool:
        return bool(self.open_modules) and owner(name, self.modules) in self.open_modules

    def _slots(self) -> dict[str, _native.Tensor]:
        """A placeholder for each tensor of the state. They allocate nothing: the load supplies their memory."""
        slots: dict[str, _native.Tensor] = {}
        tied: dict[object, _native.Tensor] = {}
        for name, tensor in self.state.items():
            if self.is_open(name) and (leaf_of(name) == EXTRA_STATE or is_lazy(tensor)):
                slots[name] = _placeholder(name, (), torch.uint8)
                continue
            require_dense(name, tensor)
            if (identity := tie_key(tensor)) not in tied:
                slot = _placeholder(name, self._stored_shape(name, tensor), tensor.dtype)
                is_for_gpu = tensor.is_cuda and (self.assign or (_copy.is_plain(tensor) and not self.is_open(name)))
                tied[identity] = slot.to(str(tensor.device)) if is_for_gpu else slot
            slots[name] = tied[identity]
        # Rust knows that a batch norm can do without its counter. This is for classes that only act as one.
        norm = torch.nn.modules.batchnorm._NormBase
        counters = [name for name in slots if leaf_of(name) == _BATCH_COUNTER]
        counters = [name for name in counters if not isinstance(self.modules[owner(name, self.modules)], norm)]
        if counters and self.store.layout() == "pytorch" and _BATCH_COUNTER not in map(leaf_of, self.store.keys()):
            for name in counters:
                del slots[name]
        return slots

    def _stored_shape(self, name: str, tensor: torch.Tensor) -> tuple[int, ...]:
        """Torch had no scalars before 0.4, and still loads a vector of one element into one."""
        stored = self.store.get_snapshot(name) if tensor.ndim == 0 else None
        return (1,) if stored is not None and stored.shape == (1,) else tuple(tensor.shape)

    def admit_foreign_tensors(self) -> None:
        """Gives each open name of the source a slot that it fits."""
        # Hooks know PyTorch's old names and not Burn's, where a new slot could also change how a list is numbered.
        takes_new_names = self.options.get("layout", self.store.layout()) != "burn"
        for snapshot in self.store.snapshots_for(self._tree()):
            name, dtype = snapshot.full_path, _copy.dtype_of(snapshot)
            if snapshot.dtype is None or not self.is_open(name) or not (name in self.slots or takes_new_names):
                continue
            own: Any = self.state.get(name)
            if name in self.slots and leaf_of(name) != EXTRA_STATE and not is_lazy(own):
                is_alike = own.dtype == dtype or (own.is_floating_point() and dtype.is_floating_point)
                if is_alike and self.slots[name].shape == snapshot.shape:
                    continue
            self.foreign[name] = snapshot
            self.slots[name] = _placeholder(name, snapshot.shape, dtype)

    def versioned(self, tensors: Mapping[str, Any], outdated: Iterable[str] = ()) -> dict[str, Any]:
        """`tensors` with the model's `_metadata`, without which torch's layers assume an old version."""
        versioned: Any = OrderedDict(tensors)
        versioned._metadata = {path: dict(own) for path, own in getattr(self.state, "_metadata", {}).items()}
        versioned._metadata.update({path: {} for path in outdated})
        return versioned  # type: ignore[no-any-return]

    def values(self, names: Iterable[str]) -> dict[str, Any]:
        """The loaded slots: snapshots to copy from, or torch's tensors to assign. Tied parameters get one."""
        made: dict[tuple[int, int], Any] = {}
        values = {}
        for name in names:
            key = id(self.slots[name]), id(old := self.state.get(name))
            if leaf_of(name) == EXTRA_STATE and name in self.foreign:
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
        slot, is_open = self.slots[name], self.is_open(name)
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
        for name in (name for name in skipped if leaf_of(name) == _BATCH_COUNTER):
            module = self.modules[owner(name, self.modules)]
            counter, mean = getattr(module, _BATCH_COUNTER, None), getattr(module, "running_mean", None)
            if counter is not None and counter.is_meta and mean is not None:
                setattr(module, _BATCH_COUNTER, torch.zeros_like(counter, device=mean.device))
        tensors = (*self.model.named_parameters(), *self.model.named_buffers())
        if empty := [name for name, tensor in tensors if tensor.is_meta]:
            shown = ", ".join(map(repr, empty[:5])) + ", ..." * (len(empty) > 5)
            _store.warn_caller(f"the file has no values for {shown}, which stay on the meta device")


def _placeholder(name: str, shape: tuple[int, ...], dtype: Any) -> _native.Tensor:
    try:
        return _native.initial(shape, None, dtype, value=0)
    except TypeError as error:
        raise about(name, InvalidTypeError(f"tensor {name!r}: {error}")) from None
