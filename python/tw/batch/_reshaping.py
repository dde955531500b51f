"""The methods that reshape, repeat or sample a tensor by its marks. The names are batorch's.

A dimension is given by its number, or as "batch", "channel" or "space".
"""

import operator
from typing import Any

import torch

from tw._errors import InvalidTypeError, InvalidValueError, OutOfRangeError
from tw.batch._alignment import by_marks, check, from_the_right
from tw.batch._compiling import entry_point
from tw.batch._marks import BATCH, BY_NAME, NONE, ShapeError, has_marks, insert
from tw.batch._size import Size, marked_size

Dim = int | str


def _new_dim(shape: Size, dim: Dim) -> tuple[int, str | None]:
    """The number and the name of a dimension to add. A batch goes first, and a channel after it."""
    if isinstance(dim, str) and dim in BY_NAME:
        if BY_NAME[dim] in shape._marks:
            raise ShapeError(f"{shape} has a {dim} dimension already; give the new one's number")
        return int(dim == "channel" and shape._marks.startswith(BATCH)), dim
    if not hasattr(dim, "__index__"):
        raise InvalidTypeError(f'a new dimension is a number, "batch" or "channel", not {dim!r}')
    number = operator.index(dim)
    if not -len(shape) - 1 <= number <= len(shape):
        raise OutOfRangeError(f"can't add dimension {number} to {shape}")
    return number % (len(shape) + 1), None


def _marked_dim(shape: Size, dim: Dim | None) -> int:
    """The given dimension, or by default the batch, or else the channel."""
    if dim is None:
        if not has_marks(shape._marks):
            raise ShapeError(f"{shape} has no batch or channel dimension; pass `dim`")
        dim = "batch" if BATCH in shape._marks else "channel"
    return shape._numbered(dim, single=True)[0]


def _target(sizes: tuple[Any, ...]) -> Size:
    is_tensor = len(sizes) == 1 and isinstance(sizes[0], torch.Tensor)
    return Size(sizes[0].shape) if is_tensor else Size(*sizes)


