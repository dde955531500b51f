"""The product of a few rows, whose speed is that of reading B once."""

from typing import Any

from tw_kernels.errors import DefinitionError
from tw_kernels.ir import WARP
from tw_kernels.language.control import unrolled
from tw_kernels.language.definition import Kernel, kernel
from tw_kernels.language.functions import fma
from tw_kernels.language.instructions import load_vector, shuffle, thread_index
from tw_kernels.language.memory import Pointer, Registers, registers
from tw_kernels.language.rewrite import device
from tw_kernels.language.values import i64
from tw_kernels.shipped.arguments import VECTOR_BYTES, DType, Tile
from tw_kernels.shipped.gemm.epilogue import plan_columns
from tw_kernels.shipped.gemm.product import Product, sums_of
from tw_kernels.shipped.gemm.tiling import Operand, find_operands, find_work

_WARPS = 4


def depth_of(b_dtype: DType) -> int:
    """Each lane reads one vector of each of its warp's columns at a time."""
    return WARP * VECTOR_BYTES // b_dtype.size


@device
def _line_offsets(operand: Operand, first: Any, count: int) -> Registers:
    offsets = registers(i64, count)
    for i in unrolled(count):
        offsets[i] = operand.line(first + i)
    return offsets


@device
def _load(data: Pointer[Any], dtype: DType, offsets: Registers, length: int) -> Registers:
    values = registers(dtype, len(offsets), length)
    vector = min(VECTOR_BYTES // dtype.size, length)
    for i in unrolled(len(offsets)):
        for j in unrolled(length // vector):
            load_vector(values[i].chunk(j, vector), data + (offsets[i] + j * vector))
    return values


def rows_gemm(name: str, a_dtype: DType, b_dtype: DType, tile: Tile) -> Kernel:
    wide = sums_of(a_dtype)
    rows, columns, vector = tile.m, tile.n // _WARPS, tile.k // WARP
    if not 1 <= rows * columns <= WARP or tile.k != depth_of(b_dtype):
        problem = f"a tile needs 4 columns or more, 128 sums at most, and k = {depth_of(b_dtype)}"
        raise DefinitionError(f"there is no kernel {name}: {problem}")

    @kernel(threads=_WARPS * WARP, name=name)
    def gemm(p: Product) -> None:
        """C = activation(alpha * A @ B + beta * C + bias), for a few rows. The lanes share K."""
        lane = thread_index() % WARP
        warp_column = thread_index() // WARP * columns
        work = find_work(p, tile)
        a, b = find_operands(p, work, a_dtype, b_dtype)
        a_offsets = _line_offsets(a, 0, rows)
        b_offsets = _line_offsets(b, warp_column, columns)
        sums = registers(wide, rows, columns, fill=0)

        def multiply(a_data: Pointer[Any], b_data: Pointer[Any], length: int) -> None:
            b_values = _load(b_data, b_dtype, b_offsets, length)
            a_values = _load(a_data, a_dtype, a_offsets, length)
            for e in unrolled(length):
                for i in unrolled(rows):
                    for j in unrolled(columns):
                        sums[i, j] = fma(wide(a_values[i, e]), wide(b_values[j, e]), sums[i, j])

        k_rest = work.k_begin
        a_has_vectors = a.has_vectors(a_dtype, along_k=True)
        b_has_vectors = b.has_vectors(b_dtype, along_k=True)
        if a_has_vectors and b_has_vectors and k_rest < work.k_end:
            k_rest = work.k_end // vector * vector
            for k in range(work.k_begin + lane * vector, k_rest, tile.k):
                multiply(a.data + k, b.data + k, vector)
        for k in range(k_rest + lane, work.k_end, WARP):
            multiply(a.data + k * a.matrix.column, b.data + k * b.matrix.column, 1)

        # Each lane ends with the whole of one sum.
        mine = registers(wide, 1, fill=0)
        for i in unrolled(rows):
            for j in unrolled(columns):
                total = sums[i, j]
                for level in unrolled(5):
                    total += shuffle(total, lane ^ (1 << level))
                mine[0] = total if lane == i * columns + j else mine[0]
        if lane < rows * columns:
            row = work.first_row + lane // columns
            column = work.first_column + warp_column + lane % columns
            plan_columns(p, a_dtype, column, 1).deliver(mine, work.split, row)

    return gemm
