"""The tensors in a source, and turning each into what a model can take."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy
import torch
from torch import nn

import tw
from tw import _shards
from tw._errors import DTypeError, InvalidValueError

Stored: TypeAlias = tw.Tensor | torch.Tensor | numpy.ndarray[Any, Any]


def tensors_in(
    value: object, path: tuple[str, ...] = (), outer: tuple[int, ...] = ()
) -> Iterator[tuple[str, Stored]]:
    """Name the tensors as ``tw.open`` would in a file. Like it, skip what leads back ``outer``."""
    if isinstance(value, tw.Tensor | torch.Tensor) or (
        isinstance(value, numpy.ndarray) and value.dtype.kind not in "OSUMm"
    ):
        yield ".".join(path), value
    elif isinstance(value, nn.Module):
        yield from tensors_in(value.state_dict(), path, outer)
    elif isinstance(value, Mapping | list | tuple) and id(value) not in outer:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from tensors_in(item, (*path, str(key)), (*outer, id(value)))


def is_weight(tensor: torch.Tensor) -> bool:
    """Whether it is more than a counter."""
    return isinstance(tensor, nn.Parameter) or tensor.ndim > 0


def holds_codes(state: Mapping[str, Any]) -> bool:
    """Whether a model has quantized codes and scales of its own, and so takes a file's parts."""
    endings = {name: name.rpartition(".")[2] for name in state}
    return any("scale" in end or end in ("SCB", "absmax") for end in endings.values()) and any(
        isinstance(value, torch.Tensor)
        and (value.dtype.itemsize == 1 or not value.is_floating_point())
        and ("weight" in endings[name] or endings[name].endswith("_blocks"))
        for name, value in state.items()
    )


def is_batch_count(name: str) -> bool:
    return name.rpartition(".")[2] == "num_batches_tracked"


def value_for(
    name: str, target: torch.Tensor, stored: Stored, scale: str | None, label: str
) -> torch.Tensor:
    """What to copy into the model's ``name``. ``scale`` names one that stood beside ``stored``."""
    if target.is_meta:
        raise InvalidValueError(
            f"model's {name!r} is on the meta device; call model.to_empty() first"
        )
    if reason := _unwritable(target):
        raise InvalidValueError(f"model's {name!r} can't be written to, since it {reason}")
    value = stored.detach() if isinstance(stored, torch.Tensor) else tw.Tensor(stored).torch()
    if value.is_meta:
        raise InvalidValueError(f"{label}: the tensor for {name!r} has a shape but no data")
    # Both are read so from a file.
    if value.is_quantized:
        value = value.dequantize()
    elif value.layout != torch.strided:
        value = value.to_dense()
    if reason := _unfit(name, value, target, scale):
        raise DTypeError(
            f"{label}: {name!r} is of {value.dtype}, which can't stand for {target.dtype}{reason}"
        )
    if target.layout == torch.sparse_coo:
        return value.to_sparse(target.sparse_dim())
    if target.layout != torch.strided:
        value = value.to_sparse(layout=target.layout)
        if value.values().shape != target.values().shape:  # torch can't resize these in place
            raise InvalidValueError(
                f"{label}: {name!r} has {len(value.values())} entries, "
                f"but the model's {target.layout} tensor has {len(target.values())}"
            )
    return _shards.spread_like(value, target)


def _unwritable(target: torch.Tensor) -> str | None:
    if nn.parameter.is_lazy(target) or target.layout != torch.strided:
        return None
    if target.is_inference() and not torch.is_inference_mode_enabled():
        return "was made in inference mode; load it in that mode too"
    pairs = zip(target.shape, target.stride(), strict=True)
    if target.numel() and any(size > 1 and not stride for size, stride in pairs):
        return "is expanded; give the model a clone of it"
    return None


def _unfit(name: str, value: torch.Tensor, target: torch.Tensor, scale: str | None) -> str | None:
    """Why converting ``value`` would do more than round it, if it would."""
    dtype = target.dtype
    if value.dtype == dtype:
        return None
    if value.is_complex() and not target.is_complex():
        return " without losing its imaginary part"
    if _is_inexact(value.dtype) and _is_inexact(dtype):
        if scale and value.dtype.itemsize == 1:
            return f" without its scale, {scale!r}"
        return _overflow(_shards.whole(value), dtype)
    if _is_inexact(dtype) and isinstance(target, nn.Parameter):
        return ", since it is quantized"
    # Averaging or casting a whole state dict leaves fractions in this count.
    if is_batch_count(name) or _converts_exactly(_shards.whole(value), dtype.to_real()):
        return None
    return " without changing its values"


def _is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def _converts_exactly(value: torch.Tensor, dtype: torch.dtype) -> bool:
    converted = value.to(dtype)
    # The way back undoes a change of sign, and float64 can't tell all of int64's values apart.
    return converted.double().equal(value.double()) and bool(
        (converted.to(value.dtype) == value).all()
    )


def _magnitudes(value: torch.Tensor) -> torch.Tensor:
    value = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
    return (value.float() if value.dtype.itemsize == 1 else value).abs()


def _overflow(value: torch.Tensor, dtype: torch.dtype) -> str | None:
    limits = torch.finfo(dtype)
    if not value.numel() or limits.max >= torch.finfo(value.dtype).max:
        return None
    magnitudes = _magnitudes(value)
    if torch.tensor(math.inf).to(dtype.to_real()).float().isinf():  # most float8 types have none
        magnitudes.nan_to_num_(posinf=0)
    largest = magnitudes.nan_to_num_(posinf=math.inf).max().item()
    half_spacing = 2 ** math.floor(math.log2(limits.max)) * limits.eps / 2
    if largest < limits.max + half_spacing:
        return None
    return f", since it holds {largest:.6g} and the largest that fits is {limits.max:.6g}"


def vanishes(value: torch.Tensor, dtype: torch.dtype) -> bool:
    """Whether ``value`` is not all zeros, but would be in ``dtype``."""
    if not (_is_inexact(dtype) and _is_inexact(value.dtype)) or value.layout != torch.strided:
        return False
    if not value.numel() or torch.finfo(dtype).tiny <= torch.finfo(value.dtype).tiny:
        return False
    largest = _magnitudes(_shards.whole(value)).max()
    return bool(largest) and not largest.to(dtype.to_real()).double()