class Reshaping:
    __slots__ = ()

    @entry_point
    def merge_dims(self: Any, *dims: Dim, target: Dim | None = None) -> Any:
        """Merge dimensions into one, which is number ``target`` or has the mark of that name.

        With a target, the dimensions are merged in the given order. Without one, they are merged
        in the tensor's order, at the place of the last one given, and with its mark if it is named.
        """
        shape = self.shape
        merged = shape._numbered(*dims)
        if len(set(merged)) < max(len(merged), 2):
            raise InvalidValueError(f"give two or more different dimensions to merge, not {dims}")
        others = [dim for dim in range(len(shape)) if dim not in merged]
        if target is None:
            place = len([dim for dim in others if dim < merged[-1]])
            merged, name = sorted(merged), dims[-1] if dims[-1] in ("batch", "channel") else None
        else:
            rest = "".join([shape._marks[dim] for dim in others])
            place, name = _new_dim(marked_size([shape[dim] for dim in others], rest), target)
        moved = self.permute([*others[:place], *merged, *others[place:]])
        result = moved.flatten(place, place + len(merged) - 1)
        return result if name is None else result.add_special_dim(place, name)

    @entry_point
    def split_dim(self: Any, source: Dim, *sizes: Any) -> Any:
        """Split a dimension into several. Their sizes may have marks, and one may be -1."""
        (dim,), parts = self.shape._numbered(source, single=True), Size(*sizes)
        result = self.unflatten(dim, tuple(parts))
        given = (NONE * dim + parts._marks).ljust(result.dim(), NONE)
        return result.update_special_from(marked_size(result.size(), given))

    @entry_point
    def move_dim(self: Any, source: Any, destination: Any) -> Any:
        """The same as ``movedim``."""
        return self.movedim(source, destination)

    @entry_point
    def standard_shape(self: Any) -> Any:
        """Move the batch to the front, and the channel after it."""
        marks = self.shape._marks
        first = [marks.index(mark) for mark in BY_NAME.values() if mark in marks]
        return self.permute([*first, *self.shape._space_dims()])

    @entry_point
    def duplicate(self: Any, num: int = 2, dim: Dim = "batch") -> Any:
        """Stack ``num`` copies along a new dimension, which is by default a new batch."""
        place, name = _new_dim(self.shape, dim)
        result = self.unsqueeze(place).repeat_interleave(num, place)
        result._set(insert(self.shape._marks, place))
        return result if name is None else result.add_special_dim(place, name)

    @entry_point
    def amplify(self: Any, num: int = 2, dim: Dim | None = None) -> Any:
        """Repeat each slice along ``dim``, by default the batch: a b becomes a a b b."""
        return self.repeat_interleave(num, _marked_dim(self.shape, dim))

    @entry_point
    def repeated(self: Any, num: int = 2, dim: Dim | None = None) -> Any:
        """Repeat the tensor along ``dim``, by default the batch: a b becomes a b a b."""
        along = _marked_dim(self.shape, dim)
        return self.repeat([num if index == along else 1 for index in range(self.dim())])

    @entry_point
    def unsqueeze_to(self: Any, *target: Any) -> Any:
        """Add dimensions of size 1, so that the marks line up with those of a tensor or shape."""
        shape, frame = self.shape, _target(target)
        if len(shape) > len(frame):
            raise ShapeError(f"can't line up {shape} with {frame}, which has fewer dimensions")
        marks, rank = shape._marks, len(frame)
        slots = by_marks(marks, frame._marks) if len(marks) < rank else from_the_right(marks, rank)
        extents = tuple([1 if size == -1 else size for size in frame])
        both = (frame._marks, extents), (marks, tuple(shape))
        check(both, [tuple(range(rank)), slots], False)
        ordered = self.permute([slots.index(slot) for slot in sorted(slots)])
        result = ordered[tuple([slice(None) if dim in slots else None for dim in range(rank)])]
        return result.update_special_from(frame)

    @entry_point
    def expand_to(self: Any, *target: Any) -> Any:
        """Line this tensor up as ``unsqueeze_to`` does, and repeat it to the target's sizes."""
        lined, frame = self.unsqueeze_to(*target), _target(target)
        counts = [abs(frame[dim]) if size == 1 else 1 for dim, size in enumerate(lined.size())]
        return lined.repeat(counts).special_from(lined)

    @entry_point
    def pick(
        self: Any, index: int | None = None, dim: Dim | None = None, random: bool = False
    ) -> Any:
        """Take one slice along ``dim``, by default the batch, and remove that dimension."""
        along = _marked_dim(self.shape, dim)
        if random == (index is not None):
            raise InvalidValueError("give either an index or random=True")
        if random:
            return self.sample(1, along).squeeze(along)
        return self[(slice(None),) * along + (index,)]

    @entry_point
    def sample(
        self: Any,
        number: int = 1,
        dim: Dim | None = None,
        random: bool = True,
        *,
        generator: torch.Generator | None = None,
    ) -> Any:
        """Draw ``number`` different slices along ``dim``, or take the first ones, as a copy.

        ``dim`` is by default the batch dimension, or else the channel dimension.
        """
        along = _marked_dim(self.shape, dim)
        if not hasattr(number, "__index__"):
            raise InvalidTypeError(f"the number of samples must be an int, not {number!r}")
        number, total = operator.index(number), self.size(along)
        if not 0 <= number <= total:
            raise InvalidValueError(f"can't draw {number} of the {total} slices of {self.shape}")
        if random:
            device = "cpu" if generator is None else generator.device
            picked = torch.randperm(total, generator=generator, device=device)[:number]
        else:
            picked = torch.arange(number)
        return self.index_select(along, picked.to(self.device))

    mergedims = join_dims = joindims = merge_dims
    splitdim = split_dim
