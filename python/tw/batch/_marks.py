"""Marks as text, and the arithmetic on them, which knows nothing of tensors.

A tensor's marks are a string with a letter for each dimension: "bc.." for a batch of images.
Strings slice as shapes do, and torch.compile folds them into constants.

The letter "?", which users never see, stands for a loose dimension: an unmarked one that may run
over the samples or the channels. Both dimensions of ``x @ x.T`` are loose. If torch broadcasts
a mark against a loose dimension, equal sizes are no coincidence, so nothing is lined up.
"""

from collections.abc import Sequence

from tw._errors import Error, InvalidTypeError, OutOfRangeError
from tw.batch._compiling import memoized

BATCH, CHANNEL, NONE, LOOSE = "b", "c", ".", "?"
BY_NAME = {"batch": BATCH, "channel": CHANNEL}
SPACE = "space"  # the name of all unmarked dimensions together


class ShapeError(Error, RuntimeError, ValueError):
    """Marked shapes don't line up, or a mark is missing, repeated or misplaced."""


def find(marks: str, mark: str) -> int | None:
    return marks.index(mark) if mark in marks else None


def has_marks(marks: str) -> bool:
    return BATCH in marks or CHANNEL in marks


def is_blank(marks: str) -> bool:
    """Say whether there is neither a mark nor a loose dimension, as for a plain tensor."""
    return marks == NONE * len(marks)


def derived(marks: str) -> str:
    """The letter of a new, unmarked dimension that is made from dimensions with these marks."""
    return NONE if is_blank(marks) else LOOSE


def put(marks: str, dim: int, mark: str) -> str:
    dim %= len(marks)
    return marks[:dim] + mark + marks[dim + 1 :]


def insert(marks: str, dim: int, letter: str = NONE) -> str:
    """Add an unmarked dimension, which will be number ``dim``."""
    dim %= len(marks) + 1
    return marks[:dim] + letter + marks[dim:]


def remove(marks: str, dims: Sequence[int]) -> str:
    return "".join(
        [mark for dim, mark in enumerate(marks) if dim not in dims and dim - len(marks) not in dims]
    )


@memoized
def merge(*operands: str) -> str:
    """Lay marks over each other from the right.

    A mark that lands on two dimensions leaves them loose, and so do two marks that land on one.
    """
    rank = max([0, *[len(marks) for marks in operands]])
    padded = [marks.rjust(rank, NONE) for marks in operands]
    columns = ["".join([marks[dim] for marks in padded]) for dim in range(rank)]
    result = "".join([derived(column) for column in columns])
    for mark in (BATCH, CHANNEL):
        dims = [dim for dim, column in enumerate(columns) if mark in column]
        if len(dims) == 1:
            result = put(result, dims[0], mark if result[dims[0]] == LOOSE else LOOSE)
    return result


def overlay(marks: str, given: str) -> str:
    """The ``given`` marks, and those of ``marks`` that don't contradict them."""
    if is_blank(given):
        return marks
    return "".join(
        [
            old if has_marks(old) and old not in given and not has_marks(new) else new
            for old, new in zip(marks, given)  # noqa: B905
        ]
    )


def assign(marks: str, name: str, dim: object) -> str:
    """Move the mark called ``name`` to ``dim``, as a user asks, or take it off for None."""
    marks = marks.replace(BY_NAME[name], NONE)
    if dim is None:
        return marks
    if isinstance(dim, bool) or not hasattr(dim, "__index__"):
        raise InvalidTypeError(f"the {name} dimension must be an int or None, not {dim!r}")
    index: int = dim.__index__()
    if not -len(marks) <= index < len(marks):
        raise OutOfRangeError(f"can't make {index} the {name} dimension of {len(marks)} dimensions")
    if has_marks(marks[index]):
        other = "channel" if name == "batch" else "batch"
        raise ShapeError(f"can't make {index} the {name} dimension: it is the {other} dimension")
    return put(marks.replace(LOOSE, NONE), index, BY_NAME[name])
