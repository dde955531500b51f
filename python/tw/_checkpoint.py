"""Opening checkpoints."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, ValuesView
from functools import partial
from itertools import repeat, starmap
from types import MappingProxyType
from typing import IO, Any, NamedTuple, NoReturn, Self, TypeAlias, TypedDict, Unpack

from tw import _arrays, _glue
from tw._callbacks import Callbacks
from tw._errors import InvalidTypeError, InvalidValueError, NotFoundError, warn
from tw._ffi import ffi, lib
from tw._native import CData, Text, address, c_path, call, create, decode, integer, options, strings
from tw._tensor import Tensor, new_tensor

Scalar: TypeAlias = bool | int | float | str | None
Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]


_PATHS = (str, os.PathLike)
_READING = {None: 0, True: lib.TW_OPEN_MMAP, False: lib.TW_OPEN_NO_MMAP}
_NOTABLE_WARNINGS = (lib.TW_WARNING_LOSS, lib.TW_WARNING_UNNAMED, lib.TW_WARNING_UNDECODED)


class Scheme(NamedTuple):
    """How a weight is quantized in its file."""

    name: str  # such as "GPTQ" or "Q4_K"
    nbytes: int  # of all its stored parts
    bits: float  # for each weight, with the scales and the other parts


class Checkpoint(Mapping[str, Tensor]):
    """The tensors of a file by name, in file order. ``tw.open`` makes one.

    Tensors stay valid after their checkpoint is closed. Threads may share a checkpoint.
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
        """The C handle, which stays valid while it is held, even if another thread calls close."""
        handle = self._open_handle
        if handle is None:
            raise InvalidValueError(f"the checkpoint {self._name!r} is closed")
        return handle

    def close(self) -> None:
        """Release the file. It is closed once each of its tensors has been read or freed."""
        self._open_handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def format(self) -> str:
        """The format, such as ``"torch-zip"`` or ``"safetensors"``."""
        name: bytes = ffi.string(lib.tw_checkpoint_format(self._handle))
        return name.decode()

    @property
    def warnings(self) -> tuple[str, ...]:
        """Messages about the parts of the file that can't be read or were left out."""
        handle = self._handle
        return tuple(strings(lambda index: lib.tw_checkpoint_warning(handle, index)))

    @property
    def metadata(self) -> Mapping[str, Scalar]:
        """The file's scalars, named as its tensors are: ``{"epoch": 3, "args.lr": 0.1}``."""
        if self._metadata is None:
            self._metadata = MappingProxyType(self._first_scalars()[0])
        return self._metadata

    def _first_scalars(self, most: int | None = None) -> tuple[dict[str, Scalar], int]:
        """Return the first ``most`` entries of the metadata, and the total number of entries."""
        handle, items, count = self._handle, ffi.new("tw_scalar **"), ffi.new("size_t *")
        call(lib.tw_checkpoint_metadata, handle, items, count)
        wanted = count[0] if most is None else min(most, count[0])
        return _glue.scalars(address(items[0]), wanted), count[0]

    @property
    def unreadable(self) -> dict[str, str]:
        """The tensors that are known to raise when read, each with the reason."""
        return self._texts(lib.tw_checkpoint_problem)

    @property
    def quantized(self) -> dict[str, Scheme]:
        """The weights that are decoded from a quantized form, each with its scheme."""
        handle, nbytes, bits = self._handle, ffi.new("uint64_t *"), ffi.new("double *")
        schemes = {}
        for index, name in enumerate(self):
            if scheme := lib.tw_checkpoint_scheme(handle, index, nbytes, bits):
                schemes[name] = Scheme(ffi.string(scheme).decode(), nbytes[0], bits[0])
        return schemes

    def _texts(self, text_at: Callable[[CData, int], CData]) -> dict[str, str]:
        handle = self._handle
        texts = ((name, text_at(handle, index)) for index, name in enumerate(self))
        return {name: ffi.string(text).decode() for name, text in texts if text}

    def _warnings_of(self, *kinds: int) -> list[str]:
        """The warnings of these ``TW_WARNING_*`` kinds."""
        kind_at = partial(lib.tw_checkpoint_warning_kind, self._handle)
        return [text for index, text in enumerate(self.warnings) if kind_at(index) in kinds]

    def _file_warnings(self) -> list[str]:
        """The warnings, except those about the tensors that ``unreadable`` lists."""
        return self._warnings_of(lib.TW_WARNING_REMARK, *_NOTABLE_WARNINGS)

    def _warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            warn(f"{self._name!r}: {warning}")

    def _forms(self) -> dict[str, str]:
        """Map the name of each tensor that was not saved dense to its form, such as "meta"."""
        return self._texts(lib.tw_checkpoint_form)

    def _ties(self) -> dict[str, str]:
        """Map the name of each tied tensor to the name of the first one with the same elements."""
        handle, names, first = self._handle, list(self), ffi.new("size_t *")
        ties = {}
        for index, name in enumerate(names):
            call(lib.tw_checkpoint_tied_to, handle, index, first)
            if first[0] != index:
                ties[name] = names[first[0]]
        return ties

    def _globals(self) -> dict[str, bool]:
        """Map each global that the pickles name to whether torch's safe mode accepts it."""
        handle, allowed, found = self._handle, ffi.new("int32_t *"), dict[str, bool]()
        while (name := lib.tw_checkpoint_global(handle, len(found), allowed)).data:
            found[decode(name)] = bool(allowed[0])
        return found

    def _warn_of_skipped(self, name: CData, reason: CData) -> None:
        tensor = f"skipped the tensor {decode(name)!r}: " if name.size else ""
        self._warn([tensor + ffi.string(reason).decode()])

    def verify(self) -> int:
        """Check every checksum in the file, and return how many there are, which may be none."""
        count = ffi.new("size_t *")
        call(lib.tw_checkpoint_verify, self._handle, count)
        return int(count[0])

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

    def values(self) -> ValuesView[Tensor]:
        return _Values(self)

    def items(self) -> ItemsView[str, Tensor]:
        return _Items(self)

    # Checkpoints compare by identity, as files do. Mapping.__eq__ would compare the tensors, which
    # are new objects at each look-up.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError(
            "a checkpoint is an open file, so pickle its path or its tensors instead"
        )

    def __repr__(self) -> str:
        state = "closed" if self._open_handle is None else f"{self.format}, {len(self)} tensors"
        return f"<tw.Checkpoint {self._name!r}: {state}>"


