"""Where marks go when dimensions are kept, moved, added or removed.

Each function is a formula of ``Follow``: it takes a result and some of the operation's arguments.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from tw.batch._alignment import plan
from tw.batch._compiling import memoized
from tw.batch._indexing import index_marks
from tw.batch._marks import (
    BATCH,
    CHANNEL,
    LOOSE,
    NONE,
    derived,
    has_marks,
    insert,
    is_blank,
    merge,
    overlay,
    put,
    remove,
)
from tw.batch._tensor import marks_of, sizes_of

_FOR_ZERO = 2**31 - 1  # a prime that stands for an empty dimension, which would erase products


def listed(dims: Any) -> list[int]:
    return [int(dim) for dim in dims] if isinstance(dims, (list, tuple)) else [int(dims)]


def _is_plain_data(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and not isinstance(tensor._base, Parameter)


def marks_of_factors(*factors: Tensor) -> list[str]:
    """The marks of a product's operands. Beside a batch, a plain one is loose throughout.

    In ``x @ y.T``, a plain ``y`` may hold a row for each sample of ``x``. A parameter or a view
    of one never does.
    """
    has_batch = any(BATCH in marks_of(factor) for factor in factors)
    return [LOOSE * f.dim() if has_batch and _is_plain_data(f) else marks_of(f) for f in factors]


def unmarked(result: Tensor, *_: Any) -> str:
    return ""


def same(result: Tensor, input: Any, *_: Any) -> str:
    return marks_of(input) if isinstance(input, Tensor) else ""


def same_but_last(result: Tensor, input: Tensor, count: int) -> str:
    """The last ``count`` dimensions are replaced by any number of others."""
    kept = input.dim() - count
    if kept < 0 or result.shape[:kept] != input.shape[:kept]:  # such as a result not asked for
        return ""
    marks = marks_of(input)
    return marks[:kept].ljust(result.dim(), derived(marks[kept:]))


def same_first(result: Tensor, input: Tensor, count: int) -> str:
    return same_but_last(result, input, input.dim() - count)


def _broadcast_marks(operands: Sequence[Any]) -> str:
    """The marks after torch's own broadcasting, from the right."""
    shapes = [(marks_of(item), sizes_of(item)) for item in operands if isinstance(item, Tensor)]
    return plan(tuple(shapes), False, False)[0]


def broadcast(result: Tensor, operands: Sequence[Any]) -> str:
    """A loss that was reduced has fewer dimensions than these marks, which then count as none."""
    return _broadcast_marks(operands).rjust(result.dim(), NONE)


def broadcast_pair(result: Tensor, input: Tensor, other: Tensor, *_: Any) -> str:
    return broadcast(result, (input, other))


def _grown(marks: str, result: Tensor, input: Tensor, joined: bool = False) -> str:
    """An unmarked dimension that grew is loose, since the caller may have asked for len(x) copies.

    Joining makes a dimension loose only if it stacks slices of size 1. A channel of size 1 that
    makes a square matrix with the batch, as in ``x.sum(1, True).expand(n, n)``, is loose too.
    """
    if is_blank(marks) or len(marks) > result.dim():
        return marks.rjust(result.dim(), NONE)
    marks, new = marks.rjust(result.dim(), NONE), sizes_of(result)
    old = (1,) * (result.dim() - input.dim()) + sizes_of(input)
    for dim, mark in enumerate(marks):
        if mark == NONE:
            is_loose = (old[dim] == 1 or not joined) and old[dim] != new[dim]
        else:
            is_matrix = mark == CHANNEL and marks in (BATCH + CHANNEL, CHANNEL + BATCH)
            is_loose = is_matrix and old[dim] == 1 and new[dim] != 1 and new[0] == new[1]
        marks = put(marks, dim, LOOSE) if is_loose else marks
    return marks


def expanded(result: Tensor, input: Tensor) -> str:
    return _grown(marks_of(input), result, input)


def without(marks: str, result: Tensor, dim: Any) -> str:
    """The result's rank tells whether the dimensions were kept."""
    if result.dim() == len(marks):
        return marks
    return "" if dim is None or result.dim() == 0 else remove(marks, listed(dim))


def reduced(result: Tensor, input: Tensor, dim: Any) -> str:
    return without(marks_of(input), result, dim)


def reduced_pair(result: Tensor, input: Tensor, other: Tensor, dim: Any = -1) -> str:
    return without(_broadcast_marks((input, other)), result, dim)


