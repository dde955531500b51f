"""Noticing that the caller has written to a parameter, as in loading weights into the model."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from tw import _shards
from tw.optim._batch import wide_dtype

_SAMPLE_SIZE = 256


def is_rounding_of(actual: Tensor, expected: Tensor, magnitude: Tensor) -> bool:
    """Whether ``actual`` is ``expected`` but for casts, and for the rounding of arithmetic.

    That arithmetic was on numbers of up to ``magnitude``, and may have run on another machine.
    """
    for dtype in dict.fromkeys([actual.dtype, torch.float32, torch.float16, torch.bfloat16]):
        slack = 2 * torch.finfo(torch.promote_types(dtype, torch.float32)).eps * magnitude
        low, high = (expected - slack).to(dtype), (expected + slack).to(dtype)
        if actual.to(dtype).clamp(low, high).to(actual.dtype).equal(actual):
            return True
    return False


@dataclass
class _Seen:
    before: Tensor  # the sample before the last step
    after: Tensor
    stamp: tuple[int, int]
    edited: bool  # whether the caller also wrote to the parameter just before that step


class Watch:
    """Tells whether a parameter was replaced between two steps, from a sample of its elements.

    A constraint that the caller applies after each step, such as a clamp, a mask or a
    normalization, is no replacement. It moves the parameter no farther than the step did, and it
    either changes few elements or comes at every step.
    """

    def __init__(self) -> None:
        self._seen: dict[Tensor, _Seen] = {}

    def start(self, param: Tensor) -> None:
        """Watch the parameter from its present values, if it is not watched yet."""
        if param not in self._seen:
            sample = _sample(param)
            self._seen[param] = _Seen(sample, sample, _stamp(param), edited=False)

    def forget(self, param: Tensor) -> None:
        self._seen.pop(param, None)

    def before_step(self, param: Tensor) -> bool:
        """Return whether the parameter was replaced. ``after_step`` must follow."""
        seen = self._seen.get(param)
        # Comparing values would wait for a GPU, so there it takes a sign of a write.
        if seen and not param.is_cpu and seen.stamp == _stamp(param):
            seen.before, seen.edited = seen.after, False
            return False
        sample = _sample(param)
        edited = seen is None or not sample.equal(seen.after.to(sample))
        replaced = edited and self.was_replaced(param)
        self._seen[param] = _Seen(sample, sample, _stamp(param), edited)
        return replaced

    def after_step(self, param: Tensor) -> None:
        seen = self._seen[param]
        seen.after, seen.stamp = _sample(param), _stamp(param)

    def was_replaced(self, param: Tensor) -> bool:
        if (seen := self._seen.get(param)) is None or param.is_meta:
            return False
        sample = _sample(param)
        before, after = seen.before.to(sample), seen.after.to(sample)
        distance = _length(sample - after)
        # A write at every step may be only rounding, as where a perturbation is added and taken
        # off. But a whole run of fine-tuning can stay within the precision of 16 bits.
        precision = torch.finfo(sample.dtype if seen.edited else wide_dtype(param)).eps
        if distance <= precision * _length(after):
            return False
        if distance > 2 * _length(after - before):
            return True
        return not seen.edited and bool(2 * (sample != after).sum() > len(sample))


def _length(sample: Tensor) -> float:
    return float(torch.linalg.vector_norm(sample.abs().float()))


def _stamp(param: Tensor) -> tuple[int, int]:
    return param._version, _shards.local(param).data_ptr()


def _sample(param: Tensor) -> Tensor:
    local = _shards.local(param)
    return local.take(_positions(local.numel(), local.device))


@functools.cache
def _positions(count: int, device: torch.device) -> Tensor:
    if count <= _SAMPLE_SIZE:
        return torch.arange(count, device=device)
    # At random, since even steps could all fall into one column.
    generator = torch.Generator().manual_seed(0)
    return torch.randint(count, (_SAMPLE_SIZE,), generator=generator, device="cpu").to(device)
