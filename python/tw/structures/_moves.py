"""The geometric moves. Each says once what it does to points, and once what it does to pixels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from tw.ops._tensors import widened

Interpolation = Literal["bilinear", "bicubic", "nearest"]


@dataclass(frozen=True)
class Move(ABC):
    source: tuple[int, int]  # the image's size before
    size: tuple[int, int]  # and after

    @abstractmethod
    def points(self, xy: Tensor) -> Tensor:
        """Move ``(..., 2)`` coordinates."""

    @abstractmethod
    def image(self, pixels: Tensor) -> Tensor:
        """Move a ``(..., H, W)`` image."""

    def masks(self, pixels: Tensor) -> Tensor:
        return self.image(pixels)

    def corner(self, like: Tensor) -> Tensor:
        """The x and y of the moved image's far corner."""
        return like.new_tensor(self.size[::-1])


@dataclass(frozen=True)
class Resize(Move):
    interpolation: Interpolation

    def points(self, xy: Tensor) -> Tensor:
        # In this order, a point that should land on a pixel's edge does so exactly.
        return xy * self.corner(xy) / xy.new_tensor(self.source[::-1])

    def image(self, pixels: Tensor) -> Tensor:
        if self.interpolation == "nearest":
            return self.masks(pixels)
        planes = widened(pixels).reshape(-1, 1, *self.source)
        scale = partial(functional.interpolate, mode=self.interpolation, antialias=True)
        # torch's antialiasing gives wrong values in a result of one column, but not of one row.
        planes = (
            scale(planes.mT, self.size[::-1]).mT if self.size[1] == 1 else scale(planes, self.size)
        )
        if pixels.dtype == torch.uint8:
            planes = planes.round().clamp(0, 255)
        return planes.to(pixels.dtype).view(*pixels.shape[:-2], *self.size)

    def masks(self, pixels: Tensor) -> Tensor:
        """Each new pixel takes the old one under its centre."""
        for dim, old, new in zip((-2, -1), self.source, self.size, strict=True):
            centres = (2 * torch.arange(new, device=pixels.device) + 1) * old // (2 * new)
            pixels = pixels.index_select(dim, centres)
        return pixels


@dataclass(frozen=True)
class Pad(Move):
    """The image seen through a window, which may reach beyond it."""

    top: int
    left: int
    fill: float

    def points(self, xy: Tensor) -> Tensor:
        return xy - xy.new_tensor([self.left, self.top])

    def image(self, pixels: Tensor) -> Tensor:
        return self._through_window(pixels, self.fill)

    def masks(self, pixels: Tensor) -> Tensor:
        return self._through_window(pixels, False)

    def _through_window(self, pixels: Tensor, fill: float) -> Tensor:
        window = pixels.new_full((*pixels.shape[:-2], *self.size), fill)
        rows, columns = (
            (slice(max(-start, 0), max(old - start, 0)), slice(max(start, 0), max(start + new, 0)))
            for start, old, new in zip((self.top, self.left), self.source, self.size, strict=True)
        )
        window[..., rows[0], columns[0]] = pixels[..., rows[1], columns[1]]
        return window


class Crop(Pad):
    """A window that also cuts off the annotations outside it."""


@dataclass(frozen=True)
class Flip(Move):
    vertical: bool

    def points(self, xy: Tensor) -> Tensor:
        x, y = xy.unbind(-1)
        return torch.stack([x, self.size[0] - y] if self.vertical else [self.size[1] - x, y], -1)

    def image(self, pixels: Tensor) -> Tensor:
        dim = -2 if self.vertical else -1
        if pixels.dtype in (torch.uint16, torch.uint32, torch.uint64):  # which flip() lacks
            return pixels.index_select(
                dim, torch.arange(self.size[dim], device=pixels.device).flip(0)
            )
        return pixels.flip(dim)
