"""Torch's classes that are no classes of ours: calling one makes our object, and `isinstance` recognizes that."""

from __future__ import annotations

from operator import index as as_index

import fatwood as fw
from fatwood._compat import loaded_torch
from fatwood._errors import InvalidTypeError, InvalidValueError
from fatwood._native import Device, DType, Tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, ClassVar, SupportsIndex

    from fatwood._typing import DeviceLike


def is_tensor(obj: object, /) -> bool:
    """Whether `obj` is a tensor: ours, or torch's, which is what `forward` sees under `fatwood.torch.wrap`."""
    return isinstance(obj, Tensor) or ((torch := loaded_torch()) is not None and isinstance(obj, torch.Tensor))


class _Recognizing(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return cls._recognizes(instance)  # type: ignore[attr-defined, no-any-return]


class Size(tuple[int, ...], metaclass=_Recognizing):
    """A shape. A tensor's own is a plain tuple, so `isinstance` accepts any tuple of integers."""

    __slots__ = ()

    def __new__(cls, sizes: Iterable[SupportsIndex] = (), /) -> Size:
        return super().__new__(cls, map(as_index, sizes))

    @staticmethod
    def _recognizes(instance: object) -> bool:
        return isinstance(instance, tuple) and all(isinstance(size, int) for size in instance)

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        count = 1
        for size in self:
            count *= size
        return count


if TYPE_CHECKING:
    device = Device
    BoolTensor = ByteTensor = CharTensor = ShortTensor = IntTensor = LongTensor = Tensor
    BFloat16Tensor = HalfTensor = FloatTensor = DoubleTensor = Tensor
else:

    class device(metaclass=_Recognizing):
        """Makes a `Device` from a name, or from a kind and an index."""

        def __new__(cls, type: DeviceLike, index: int | None = None) -> Device:
            if index is None:
                return Device(type)
            if type == "cpu" and index == 0:
                return Device("cpu")
            if not isinstance(type, str) or ":" in type:
                raise InvalidValueError(f'with an index, the device is a kind such as "cuda", not {type!r}')
            return Device(f"{type}:{as_index(index)}")

        @staticmethod
        def _recognizes(instance: object) -> bool:
            torch = loaded_torch()
            return isinstance(instance, Device) or (torch is not None and isinstance(instance, torch.device))

    class _TypedTensor(metaclass=_Recognizing):
        dtype: ClassVar[DType]

        def __new__(cls, *args: Any, device: DeviceLike | None = None) -> Tensor:
            if len(args) == 1 and type(args[0]) is tuple:
                raise InvalidTypeError(
                    f"{cls.__name__}() cannot tell whether a tuple is a shape or values; unpack a shape, as in "
                    f"{cls.__name__}(*x.shape), and give values as a list"
                )
            if len(args) == 1 and type(args[0]) is not Size and hasattr(args[0], "__len__"):
                return fw.tensor(args[0], dtype=cls.dtype, device=device)
            return fw.zeros(*args or (0,), dtype=cls.dtype, device=device)

        @classmethod
        def _recognizes(cls, instance: Any) -> bool:
            return is_tensor(instance) and DType(instance.dtype) is cls.dtype and instance.device.type == "cpu"

    def _typed(name: str, dtype: str) -> type:
        doc = f"Makes a {dtype} tensor: of the values in a list or an array, or of zeros if given sizes."
        return _Recognizing(name, (_TypedTensor,), {"dtype": DType(dtype), "__doc__": doc, "__module__": __name__})

    BoolTensor = _typed("BoolTensor", "bool")
    ByteTensor = _typed("ByteTensor", "uint8")
    CharTensor = _typed("CharTensor", "int8")
    ShortTensor = _typed("ShortTensor", "int16")
    IntTensor = _typed("IntTensor", "int32")
    LongTensor = _typed("LongTensor", "int64")
    BFloat16Tensor = _typed("BFloat16Tensor", "bfloat16")
    HalfTensor = _typed("HalfTensor", "float16")
    FloatTensor = _typed("FloatTensor", "float32")
    DoubleTensor = _typed("DoubleTensor", "float64")