def quantiles(result: Tensor, input: Tensor, q: Any, dim: Any, keepdim: bool) -> str:
    marks = marks_of(input)
    if not keepdim:
        marks = "" if dim is None else remove(marks, listed(dim))
    return merge(same(result, q) + marks)


def transformed(result: Tensor, input: Tensor, dim: Any) -> str:
    """A Fourier transform's dimensions no longer run along samples or channels."""
    marks = marks_of(input)
    for index in listed(dim):
        marks = put(marks, index, derived(marks[index]))
    return marks


def transformed_many(result: Tensor, input: Tensor, sizes: Any, dim: Any) -> str:
    count = input.dim() if sizes is None else len(listed(sizes))
    return transformed(result, input, list(range(-count, 0)) if dim is None else dim)


def along(result: Tensor, input: Tensor, dim: Any) -> str:
    """Without a ``dim``, the input is flattened first."""
    return "" if dim is None else expanded(result, input)


# Moving ------------------------------------------------------------------------------------------


def permuted(result: Tensor, input: Tensor, dims: Sequence[int]) -> str:
    marks = marks_of(input)
    return "".join([marks[dim] for dim in dims])


def reversed_dims(result: Tensor, input: Tensor) -> str:
    return marks_of(input)[::-1]


def swapped(result: Tensor, input: Tensor, first: int, second: int) -> str:
    marks = marks_of(input)
    return marks and put(put(marks, int(first), marks[second]), int(second), marks[first])


def rotated(result: Tensor, input: Tensor, turns: int, dims: Sequence[int]) -> str:
    return swapped(result, input, dims[0], dims[1]) if turns % 2 else marks_of(input)


def moved(result: Tensor, input: Tensor, source: Any, destination: Any) -> str:
    marks = marks_of(input)
    if not marks:
        return ""
    sources, targets = listed(source), [dim % len(marks) for dim in listed(destination)]
    rest = list(remove(marks, sources))
    return "".join(
        [
            marks[sources[targets.index(d)]] if d in targets else rest.pop(0)
            for d in range(len(marks))
        ]
    )


# Reshaping ---------------------------------------------------------------------------------------


def unsqueezed(result: Tensor, input: Tensor, dim: int) -> str:
    return insert(marks_of(input), int(dim))


def squeezed(result: Tensor, input: Tensor, dim: Any) -> str:
    dims = range(input.dim()) if dim is None or input.dim() == 0 else listed(dim)
    return remove(marks_of(input), [index for index in dims if input.shape[index] == 1])


def flattened(result: Tensor, input: Tensor, start: int, end: int) -> str:
    marks = marks_of(input)
    if result.dim() >= len(marks):
        return marks
    first, stop = int(start) % len(marks), int(end) % len(marks) + 1
    return marks[:first] + derived(marks[first:stop].replace(CHANNEL, NONE)) + marks[stop:]


def unflattened(result: Tensor, input: Tensor, dim: int) -> str:
    marks, added = marks_of(input), result.dim() - input.dim()
    return put(marks, int(dim), derived(marks[dim]) * (added + 1)) if added else marks


def _spans(shape: Sequence[int]) -> list[tuple[int, int]]:
    """For each dimension, the number of elements before it, and its size."""
    sizes = [_FOR_ZERO if size == 0 else size for size in shape]
    return [(math.prod(sizes[:dim]), size) for dim, size in enumerate(sizes)]


def _overlap(first: tuple[int, int], second: tuple[int, int]) -> bool:
    return first[0] < second[0] * second[1] and second[0] < first[0] * first[1]


@memoized
def _reshaped(marks: str, old_shape: tuple[int, ...], new_shape: tuple[int, ...]) -> str:
    """A dimension lives on where a new one spans the same elements.

    Neighbours of size 1 all span the same. They are matched in order if their number is unchanged,
    and a single one is what is left of them all. Otherwise there is no telling which is which.
    """
    old, new = _spans(old_shape), _spans(new_shape)
    if math.prod([size for _, size in old]) != math.prod([size for _, size in new]):
        return ""  # the other sizes of an empty tensor can change freely
    # What takes elements from the batch or a loose dimension is loose, and so is a split channel.
    sources = [
        old[dim]
        for dim, mark in enumerate(marks)
        if mark != NONE and (mark != CHANNEL or len([b for b in new if _overlap(old[dim], b)]) > 1)
    ]
    answer = "".join([LOOSE if any(_overlap(a, b) for a in sources) else NONE for b in new])
    for mark in (CHANNEL, BATCH):  # if both are left in one dimension, it is the batch
        if mark in marks:
            dim = marks.index(mark)
            before = [i for i, span in enumerate(old) if span == old[dim]]
            after = [i for i, span in enumerate(new) if span == old[dim]]
            if len(after) in (1, len(before)):
                answer = put(answer, after[before.index(dim) if len(after) > 1 else 0], mark)
    return answer


