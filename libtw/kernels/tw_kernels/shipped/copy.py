"""The kernels that copy, convert and scale strided matrices."""

from typing import Any

from tw_kernels.ir import WARP
from tw_kernels.language.definition import Kernel, kernel
from tw_kernels.language.instructions import barrier, block_index, thread_index
from tw_kernels.language.memory import shared
from tw_kernels.language.rewrite import device
from tw_kernels.language.values import f64, i32
from tw_kernels.shipped.arguments import DTYPE_CODES, DTYPES, DType, Int, Matrix, Tile, ceiling
from tw_kernels.shipped.entry import Entry, Registration

COPY_TILE = Tile(WARP, WARP, 1)
_THREADS = 256


@device
def _place(matrix: Matrix, index: Int) -> tuple[Any, Any]:
    """A row and a column of the tile, such that lanes are close together in memory."""
    across = abs(matrix.column) <= abs(matrix.row)
    return index // WARP if across else index % WARP, index % WARP if across else index // WARP


def copy(name: str, wide: DType) -> Kernel:
    """Make a kernel that computes in `wide`, and takes every dtype that is no wider."""
    dtypes = {DTYPE_CODES[key]: dtype for key, dtype in DTYPES.items() if dtype.size <= wide.size}

    @kernel(threads=_THREADS, name=name)
    def convert(
        source: Matrix,
        target: Matrix,
        scale: f64,
        m: i32,
        n: i32,
        source_dtype: i32,
        target_dtype: i32,
    ) -> None:
        """target = scale * source, in any strides and dtypes. A scale of 0 reads nothing."""
        tile = shared(wide, WARP, WARP + 1)
        top = block_index() // ceiling(n, WARP) * WARP
        left = block_index() % ceiling(n, WARP) * WARP
        for index in range(thread_index(), WARP * WARP, _THREADS):
            row, column = _place(source, index)
            value = wide(0)
            if top + row < m and left + column < n and scale != 0:
                offset = (top + row) * source.row + (left + column) * source.column
                for code, dtype in dtypes.items():
                    if source_dtype == code:
                        value = wide(source.start(dtype)[offset]) * wide(scale)
            tile[row, column] = value
        barrier()
        for index in range(thread_index(), WARP * WARP, _THREADS):
            row, column = _place(target, index)
            if top + row < m and left + column < n:
                offset = (top + row) * target.row + (left + column) * target.column
                for code, dtype in dtypes.items():
                    if target_dtype == code:
                        target.start(dtype)[offset] = dtype(tile[row, column])

    return convert


ENTRIES = [
    Entry(
        copy(f"copy_{dtype}", DTYPES[dtype]),
        Registration("ops/copy/cuda/copies.h", f"check_copy_kernel<TW_{dtype.upper()}>"),
        "copy",
        COPY_TILE,
        sums=dtype,
    )
    for dtype in ("float32", "float64")
]
