"""From whatever holds an image or an array, to Pillow and NumPy."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tw import _checks
from tw._errors import InvalidTypeError, InvalidValueError

Array = NDArray[Any]
ValueRange = tuple[float, float]

_OVERSHOOT = 0.05  # the share of an image's own range that may be clipped at either end
_DARKEST_BYTES = 32  # floats with fractions are taken to run to 255 only if they exceed this


def to_image(image: Any, value_range: ValueRange | None = None) -> Image.Image:
    """Return a new RGB picture of a grey, RGB or RGBA image, with its channels first or last.

    If either end could be the channels, they are first for torch and last for the rest.
    ``value_range`` gives the values of black and white. By default those are 0 and 255 for
    integers, and 0 and 65535 for uint16. Floats run from 0 to 1 or from 0 to 255 if they fit, but
    for a slight overshoot. Any others, such as normalized ones, run from their least value to their
    greatest.
    """
    return picture("image", image, value_range)


def _pixels(name: str, image: Any) -> Array:
    """The image as (H, W, C), with 1, 3 or 4 channels."""
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    pixels = as_array(name, image)
    pixels = (
        pixels[..., None] if pixels.ndim == 2 else channels_last(name, image, pixels, (1, 3, 4))
    )
    if not pixels.size:
        raise InvalidValueError(f"{name} has no pixels")
    return pixels


def picture(name: str, image: Any, value_range: ValueRange | None = None) -> Image.Image:
    return _rendered(name, _pixels(name, image), value_range)


def _rendered(name: str, pixels: Array, value_range: ValueRange | None) -> Image.Image:
    if pixels.dtype != np.uint8 or value_range is not None:
        pixels = _as_bytes(name, pixels, value_range)
    result = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if result.mode == "RGBA":
        result = Image.alpha_composite(Image.new("RGBA", result.size, "white"), result)
    return result.convert("RGB")


def pictures(name: str, images: Iterable[Any], value_range: ValueRange | None) -> list[Image.Image]:
    """The images of a list, each on its own scale, or those of a batch, on one scale."""
    arrays = [_pixels(f"{name}[{i}]", image) for i, image in enumerate(images)]
    if value_range is None and hasattr(images, "ndim") and arrays and arrays[0].dtype != np.uint8:
        value_range = _usual_range(name, _finite(name, np.stack(arrays)[..., :3]))
    return [_rendered(f"{name}[{i}]", pixels, value_range) for i, pixels in enumerate(arrays)]


def as_array(name: str, value: Any) -> Array:
    """The numbers of ``value``, which may be its own memory, and so must not be written."""
    if is_torch(value):
        value = value.detach().cpu()
        narrow = value.is_floating_point() and value.element_size() < 4
        value = (value.float() if narrow else value).numpy(force=True)
    elif isinstance(value, np.ma.MaskedArray) and value.mask.any():
        value = np.where(value.mask, np.nan, value.data)
    elif isinstance(value, Sequence) and any(map(is_torch, value)):
        value = [as_array(name, item) for item in value]
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidValueError(f"{name} must be an array of numbers: {error}") from None
    if array.dtype.kind in "biu":
        return array
    if not np.can_cast(array.dtype, np.float64):
        held = array.dtype if isinstance(value, np.ndarray) else type(value).__name__
        raise InvalidTypeError(f"{name} must be an array of real numbers, not {held}")
    return array if array.itemsize >= 4 else array.astype(np.float32)


def is_torch(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def is_instance(value: object, module: str, name: str) -> bool:
    """Without importing the module: if it isn't loaded, nothing is of its class."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def channels_last(name: str, source: object, array: Array, counts: tuple[int, ...]) -> Array:
    """``array`` as (H, W, C), where C is one of ``counts``. A batch of one is unwrapped."""
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim == 3:
        first, last = array.shape[0] in counts, array.shape[2] in counts
        if first and (is_torch(source) or not last):
            return np.moveaxis(array, 0, 2)
        if last:
            return array
    channels = " or ".join(map(str, counts))
    raise InvalidValueError(
        f"{name} must have shape (C, H, W) or (H, W, C), where C is {channels}, not {array.shape}"
    )


def checked_range(value_range: ValueRange) -> ValueRange:
    if not isinstance(value_range, tuple | list) or len(value_range) != 2:
        raise InvalidValueError(f"value_range must be two numbers, not {value_range!r}")
    low = _checks.real("value_range[0]", value_range[0])
    return low, _checks.real("value_range[1]", value_range[1], above=low)


def to_unit(values: Array, value_range: ValueRange) -> Array:
    low, high = value_range
    return np.clip((values.astype(np.float64) - low) / (high - low or 1), 0, 1)


def _finite(name: str, pixels: Array) -> Array:
    if not np.isfinite(pixels).all():
        raise InvalidValueError(f"{name} must be finite, but holds NaN or infinity")
    return pixels


def _usual_range(name: str, pixels: Array) -> ValueRange:
    """The values of black and white, which never clip more than a slight overshoot."""
    if pixels.dtype.kind == "b":
        return 0, 1
    if pixels.dtype.kind == "u" and pixels.itemsize == 2:
        return 0, 65535
    low, high = float(pixels.min()), float(pixels.max())
    if pixels.dtype.kind != "f":
        if low < 0 or high > 255:
            raise InvalidValueError(
                f"{name} holds {pixels.dtype} from {low:g} to {high:g}: "
                "give to_image() a value_range"
            )
        return 0, 255

    def fits(white: float) -> bool:
        slack = max(_OVERSHOOT * (high - low), white / 255)  # a flat image has rounding errors too
        return low >= -slack and high <= white + slack

    if fits(1):
        return 0, 1
    # Normalized images stay below 3, and depths or activations may reach a little further. On a
    # scale to 255 they would be black, so only whole numbers pass for bytes that are so dark.
    is_bytes = high > _DARKEST_BYTES or (high > 3 and (pixels == np.rint(pixels)).all())
    if is_bytes and fits(255):
        return 0, 255
    return (low, high) if low < high else (min(low, 0), max(high, 0))


def _as_bytes(name: str, pixels: Array, value_range: ValueRange | None) -> Array:
    """``(H, W, C)`` pixels as uint8. An alpha channel is no colour, and has a scale of its own."""
    colors, alpha = _finite(name, pixels)[..., :3], pixels[..., 3:]
    limits = _usual_range(name, colors) if value_range is None else checked_range(value_range)
    levels = to_unit(colors, limits)
    if alpha.size:
        is_wide = alpha.dtype.kind == "i" and alpha.max() > 255
        opacity = to_unit(alpha, limits if is_wide else _usual_range(name, alpha))
        levels = np.dstack([levels, opacity])
    return np.asarray(np.rint(255 * levels), np.uint8)
