"""The second half of a product whose K was split."""

from tw_kernels.language.definition import Kernel, kernel
from tw_kernels.language.instructions import block_index, thread_index
from tw_kernels.language.memory import registers
from tw_kernels.shipped.arguments import DType, Tile, ceiling
from tw_kernels.shipped.gemm.epilogue import partials_at, plan_columns
from tw_kernels.shipped.gemm.product import Product, sums_of

TILE = Tile(4, 64, 1)


def combine(name: str, dtype: DType) -> Kernel:
    @kernel(threads=TILE.m * TILE.n, name=name)
    def add_up(p: Product) -> None:
        """Add the partial sums in order, so that the result is the same every time."""
        tiles_across = ceiling(p.n, TILE.n)
        row = block_index() // tiles_across * TILE.m + thread_index() // TILE.n
        column = block_index() % tiles_across * TILE.n + thread_index() % TILE.n
        if row < p.m and column < p.n:
            total = registers(sums_of(dtype), 1, fill=0)
            for split in range(p.splits):
                total[0] += partials_at(p, dtype, split, row, column)[0]
            plan_columns(p, dtype, column, 1).finish(total, row)

    return add_up
