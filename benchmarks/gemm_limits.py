"""The least time that the machine could take for a case, from the loops in limits.c."""

import ctypes
import math
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import numpy as np

from gemm_products import Array, aligned
from gemm_suites import Case

# The loop that gives the peak, and the size of a weight.
LIMITS: dict[str, tuple[str, float]] = {
    "limit": ("multiply_add", 4),
    "limit-half": ("multiply_add", 2),
    "limit-bf16": ("dot_bfloat16", 2),
    "limit-int8": ("dot_int8", 8.5 / 8),
    "limit-int4": ("dot_int8", 4.5 / 8),
}


@lru_cache(1)
def ones(count: int) -> Array:
    return aligned(np.ones(count, np.float32))


class Limit:
    """The seconds that a product would take at the peak, or to read its weights, if more."""

    def __init__(self, name: str, threads: int, held_to_avx2: bool) -> None:
        with tempfile.TemporaryDirectory() as folder:
            source, library = Path(__file__).with_name("limits.c"), f"{folder}/limits.so"
            flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
            if held_to_avx2:
                flags.append("-mno-avx512f")
            subprocess.run(["cc", *flags, source, "-o", library], check=True)
            loops = ctypes.CDLL(library)
        loop, self._weight_size = LIMITS[name]
        self._peak, self._read = getattr(loops, loop, None), loops.read_memory
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads)

    def _rate(self, loop: Callable[..., float], arguments: Sequence[tuple[object, ...]]) -> float:
        loop.restype = ctypes.c_double  # type: ignore[attr-defined]
        start = time.perf_counter()
        done = sum(self._pool.map(lambda a: loop(*a, ctypes.byref(ctypes.c_float())), arguments))
        return done / (time.perf_counter() - start)

    def bandwidth(self, size: int) -> float:
        """The bytes a second at which the threads read `size` bytes again and again."""
        data = ones(size // 4)
        passes = ctypes.c_long(math.ceil(3e8 / size))
        parts = [
            (ctypes.c_void_p(part.ctypes.data), ctypes.c_size_t(part.nbytes), passes)
            for part in np.array_split(data, self._threads)
        ]
        self._rate(self._read, parts)  # a product is timed on warm caches too
        return self._rate(self._read, parts)

    def seconds(self, case: Case) -> float:
        """NaN if limits.c has no loop for this CPU's instruction."""
        if not self._peak:
            return math.nan
        steps = (ctypes.c_long(2 * 10**6), ctypes.c_float(0.5))
        peak = self._rate(self._peak, [steps] * self._threads)
        size = round(case.n * case.k * self._weight_size)
        return max(case.operations / peak, size / self.bandwidth(size))