def reshaped(result: Tensor, input: Tensor) -> str:
    marks = marks_of(input)
    if is_blank(marks):
        return NONE * result.dim()
    if result.element_size() != input.element_size():  # such a view changes the last size
        return put(marks, -1, NONE)
    return _reshaped(marks, sizes_of(input), sizes_of(result))


def reshaped_as(result: Tensor, input: Tensor, other: Tensor) -> str:
    return overlay(reshaped(result, input).ljust(other.dim(), NONE), marks_of(other))


def _padded(marks: str, rank: int) -> str:
    """As ``atleast_2d`` and ``atleast_3d`` add dimensions."""
    return marks.rjust(min(rank, 2), NONE).ljust(rank, NONE)


def at_least(result: Tensor, tensors: Sequence[Tensor], rank: int) -> list[str]:
    return [_padded(marks_of(tensor), rank) for tensor in tensors]


def windowed(result: Tensor, input: Tensor, dim: int) -> str:
    marks = marks_of(input)
    return marks and put(marks, int(dim), derived(marks[dim])) + derived(marks[dim])


def diagonal(result: Tensor, input: Tensor, first: int, second: int) -> str:
    marks = marks_of(input)
    return remove(marks, listed((first, second))) + derived(marks[first] + marks[second])


def embedded_diagonal(result: Tensor, input: Tensor, first: int, second: int) -> str:
    low, high = sorted([dim % result.dim() for dim in listed((first, second))])
    marks = marks_of(input)
    return insert(insert(marks[:-1], low, derived(marks[-1])), high, derived(marks[-1]))


# Joining and picking -----------------------------------------------------------------------------


def joined(result: Tensor, tensors: Sequence[Tensor], *_: Any) -> str:
    """torch skips empty vectors among tensors of another rank."""
    parts = [tensor for tensor in tensors if tensor.dim() == result.dim()]
    if not parts:
        return ""
    return _grown(merge(*[marks_of(part) for part in parts]), result, parts[0], True)


def stacked(result: Tensor, tensors: Sequence[Tensor], dim: int) -> str:
    marks = merge(*[marks_of(tensor) for tensor in tensors])
    return insert(marks, int(dim), derived(marks))


def joined_at_least(result: Tensor, tensors: Sequence[Tensor], rank: int) -> str:
    first = tensors[0][..., None] if tensors[0].dim() < rank == 3 else tensors[0]
    return _grown(merge(*at_least(result, tensors, rank)), result, first, True)


def joined_columns(result: Tensor, tensors: Sequence[Tensor]) -> str:
    marks = merge(*[marks_of(tensor).ljust(2, NONE) for tensor in tensors])
    return _grown(marks, result, tensors[0][:, None] if tensors[0].dim() == 1 else tensors[0], True)


def grid(result: Tensor, tensors: Sequence[Tensor], indexing: str | None) -> str:
    marks = "".join([own or NONE for own in marks_of_factors(*tensors)])
    return merge(marks[1::-1] + marks[2:] if indexing == "xy" else marks)


def indexed(result: Tensor, input: Tensor, index: Any) -> str:
    return index_marks(marks_of(input), index)


def selected(result: Tensor, input: Tensor, dim: int, index: Tensor) -> str:
    marks, given = marks_of(input), marks_of(index)
    if marks and has_marks(given):
        return merge(put(marks, int(dim), given))
    return put(marks, int(dim), derived(marks)) if marks and marks[dim] == NONE else marks


def gathered(result: Tensor, input: Tensor, index: Tensor, dim: int | None) -> str:
    marks, given = marks_of(input), marks_of(index)
    if dim is None or not marks or len(marks) != len(given):
        return ""
    return merge(put(marks, int(dim), NONE) if has_marks(given[dim]) else marks, given)


def gathered_by(result: Tensor, input: Tensor, dim: int, index: Tensor) -> str:
    return gathered(result, input, index, dim)
