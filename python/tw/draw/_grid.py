"""Many images as one."""

import math
from collections.abc import Iterable, Sequence, Sized
from typing import Any

from PIL import Image, ImageDraw

from tw import _checks
from tw._errors import InvalidTypeError, InvalidValueError
from tw.draw._images import ValueRange, pictures
from tw.draw._text import FontFile, fitted, line_height, load_font

_CAPTION_EMS = 10  # how wide a caption may be under a narrower image, in units of the font's size


def grid(
    images: Iterable[Any],
    columns: int | None = None,
    *,
    captions: Sequence[object] | None = None,
    padding: int = 4,
    value_range: ValueRange | None = None,
    font: FontFile | None = None,
    font_size: int = 12,
) -> Image.Image:
    """Lay a batch or a list of images out in rows, by default about as many as columns.

    Images of different sizes are centred in equal cells, which widen a little to hold their
    captions. ``value_range`` is as in ``to_image``. A batch has one scale even without it. No
    images make a blank picture.
    """
    if not isinstance(images, Iterable) or getattr(images, "ndim", 3) < 3:
        raise InvalidTypeError("images must be a batch or a list of images")
    tiles = pictures("images", images, value_range)
    padding = _checks.integer("padding", padding, at_least=0)
    typeface = load_font(font, _checks.integer("font_size", font_size, at_least=1))
    if captions is not None:
        captions = captions.tolist() if hasattr(captions, "tolist") else captions
        if (
            isinstance(captions, str)
            or not isinstance(captions, Sized)
            or len(captions) != len(tiles)
        ):
            raise InvalidValueError(f"captions must have a text for each of {len(tiles)} images")
    if columns is None:
        columns = math.ceil(math.sqrt(len(tiles)))
    else:
        columns = min(_checks.integer("columns", columns, at_least=1), len(tiles))
    if not tiles:
        return Image.new("RGB", (1, 1), "white")

    width, height = max(tile.width for tile in tiles), max(tile.height for tile in tiles)
    lines = [
        fitted(text, typeface, max(width, _CAPTION_EMS * font_size)) for text in captions or ()
    ]
    width = max([width, *(math.ceil(typeface.getlength(line)) for line in lines)])
    across = width + padding
    down = height + padding + (line_height(typeface) + 2 if lines else 0)
    size = columns * across + padding, math.ceil(len(tiles) / columns) * down + padding
    sheet = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(sheet)
    for i, tile in enumerate(tiles):
        left, top = padding + i % columns * across, padding + i // columns * down
        sheet.paste(tile, (left + (width - tile.width) // 2, top + (height - tile.height) // 2))
        if lines:
            place = left + width // 2, top + height + 2
            pen.text(place, lines[i], "black", typeface, anchor="ma")
    return sheet
