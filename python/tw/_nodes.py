"""Conversion of Python values to ``tw_value`` structs, for saving."""

from __future__ import annotations

import os
import sys
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

from tw import _arrays, _glue, _torch_values
from tw._dtypes import DType
from tw._errors import DTypeError, UnsupportedError
from tw._ffi import ffi, lib
from tw._native import CData, c_path
from tw._records import Global, Record
from tw._tensor import Tensor


class Nodes:
    """Turns Python values into ``tw_value``s, which stay valid while this object lives."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = os.fsdecode(c_path(path))
        self._kept: list[object] = []

    def of(self, value: object) -> CData:
        try:
            return ffi.cast("tw_value *", _glue.lay_out_value(value, _describe, self._kept))
        except (UnsupportedError, DTypeError) as error:
            raise UnsupportedError(f"{self._file!r}: {error}") from None


class _Fields(NamedTuple):
    """The fields of one ``tw_value``."""

    kind: int
    integer: int = 0
    real: float = 0.0
    text: str | bytes | None = None
    tensor: Tensor | None = None
    members: Iterable[object] | None = None


def _is_numpy_number(value: Any) -> bool:
    return (
        _arrays.is_numpy(value) and not hasattr(value, "__len__") and value.dtype.kind not in "mM"
    )


def _describe(value: Any) -> _Fields:
    """Describe a value that ``_glue`` can't: any but the built-in scalars and containers."""
    if _is_numpy_number(value):
        value = value.item()
    if "torch" in sys.modules:
        value = _torch_values.to_plain(value)
    match value:
        case bool():
            return _Fields(lib.TW_VALUE_BOOL, value)
        case int() if -(1 << 63) <= value < 1 << 63:
            return _Fields(lib.TW_VALUE_INT, value)
        case int() if value.bit_length() < 4096:
            return _Fields(lib.TW_VALUE_BIG_INT, text=str(int(value)))
        case float():
            return _Fields(lib.TW_VALUE_FLOAT, real=value)
        case DType():
            return _Fields(lib.TW_VALUE_GLOBAL, text=f"torch.{value}")
        case str():
            return _Fields(lib.TW_VALUE_STRING, text=value)
        case bytearray():
            return _Fields(lib.TW_VALUE_BYTE_ARRAY, text=bytes(value))
        case _torch_values.Parts(form, items, flags):
            return _Fields(lib.TW_VALUE_TENSOR, flags, text=form, members=items)
        case Global():
            return _Fields(lib.TW_VALUE_GLOBAL, text=value.name)
        case Record():
            content = (None, value.items) if isinstance(value.items, dict) else (value.items, None)
            parts = (Global(value.name), value.args, value.kwargs or None, value.state, *content)
            return _Fields(lib.TW_VALUE_OBJECT, members=parts)
        case OrderedDict() | Counter():
            name = "Counter" if isinstance(value, Counter) else "OrderedDict"
            state = {"_metadata": vars(value)["_metadata"]} if "_metadata" in vars(value) else None
            return _describe(Record(f"collections.{name}", state=state, items=dict(value)))
        case complex():
            return _describe(Record("builtins.complex", (value.real, value.imag)))
        case Mapping():
            return _Fields(lib.TW_VALUE_DICT, members=chain.from_iterable(value.items()))
        case list():
            return _Fields(lib.TW_VALUE_LIST, members=value)
        case tuple():
            return _Fields(lib.TW_VALUE_TUPLE, members=value)
        case set():
            return _Fields(lib.TW_VALUE_SET, members=sorted(value, key=repr))
    is_masked = _arrays.is_numpy(value) and hasattr(value, "mask")
    if is_masked or not hasattr(value, "__dlpack__"):
        hint = (
            "save its state_dict()"
            if hasattr(value, "state_dict")
            else "replace it with dicts, lists, numbers, strings or tensors"
        )
        raise UnsupportedError(f"no format can hold this {type(value).__qualname__}; {hint}")
    flags = _torch_values.flags_of(value) if _arrays.is_torch(value) else 0
    return _Fields(lib.TW_VALUE_TENSOR, flags, tensor=Tensor(value))
