"""Opening checkpoints."""

from __future__ import annotations

import os
from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from types import MappingProxyType
from typing import IO, Any, Self, TypeAlias

from tw import _arrays, _glue
from tw._errors import InvalidTypeError, InvalidValueError, NotFoundError
from tw._ffi import ffi, lib
from tw._native import CData, Text, address, call, create, decode, integer, options, strings
from tw._tensor import Tensor, new_tensor

Scalar: TypeAlias = bool | int | float | str | None
Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]


class Checkpoint(Mapping[str, Tensor]):
    """The tensors of a file by name, in file order. ``tw.open`` makes one.

    Its tensors stay valid after it is closed. Threads may share it.
    """

    __slots__ = ("__weakref__", "_metadata", "_name", "_open_handle")
    _metadata: Mapping[str, Scalar] | None
    _name: str
    _open_handle: CData | None

    def __init__(self) -> None:
        raise InvalidTypeError("use tw.open() to open a checkpoint")

    @classmethod
    def _adopt(cls, handle: CData, name: str) -> Self:
        self = object.__new__(cls)
        self._open_handle = ffi.gc(handle, lib.tw_checkpoint_close)
        self._name = name
        self._metadata = None
        return self

    @property
    def _handle(self) -> CData:
        """Holding it keeps the C object alive, even if another thread closes the checkpoint."""
        handle = self._open_handle
        if handle is None:
            raise InvalidValueError(f"the checkpoint {self._name!r} is closed")
        return handle

    def close(self) -> None:
        """Let go of the file, which is unmapped once its tensors are gone too."""
        self._open_handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def format(self) -> str:
        """The container: ``"torch-zip"`` or ``"torch-legacy"``."""
        name: bytes = ffi.string(lib.tw_checkpoint_format(self._handle))
        return name.decode()

    @property
    def warnings(self) -> tuple[str, ...]:
        """What in the file can't be read, or was left out."""
        handle = self._handle
        return tuple(strings(lambda index: lib.tw_checkpoint_warning(handle, index)))

    @property
    def metadata(self) -> Mapping[str, Scalar]:
        """The file's scalars, named as its tensors are: ``{"epoch": 3, "args.lr": 0.1}``."""
        if self._metadata is None:
            handle, items, count = self._handle, ffi.new("tw_scalar **"), ffi.new("size_t *")
            call(lib.tw_checkpoint_metadata, handle, items, count)
            scalars = (items[0][i] for i in range(count[0]))
            self._metadata = MappingProxyType({decode(s.name): _value_of(s) for s in scalars})
        return self._metadata

    def __len__(self) -> int:
        return int(lib.tw_checkpoint_count(self._handle))

    def __iter__(self) -> Iterator[str]:
        handle = self._handle
        return iter(_glue.names(address(handle)))

    def __getitem__(self, name: str) -> Tensor:
        if not isinstance(name, str):
            raise NotFoundError(f"the names of tensors are str, and {name!r} is not")
        text = Text(name)
        return new_tensor(lib.tw_checkpoint_find, self._handle, text.value)

    def _tensors(self) -> list[Tensor]:
        handle = self._handle
        return _glue.tensors(address(handle), Tensor)

    def values(self) -> ValuesView[Tensor]:
        return _Values(self)

    def items(self) -> ItemsView[str, Tensor]:
        return _Items(self)

    # As for a file. Mapping's own would compare tensors, which are new objects at each look-up.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        state = "closed" if self._open_handle is None else f"{self.format}, {len(self)} tensors"
        return f"<tw.Checkpoint {self._name!r}: {state}>"


class _Values(ValuesView[Tensor]):
    """Fetches the tensors in one call."""

    _mapping: Checkpoint

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._mapping._tensors())


class _Items(ItemsView[str, Tensor]):
    """Fetches the tensors in one call."""

    _mapping: Checkpoint

    def __iter__(self) -> Iterator[tuple[str, Tensor]]:
        return zip(self._mapping, self._mapping._tensors(), strict=True)


def _value_of(scalar: CData) -> Scalar:
    match scalar.kind:
        case lib.TW_SCALAR_BOOL:
            return bool(scalar.integer)
        case lib.TW_SCALAR_INT:
            return int(scalar.integer)
        case lib.TW_SCALAR_BIG_INT:
            return int(decode(scalar.text))
        case lib.TW_SCALAR_FLOAT:
            return float(scalar.real)
        case lib.TW_SCALAR_STRING:
            return decode(scalar.text)
    return None


def open(
    source: Source,
    *,
    mmap: bool = True,
    max_depth: int | None = None,
    max_name_bytes: int | None = None,
    max_paths: int | None = None,
    max_pickle_bytes: int | None = None,
    max_index_bytes: int | None = None,
    max_expanded_bytes: int | None = None,
) -> Checkpoint:
    """Open a file that ``torch.save`` wrote, without running anything in it.

    ``source`` is a path, the file's bytes, or a binary file object, which is read to its end. Bytes
    are used in place, and their tensors are read-only.

    A path is mapped, so nothing is read until it is used. If the file is then overwritten in place,
    as ``torch.save`` does, using its tensors can crash the process; ``mmap=False`` reads it into
    memory instead. Writes to tensors never reach the file.

    The ``max_*`` arguments replace the limits that protect against hostile files. An error names
    the one that it met.
    """
    limits = {
        "max_depth": max_depth,
        "max_name_bytes": max_name_bytes,
        "max_paths": max_paths,
        "max_pickle_bytes": max_pickle_bytes,
        "max_index_bytes": max_index_bytes,
        "max_expanded_bytes": max_expanded_bytes,
    }
    fields = {key: _limit(key, value) for key, value in limits.items() if value is not None}
    settings = options("tw_open_options", flags=0 if mmap else lib.TW_OPEN_NO_MMAP, **fields)
    if isinstance(source, str | os.PathLike):
        handle = create("tw_checkpoint", lib.tw_checkpoint_open, _c_path(source), settings)
        return Checkpoint._adopt(handle, os.fsdecode(source))
    return _open_memory(source, settings)


def _limit(name: str, value: int) -> int:
    limit = integer(value, name)
    if limit < 1:
        raise InvalidValueError(f"{name} must be positive, not {value}")
    return limit


def _c_path(path: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InvalidValueError(f"the path {os.fspath(path)!r} holds a NUL")
    return encoded


def _open_memory(source: Any, settings: CData) -> Checkpoint:
    name = source.name if isinstance(getattr(source, "name", None), str) else "<memory>"
    try:
        content = memoryview(source)
    except TypeError:
        content = source.read() if hasattr(source, "read") else source
        if not isinstance(content, bytes):
            raise InvalidTypeError(
                f"expected a path, bytes or a binary file, not {type(source).__name__}"
            ) from None
        content = memoryview(content)
    held = Tensor(
        content.cast("B") if content.c_contiguous and content.nbytes else content.tobytes()
    )
    settings.name = label = ffi.new("char[]", os.fsencode(name))
    # The checkpoint keeps a reference to the tensor that holds the buffer.
    release = ffi.cast("void (*)(void *)", ffi.addressof(lib, "tw_tensor_release"))
    data = _arrays.view(held).data
    owner = ffi.new("tw_owner *", (release, lib.tw_tensor_retain(_arrays.pointer(held))))
    handle = create(
        "tw_checkpoint", lib.tw_checkpoint_open_memory, data, held.size, owner, settings
    )
    del label
    return Checkpoint._adopt(handle, name)
