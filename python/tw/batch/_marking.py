"""The methods that change a tensor's marks in place and return it. The names are batorch's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from tw._errors import InvalidValueError
from tw.batch._marks import BATCH, BY_NAME, CHANNEL, NONE, ShapeError, assign, overlay
from tw.batch._size import Size


def _end(count: int | None, first: int, last: int) -> int | None:
    """The dimension for batorch's signed count: 1 is the first, -1 the last, and 0 is none."""
    if count not in (None, -1, 0, 1):
        raise InvalidValueError(
            f"a mark is on at most one dimension: give 1, -1 or 0, not {count!r}"
        )
    return None if not count else first if count > 0 else last


class Marking:
    __slots__ = ()
    _marks: str
    shape: Any

    def _set(self, marks: str) -> Self:
        self._marks = marks  # type: ignore[misc]
        return self

    def _marks_from(self, other: Any) -> str:
        shape = getattr(other, "shape", other)
        if len(shape) != len(self.shape):
            raise ShapeError(f"can't give {self.shape} the marks of {shape}: their ranks differ")
        return Size(shape)._marks

    def with_batch_dim(self, dim: int | bool | None) -> Self:
        """Assign ``batch_dimension``. True is 0, and False is None."""
        dim = (0 if dim else None) if isinstance(dim, bool) else dim
        return self._set(assign(self.shape._marks, "batch", dim))

    def with_channel_dim(self, dim: int | None) -> Self:
        """Assign ``channel_dimension``."""
        return self._set(assign(self.shape._marks, "channel", dim))

    def with_sz_batch_dim(self, count: int | None) -> Self:
        """Make the first dimension the batch for 1, the last for -1, and none for 0."""
        return self.with_batch_dim(_end(count, 0, -1))

    def with_sz_feature_dim(self, count: int | None) -> Self:
        """Make a sample's first dimension the channel for 1, its last for -1, and none for 0."""
        marks = self.shape._marks
        first, last = int(marks.startswith(BATCH)), -1 - marks.endswith(BATCH)
        return self.with_channel_dim(_end(count, first, last))

    def special_from(self, other: Any) -> Self:
        """Take the marks of a tensor or shape of the same rank, in place of this tensor's own."""
        return self._set(self._marks_from(other))

    def update_special_from(self, other: Any) -> Self:
        """Take the marks of a tensor or shape, and keep those that don't contradict them."""
        return self._set(overlay(self.shape._marks, self._marks_from(other)))

    def init_special(self) -> Self:
        """Remove all marks."""
        return self._set(NONE * len(self.shape))

    def with_shape(self, *sizes: Any) -> Self:
        """Take the marks of a shape whose sizes are this tensor's, or -1."""
        shape = Size(*[getattr(size, "shape", None) or size for size in sizes])
        if any(new not in (old, -1) for old, new in zip(self.shape, shape, strict=False)):
            raise ShapeError(f"can't give {self.shape} the shape {shape}; use x.view to reshape")
        return self.special_from(shape)

    def add_special_dim(self, dim: int, name: str) -> Self:
        """Make ``dim`` the "batch" or the "channel"."""
        if not isinstance(name, str) or name not in BY_NAME:
            raise InvalidValueError(f'a mark is called "batch" or "channel", not {name!r}')
        return self._set(assign(self.shape._marks, name, dim))

    def change_special_dim(self, dim: int | str, name: str) -> Self:
        """Make ``dim`` the "batch" or the "channel", in place of any mark that it has."""
        (number,) = self.shape._numbered(dim, single=True)
        before = self.shape._marks
        self.init_special().add_special_dim(number, name)
        return self._set(overlay(before, self._marks))

    def _as_vector(self, mark: str) -> Self:
        if len(self.shape) != 1:
            raise ShapeError(f"{self.shape} is no vector; use with_batch_dim or with_channel_dim")
        return self._set(mark)

    def as_batch_tensor(self) -> Self:
        """Make a vector's one dimension the batch."""
        return self._as_vector(BATCH)

    def as_feature_tensor(self) -> Self:
        """Make a vector's one dimension the channel."""
        return self._as_vector(CHANNEL)

    @contextmanager
    def hide_special(self) -> Iterator[None]:
        """Remove this tensor's marks for the length of a ``with`` block."""
        marks = self.shape._marks
        self.init_special()
        try:
            yield
        finally:
            self._set(marks)

    with_batchdim = batch_dim_ = batch_dimension_ = with_batch_dim
    with_channeldim = channel_dim_ = channel_dimension_ = with_channel_dim
    with_szbatchdim = sz_batch_dim_ = with_sz_batch_dim
    with_n_batch_dim = with_nbatchdim = n_batch_dim_ = with_sz_batch_dim
    with_szfeaturedim = sz_feature_dim_ = with_sz_feature_dim
    with_n_feature_dim = with_nfeaturedim = n_feature_dim_ = with_sz_feature_dim
    free_special = hide_special
