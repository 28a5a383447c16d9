"""`finfo` and `iinfo`: the ranges of the dtypes."""

from __future__ import annotations

from fatwood._errors import InvalidTypeError
from fatwood._native import DType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fatwood._typing import DTypeLike

# The bits of the fraction, the exponent of the smallest normal number, and the largest number.
_FLOATS = {
    "float64": (52, -1022, (2 - 2**-52) * 2.0**1023),
    "float32": (23, -126, (2 - 2**-23) * 2.0**127),
    "float16": (10, -14, 65504.0),
    "bfloat16": (7, -126, (2 - 2**-7) * 2.0**127),
    "float8_e4m3fn": (3, -6, 448.0),
    "float8_e4m3fnuz": (3, -7, 240.0),
    "float8_e5m2": (2, -14, 57344.0),
    "float8_e5m2fnuz": (2, -15, 57344.0),
}
_COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}


class _Info:
    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, _Info) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


class finfo(_Info):
    """The range and the precision of a floating-point dtype, by default float32."""

    def __init__(self, type: DTypeLike = "float32") -> None:
        name = str(DType(type))
        name = _COMPLEX_PARTS.get(name, name)
        if name not in _FLOATS:
            raise InvalidTypeError(f"finfo() takes a signed floating-point dtype, not {name}; iinfo() takes integers")
        fraction_bits, least_exponent, largest = _FLOATS[name]
        self.dtype, self.bits = name, 8 * DType(name).itemsize
        self.min, self.max = -largest, largest
        self.eps = 2.0**-fraction_bits
        self.tiny = self.smallest_normal = 2.0**least_exponent
        self.resolution = 10.0 ** (1 - len(str(2**fraction_bits)))


class iinfo(_Info):
    """The range of an integer dtype."""

    def __init__(self, type: DTypeLike) -> None:
        name = str(DType(type))
        if not name.startswith(("int", "uint")):
            raise InvalidTypeError(f"iinfo() takes an integer dtype, not {name}; finfo() takes floating-point ones")
        self.dtype, self.bits = name, 8 * DType(name).itemsize
        self.min = -(1 << self.bits - 1) if name.startswith("int") else 0
        self.max = self.min + (1 << self.bits) - 1
