"""Dtypes, by torch's names."""

import sys
from typing import TypeAlias

from tw._errors import DTypeError
from tw._ffi import lib
from tw._native import strings

# A name, or a dtype or scalar type of NumPy, ml_dtypes or torch.
DTypeLike: TypeAlias = object


class DType(str):
    """The type of a tensor's elements. It is torch's name for it, so ``t.dtype == "bfloat16"``."""

    __slots__ = ()

    def __new__(cls, dtype: DTypeLike) -> "DType":
        return BY_CODE[code_of(dtype)]

    def __eq__(self, other: object) -> bool:
        """It also equals NumPy's and torch's dtype of that name."""
        return str.__eq__(self, other if isinstance(other, str) else _name_of(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return _SIZES[self]


BY_CODE = tuple(str.__new__(DType, name) for name in strings(lib.tw_dtype_name))
_CODES: dict[str, int] = {dtype: code for code, dtype in enumerate(BY_CODE)}
_SIZES: dict[str, int] = {dtype: lib.tw_dtype_size(code) for dtype, code in _CODES.items()}


def _name_of(dtype: DTypeLike) -> str:
    if isinstance(dtype, type) and (numpy := sys.modules.get("numpy")):
        dtype = numpy.dtype(dtype)
    return str(dtype).removeprefix("torch.")


def code_of(dtype: DTypeLike) -> int:
    """Return the ``tw_dtype``."""
    code = _CODES.get(_name_of(dtype))
    if code is None:
        raise DTypeError(f"libtw has no dtype {dtype!r}; it has {', '.join(BY_CODE[1:])}")
    return code
