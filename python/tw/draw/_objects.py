"""Boxes, masks and skeletons, over an image.

Each takes an array or the structure of ``tw.structures``. Different labels in one picture have
different colours. Without labels, and in skeletons, each object has a colour of its own.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tw import _checks
from tw._errors import InvalidTypeError, InvalidValueError
from tw.draw._colors import Colors, colors_for
from tw.draw._images import Array, as_array, is_instance, picture
from tw.draw._text import FontFile, draw_tags, load_font

# The limbs between COCO's 17 points of a person, counted from 0.
COCO_SKELETON = (
    *((0, 1), (0, 2), (1, 2), (1, 3), (2, 4), (3, 5), (4, 6)),  # head
    *((5, 7), (7, 9), (6, 8), (8, 10)),  # arms
    *((5, 6), (5, 11), (6, 12), (11, 12)),  # trunk
    *((11, 13), (13, 15), (12, 14), (14, 16)),  # legs
)


def boxes(
    image: Any,
    boxes: Any,
    labels: Any = None,
    scores: Any = None,
    *,
    class_names: Sequence[str] | Mapping[int, str] | None = None,
    colors: Colors | None = None,
    width: int | None = None,
    font: FontFile | None = None,
    font_size: int | None = None,
) -> Image.Image:
    """Draw ``Boxes``, or ``(N, 4)`` xyxy boxes in pixels, each with its label and score.

    Labels are texts, or integers that ``class_names`` may name. Labels and scores default to the
    fields of ``Boxes``. ``colors`` is one colour, one for each box, or a mapping from labels.
    ``width`` and ``font_size`` suit the image unless given, and ``font`` is a TrueType file.
    """
    canvas = picture("image", image)
    data, fields = _unpacked("boxes", boxes, "Boxes", canvas)
    corners = _rows("boxes", data, 4).astype(np.float64)
    if not np.isfinite(corners).all() or (corners[:, 2:] < corners[:, :2]).any():
        raise InvalidValueError("boxes must be finite xyxy, with x1 <= x2 and y1 <= y2")
    labels = _labels(labels, fields, len(corners))
    texts = _texts(labels, fields.get("scores") if scores is None else scores, class_names)
    rgbs = colors_for(colors, labels)
    width = _line_width(width, canvas)
    if font_size is None:
        font_size = max(10, round(sum(canvas.size) / 64))
    typeface = load_font(font, _checks.integer("font_size", font_size, at_least=1))

    pen, tags = ImageDraw.Draw(canvas), []
    shown = (corners[:, 2:] >= 0).all(1) & (corners[:, :2] <= canvas.size).all(1)
    # Clipped, so that a box that leaves the image is closed at its edge.
    pixels = np.rint(corners.clip(0, canvas.size * 2)).astype(int).tolist()
    for row in np.flatnonzero(shown):
        left, top, right, bottom = pixels[row]
        right, bottom = max(left + 1, right), max(top + 1, bottom)
        thickness = min(width, (right - left + 1) // 2, (bottom - top + 1) // 2)
        pen.rectangle((left, top, right - 1, bottom - 1), outline=rgbs[row], width=thickness)
        if texts[row]:
            tags.append((texts[row], (left, top, right, bottom), rgbs[row]))
    draw_tags(pen, canvas.size, typeface, tags)
    return canvas


def masks(
    image: Any, masks: Any, labels: Any = None, *, alpha: float = 0.5, colors: Colors | None = None
) -> Image.Image:
    """Tint and outline ``Masks``, or boolean ``(N, H, W)`` masks. Later ones lie on top.

    An ``(H, W)`` array is one mask, or if it holds integers a map of classes, in which 0 and
    negative values are left bare. ``labels`` only choose the colours.
    """
    canvas = picture("image", image)
    alpha = _checks.real("alpha", alpha, at_least=0, at_most=1)
    data, fields = _unpacked("masks", masks, "Masks", canvas)
    size = canvas.height, canvas.width
    if data.shape == size and data.dtype.kind in "iu":
        classes = np.unique(data[data > 0])
        layers: Any = (data == each for each in classes)
        labels = _labels(classes if labels is None else labels, {}, len(classes))
    else:
        layers = _rows("masks", data[None] if data.shape == size else data, *size)
        if layers.dtype != bool and not np.isin(layers, (0, 1)).all():
            raise InvalidValueError("masks must hold only 0 and 1: compare with a threshold first")
        labels = _labels(labels, fields, len(layers))

    bare = np.asarray(canvas)
    pixels = bare.copy()
    for layer, color in zip(layers, colors_for(colors, labels), strict=True):
        mask = layer.astype(bool)
        pixels[mask] = np.rint((1 - alpha) * bare[mask] + alpha * np.array(color))
        around = np.pad(mask, 1, mode="edge")
        interior = around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
        pixels[mask & ~interior] = color
    return Image.fromarray(pixels)


def keypoints(
    image: Any,
    keypoints: Any,
    skeleton: Sequence[Sequence[int]] = (),
    *,
    threshold: float = 0,
    colors: Colors | None = None,
    width: int | None = None,
) -> Image.Image:
    """Draw ``Keypoints``, or ``(N, K, 2 or 3)`` points, and the limbs that ``skeleton`` pairs.

    A point, and its limbs, are left out if its third number is not above ``threshold``.
    """
    canvas = picture("image", image)
    data, _ = _unpacked("keypoints", keypoints, "Keypoints", canvas)
    points = data[None] if data.ndim == 2 else data
    _checks.real("threshold", threshold)
    # Pillow doesn't antialias, so they are drawn larger, unless the image is too large to show it.
    scale = 3 if canvas.width * canvas.height < 3e6 else 1
    width = _line_width(width, canvas) * scale
    if not points.size:
        return canvas
    if points.ndim != 3 or points.shape[2] not in (2, 3):
        raise InvalidValueError(f"keypoints must have shape (N, K, 2 or 3), not {data.shape}")
    limbs = _rows("skeleton", as_array("skeleton", skeleton), 2)
    if not np.isin(limbs, range(points.shape[1])).all():
        raise InvalidValueError(f"skeleton must pair points from 0 to {points.shape[1] - 1}")

    xy = points[..., :2].astype(np.float64) * scale - 0.5
    # NaN fails the bound too, which keeps Pillow's integers from overflowing.
    visible: Any = (points[..., 2:] > threshold).all(2) & (abs(xy) < 1e6).all(2)
    layer = Image.new("RGBA", (canvas.width * scale, canvas.height * scale))
    pen, radius = ImageDraw.Draw(layer), 1.6 * width
    for own, shown, color in zip(xy, visible, colors_for(colors, range(len(xy))), strict=True):
        for limb in limbs.astype(int):
            if shown[limb].all():
                pen.line(own[limb].flatten().tolist(), color, width)
        for x, y in own[shown]:
            disc = x - radius, y - radius, x + radius, y + radius
            pen.ellipse(disc, color, "white", max(1, width // 3))
    layer = layer.reduce(scale)
    canvas.paste(layer, mask=layer)
    return canvas


def _unpacked(
    name: str, value: Any, structure: str, canvas: Image.Image
) -> tuple[Array, Mapping[str, Any]]:
    """The array and the fields of a structure, or of a plain array."""
    if not is_instance(value, "tw.structures", structure):
        if is_instance(value, "tw.structures._annotations", "Annotations"):
            raise InvalidTypeError(f"{name} must be {structure}, not {type(value).__name__}")
        return as_array(name, value), {}
    if value.image_size != canvas.size[::-1]:
        raise InvalidValueError(
            f"{name} are for an image of size {value.image_size}, not {canvas.size[::-1]}"
        )
    return as_array(name, value.xyxy if structure == "Boxes" else value.data), value.fields


def _rows(name: str, array: Array, *shape: int) -> Array:
    if array.shape != (0,) and array.shape[1:] != shape:
        wanted = ", ".join(map(str, shape))
        raise InvalidValueError(f"{name} must have shape (N, {wanted}), not {array.shape}")
    return array.reshape(-1, *shape)


def _labels(given: Any, fields: Mapping[str, Any], count: int) -> list[Any]:
    """An integer, a text or None for each object."""
    labels = fields.get("labels") if given is None else given
    if labels is None:
        return [None] * count
    labels = labels.tolist() if hasattr(labels, "tolist") else labels
    if isinstance(labels, str) or not isinstance(labels, Sequence) or len(labels) != count:
        raise InvalidValueError(f"labels must be a list with a label for each of {count} objects")
    plain = [label.tolist() if hasattr(label, "tolist") else label for label in labels]
    for label in plain:
        if not isinstance(label, int | float | str | None):
            raise InvalidTypeError(f"labels must be integers or texts, not {label!r}")
    return [int(x) if isinstance(x, float) and x.is_integer() else x for x in plain]


def _texts(
    labels: list[Any], scores: Any, class_names: Sequence[str] | Mapping[int, str] | None
) -> list[str]:
    if isinstance(class_names, str):
        raise InvalidTypeError("class_names must be a list of names, and not one text")
    if class_names is not None:
        names = class_names if isinstance(class_names, Mapping) else dict(enumerate(class_names))
        for label in labels:
            if isinstance(label, int) and label not in names:
                raise InvalidValueError(f"class_names has no name for the label {label}")
        labels = [names[label] if isinstance(label, int) else label for label in labels]
    texts = ["" if label is None else str(label) for label in labels]
    if scores is None:
        return texts
    values = as_array("scores", scores)
    if values.shape != (len(labels),):
        raise InvalidValueError(f"scores must have shape ({len(labels)},), not {values.shape}")
    return [f"{text} {score:.2f}".strip() for text, score in zip(texts, values, strict=True)]


def _line_width(given: int | None, canvas: Image.Image) -> int:
    if given is None:
        return max(1, round(sum(canvas.size) / 320))
    return _checks.integer("width", given, at_least=1)
