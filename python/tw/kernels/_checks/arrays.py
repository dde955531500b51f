"""Random operands in awkward layouts."""

from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tw_kernels.shipped.arguments import VECTOR_BYTES, Matrix

Array: TypeAlias = NDArray[Any]
Order: TypeAlias = Literal["rows", "columns", "any"]

NO_MATRIX = Matrix._make([None, 0, 0, 0, 0])


def dtype_named(name: str) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def random_array(
    random: np.random.Generator, dtype: str, shape: tuple[int, ...], order: Order
) -> Array:
    """A view of a larger array, in which either its rows or its columns are contiguous and aligned.

    In "any" order it has gaps, a shifted start and reversed axes, each by chance.
    """
    flipped = order == "columns" or (order == "any" and random.random() < 0.5)
    sizes = [*shape[:-2], *shape[-2:][:: -1 if flipped else 1]]
    if order == "any":
        steps = random.choice([1, 1, 1, 2, -1], len(sizes)).tolist()
        starts = random.integers(0, 2, len(sizes)).tolist()
        whole = [a + n * abs(step) for a, n, step in zip(starts, sizes, steps, strict=True)]
    else:
        steps, starts = [1] * len(sizes), [0] * len(sizes)
        whole = [*sizes[:-1], sizes[-1] + -sizes[-1] % VECTOR_BYTES]
    if dtype.startswith("int"):
        array = random.integers(-128, 128, whole).astype(dtype)
    else:
        array = random.standard_normal(whole).astype(dtype_named(dtype))
    array = array[tuple(slice(start, None) for start in starts)]
    array = array[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, sizes))]
    return array.swapaxes(-1, -2) if flipped else array


def matrix_of(array: Array) -> Matrix:
    """The argument for an array of shape (outer, inner, rows, columns)."""
    outer, inner, row, column = (stride // array.itemsize for stride in array.strides)
    return Matrix._make([array, row, column, inner, outer])
