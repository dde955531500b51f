"""The exceptions. Each is a ``tw.Error``, and also the built-in one that users would catch."""

import errno
import sys
import warnings

from tw._ffi import lib


class Error(Exception):
    """The base of every error that libtw raises."""

    def __str__(self) -> str:
        # KeyError would put the message in quotes, and OSError would put a number before it.
        return str(getattr(self, "strerror", None) or (self.args[0] if self.args else ""))


class FormatError(Error, ValueError):
    """A file is cut short, damaged or no checkpoint."""


class LimitError(Error, ValueError):
    """A file is past one of the limits of ``tw.open``. The message names the option to raise."""


class UnsupportedError(Error, ValueError):
    """The input is valid, but libtw can't handle it: a sparse tensor, say."""


class InvalidValueError(Error, ValueError):
    pass


class InvalidTypeError(Error, TypeError):
    pass


class DTypeError(Error, TypeError, ValueError):
    pass


class OutOfRangeError(Error, IndexError):
    pass


class NotFoundError(Error, KeyError):
    pass


class OutOfMemoryError(Error, MemoryError):
    pass


class ExportError(Error, BufferError):
    pass


class FileError(Error, OSError):
    pass


class MissingFileError(Error, FileNotFoundError):
    pass


class ForbiddenFileError(Error, PermissionError):
    pass


class DirectoryError(Error, IsADirectoryError):
    pass


class NotDirectoryError(Error, NotADirectoryError):
    pass


_BY_STATUS: dict[int, type[Error]] = {
    lib.TW_ERR_ARGUMENT: InvalidValueError,
    lib.TW_ERR_DTYPE: DTypeError,
    lib.TW_ERR_SHAPE: InvalidValueError,
    lib.TW_ERR_INDEX: OutOfRangeError,
    lib.TW_ERR_NOT_FOUND: NotFoundError,
    lib.TW_ERR_FORMAT: FormatError,
    lib.TW_ERR_UNSUPPORTED: UnsupportedError,
    lib.TW_ERR_LIMIT: LimitError,
    lib.TW_ERR_MEMORY: OutOfMemoryError,
}
_BY_ERRNO: dict[int, type[Error]] = {
    errno.ENOENT: MissingFileError,
    errno.EACCES: ForbiddenFileError,
    errno.EPERM: ForbiddenFileError,
    errno.EISDIR: DirectoryError,
    errno.ENOTDIR: NotDirectoryError,
}


def from_status(status: int, os_error: int, message: bytes) -> Error:
    """Make the exception for the fields of a ``tw_error``."""
    text = message.decode(errors="replace")
    if status == lib.TW_ERR_IO:
        return _BY_ERRNO.get(os_error, FileError)(os_error, text)
    return _BY_STATUS.get(status, Error)(text)


def warn(message: str) -> None:
    """Warn from the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
