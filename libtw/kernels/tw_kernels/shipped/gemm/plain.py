"""The product on plain cores, for float32 and float64."""

from typing import Any, NamedTuple

from tw_kernels.errors import DefinitionError
from tw_kernels.language.control import unrolled
from tw_kernels.language.definition import Kernel, kernel
from tw_kernels.language.functions import fma
from tw_kernels.language.instructions import (
    barrier,
    cp_async,
    cp_async_commit,
    cp_async_wait,
    hoist,
    load_vector,
    store_vector,
    thread_index,
)
from tw_kernels.language.memory import Pointer, registers, shared
from tw_kernels.language.rewrite import device
from tw_kernels.language.values import i32
from tw_kernels.shipped.arguments import VECTOR_BYTES, DType, Int, Tile
from tw_kernels.shipped.gemm.epilogue import move_up, plan_columns
from tw_kernels.shipped.gemm.product import Product
from tw_kernels.shipped.gemm.tiling import Operand, find_operands, find_work

_SIDE = 16  # the threads stand in a square
_THREADS = _SIDE * _SIDE
_COPY_LINES, _COPY_DEPTH = 32, 8  # and copy this much with one element each


class _Copier(NamedTuple):
    """The elements that one thread copies. In shared memory, each k has a row of lines."""

    operand: Operand
    dtype: DType
    pitch: int
    line: i32
    k: i32
    sources: list[Pointer[Any]]  # at the first k

    @device
    def start(self, stage: Pointer[Any], k_begin: Int, k_end: i32, depth: int) -> None:
        """Start to copy a tile. What lies past the end of K arrives as zeros."""
        size = self.dtype.size
        for ahead in unrolled(0, depth, _COPY_DEPTH):
            along = (k_begin + ahead) * self.operand.matrix.column
            target = stage + ((ahead + self.k) * self.pitch + self.line)
            present = size if k_begin + ahead + self.k < k_end else 0
            for i, source in enumerate(self.sources):
                cp_async(target + i * _COPY_LINES, source + along, size, present)


@device
def _plan_copies(operand: Operand, dtype: DType, lines: int, pitch: int, thread: i32) -> _Copier:
    """Lanes go along whichever direction is closer together in memory."""
    along_k = abs(operand.matrix.column) < abs(operand.matrix.row)
    line = thread // _COPY_DEPTH if along_k else thread % _COPY_LINES
    k = thread % _COPY_DEPTH if along_k else thread // _COPY_LINES

    def source_of(my_line: i32) -> Pointer[Any]:
        source = hoist(operand.data + (operand.line(my_line) + k * operand.matrix.column))
        return source

    sources = [source_of(line + down) for down in range(0, lines, _COPY_LINES)]
    return _Copier(operand, dtype, pitch, line, k, sources)


def plain_gemm(name: str, dtype: DType, tile: Tile, stages: int) -> Kernel:
    vector = VECTOR_BYTES // dtype.size
    # A thread has a vector of rows and a vector of columns in every `span` of them.
    span = _SIDE * vector
    rows, columns = tile.m // _SIDE, tile.n // _SIDE
    # With the padding, lanes that copy along K write to different banks.
    a_pitch, b_pitch = tile.m + vector, tile.n + vector
    stage_size = tile.k * (a_pitch + b_pitch)
    if min(tile.m, tile.n) < span or tile.k < _COPY_DEPTH or stages < 2:
        problem = f"a tile needs {span} rows and columns, a depth of 8 and 2 stages, or more"
        raise DefinitionError(f"there is no kernel {name}: {problem}")
    if rows * columns * dtype.size > 512:
        problem = "the tile has more sums than a block has registers"
        raise DefinitionError(f"there is no kernel {name}: {problem}")

    @kernel(threads=_THREADS, min_blocks=2 if rows * columns * dtype.size <= 256 else 1, name=name)
    def gemm(p: Product) -> None:
        """C = activation(alpha * A @ B + beta * C + bias), on plain cores."""
        a_tiles = shared(dtype, max(stages * stage_size, _THREADS * rows * vector))
        b_tiles = a_tiles + tile.k * a_pitch
        thread = thread_index()
        # A warp is 4 threads high and 8 wide, which makes for the fewest different loads.
        my_row = (thread // 64 * 4 + thread // 8 % 4) * vector
        my_column = (thread // 32 % 2 * 8 + thread % 8) * vector
        work = find_work(p, tile)
        a, b = find_operands(p, work, dtype, dtype)
        a_copier = _plan_copies(a, dtype, tile.m, a_pitch, thread)
        b_copier = _plan_copies(b, dtype, tile.n, b_pitch, thread)

        def copy(stage: Int, k: Int) -> None:
            a_copier.start(a_tiles + stage, k, work.k_end, tile.k)
            b_copier.start(b_tiles + stage, k, work.k_end, tile.k)
            cp_async_commit()

        sums = registers(dtype, columns // vector, rows, vector, fill=0)
        for ahead in unrolled(stages - 1):
            copy(ahead * stage_size, work.k_begin + ahead * tile.k)
        stage = i32(0)
        free = i32((stages - 1) * stage_size)
        for k in range(work.k_begin, work.k_end, tile.k):
            cp_async_wait(stages - 2)
            barrier()
            a_tile = a_tiles + (stage + my_row)
            b_tile = b_tiles + (stage + my_column)
            for step in unrolled(tile.k):
                a_values = registers(dtype, rows)
                b_values = registers(dtype, columns // vector, vector)
                for i in unrolled(rows // vector):
                    load_vector(a_values.chunk(i, vector), a_tile + (step * a_pitch + i * span))
                for j in unrolled(columns // vector):
                    load_vector(b_values[j], b_tile + (step * b_pitch + j * span))
                if step == 0:  # while those loads are on their way
                    copy(free, k + (stages - 1) * tile.k)
                for i in unrolled(rows):
                    a_value = a_values[i]
                    for j in unrolled(columns // vector):
                        for e in unrolled(vector):
                            sums[j, i, e] = fma(a_value, b_values[j, e], sums[j, i, e])
            free = stage
            stage = i32(0 if stage == (stages - 1) * stage_size else stage + stage_size)
        cp_async_wait(0)
        barrier()

        # A loop can index shared memory, and unrolling it would repeat the epilogue.
        mine = a_tiles + thread * vector
        for j in range(columns // vector):
            for i in unrolled(rows):
                store_vector(mine + i * _THREADS * vector, sums[0, i])
            part = plan_columns(p, dtype, work.first_column + my_column + j * span, vector)
            for i in range(rows):
                values = registers(dtype, vector)
                load_vector(values, mine + i * _THREADS * vector)
                row = work.first_row + my_row + i // vector * span + i % vector
                part.deliver(values, work.split, row)
            move_up(sums)

    return gemm
