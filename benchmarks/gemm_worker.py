"""One library's side of gemm.py, in a process of its own.

usage: gemm_worker.py LIBRARY THREADS

Each line of input is a case as JSON, and each line of output the seconds that one product takes.
"""

import ctypes
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
Product = Callable[[], Any]

WARM_SECONDS = 0.03
TIMED_SECONDS = 0.1


def with_tw(x: Matrix, w: Matrix, packed: bool) -> Product:
    import tw

    return partial(tw.Linear(w), x) if packed else partial(tw.matmul, x, w.T)


def with_numpy(x: Matrix, w: Matrix, packed: bool) -> Product:
    return partial(np.matmul, x, w.T)


def with_torch(x: Matrix, w: Matrix, packed: bool) -> Product:
    import torch

    return partial(torch.nn.functional.linear, torch.from_numpy(x), torch.from_numpy(w))


def with_packed_mkl(x: Matrix, w: Matrix, packed: bool) -> Product:
    import torch

    weight = torch.from_numpy(w)
    reordered = torch.ops.mkl._mkl_reorder_linear_weight(weight, len(x))
    return partial(torch.ops.mkl._mkl_linear, torch.from_numpy(x), reordered, weight, None, len(x))


LIBRARIES = {"tw": with_tw, "numpy": with_numpy, "torch": with_torch, "mkl-packed": with_packed_mkl}


def random_matrix(rng: np.random.Generator, rows: int, columns: int) -> Matrix:
    """Start on a cache line, as torch's own tensors do."""
    memory = np.empty(rows * columns + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    matrix = memory[start : start + rows * columns].reshape(rows, columns)
    return rng.standard_normal(dtype=np.float32, out=matrix)


def prepare(library: str, m: int, n: int, k: int, packed: bool) -> Product:
    """Make the product, and check all of it against float64, along random directions."""
    rng = np.random.default_rng(0)
    x, w = random_matrix(rng, m, k), random_matrix(rng, n, k)
    product = LIBRARIES[library](x, w, packed)
    # einsum calls no BLAS, whose threads would go on spinning beside the library that is timed.
    directions = rng.standard_normal((4, n))
    expected = np.einsum("mk,dk->md", x, np.einsum("dn,nk->dk", directions, w))
    found = np.einsum("mn,dn->md", np.asarray(product()), directions)
    error = np.abs(found - expected).max() / np.sqrt(n * k)
    if not error < 2e-5:
        sys.exit(f"{library} is wrong by {error:.1e} at {m} x {n} x {k}")
    return product


def median_seconds(product: Product, duration: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + duration
    while (start := time.perf_counter()) < end:
        product()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Limits:
    """The seconds that a product would take at the FMA peak, or to read its weights, if more."""

    def __init__(self, threads: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            source, library = Path(__file__).with_name("limits.c"), f"{folder}/limits.so"
            flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
            subprocess.run(["cc", *flags, source, "-o", library], check=True)
            self._loops = ctypes.CDLL(library)
        self._loops.multiply_add.restype = self._loops.read_memory.restype = ctypes.c_double
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads)

    def _rate(self, loop: Callable[..., float], arguments: list[tuple[object, ...]]) -> float:
        start = time.perf_counter()
        done = sum(self._pool.map(lambda a: loop(*a, ctypes.byref(ctypes.c_float())), arguments))
        return done / (time.perf_counter() - start)

    def seconds(self, m: int, n: int, k: int) -> float:
        steps = (ctypes.c_long(10**7), ctypes.c_float(0.5))
        flops = self._rate(self._loops.multiply_add, [steps] * self._threads)
        weights = random_matrix(np.random.default_rng(0), n, k)
        passes = ctypes.c_long(2 * 10**9 // weights.nbytes)
        parts = [
            (ctypes.c_void_p(part.ctypes.data), ctypes.c_size_t(part.nbytes), passes)
            for part in np.array_split(weights, self._threads)
        ]
        bandwidth = self._rate(self._loops.read_memory, list(parts))
        return max(2 * m * n * k / flops, weights.nbytes / bandwidth)


def main() -> None:
    library, threads = sys.argv[1], int(sys.argv[2])
    limits = Limits(threads) if library == "limit" else None
    prepared: dict[str, Product] = {}
    for line in sys.stdin:
        m, n, k, packed = json.loads(line)
        if limits:
            print(limits.seconds(m, n, k), flush=True)
            continue
        if line not in prepared:
            prepared.clear()
            prepared[line] = prepare(library, m, n, k, packed)
        median_seconds(prepared[line], WARM_SECONDS)
        print(median_seconds(prepared[line], TIMED_SECONDS), flush=True)


if __name__ == "__main__":
    main()
