"""The back end that prints CUDA."""

from collections.abc import Iterable

from tw_kernels.cuda.names import is_taken
from tw_kernels.cuda.prelude import prelude_for
from tw_kernels.cuda.statements import print_program
from tw_kernels.ir import Program

__all__ = ["is_taken", "print_module"]


def print_module(programs: Iterable[Program]) -> str:
    functions = "\n\n".join(map(print_program, programs))
    return "\n\n".join(["// Printed by tw.kernels.", *prelude_for(functions), functions]) + "\n"
