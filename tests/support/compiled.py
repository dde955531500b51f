"""Kernels of tw.kernels as nvcc compiles them, and running those on the stand-in driver."""

import functools
import runpy

import numpy as np

from support import cuda
from support.programs import ROOT
from tw.kernels import _ir as ir
from tw.kernels._gemm.catalog import SHIPPED


@functools.cache
def fat_binaries():
    """Return the path of each shipped kernel's fat binary, as the build makes it."""
    compile_kernels = runpy.run_path(ROOT / "libtw/ops/gemm/cuda/generate.py")["compile_kernels"]
    sources = {name: entry.kernel.cuda() for name, entry in SHIPPED.items()}
    return compile_kernels(str(cuda.nvcc()), sources, ROOT / "build" / "fatbins")


def interpret(image, kernel, grid, *arguments):
    """Like `kernel.simulate`, on its PTX or fat binary."""

    def typed(parameter, value):
        if parameter.type.is_pointer:
            return np.uint64(0) if value is None else value
        return np.dtype(ir.DTYPE_NAMES[parameter.type]).type(value)

    values = map(typed, kernel._parameters, kernel._flatten(arguments))
    launch = (kernel.name, grid, kernel.threads, *values)
    cuda.private_driver().run(image, *launch, shared_bytes=kernel.shared_bytes)
