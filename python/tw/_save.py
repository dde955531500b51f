"""Saving checkpoints."""

from __future__ import annotations

import os
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, Literal, TypeAlias

from tw import _arrays, _torch_values
from tw._callbacks import Callbacks
from tw._dtypes import DType, DTypeLike, code_of
from tw._errors import DTypeError, UnsupportedError
from tw._ffi import ffi, lib
from tw._native import CData, c_path, options
from tw._records import Global, Record
from tw._tensor import Tensor

Format: TypeAlias = Literal["torch-zip", "safetensors", "npz"]
Progress: TypeAlias = Callable[[int, int], object]


def save(
    path: str | os.PathLike[str],
    value: object,
    *,
    format: Format | None = None,
    metadata: Mapping[str, str] | None = None,
    float_dtype: DTypeLike | None = None,
) -> None:
    """Write ``value`` as .pt, .safetensors or .npz, by the path's extension or by ``format``.

    Tensors are tw's, torch's or NumPy's, with any strides. safetensors and npz hold a flat dict of
    them. A .pt also holds nested dicts, lists, tuples, sets and scalars, keeps tied weights tied,
    and opens with ``torch.load(weights_only=True)``. What the format can't hold is an error.

    The file appears only once it is whole, so a failure leaves the old one, and that may be open.
    ``metadata`` is for safetensors. ``float_dtype`` converts the floating-point tensors.
    """
    nodes = Nodes(path)
    write(
        path, nodes.of(value), format, None if metadata is None else nodes.of(metadata), float_dtype
    )


def write(
    path: str | os.PathLike[str],
    root: CData,
    format: str | None,
    metadata: CData | None,
    float_dtype: DTypeLike | None,
    progress: Progress = lambda done, total: None,  # running it lets Ctrl-C through
    flags: int = 0,
) -> None:
    """Write a ``tw_value``."""
    callbacks = Callbacks(progress=progress)
    name = ffi.NULL if format is None else ffi.new("char[]", str(format).encode(errors="replace"))
    settings = options(
        "tw_save_options",
        format=name,
        flags=flags,
        metadata=metadata or ffi.NULL,
        float_dtype=0 if float_dtype is None else code_of(float_dtype),
        **callbacks.fields,
    )
    callbacks.call(lib.tw_save_value, c_path(path), root, settings)


def _is_numpy_number(value: Any) -> bool:
    return (
        _arrays.is_numpy(value) and not hasattr(value, "__len__") and value.dtype.kind not in "mM"
    )


class Nodes:
    """Turns Python values into ``tw_value``s, which are valid for as long as this object."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = os.fsdecode(c_path(path))
        self._kept: list[object] = []
        self._by_id: dict[int, CData] = {}
        self._unfilled: list[tuple[CData, Iterable[object]]] = []

    def of(self, value: object) -> CData:
        try:
            root = self._node(value)
            while self._unfilled:
                node, members = self._unfilled.pop()
                items = ffi.new("tw_value *[]", [self._node(member) for member in members])
                node.items, node.count = items, len(items)
                self._kept.append(items)
        except (UnsupportedError, DTypeError) as error:
            raise UnsupportedError(f"{self._file!r}: {error}") from None
        return root

    def _new(self, kind: int, **fields: object) -> CData:
        node = ffi.new("tw_value *", {"kind": kind, **fields})
        self._kept.append(node)
        return node

    def _text(self, kind: int, text: str | bytes | bytearray) -> CData:
        chars = ffi.from_buffer(
            text.encode(errors="surrogatepass") if isinstance(text, str) else bytes(text)
        )
        self._kept.append(chars)
        return self._new(kind, text=(chars, len(chars)))

    def _container(self, kind: int, members: Iterable[object]) -> CData:
        node = self._new(kind)
        self._unfilled.append((node, members))
        return node

    def _node(self, value: Any) -> CData:
        if _is_numpy_number(value):
            value = value.item()
        match value:
            case None:
                return self._new(lib.TW_VALUE_NONE)
            case bool():
                return self._new(lib.TW_VALUE_BOOL, integer=value)
            case int() if -(1 << 63) <= value < 1 << 63:
                return self._new(lib.TW_VALUE_INT, integer=value)
            case int() if value.bit_length() < 4096:
                return self._text(lib.TW_VALUE_BIG_INT, str(int(value)))
            case float():
                return self._new(lib.TW_VALUE_FLOAT, real=value)
            case DType():
                return self._text(lib.TW_VALUE_GLOBAL, f"torch.{value}")
            case str():
                return self._text(lib.TW_VALUE_STRING, value)
            case bytes():
                return self._text(lib.TW_VALUE_BYTES, value)
            # Whether equal tuples of scalars are one object is chance, and mustn't change the file.
            case tuple() if type(value) is tuple and all(
                isinstance(v, int | float | str | None) for v in value
            ):
                return self._container(lib.TW_VALUE_TUPLE, value)
        if id(value) not in self._by_id:
            self._kept.append(value)
            self._by_id[id(value)] = self._shareable(value)
        return self._by_id[id(value)]

    def _shareable(self, value: Any) -> CData:
        if "torch" in sys.modules:
            value = _torch_values.to_plain(value)
        match value:
            case _torch_values.Parts(form, items, flags):
                node = self._text(lib.TW_VALUE_TENSOR, form)
                node.integer = flags
                self._unfilled.append((node, items))
                return node
            case Global():
                return self._text(lib.TW_VALUE_GLOBAL, value.name)
            case Record():
                appended, assigned = (
                    (None, value.items) if isinstance(value.items, dict) else (value.items, None)
                )
                parts = [
                    Global(value.name),
                    value.args,
                    value.kwargs or None,
                    value.state,
                    appended,
                    assigned,
                ]
                return self._container(lib.TW_VALUE_OBJECT, parts)
            case OrderedDict() | Counter():
                name = (
                    "collections.Counter"
                    if isinstance(value, Counter)
                    else "collections.OrderedDict"
                )
                state = (
                    {"_metadata": vars(value)["_metadata"]} if "_metadata" in vars(value) else None
                )
                return self._shareable(Record(name, state=state, items=dict(value)))
            case complex():
                return self._shareable(Record("builtins.complex", (value.real, value.imag)))
            case Mapping():
                return self._container(lib.TW_VALUE_DICT, chain.from_iterable(value.items()))
            case list():
                return self._container(lib.TW_VALUE_LIST, value)
            case tuple():
                return self._container(lib.TW_VALUE_TUPLE, value)
            case set():
                return self._container(lib.TW_VALUE_SET, sorted(value, key=repr))
            case bytearray():
                return self._text(lib.TW_VALUE_BYTE_ARRAY, value)
        is_masked = _arrays.is_numpy(value) and hasattr(value, "mask")
        if is_masked or not hasattr(value, "__dlpack__"):
            hint = (
                "save its state_dict()"
                if hasattr(value, "state_dict")
                else "replace it with dicts, lists, numbers, strings or tensors"
            )
            raise UnsupportedError(f"no format can hold this {type(value).__qualname__}; {hint}")
        tensor = Tensor(value)
        self._kept.append(tensor)
        flags = _torch_values.flags_of(value) if _arrays.is_torch(value) else 0
        return self._new(lib.TW_VALUE_TENSOR, tensor=_arrays.pointer(tensor), integer=flags)
