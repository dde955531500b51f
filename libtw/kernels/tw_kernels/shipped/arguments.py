"""The dtypes, tiles and strided matrices that the kernels of all operators take."""

from typing import Any, NamedTuple, TypeAlias

from tw_kernels.language.instructions import block_index
from tw_kernels.language.memory import Pointer
from tw_kernels.language.values import Scalar, bf16, f16, f32, f64, i8, i32, i64

DType: TypeAlias = type[Scalar]
Int: TypeAlias = i32 | int  # a loop's counter is an int to a type checker

DTYPES: dict[str, DType] = {
    "float16": f16,
    "bfloat16": bf16,
    "float32": f32,
    "float64": f64,
    "int8": i8,
    "int32": i32,
}
DTYPE_CODES = {name: code for code, name in enumerate(DTYPES)}

VECTOR_BYTES = 16  # the most that a thread can load, store or copy at once


class Tile(NamedTuple):
    """A block makes m x n of the product, and takes k of the depth at a time."""

    m: int
    n: int
    k: int


class Matrix(NamedTuple):
    """Strides are in elements. `inner` and `outer` go with the grid's second and third axes."""

    data: Pointer[Any]
    row: i64
    column: i64
    inner: i64
    outer: i64

    def start(self, dtype: DType) -> Pointer[Any]:
        """The first element of this block's matrix in the batch."""
        offset: i64 = block_index(1) * self.inner + block_index(2) * self.outer
        return self.data.cast(dtype) + offset

    def transposed(self) -> "Matrix":
        return self._replace(row=self.column, column=self.row)


def ceiling(count: Any, unit: Any) -> Any:
    return (count + (unit - 1)) // unit