class _Values(ValuesView[Tensor]):
    """A view of the values that fetches all the tensors in one call into libtw."""

    _mapping: Checkpoint

    def __iter__(self) -> Iterator[Tensor]:
        """Iterate without keeping the tensors already given, so that their memory can be freed."""
        handle = self._mapping._handle
        tensors = _glue.tensors(address(handle), Tensor)
        tensors.reverse()
        return starmap(tensors.pop, repeat((), len(tensors)))


class _Items(ItemsView[str, Tensor]):
    """A view of the items that fetches all the tensors in one call into libtw."""

    _mapping: Checkpoint

    def __iter__(self) -> Iterator[tuple[str, Tensor]]:
        return zip(self._mapping, self._mapping.values(), strict=True)


class Limits(TypedDict, total=False):
    """The limits that protect against hostile files. An error names the limit that was exceeded."""

    max_depth: int
    max_name_bytes: int
    max_paths: int
    max_pickle_bytes: int
    max_index_bytes: int
    max_expanded_bytes: int
    max_inflation: int


def open(
    source: Source,
    *,
    mmap: bool | None = None,
    salvage: bool = False,
    raw: bool = False,
    **limits: Unpack[Limits],
) -> Checkpoint:
    """Open a checkpoint of any format, without running anything in it.

    ``source`` is the path of a file, a folder or a sharded model's index; or a file's bytes, which
    are used in place and give read-only tensors; or a binary file object, which is read to its end.

    For a path, only the file's index is read at first. A storage is read and verified when it is
    first used, and is freed with its last tensor. That read fails if the file has been rewritten in
    place or truncated in the meantime. Writes to tensors never reach the file.

    ``mmap=False`` reads the whole file at once. ``mmap=True`` maps the file and uses its elements
    in place, without verifying checksums. Rewriting a mapped file in place can change its tensors
    or crash the process.

    ``salvage`` opens a file whose save was cut short. The tensors that are lost raise when read.

    A quantized weight, such as GPTQ's or a GGUF's, is one float32 tensor with its true shape, and
    is decoded when it is read. ``raw`` lists its stored parts instead, such as codes and scales.

    A warning reports each numeric value in the file that gets no name. Another warning says if the
    parts of quantized weights are listed because they can't be decoded.
    """
    checkpoint = open_quietly(
        source, mmap=mmap, salvage=salvage, raw=raw, allow_empty=False, **limits
    )
    if lib.tw_checkpoint_warning(checkpoint._handle, 0):
        checkpoint._warn(checkpoint._warnings_of(*_NOTABLE_WARNINGS))
    return checkpoint


