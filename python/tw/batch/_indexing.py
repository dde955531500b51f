"""Where marks go in ``x[index]``. This follows torch, which differs from NumPy in places."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tw.batch._marks import LOOSE, NONE, derived, has_marks, is_blank, merge
from tw.batch._tensor import marks_of

_LONGEST_LIST_AS_TUPLE = 31


class _Array(NamedTuple):
    """An index that is a tensor, or that torch turns into one."""

    consumed: int  # dimensions of the indexed tensor
    marks: str  # of the dimensions that it gives


def _is_array(item: object) -> bool:
    return isinstance(item, (torch.Tensor, Sequence)) or bool(getattr(item, "ndim", 0))


def _items(index: Any) -> Sequence[Any]:
    if isinstance(index, tuple):
        return index
    # torch still reads a short list that holds more than numbers as if it were a tuple.
    if (
        isinstance(index, list)
        and len(index) <= _LONGEST_LIST_AS_TUPLE
        and any(i is None or i is ... or isinstance(i, slice) or _is_array(i) for i in index)
    ):
        return index
    return (index,)


def _classify(item: Any) -> Any:
    """None, an ellipsis and a slice stand for themselves, and any integer is 0."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int) and not isinstance(item, bool):
        return 0
    marks = ""
    while isinstance(item, Sequence) and not isinstance(item, str):
        marks, item = marks + NONE, item[0] if len(item) else 0
    if isinstance(item, torch.Tensor):
        given = marks_of(item)  # a tensor, unlike a list, is likely to have the batch's length
        marks += given if has_marks(given) else LOOSE * len(given)
        is_mask = item.dtype in (torch.bool, torch.uint8)
    else:
        marks += NONE * getattr(item, "ndim", 0)
        is_mask = isinstance(item, bool) or str(getattr(item, "dtype", "")) in ("bool", "uint8")
    if is_mask:
        return _Array(len(marks), marks if len(marks) == 1 else NONE)
    return _Array(1, marks) if marks else 0


def _consumed(item: Any) -> int:
    if isinstance(item, _Array):
        return item.consumed
    return 0 if item is None or item is ... else 1


def index_marks(marks: str, index: Any) -> str:
    """The marks of ``x[index]``. An index that torch would refuse gives any marks."""
    items = [_classify(item) for item in _items(index)]
    spare = max(len(marks) - sum([_consumed(item) for item in items]), 0)
    kept, rest, source = "", marks, ""
    arrays: list[str] = []
    places: list[int] = []  # of the arrays among the kept dimensions
    for item in items:
        count = spare if item is ... else _consumed(item)
        taken, rest = rest[:count], rest[count:]
        if item is ...:
            kept, spare = kept + taken, 0
        elif item is None or isinstance(item, slice):
            kept += taken or NONE
        elif isinstance(item, _Array):
            arrays.append(item.marks)
            places.append(len(kept))
            source += taken
    kept += rest
    if not arrays:
        return kept
    given = merge(*arrays)
    if not has_marks(given):
        # A selection from one dimension is still that dimension.
        is_selection = len(arrays) == len(given) == len(source) == 1 and source != NONE
        letter = NONE if is_blank(marks) else derived(source + given)
        given = source if is_selection else letter * len(given)
    place = places[0] if places[0] == places[-1] else 0  # arrays that stand apart go first
    return merge(kept[:place] + given + kept[place:])
