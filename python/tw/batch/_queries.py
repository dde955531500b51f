"""What a tensor or its shape can be asked about its marks. The names are batorch's.

"Space" is the dimensions without a mark, and the "special" dimensions are those with one. batorch
allows several "feature" dimensions, and calls a single one the channel. Here there is at most one.
"""

import math
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tw.batch._marks import BATCH, CHANNEL, ShapeError, find, has_marks

V = TypeVar("V")


class _Query(Generic[V]):
    """A read-only property of the shape that an instance's own attribute can hide.

    Code for plain tensors may store its own ``x.batch_size`` or ``x.space``.
    """

    def __init__(self, read: Callable[[Any], V]) -> None:
        self.read, self.__doc__ = read, read.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> V:
        return self if instance is None else self.read(instance._marked_shape())  # type: ignore[return-value]


def _run(shape: Any, dims: list[int], what: str) -> tuple[int, int]:
    """The start and stop of dimensions that must be neighbours."""
    if not dims:
        return len(shape), len(shape)
    if dims[-1] - dims[0] >= len(dims):
        raise ShapeError(f"a mark stands between the {what} of {shape}; use x.standard_shape()")
    return dims[0], dims[-1] + 1


def _space_range(shape: Any) -> tuple[int, int]:
    return _run(shape, shape._space_dims(), "space dimensions")


def _sample_range(shape: Any) -> tuple[int, int]:
    dims = [dim for dim, mark in enumerate(shape._marks) if mark != BATCH]
    return _run(shape, dims, "dimensions of a sample")


def _side(shape: Any, marks: str, mark: str) -> int:
    """batorch's signed count of a mark: 1 if it is first, -1 if it is last, and 0 if absent."""
    if mark in marks[1:-1]:
        raise ShapeError(f"a mark of {shape} is neither first nor last; use x.standard_shape()")
    return 1 if marks.startswith(mark) else -marks.count(mark)


def _channel(shape: Any) -> int:
    return shape._named("channel")[0]  # type: ignore[no-any-return]


def _space(shape: Any) -> Any:
    return type(shape)(tuple([shape[dim] for dim in shape._space_dims()]))


def _as_written(shape: Any) -> tuple[Any, ...]:
    return tuple(
        [size] if mark == BATCH else {size} if mark == CHANNEL else size
        for size, mark in zip(shape, shape._marks, strict=True)
    )


class Queries:
    __slots__ = ()

    def _marked_shape(self) -> Any:
        raise NotImplementedError

    def _space_dims(self) -> list[int]:
        return [dim for dim, mark in enumerate(self._marked_shape()._marks) if not has_marks(mark)]

    def _is_among(self, dim: int, dims: list[int | None]) -> bool:
        return dim in dims or dim + len(self._marked_shape()) in dims

    n_dim = _Query(len)
    n_ele = nele = _Query(lambda shape: math.prod(tuple(shape)))
    python_repr = _Query(_as_written)

    has_batch = _Query(lambda shape: BATCH in shape._marks)
    n_batch_dim = nbatchdim = _Query(lambda shape: int(BATCH in shape._marks))
    n_batch = nbatch = batch_size = _Query(
        lambda shape: shape[shape._marks.index(BATCH)] if BATCH in shape._marks else None
    )
    sz_batch_dim = _Query(lambda shape: _side(shape, shape._marks, BATCH))
    non_bat_start = _Query(lambda shape: _sample_range(shape)[0])
    non_bat_stop = _Query(lambda shape: _sample_range(shape)[1])

    has_channel = has_feature = _Query(lambda shape: CHANNEL in shape._marks)
    n_channel_dim = nchanneldim = _Query(lambda shape: int(CHANNEL in shape._marks))
    n_feature_dim = nfeaturedim = n_channel_dim
    n_channel = nchannel = channel_size = _Query(lambda shape: shape[_channel(shape)])
    n_feature = nfeature = n_channel
    feature = feature_size = _Query(lambda shape: shape[_channel(shape) : _channel(shape) + 1])
    sz_feature_dim = _Query(lambda shape: _side(shape, shape._marks.replace(BATCH, ""), CHANNEL))
    feature_start = _Query(_channel)
    feature_stop = _Query(lambda shape: _channel(shape) + 1)
    feature_range = _Query(lambda shape: (_channel(shape), _channel(shape) + 1))

    has_space = _Query(lambda shape: bool(shape._space_dims()))
    n_space_dim = nspacedim = _Query(lambda shape: len(shape._space_dims()))
    space = space_size = _Query(_space)
    n_space = nspace = _Query(lambda shape: math.prod([shape[d] for d in shape._named("space")]))
    space_start = _Query(lambda shape: _space_range(shape)[0])
    space_stop = _Query(lambda shape: _space_range(shape)[1])
    space_range = _Query(_space_range)

    has_special = _Query(lambda shape: has_marks(shape._marks))
    n_special_dim = nspecialdim = _Query(lambda shape: len(shape) - len(shape._space_dims()))
    special_dims = _Query(lambda shape: [d for d, m in enumerate(shape._marks) if has_marks(m)])

    def is_batch_dim(self, dim: int) -> bool:
        return self._is_among(dim, [find(self._marked_shape()._marks, BATCH)])

    def is_channel_dim(self, dim: int) -> bool:
        return self._is_among(dim, [find(self._marked_shape()._marks, CHANNEL)])

    def is_space_dim(self, dim: int) -> bool:
        return self._is_among(dim, [*self._space_dims()])

    def is_special_dim(self, dim: int) -> bool:
        return self.is_batch_dim(dim) or self.is_channel_dim(dim)

    is_batchdim, is_spacedim, is_specialdim = is_batch_dim, is_space_dim, is_special_dim
    is_channeldim = is_feature_dim = is_featuredim = is_channel_dim
