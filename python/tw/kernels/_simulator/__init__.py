"""The back end that runs a kernel on NumPy: a block at a time, and in that a warp at a time."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tw._errors import InvalidTypeError
from tw.kernels import _ir as ir
from tw.kernels._arguments import check_dtype, scalar_argument
from tw.kernels._simulator import numbers
from tw.kernels._simulator.global_memory import global_region
from tw.kernels._simulator.interpreter import Run, compile_block
from tw.kernels._simulator.memory import Memory, Observer
from tw.kernels._simulator.report import Report
from tw.kernels._simulator.warp import Lanes, Warp


def _argument(memory: Memory, parameter: ir.Variable, value: Any, written: bool) -> Lanes:
    name, of = parameter.name, parameter.type
    if not of.is_pointer:
        return numbers.constant(of, scalar_argument(name, of, value))
    if value is None:
        return 0
    if not isinstance(value, np.ndarray) or value.dtype.hasobject or not value.dtype.isnative:
        raise InvalidTypeError(
            f"{name} takes a NumPy array of native numbers, or None, not {type(value).__name__}"
        )
    check_dtype(name, of, value.dtype.name)
    if id(value) not in memory.arguments:  # an array that is given twice can race with itself
        memory.arguments[id(value)] = memory.add(global_region(memory.clock, name, value, written))
    return memory.arguments[id(value)]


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
    if isinstance(unwritten, np.ndarray) or set(map(id, unwritten)) - set(map(id, arguments)):
        raise InvalidTypeError("unwritten takes a list of arrays that are among the arguments")
    memory = Memory(observer)
    with np.errstate(all="ignore"):
        values = {
            parameter: _argument(memory, parameter, value, id(value) not in map(id, unwritten))
            for parameter, value in zip(program.parameters, arguments, strict=True)
        }
        run = compile_block(memory, program.body)
        for z, y, x in itertools.product(*map(range, reversed(grid))):
            memory.begin_block((x, y, z), program.shared_bytes)
            firsts = range(0, program.threads, ir.WARP)
            warps = [Warp(program, grid, (x, y, z), first) for first in firsts]
            for warp in warps:
                warp.values.update(values)
            _run_block(run, warps, memory)
    return Report(memory.counts)
