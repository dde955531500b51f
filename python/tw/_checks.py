"""Checks of arguments. Each returns the plain value, or raises an error naming the argument."""

import math
import numbers
from collections.abc import Collection
from typing import TypeVar

from tw._errors import InvalidTypeError, InvalidValueError

_Choice = TypeVar("_Choice")


def real(
    name: str,
    value: object,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
) -> float:
    """Check that ``value`` is a finite number within the bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InvalidTypeError(f"{name} must be a number, not {type(value).__name__}")
    number = float(value)
    if not -math.inf < number < math.inf:  # unlike math.isfinite, torch.compile can trace this
        raise InvalidValueError(f"{name} must be finite, not {number}")
    _within(name, number, at_least, above, at_most, below)
    return number


def integer(
    name: str, value: object, *, at_least: int | None = None, at_most: int | None = None
) -> int:
    """Check that ``value`` is an integer within the bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InvalidTypeError(f"{name} must be an integer, not {type(value).__name__}")
    _within(name, int(value), at_least, None, at_most, None)
    return int(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidTypeError(f"{name} must be True or False, not {value!r}")
    return value


def choice(name: str, value: object, choices: Collection[_Choice]) -> _Choice:
    for known in choices:
        if isinstance(value, type(known)) and value == known:
            return known
    raise InvalidValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def _within(
    name: str,
    value: float,
    at_least: float | None,
    above: float | None,
    at_most: float | None,
    below: float | None,
) -> None:
    if (
        (at_least is None or value >= at_least)
        and (above is None or value > above)
        and (at_most is None or value <= at_most)
        and (below is None or value < below)
    ):
        return
    bounds = {"at least": at_least, "above": above, "at most": at_most, "below": below}
    wanted = " and ".join(f"{text} {bound}" for text, bound in bounds.items() if bound is not None)
    raise InvalidValueError(f"{name} must be {wanted}, not {value}")
