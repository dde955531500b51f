"""Passing values to and from libtw."""

import operator
import os
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, SupportsIndex, TypeAlias

from tw._errors import InvalidTypeError, InvalidValueError
from tw._ffi import ffi, lib
from tw._statuses import from_status

CData: TypeAlias = Any

VERSION: str = ffi.string(lib.tw_version()).decode()

if lib.tw_abi_version() < lib.TW_ABI_VERSION:
    raise ImportError(f"tw found libtw {VERSION}, which is older than it; check LD_LIBRARY_PATH")

_ERROR = ffi.typeof("tw_error *")


def call(function: Callable[..., int], *args: object) -> None:
    """Call a function that takes a ``tw_error`` last, and raise what it reports."""
    err = ffi.new(_ERROR)
    if function(*args, err) != lib.TW_OK:
        raise from_status(err.status, err.os_error, ffi.string(err.message))


def create(ctype: str, function: Callable[..., int], *args: object) -> CData:
    """Like ``call``, for a function that stores a new ``ctype`` in ``out``. Return the object."""
    out = ffi.new(f"{ctype} **")
    call(function, *args, out)
    return out[0]


def options(ctype: str, **fields: object) -> CData:
    """Make an options struct. The caller keeps alive whatever its fields point to."""
    return ffi.new(f"{ctype} *", {"size": ffi.sizeof(ctype), **fields})


def address(pointer: CData) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def integer(value: SupportsIndex, role: str, bits: int = 64) -> int:
    """Clamp an integer to a C type of ``bits`` bits. libtw rejects it if it is out of range."""
    try:
        number = operator.index(value)
    except TypeError:
        raise InvalidTypeError(f"{role} must be an integer, not {type(value).__name__}") from None
    bound = 1 << (bits - 1)
    return max(-bound, min(number, bound - 1))


def c_path(path: str | os.PathLike[str]) -> bytes:
    try:
        encoded = os.fsencode(path)
    except (TypeError, UnicodeError):
        raise InvalidTypeError(f"expected a path, not {path!r}") from None
    if b"\0" in encoded:
        raise InvalidValueError(f"the path {os.fspath(path)!r} holds a NUL")
    return encoded


class Text:
    """A ``str`` as a ``tw_str``, which stays valid while this object lives."""

    __slots__ = ("_chars", "value")

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InvalidTypeError(f"a name must be a str, not {type(text).__name__}")
        encoded = text.encode(errors="surrogatepass")
        self._chars = ffi.new("char[]", encoded)
        self.value = (self._chars, len(encoded))


def decode(text: CData) -> str:
    """Copy a ``tw_str``."""
    raw: bytes = ffi.unpack(text.data, text.size)
    return raw.decode(errors="surrogatepass")


def strings(item_at: Callable[[int], CData]) -> Iterator[str]:
    """Yield the C strings ``item_at(0)``, ``item_at(1)``, ... up to a NULL."""
    for index in count():
        if not (item := item_at(index)):
            return
        yield ffi.string(item).decode()
