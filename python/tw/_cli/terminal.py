"""Text for a terminal."""

from collections.abc import Sequence
from unicodedata import combining, east_asian_width


def printable(text: str) -> str:
    """Escape whatever could steer a terminal, or hide on it."""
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


def print_table(rows: Sequence[Sequence[str]], align: str) -> None:
    """Print columns, aligned as each ``<`` or ``>`` says. A very long cell widens only its row."""
    widths = [min(max(map(_width, column)), 80) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = []
        for cell, width, side in zip(row, widths, align, strict=True):
            padding = " " * (width - _width(cell))
            cells.append(cell + padding if side == "<" else padding + cell)
        print("  ".join(cells).rstrip())
