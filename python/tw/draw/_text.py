"""Fonts, and the tags that name boxes."""

import bisect
import functools
import os
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from PIL import ImageDraw, ImageFont

from tw._errors import InvalidTypeError, InvalidValueError
from tw.draw._colors import RGB, ink_on

FontFile = str | os.PathLike[str]

_truetype = functools.lru_cache(maxsize=16)(ImageFont.truetype)


def load_font(file: FontFile | None, size: int) -> ImageFont.FreeTypeFont:
    """By default DejaVu Sans, which comes with Matplotlib, and has more letters than Pillow's."""
    path = file or Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"font must be the path of a file, not {type(path).__name__}")
    try:
        return _truetype(os.fspath(path), size)
    except OSError as error:
        raise InvalidValueError(f"font {os.fspath(path)!r} can't be read: {error}") from None


def fitted(text: object, font: ImageFont.FreeTypeFont, width: float) -> str:
    """``text`` on one line, cut short if it is wider than ``width``."""
    line = " ".join(str(text).split())[: max(int(width), 1)]
    if font.getlength(line) <= width:
        return line
    too_wide = bisect.bisect(range(len(line)), width, key=lambda n: font.getlength(line[:n] + "…"))
    return line[: max(too_wide - 1, 1)] + "…"


def line_height(font: ImageFont.FreeTypeFont) -> int:
    return sum(font.getmetrics())


Rectangle = tuple[int, int, int, int]  # left, top, right and bottom, the last two exclusive


def draw_tags(
    pen: ImageDraw.ImageDraw,
    size: tuple[int, int],
    font: ImageFont.FreeTypeFont,
    tags: Sequence[tuple[str, Rectangle, RGB]],
) -> None:
    """Put each text on a patch of its colour by its box, in the image and clear of the rest."""
    margin, height = max(1, round(font.size / 5)), line_height(font)
    covered, patches = np.zeros(size, bool), []
    for text, (left, top, right, bottom), color in tags:
        line = fitted(text, font, size[0] - 2 * margin)
        width = round(font.getlength(line)) + 2 * margin
        places = [
            (x, y, x + width, y + height)
            for y in (top - height, top, bottom, bottom - height)
            for x in (left, right - width)
        ]
        inside = [_within(place, size) for place in places]
        place = min(inside, key=lambda place: np.count_nonzero(covered[_slices(place)]))
        covered[_slices(place)] = True
        patches.append((line, place, color))
    # Where they can't all fit, the first, which is usually the best, stays on top.
    for line, (left, top, right, bottom), color in reversed(patches):
        pen.rectangle((left, top, right - 1, bottom - 1), color)
        pen.text((left + margin, top), line, ink_on(color), font)


def _within(place: Rectangle, size: tuple[int, int]) -> Rectangle:
    left, top, right, bottom = place
    dx, dy = max(-left, min(0, size[0] - right)), max(-top, min(0, size[1] - bottom))
    return left + dx, top + dy, right + dx, bottom + dy


def _slices(place: Rectangle) -> tuple[slice, slice]:
    return slice(place[0], place[2]), slice(place[1], place[3])
