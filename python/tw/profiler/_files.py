"""Find traces, and their runs, workers and spans, as ``tensorboard_trace_handler`` names them."""

import gzip
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

_HANDLER_NAME = re.compile(r"(.*?)(?:\.(\d+))?\.pt\.trace\.json(?:\.gz)?", re.DOTALL)
_JSON_SUFFIX = re.compile(r"\.json(\.gz)?$")
_SNIFFED_BYTES = 1 << 20


class TraceFile(NamedTuple):
    path: Path
    name: str  # unique among the files that were found together
    run: str
    worker: str
    span: int  # from 1, in the order in which the worker wrote them
    stamp: int  # the time in the file's name, or 0


def version(path: Path) -> tuple[int, int]:
    """What changes when a file does."""
    try:
        status = path.stat()
    except OSError:
        return 0, 0
    return status.st_size, status.st_mtime_ns


def identity(path: Path) -> Path:
    """One spelling for all paths that lead to the same name in the same folder."""
    return path.parent.resolve() / path.name


@lru_cache(maxsize=1 << 14)
def _holds_events(path: Path, _version: tuple[int, int]) -> bool:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            return b'"traceEvents"' in file.read(_SNIFFED_BYTES)
    except (OSError, EOFError, zlib.error):
        return True  # reading it will say what is wrong


def _walk(folder: Path, any_name: bool) -> Iterator[Path]:
    seen = set()
    for root, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(root)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(root, name) for name in names):
            if _HANDLER_NAME.fullmatch(path.name):
                if path.is_file():
                    yield path
            elif any_name and _JSON_SUFFIX.search(path.name) and path.is_file():  # noqa: SIM102
                if _holds_events(path, version(path)):
                    yield path


def _text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _natural(text: str) -> list[int | str]:
    """A key that puts rank2 before rank10."""
    parts = re.split(r"([0-9]+)", text)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _parts(path: Path) -> tuple[str, int]:
    if named := _HANDLER_NAME.fullmatch(path.name):
        return _text(named[1]), int(named[2] or 0)
    return _text(_JSON_SUFFIX.sub("", path.name)), 0


def find(paths: Iterable[Path], any_name: bool = True) -> list[TraceFile]:
    """The files among the paths, and the traces below the folders, in the order of the paths.

    With ``any_name``, a folder's other JSON files count too if they hold a trace.
    """
    runs: dict[Path, str] = {}  # by folder
    found: dict[Path, tuple[Path, str]] = {}
    for given in filter(os.path.exists, paths):
        is_folder = given.is_dir()
        files = list(_walk(given, any_name)) if is_folder else [given]
        files.sort(key=lambda path: (_natural(str(path.parent)), _natural(path.name)))
        for path in files:
            folder = Path(os.path.abspath(path.parent))  # noqa: PTH100 (links keep their names)
            if folder not in runs:
                below = is_folder and path.parent != given
                run = _text(str(path.parent.relative_to(given)) if below else folder.name)
                runs[folder] = _text(str(path.parent)) if run in runs.values() else run
            found.setdefault(identity(path), (path, runs[folder]))

    spans, counts = {}, Counter[tuple[str, str]]()
    for path, run in sorted(found.values(), key=lambda each: _parts(each[0])[1]):
        counts[run, _parts(path)[0]] += 1
        spans[path] = counts[run, _parts(path)[0]]
    result = []
    for path, run in found.values():
        worker, stamp = _parts(path)
        name = f"{run}/{_text(path.name)}" if len(runs) > 1 else _text(path.name)
        result.append(TraceFile(path, name, run, worker, spans[path], stamp))
    return result
