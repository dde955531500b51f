"""Write files whole or not at all, and tables as CSV."""

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from tw._errors import InvalidValueError
from tw._files import in_place_of
from tw._statuses import file_error
from tw.profiler._tables import Row

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # also in their full-width forms
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    if path.exists() and not path.is_file():
        raise InvalidValueError(f"{path}: it exists, and is not a plain file")
    try:
        with (
            in_place_of(path) as unfinished,
            unfinished.open("x", encoding="utf-8", errors="replace", newline="") as file,
        ):
            yield file
    except OSError as error:
        raise file_error(error, path) from None


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = _CONTROL.sub(lambda found: repr(found[0])[1:-1], value)
    return f"'{text}" if _FORMULA.match(text) else text


def write_csv(folder: Path, tables: Mapping[str, list[Row]]) -> int:
    """Write a file for each table that has rows, and return how many."""
    written = 0
    for name, rows in tables.items():
        if rows:
            with replacing(folder / f"{name}.csv") as file:
                # Quotes keep a name whole where a spreadsheet also splits at semicolons.
                writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
                writer.writerow(rows[0])
                writer.writerows(map(_cell, row.values()) for row in rows)
            written += 1
    return written
