"""Text for a terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from unicodedata import combining, east_asian_width


def printable(text: str) -> str:
    """Escape the characters that could control a terminal or would be invisible on it."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def byte_size(count: int) -> str:
    size = float(count)
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{count} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(char) else 1 + (east_asian_width(char) in "WF") for char in text)


def table_lines(rows: Sequence[Sequence[str]], align: str) -> Iterator[str]:
    """Yield the lines of a table. ``align`` has a ``<`` (left) or ``>`` (right) for each column.

    A very long cell widens only its own row.
    """
    widths = [min(max(map(_width, column)), 80) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = []
        for cell, width, side in zip(row, widths, align, strict=True):
            padding = " " * (width - _width(cell))
            cells.append(cell + padding if side == "<" else padding + cell)
        yield "  ".join(cells).rstrip()


def print_table(rows: Sequence[Sequence[str]], align: str) -> None:
    for line in table_lines(rows, align):
        print(line)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(printable, names[:most])) + more


def print_warnings(warnings: Iterable[str]) -> None:
    sys.stdout.flush()
    for warning in warnings:
        print(f"tw: warning: {warning}", file=sys.stderr)


@contextmanager
def progress_towards(label: str) -> Iterator[Callable[[int, int], object]]:
    """Yield a callback ``show(done, total)``, in bytes. Long work shows a bar on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from tqdm import tqdm

    with tqdm(desc=label, unit="B", unit_scale=True, delay=0.3, leave=False) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], object]]:
    """Like ``progress_towards`` for a known total. The callback takes the bytes just completed."""
    done = 0
    with progress_towards(label) as show:

        def advance(count: int) -> None:
            nonlocal done
            done += count
            show(done, total)

        yield advance
