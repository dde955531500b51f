"""Resize, crop, flip and pad, of an image and its annotations together.

Each function takes any number of ``(..., H, W)`` tensors and structures of one image size, and
returns them moved, in the same order: a tuple, or the item itself if there is only one.
"""

from collections.abc import Container, Sequence
from itertools import starmap
from typing import Any, Literal

import torch
from torch import Tensor

from tw import _checks
from tw._errors import InvalidTypeError, InvalidValueError
from tw.ops._tensors import IntPair, pair, shaped
from tw.structures._annotations import Annotations
from tw.structures._moves import Crop, Flip, Interpolation, Move, Pad, Resize

Item = Tensor | Annotations


def resize(*items: Item, size: Sequence[int], interpolation: Interpolation | None = None) -> Any:
    """Scale images and structures to ``size``, a height and a width.

    Pictures are interpolated with antialiasing, by default bilinearly. They are the float tensors,
    and uint8 ones with three channels. Masks and class maps take the nearest pixel. A class map is
    of any other dtype, or is uint8 and has the shape of an image beside it, less its channels. Any
    other uint8 tensor could be a grey picture or a class map, so it needs an ``interpolation``,
    which must be "nearest" if the call has another picture.
    """
    if not isinstance(size, Sequence):  # elsewhere one number is the shorter side, or a square
        raise InvalidTypeError(f"size must be a height and a width, not {size!r}")
    method = "bilinear" if interpolation is None else interpolation
    _checks.choice("interpolation", method, ("bilinear", "bicubic", "nearest"))
    move = Resize(_common_size(items), pair("size", size, 1), method)
    kinds = _kinds(items)
    blended = {i: kind for i, kind in kinds.items() if kind != "classes"}
    # Beside another picture, the interpolation may have been meant only for that one.
    if method != "nearest" and (interpolation is None or len(blended) > 1):
        for i, kind in blended.items():
            if kind == "either":
                raise InvalidValueError(
                    f"items[{i}] is uint8 and not RGB, so it could be a class map or a picture. "
                    "Pass a class map as x.long(), which takes the nearest pixel. Resize a picture "
                    f"with interpolation={method!r}, in a call with no other picture"
                )
    return _apply(move, items, {i for i, kind in kinds.items() if kind == "classes"})


def crop(*items: Item, top: int, left: int, height: int, width: int, fill: float = 0) -> Any:
    """Cut a window from images and structures. Where it reaches beyond an image, that is ``fill``.

    Boxes are clipped to it, and keypoints outside it become invisible. No object is dropped, so
    rows still correspond: ``nonempty()`` tells which are left.
    """
    size = (
        _checks.integer("height", height, at_least=1),
        _checks.integer("width", width, at_least=1),
    )
    corner = _checks.integer("top", top), _checks.integer("left", left)
    return _apply(Crop(_common_size(items), size, *corner, _checked_fill(fill, items)), items)


def flip(*items: Item, direction: Literal["horizontal", "vertical"] = "horizontal") -> Any:
    """Mirror images and structures. Keypoints trade places with their ``flip_pairs``."""
    size = _common_size(items)
    _checks.choice("direction", direction, ("horizontal", "vertical"))
    return _apply(Flip(size, size, direction == "vertical"), items)


def pad(*items: Item, padding: IntPair, fill: float = 0) -> Any:
    """Put a border of ``fill`` around images, and move structures to suit.

    As in torchvision, ``padding`` is one width, or (left and right, top and bottom), or (left, top,
    right, bottom).
    """
    widths = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(widths) not in (1, 2, 4):
        raise InvalidValueError(f"padding must be 1, 2 or 4 integers, not {padding!r}")
    left, top, right, bottom = (
        _checks.integer("padding", each, at_least=0) for each in widths * (4 // len(widths))
    )
    height, width = source = _common_size(items)
    size = top + height + bottom, left + width + right
    return _apply(Pad(source, size, -top, -left, _checked_fill(fill, items)), items)


def _apply(move: Move, items: tuple[Item, ...], as_masks: Container[int] = ()) -> Any:
    """``as_masks`` holds the positions of the tensors that move as masks do."""

    def moved(position: int, item: Item) -> Item:
        if not isinstance(item, Tensor):
            return item._moved(move)
        return move.masks(item) if position in as_masks else move.image(item)

    results = tuple(starmap(moved, enumerate(items)))
    return results[0] if len(results) == 1 else results


def _common_size(items: tuple[Item, ...]) -> tuple[int, int]:
    if not items:
        raise InvalidValueError("items must hold at least one image or structure")
    sizes = [_size(f"items[{i}]", item) for i, item in enumerate(items)]
    for i, size in enumerate(sizes):
        if size != sizes[0]:
            raise InvalidValueError(
                f"items[{i}] has an image size of {size}, but items[0] of {sizes[0]}; "
                "tensors must be (..., H, W)"
            )
    return sizes[0]


def _size(name: str, item: Item) -> tuple[int, int]:
    if isinstance(item, Annotations):
        return item.image_size
    if not isinstance(item, Tensor):
        raise InvalidTypeError(
            f"{name} must be a tensor, Boxes, Keypoints or Masks, not {type(item).__name__}"
        )
    if 0 in shaped(name, item, "...", "H", "W").shape[-2:]:
        raise InvalidValueError(f"{name} has no pixels: its shape is {tuple(item.shape)}")
    return item.shape[-2], item.shape[-1]


def _kinds(items: tuple[Item, ...]) -> dict[int, Literal["picture", "classes", "either"]]:
    """What each tensor holds, by its position among the items."""
    tensors = {i: item for i, item in enumerate(items) if isinstance(item, Tensor)}
    most_dims = max((tensor.ndim for tensor in tensors.values()), default=0)
    # The class map of a grey or RGB image has the image's shape, less its channels.
    map_shapes = {
        (*tensor.shape[:-3], *tensor.shape[-2:])
        for tensor in tensors.values()
        if tensor.shape[-3:-2] in ((1,), (3,))
        and (tensor.is_floating_point() or tensor.dtype == torch.uint8)
    }

    def kind(tensor: Tensor) -> Literal["picture", "classes", "either"]:
        if tensor.dtype != torch.uint8:
            return "picture" if tensor.is_floating_point() else "classes"
        if tuple(tensor.shape) in map_shapes:
            return "classes"
        # Beside a tensor of more dimensions, the 3 may count class maps rather than channels.
        return "picture" if tensor.shape[-3:-2] == (3,) and tensor.ndim == most_dims else "either"

    return {i: kind(tensor) for i, tensor in tensors.items()}


def _checked_fill(fill: float, items: tuple[Item, ...]) -> float:
    _checks.real("fill", fill)
    for item in items:
        if isinstance(item, Tensor) and not _holds(item.dtype, fill):
            raise InvalidValueError(f"fill is {fill}, which {item.dtype} can't hold")
    kinds = list(_kinds(items).values())
    if fill and len(kinds) > 1 and set(kinds) not in ({"picture"}, {"classes"}):
        raise InvalidValueError(
            f"fill is {fill}, which would be a colour in a picture and a class in a class map, and "
            "items may hold both. Move each tensor in a call of its own, with its own fill"
        )
    return fill


def _holds(dtype: torch.dtype, value: float) -> bool:
    if dtype.is_floating_point:
        return abs(value) <= torch.finfo(dtype).max
    if dtype == torch.bool:
        return value in (0, 1)
    return value == int(value) and torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max
