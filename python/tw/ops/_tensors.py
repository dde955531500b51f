"""What the operators share: checks of tensors, the working precision, and reductions."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Literal

import torch
from torch import Tensor

from tw import _checks
from tw._errors import DTypeError, InvalidTypeError, InvalidValueError

Reduction = Literal["none", "mean", "sum"]
IntPair = int | Sequence[int]


def shaped(name: str, value: object, *dims: int | str) -> Tensor:
    """A tensor of these sizes. A letter allows any size, and a leading "..." any more of them."""
    if not isinstance(value, Tensor):
        raise InvalidTypeError(f"{name} must be a torch.Tensor, not {type(value).__name__}")
    if value.is_complex():
        raise DTypeError(f"{name} must have a real dtype, not {value.dtype}")
    open_ended = dims[:1] == ("...",)
    fixed = dims[1:] if open_ended else dims
    extra = value.ndim - len(fixed)
    if (extra >= 0 if open_ended else extra == 0) and all(
        isinstance(wanted, str) or wanted == size
        for wanted, size in zip(fixed, value.shape[extra:], strict=True)
    ):
        return value
    layout = ", ".join(map(str, dims)) + "," * (len(dims) == 1)
    raise InvalidValueError(f"{name} must have shape ({layout}), not {tuple(value.shape)}")


def floating(name: str, value: object, *dims: int | str) -> Tensor:
    tensor = shaped(name, value, *dims)
    if not tensor.is_floating_point():
        raise DTypeError(f"{name} must have a floating-point dtype, not {tensor.dtype}")
    return tensor


def integral(name: str, value: object, *dims: int | str) -> Tensor:
    """Whole numbers, as int64. Any dtype will do if there are none, as in ``torch.tensor([])``."""
    tensor = shaped(name, value, *dims)
    if tensor.is_floating_point() and tensor.numel():
        raise DTypeError(f"{name} must have an integer dtype, not {tensor.dtype}")
    return tensor.long()


def finite(name: str, value: Tensor) -> None:
    if not all(map(math.isfinite, _extremes(value))):
        raise InvalidValueError(f"{name} must be finite, but holds NaN or infinity")


def probabilities(name: str, value: Tensor) -> None:
    for extreme in _extremes(value):
        if not 0 <= extreme <= 1:
            raise InvalidValueError(f"{name} must be from 0 to 1, but holds {extreme}")


def indices_below(name: str, value: Tensor, limit: int, what: str) -> None:
    for extreme in _extremes(value):
        if not 0 <= extreme < limit:
            raise InvalidValueError(f"{name} holds {extreme}, but there are {limit} {what}")


def _extremes(value: Tensor) -> list[float]:
    """The least and the greatest value, for which it waits. A graph in the making has none."""
    if torch.compiler.is_compiling() or value.is_meta or not value.numel():
        return []
    return [extreme.item() for extreme in value.detach().aminmax()]


def pair(name: str, value: IntPair, at_least: int) -> tuple[int, int]:
    """A height and a width, where one number stands for both."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    values = plain if isinstance(plain, Sequence) else (plain, plain)
    if len(values) != 2:
        raise InvalidValueError(f"{name} must be one integer or two, not {value!r}")
    height, width = (_checks.integer(name, each, at_least=at_least) for each in values)
    return height, width


def working_dtype(*tensors: Tensor) -> torch.dtype:
    """Half precision can hold neither a box's area nor a long sum, so the least is float32."""
    return torch.float64 if any(each.dtype == torch.float64 for each in tensors) else torch.float32


def widened(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """Suspend autocast, which would put products back into half precision."""
    # The common devices are named, because torch 2.6 can't compile is_autocast_available().
    if device.type in ("cpu", "cuda", "mps", "xpu") or torch.amp.is_autocast_available(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


def ratio(part: Tensor, whole: Tensor) -> Tensor:
    """``part / whole``, where none of nothing is 0, with a finite gradient."""
    return part / torch.where(whole == 0, 1, whole)


def reduced(losses: Tensor, reduction: Reduction) -> Tensor:
    """The mean of no losses is a 0 that is still in the graph."""
    if _checks.choice("reduction", reduction, ("none", "mean", "sum")) == "none":
        return losses
    return losses.mean() if reduction == "mean" and losses.numel() else losses.sum()
