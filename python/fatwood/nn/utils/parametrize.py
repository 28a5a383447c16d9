"""Parametrizations: modules that compute another module's tensor whenever it is read."""

from __future__ import annotations

from fatwood._errors import InvalidValueError
from fatwood._native import Buffer, Parameter, Tensor
from fatwood.nn._dicts import ModuleDict
from fatwood.nn._lists import ModuleList
from fatwood.nn.utils._computed import computed, set_computed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeVar

    from fatwood.nn._module import Module

    M = TypeVar("M", bound=Module)

__all__ = ["is_parametrized", "register_parametrization", "remove_parametrizations"]


class ParametrizationList(ModuleList):
    """The parametrizations of one tensor, and their input: `original`, or `original0`, `original1` and so on."""

    def __init__(self, first: Module, originals: dict[str, Tensor]) -> None:
        super().__init__([first])
        self._originals = tuple(originals)
        for name, original in originals.items():
            setattr(self, name, original)

    def forward(self) -> Any:
        values = [getattr(self, name) for name in self._originals]
        for parametrization in self:
            values = [parametrization(*values)]
        return values[0]


def _value(module: Module, name: str) -> Any:
    return module.parametrizations[name]()


def _like(slot: Tensor, values: Tensor) -> Tensor:
    """`values` as a parameter or a buffer, whichever `slot` is."""
    if isinstance(slot, Buffer):
        return Buffer(values, persistent=slot.persistent)
    return Parameter(values, slot.requires_grad)


def _right_inverse(parametrization: Module, tensor: Tensor) -> Any:
    try:
        return parametrization.right_inverse(tensor) if hasattr(parametrization, "right_inverse") else tensor
    except NotImplementedError:
        return tensor


def _check_keeps(name: str, before: Tensor, after: Tensor) -> None:
    if (after.dtype, after.shape) != (before.dtype, before.shape):
        raise InvalidValueError(
            f"the parametrization turns {name!r} from {before.dtype} {list(before.shape)} into {after.dtype} "
            f"{list(after.shape)}; pass unsafe=True if that is intended"
        )


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether `tensor_name`, or any tensor of the module itself, has a parametrization."""
    return any(compute is _value and tensor_name in (None, name) for name, compute in computed(module).items())


def register_parametrization(module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> M:
    """Makes reading `tensor_name` call `parametrization`, after any that it has already.

    The first one's `right_inverse`, if it has one, turns the present value into what is stored. Unless `unsafe`, the
    result must keep its shape and dtype.
    """
    parametrization.train(module.training)
    tensor = getattr(module, tensor_name, None)
    if tensor is not None and is_parametrized(module, tensor_name):
        if not unsafe:
            _check_keeps(tensor_name, tensor, parametrization(tensor))
        module.parametrizations[tensor_name].append(parametrization)
        return module
    if not isinstance(tensor, Parameter | Buffer):
        raise InvalidValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r}")

    stored = _right_inverse(parametrization, tensor)
    is_single = isinstance(stored, Tensor)
    if not unsafe:
        _check_keeps(tensor_name, tensor, parametrization(*[stored] if is_single else stored))
    originals: dict[str, Tensor] = {"original": tensor}
    if is_single:
        tensor.set_data(stored)
    else:
        originals = {f"original{index}": _like(tensor, part) for index, part in enumerate(stored)}
    if not is_parametrized(module):
        module.add_module("parametrizations", ModuleDict())
    module.parametrizations[tensor_name] = ParametrizationList(parametrization, originals)
    delattr(module, tensor_name)
    set_computed(module, tensor_name, _value)
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Makes `tensor_name` ordinary again, with its present value, or without `leave_parametrized` the stored one."""
    if not is_parametrized(module, tensor_name):
        raise InvalidValueError(f"{type(module).__name__}.{tensor_name} has no parametrization")
    chain = module.parametrizations[tensor_name]
    slot = getattr(chain, chain._originals[0])
    if chain._originals != ("original",):
        if not leave_parametrized:
            raise InvalidValueError(f"{tensor_name!r} is stored as several tensors, so it needs leave_parametrized")
        slot = _like(slot, chain())
    elif leave_parametrized:
        slot.set_data(chain())
    set_computed(module, tensor_name, None)
    del module.parametrizations[tensor_name]
    if not module.parametrizations:
        del module.parametrizations
    setattr(module, tensor_name, slot)
    return module
