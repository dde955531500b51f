"""``x.per_sample``, whose reductions give one value for each sample."""

from collections.abc import Callable
from typing import Any

import torch

from tw._errors import InvalidTypeError
from tw.batch._compiling import entry_point
from tw.batch._marks import BATCH, NONE
from tw.batch._size import marked_size

# With a `dim`, max and min return indices too, and give a tie's whole gradient to one element.
_VALUES_ONLY = {"max": "amax", "min": "amin"}


def _reduce(name: str, tensor: Any, options: dict[str, Any]) -> Any:
    if "dim" in options or "axis" in options:
        raise InvalidTypeError(f"x.per_sample.{name}() takes no dim; write x.{name}(dim)")
    keepdim, samples = options.pop("keepdim", False), tensor.movedim("batch", 0)
    if name == "norm" and options.get("p") == "nuc":  # the nuclear norm is of matrices
        result = torch.norm(samples, dim=list(range(1, tensor.dim())), **options)
    else:
        rows = samples[..., None].flatten(1)
        result = getattr(torch, _VALUES_ONLY.get(name, name))(rows, dim=1, **options)

    def shaped(values: Any) -> Any:
        if not keepdim:
            return values
        levels, marks = values.size()[:-1], tensor.shape._marks  # quantiles add the levels
        sizes = [samples.size(0) if mark == BATCH else 1 for mark in marks]
        return values.reshape(marked_size((*levels, *sizes), NONE * len(levels) + marks))

    if name == "aminmax":
        return type(result)([shaped(values) for values in result])
    return shaped(result[0] if "median" in name else result)


def _method(name: str, first: str | None = None) -> Callable[..., Any]:
    """``first`` names the one parameter that torch's method takes by position, besides ``dim``."""

    @entry_point
    def reduce(self: "PerSample", *args: Any, **options: Any) -> Any:
        if args:
            is_dim = first == "unbiased" and not isinstance(args[0], bool)
            options["dim" if first is None or is_dim or len(args) > 1 else first] = args[0]
        return _reduce(name, self._tensor, options)

    reduce.__name__ = reduce.__qualname__ = name
    reduce.__doc__ = f"Return ``sample.{name}()`` for each sample, along a batch dimension."
    return reduce


class PerSample:
    """A tensor's reductions over every dimension but the batch: ``x.per_sample.mean()``.

    Each takes the arguments of torch's method, except ``dim``. With ``keepdim=True``, the reduced
    dimensions stay with size 1.
    """

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    all = _method("all")
    amax = _method("amax")
    amin = _method("amin")
    aminmax = _method("aminmax")
    any = _method("any")
    argmax = _method("argmax")
    argmin = _method("argmin")
    count_nonzero = _method("count_nonzero")
    logsumexp = _method("logsumexp")
    max = _method("max")
    mean = _method("mean")
    median = _method("median")
    min = _method("min")
    nanmean = _method("nanmean")
    nanmedian = _method("nanmedian")
    nanquantile = _method("nanquantile", "q")
    nansum = _method("nansum")
    norm = _method("norm", "p")
    prod = _method("prod")
    quantile = _method("quantile", "q")
    std = _method("std", "unbiased")
    sum = _method("sum")
    var = _method("var", "unbiased")