def open_quietly(
    source: Source,
    *,
    mmap: bool | None = None,
    salvage: bool = False,
    raw: bool = False,
    allow_empty: bool = True,
    **limits: Unpack[Limits],
) -> Checkpoint:
    """Like ``open``, but issue no warnings, so that the caller can report them in its own way.

    ``allow_empty`` opens a file even if it has weights and none of them can be listed.
    """
    flags = _READING[mmap if mmap is None else bool(mmap)]
    flags |= lib.TW_OPEN_SALVAGE if salvage else 0
    flags |= lib.TW_OPEN_RAW if raw else 0
    flags |= lib.TW_OPEN_ALLOW_EMPTY if allow_empty else 0
    fields = {name: _limit(name, value) for name, value in limits.items()}
    if not isinstance(source, _PATHS):
        return _open_memory(source, options("tw_open_options", flags=flags, **fields))

    # The empty callback lets Python run its signal handlers, so Ctrl-C ends the wait for a pipe.
    callbacks, out = Callbacks(progress=lambda done, total: None), ffi.new("tw_checkpoint **")
    settings = options("tw_open_options", flags=flags, **fields, **callbacks.fields)
    try:
        callbacks.call(lib.tw_checkpoint_open, c_path(source), settings, out)
    except OSError as error:
        error.filename = os.fspath(source)
        raise
    return Checkpoint._adopt(out[0], os.fsdecode(source))


def _limit(name: str, value: Any) -> int:
    if name not in Limits.__annotations__:
        raise InvalidTypeError(
            f"there is no option {name!r}; the limits are {', '.join(Limits.__annotations__)}"
        )
    limit = integer(value, name)
    if limit < 1:
        raise InvalidValueError(f"{name} must be positive, not {value}")
    return limit


def _read_to_end(file: Any) -> bytes:
    content = file.read() if hasattr(file, "read") and not isinstance(file, io.TextIOBase) else None
    if not isinstance(content, bytes):
        raise InvalidTypeError(
            f"expected a path, bytes or a binary file, not {type(file).__name__}"
        )
    if not content and isinstance(file, io.IOBase) and file.seekable() and file.tell() > 0:
        raise InvalidValueError("the file object is at its end; seek(0) first")
    return content


def _open_memory(source: Any, settings: CData) -> Checkpoint:
    name = source.name if isinstance(getattr(source, "name", None), str) else "<memory>"
    try:
        content = memoryview(source)
    except TypeError:
        content = memoryview(_read_to_end(source))
    held = Tensor(
        content.cast("B") if content.c_contiguous and content.nbytes else content.tobytes()
    )
    settings.name = label = ffi.new("char[]", os.fsencode(name))
    # The checkpoint keeps a reference to the tensor that holds the buffer.
    data = _arrays.view(held).data
    owner = _arrays.as_owner(held)
    handle = create(
        "tw_checkpoint", lib.tw_checkpoint_open_memory, data, held.size, owner, settings
    )
    del label
    return Checkpoint._adopt(handle, name)
