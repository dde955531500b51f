"""The back end that runs a kernel on NumPy: a block at a time, and in that a warp at a time."""

import itertools
from collections.abc import Sequence

import numpy as np

from tw._errors import InvalidTypeError
from tw.kernels._arguments import check_dtype, check_layout, scalar_argument
from tw.kernels._simulator import numbers
from tw.kernels._simulator.global_memory import Argument, global_regions
from tw.kernels._simulator.interpreter import Run, compile_block
from tw.kernels._simulator.memory import Memory, Observer
from tw.kernels._simulator.report import Report
from tw.kernels._simulator.warp import Lanes, Warp
from tw_kernels import ir


def _bind(
    program: ir.Program, arguments: Sequence[object], unwritten: Sequence[object]
) -> tuple[dict[ir.Variable, Lanes], dict[ir.Variable, Argument]]:
    """Check the arguments. Return the values of scalars and null pointers, and the arrays."""
    if hasattr(unwritten, "shape") or set(map(id, unwritten)) - set(map(id, arguments)):
        raise InvalidTypeError("unwritten takes a list of arrays that are among the arguments")
    values, arrays = {}, {}
    for parameter, value in zip(program.parameters, arguments, strict=True):
        name, of = parameter.name, parameter.type
        if not of.is_pointer:
            values[parameter] = numbers.constant(of, scalar_argument(name, of, value))
        elif value is None:
            values[parameter] = 0
        else:
            arrays[parameter] = Argument.of(name, value, id(value) not in map(id, unwritten))
            array = arrays[parameter].array
            check_dtype(name, of, array.dtype.name)
            strides = [stride / array.itemsize for stride in array.strides]
            check_layout(name, array.shape, strides, program, arguments)
    return values, arrays


def _run_block(run: Run, warps: list[Warp], memory: Memory) -> None:
    running = [run(warp) for warp in warps]
    while True:
        reached = []
        for turn in running:
            memory.clock.begin_turn()
            reached.append(next(turn, None))
        barrier = next((each for each in reached if each), None)
        if not barrier:
            return
        for warp, other in zip(warps, reached, strict=True):
            if other is not barrier:
                where = f"waits at the one at {other.site[0]}" if other else "has ended"
                what = f"does not reach this barrier: it {where}"
                raise warp.fault("divergence", barrier.site, 0, what)
        memory.clock.pass_barrier()
        memory.observe(warps[0], barrier)


def simulate(
    program: ir.Program,
    grid: tuple[int, int, int],
    arguments: Sequence[object],
    unwritten: Sequence[object] = (),
    observer: Observer | None = None,
) -> Report:
    memory = Memory(observer)
    with np.errstate(all="ignore"):
        values, arrays = _bind(program, arguments, unwritten)
        regions = global_regions(memory.clock, arrays.values())
        values |= {parameter: memory.add(regions[each]) for parameter, each in arrays.items()}
        run = compile_block(memory, program.body)
        for z, y, x in itertools.product(*map(range, reversed(grid))):
            memory.begin_block((x, y, z), program.shared_bytes)
            firsts = range(0, program.threads, ir.WARP)
            warps = [Warp(program, grid, (x, y, z), first) for first in firsts]
            for warp in warps:
                warp.values.update(values)
            _run_block(run, warps, memory)
    return Report(memory.counts)
