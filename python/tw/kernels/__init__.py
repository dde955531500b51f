"""GPU kernels as Python functions, which print as CUDA and run in a simulator."""

from tw.kernels._errors import Fault
from tw.kernels._kernel import Kernel, kernel
from tw.kernels._tune import tune
from tw_kernels.errors import LanguageError
from tw_kernels.language.control import unrolled
from tw_kernels.language.functions import (
    bitcast,
    erfc,
    exp,
    fma,
    log,
    maximum,
    minimum,
    sqrt,
    tanh,
    to_tf32,
)
from tw_kernels.language.instructions import (
    atomic_add,
    barrier,
    block_count,
    block_index,
    cp_async,
    cp_async_commit,
    cp_async_wait,
    hoist,
    ldmatrix,
    load_vector,
    mma,
    shuffle,
    store_vector,
    sync_warp,
    thread_index,
)
from tw_kernels.language.memory import Pointer, Registers, registers, shared
from tw_kernels.language.rewrite import device
from tw_kernels.language.values import bf16, boolean, f16, f32, f64, i8, i32, i64, u32

__all__ = [
    "Fault",
    "Kernel",
    "LanguageError",
    "Pointer",
    "Registers",
    "atomic_add",
    "barrier",
    "bf16",
    "bitcast",
    "block_count",
    "block_index",
    "boolean",
    "cp_async",
    "cp_async_commit",
    "cp_async_wait",
    "device",
    "erfc",
    "exp",
    "f16",
    "f32",
    "f64",
    "fma",
    "hoist",
    "i8",
    "i32",
    "i64",
    "kernel",
    "ldmatrix",
    "load_vector",
    "log",
    "maximum",
    "minimum",
    "mma",
    "registers",
    "shared",
    "shuffle",
    "sqrt",
    "store_vector",
    "sync_warp",
    "tanh",
    "thread_index",
    "to_tf32",
    "tune",
    "u32",
    "unrolled",
]

for _class in (Fault, Kernel, LanguageError):
    _class.__module__ = __name__
