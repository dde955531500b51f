"""Users' kernels, which can be simulated and launched as well as printed."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tw._errors import InvalidTypeError, InvalidValueError
from tw.kernels._launch import launch
from tw.kernels._simulator import simulate
from tw.kernels._simulator.report import Report
from tw_kernels.language import definition

Grid: TypeAlias = int | Sequence[int]

_MOST_BLOCKS = (2**31 - 1, 65535, 65535)


def grid_of(grid: Grid) -> tuple[int, int, int]:
    try:
        sizes = [operator.index(size) for size in (grid if isinstance(grid, Sequence) else [grid])]
    except TypeError:
        raise InvalidTypeError(f"a grid is one to three integers, not {grid!r}") from None
    x, y, z = [*sizes, 1, 1, 1][:3]
    if not 1 <= len(sizes) <= 3 or min(sizes) < 0 or any(map(operator.gt, sizes, _MOST_BLOCKS)):
        raise InvalidValueError(f"a grid is one to three sizes up to {_MOST_BLOCKS}, not {grid}")
    return x, y, z


class Kernel(definition.Kernel):
    """What ``@kernel`` makes of a function. The function runs once, when it is first needed."""

    def simulate(self, grid: Grid, *arguments: object, unwritten: Sequence[object] = ()) -> Report:
        """Run on the CPU, with an array, a tensor or None for each pointer, and count traffic.

        Raises Fault at the first bug. Arrays in ``unwritten`` must be written before they are read.
        """
        return simulate(self._program, grid_of(grid), self._flatten(arguments), unwritten)

    def launch(self, grid: Grid, *arguments: object, stream: Any = None) -> None:
        """Queue the kernel on a GPU, with a CUDA tensor or None for each pointer."""
        launch(self, grid_of(grid), self._flatten(arguments), stream)


def kernel(
    *, threads: int, min_blocks: int = 1, name: str | None = None, architecture: str = "sm_80"
) -> Callable[[Callable[..., None]], Kernel]:
    """Make a kernel of a function, to run in blocks of ``threads``.

    The compiler uses few enough registers for ``min_blocks`` blocks to share a multiprocessor.
    The kernel's ``name`` is the function's, with ``_kernel`` added if CUDA has taken that name.
    ``architecture`` is the oldest that can run the kernel, or with an "a", as in "sm_90a", the
    only one.
    """
    return lambda function: Kernel(function, threads, min_blocks, name, architecture)
