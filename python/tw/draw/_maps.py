"""Pictures of a number, or a vector, at each pixel."""

from itertools import pairwise
from typing import Any

import matplotlib
import numpy as np
from PIL import Image

from tw import _checks
from tw._errors import InvalidValueError
from tw.draw._images import ValueRange, as_array, channels_last, checked_range, picture, to_unit

# The wheel runs from red through yellow, green, cyan, blue and magenta, with more steps where the
# eye tells more hues apart.
_HUES = np.array([(1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1), (1, 0, 0)])
_STEPS = 15, 6, 4, 11, 13, 6
_WHEEL = np.concatenate(
    [
        np.linspace(start, end, steps, endpoint=False)
        for (start, end), steps in zip(pairwise(_HUES), _STEPS, strict=True)
    ]
)


def heatmap(
    values: Any,
    image: Any = None,
    *,
    colormap: str = "inferno",
    value_range: ValueRange | None = None,
    alpha: float = 0.6,
) -> Image.Image:
    """Colour ``(H, W)`` values by one of Matplotlib's colormaps, alone or stretched over an image.

    ``value_range`` is by default from the least finite value to the greatest. Values that are not
    finite show the image, or else grey. Floats are interpolated. Integers may be classes, with no
    value between two of them, so each pixel takes the nearest.
    """
    array = as_array("values", values)
    array = array if array.ndim == 2 else channels_last("values", values, array, (1,))[..., 0]
    if not array.size:
        raise InvalidValueError("values has no pixels")
    if not isinstance(colormap, str) or colormap not in matplotlib.colormaps:
        raise InvalidValueError(f"colormap must name one of Matplotlib's, not {colormap!r}")
    alpha = _checks.real("alpha", alpha, at_least=0, at_most=1)
    known = np.isfinite(array)
    if value_range is not None:
        limits = checked_range(value_range)
    else:
        limits = (float(array[known].min()), float(array[known].max())) if known.any() else (0, 1)
    if image is None:
        canvas, alpha = Image.new("RGB", array.shape[::-1], "grey"), 1
    else:
        canvas = picture("image", image)

    # The values are interpolated, and not their colours, which would leave the colormap.
    kind = (values if isinstance(values, np.ma.MaskedArray) else array).dtype.kind
    method = Image.Resampling.NEAREST if kind in "biu" else Image.Resampling.BILINEAR
    levels, cover = (
        np.asarray(Image.fromarray(plane.astype(np.float32)).resize(canvas.size, method))
        for plane in (np.where(known, to_unit(array, limits), 0), known)
    )
    colors = matplotlib.colormaps[colormap](levels / np.maximum(cover, 1e-6), bytes=True)
    opacity = np.rint(255 * alpha * cover).astype(np.uint8)
    canvas.paste(Image.fromarray(colors[..., :3]), mask=Image.fromarray(opacity))
    return canvas


def flow(flow: Any, *, max_magnitude: float | None = None) -> Image.Image:
    """Show ``(2, H, W)`` or ``(H, W, 2)`` flow, x before y: direction as hue, speed as saturation.

    ``max_magnitude`` is the speed of full colour, by default the greatest; give it to compare
    frames. Faster flow is darkened, and unknown flow, not finite or above 1e9, is black.

    The colours of Baker et al., "A Database and Evaluation Methodology for Optical Flow", 2011.
    """
    vectors = channels_last("flow", flow, as_array("flow", flow), (2,)).astype(np.float64)
    if not vectors.size:
        raise InvalidValueError("flow has no pixels")
    known = (abs(vectors) <= 1e9).all(2, keepdims=True)
    # Adding 0 clears the sign of -0, which would choose the other end of the wheel.
    dx, dy = np.moveaxis(np.where(known, vectors, 0) + 0.0, 2, 0)
    speed = np.hypot(dx, dy)[..., None]
    if max_magnitude is not None:
        speed /= _checks.real("max_magnitude", max_magnitude, above=0)
    else:
        speed /= speed.max() or 1
    place = (np.arctan2(-dy, -dx) / np.pi + 1) / 2 * (len(_WHEEL) - 1)
    hue = np.stack([np.interp(place, range(len(_WHEEL)), channel) for channel in _WHEEL.T], 2)
    colors = np.where(speed <= 1, 1 - speed * (1 - hue), 0.75 * hue)
    return Image.fromarray(np.rint(255 * colors * known).astype(np.uint8))
