"""The folder that holds compiled kernels and tuned plans."""

import os
from pathlib import Path

from tw._ffi import ffi, lib
from tw._native import call

_PATH_MAX = 4096


def folder() -> Path:
    """Return libtw's cache folder, or raise OSError if the environment names none."""
    path = ffi.new("char[]", _PATH_MAX)
    call(lib.tw_cuda_cache_folder, path, _PATH_MAX)
    return Path(os.fsdecode(ffi.string(path)))


def write(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that a reader never sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{os.urandom(8).hex()}.part")
    try:
        unfinished.write_bytes(content)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
