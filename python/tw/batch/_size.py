"""Shapes with marks, and how users write them."""

import math
import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch
from torch.compiler import is_dynamo_compiling

from tw._errors import InvalidTypeError, OutOfRangeError
from tw.batch._marks import BATCH, BY_NAME, CHANNEL, NONE, SPACE, ShapeError, derived, find, merge
from tw.batch._queries import Queries

_KL_GLOBALS = vars(torch.distributions.kl)


def _is_marked(item: object) -> bool:
    return isinstance(item, (list, set)) and len(item) == 1


def _unmark(item: Any) -> tuple[Any, str]:
    """Split ``[n]``, ``{n}`` or ``n`` into the size and its mark."""
    if _is_marked(item):
        return next(iter(item)), BATCH if isinstance(item, list) else CHANNEL
    if isinstance(item, (list, set, dict, tuple)):
        raise InvalidTypeError(f"a size is n, [n] for the batch or {{n}} for the channel: {item!r}")
    return item, NONE


def parse(items: Sequence[Any]) -> tuple[tuple[Any, ...], str]:
    """Split a shape, given as its sizes or as one sequence of them, into sizes and marks."""
    if len(items) == 1 and isinstance(items[0], (list, tuple)):
        whole = items[0]
        if isinstance(whole, Size):
            return tuple(whole), whole._marks
        if not _is_marked(whole) or isinstance(whole[0], (list, set)):
            items = whole
    pairs = [_unmark(item) for item in items]
    marks = "".join([mark for _, mark in pairs])
    if marks.count(BATCH) > 1 or marks.count(CHANNEL) > 1:
        raise ShapeError(f"a shape has at most one batch and one channel, unlike {tuple(items)}")
    return tuple([size for size, _ in pairs]), marks


def marked_size(sizes: Iterable[Any], marks: str) -> "Size":
    result = tuple.__new__(Size, sizes)
    result._marks = marks
    return result


def _concatenate(left: tuple[Any, ...], right: tuple[Any, ...]) -> "Size":
    unknown = derived("".join([part._marks for part in (left, right) if isinstance(part, Size)]))
    marks = [p._marks if isinstance(p, Size) else unknown * len(p) for p in (left, right)]
    return marked_size((*left, *right), merge("".join(marks)))


class Size(tuple[int, ...], Queries):
    """A shape with marks: ``Size([4], {2}, 20, 30)``.

    It is a tuple of ints, and compares as one, whatever its marks. Slices and sums keep them.
    """

    __module__ = "tw.batch"
    _marks: str

    def __new__(cls, *sizes: Any) -> Self:
        numbers, marks = parse(sizes)
        if not all(hasattr(size, "__index__") for size in numbers):
            raise InvalidTypeError(f"sizes must be ints, unlike those of {sizes}")
        self = tuple.__new__(cls, [operator.index(size) for size in numbers])
        self._marks = marks
        return self

    @property
    def batch_dimension(self) -> int | None:
        return find(self._marks, BATCH)

    @property
    def channel_dimension(self) -> int | None:
        return find(self._marks, CHANNEL)

    batch_dim, channel_dim = batch_dimension, channel_dimension

    def _marked_shape(self) -> "Size":
        return self

    def _named(self, name: str) -> list[int]:
        """The numbers of the dimensions called "batch", "channel" or "space"."""
        dims = self._space_dims() if name == SPACE else [find(self._marks, BY_NAME[name])]
        if not dims or dims[0] is None:
            raise ShapeError(f"a tensor of {self} has no {name} dimension")
        return dims  # type: ignore[return-value]

    def _numbered(self, *dims: Any, single: bool = False) -> list[int]:
        """Turn numbers, names and lists of several of them into numbers from 0."""
        if len(dims) == 1 and isinstance(dims[0], (list, tuple)) and len(dims[0]) > 1:
            dims = tuple(dims[0])
        numbers = []
        for dim in dims:
            if dim in (*BY_NAME, SPACE):
                numbers += self._named(dim)
            elif not hasattr(dim, "__index__"):
                raise InvalidTypeError(
                    f'a dimension is a number, "batch", "channel" or "space", not {dim!r}'
                )
            elif -len(self) <= dim < len(self):
                numbers.append(operator.index(dim) % len(self))
            else:
                raise OutOfRangeError(f"{self} has no dimension {dim}")
        if single and len(numbers) != 1:
            raise ShapeError(f"give one dimension of {self}, not {numbers}")
        return numbers

    def numel(self) -> int:
        return math.prod(tuple(self))

    def __getitem__(self, key: Any) -> Any:
        item: Any = tuple.__getitem__(self, key)
        if not isinstance(key, slice):
            return item
        # The KL divergences of multivariate normals hand such slices to `torch._C._infer_size`,
        # which takes only a `torch.Size`, and which no subclass can override.
        if not is_dynamo_compiling() and sys._getframe(1).f_globals is _KL_GLOBALS:
            return torch.Size(item)
        return marked_size(item, self._marks[key])

    def __add__(self, other: Any) -> "Size":
        return _concatenate(self, other) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: Any) -> "Size":
        return _concatenate(other, self) if isinstance(other, tuple) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return Size, self.python_repr

    def __repr__(self) -> str:
        return f"tw.batch.Size({', '.join(map(str, self.python_repr))})"


def for_torch(value: Any) -> Any:
    """torch's own size for ours, where a tuple would not do, and any other value as it is."""
    return torch.Size(tuple(value)) if isinstance(value, Size) else value
