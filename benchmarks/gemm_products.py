"""Each contestant's way to compute a case, and the check of its result.

A contestant imports its library when it is called, so that no other one is in its process.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from gemm_suites import Case

Array = NDArray[Any]
Product = Callable[[], Any]


def aligned(array: Array) -> Array:
    """Copy to the start of a cache line, where torch's own tensors are."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def indices(rows: int) -> tuple[Array, Array]:
    """Rows to gather and to scatter to, in no order and with repeats."""
    rng = np.random.default_rng(1)
    return rng.integers(rows, size=rows), rng.integers(rows, size=rows)


def tw_linear(
    x: Array, w: Array, x_type: Any = "f4", w_type: Any = "f4", **options: Any
) -> Product:
    import tw

    return partial(tw.Linear(w.astype(w_type), **options), aligned(x.astype(x_type)))


def tw_matmul(x: Array, w: Array) -> Product:
    import tw

    return partial(tw.matmul, x, w.swapaxes(-1, -2))


def numpy_matmul(x: Array, w: Array) -> Product:
    return partial(np.matmul, x, w.swapaxes(-1, -2))


def on_tensors(x: Array, w: Array, *, ours: bool, plain_b: bool = False) -> Product:
    """With ``plain_b``, the second operand has contiguous rows, as attention's values have."""
    import torch

    a, b = torch.from_numpy(x), torch.from_numpy(w).mT
    if plain_b:
        b = b.contiguous()
    if not ours:
        return partial(torch.bmm if a.ndim == 3 else torch.mm, a, b)
    import tw

    return partial(tw.matmul, a, b)


def torch_linear(x: Array, w: Array, dtype: str = "float32") -> Product:
    import torch

    operands = (torch.from_numpy(array).to(getattr(torch, dtype)) for array in (x, w))
    return partial(torch.nn.functional.linear, *operands)


def packed_mkl(x: Array, w: Array) -> Product:
    import torch

    weight = torch.from_numpy(w)
    reordered = torch.ops.mkl._mkl_reorder_linear_weight(weight, len(x))
    return partial(torch.ops.mkl._mkl_linear, torch.from_numpy(x), reordered, weight, None, len(x))


def torch_int8(x: Array, w: Array) -> Product:
    """What the layers of ``torch.ao.quantization.quantize_dynamic`` call."""
    import torch

    weight = torch.from_numpy(w)
    scales = weight.abs().amax(1).double() / 127
    with warnings.catch_warnings(action="ignore"):
        steps = torch.quantize_per_channel(
            weight, scales, torch.zeros(len(w)).long(), 0, torch.qint8
        )
    packed = torch.ops.quantized.linear_prepack(steps, None)
    return partial(torch.ops.quantized.linear_dynamic, torch.from_numpy(x), packed, True)


def torch_int_mm(x: Array, w: Array) -> Product:
    """The same scheme as ours, around torch's integer product."""
    import torch

    def quantize(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scales = rows.abs().amax(1, keepdim=True).div_(127)
        return rows.div(scales).round_().to(torch.int8), scales

    weight, weight_scales = (part.T for part in quantize(torch.from_numpy(w)))
    rows = torch.from_numpy(x)

    def product() -> torch.Tensor:
        steps, scales = quantize(rows)
        return torch._int_mm(steps, weight).mul(scales).mul_(weight_scales)

    return product


def tw_indexed(x: Array, w: Array) -> Product:
    import tw

    gather, scatter = indices(len(x))
    out = aligned(np.zeros((len(x), len(w)), np.float32))
    return partial(tw.matmul, x, w.T, out, gather=gather, scatter=scatter)


def torch_indexed(x: Array, w: Array) -> Product:
    """With buffers for the two intermediates, which would else be mapped anew on each call."""
    import torch

    a, b = torch.from_numpy(x), torch.from_numpy(w).T
    gather, scatter = map(torch.from_numpy, indices(len(x)))
    out = torch.from_numpy(aligned(np.zeros((len(x), len(w)), np.float32)))
    rows, sums = torch.empty_like(a), torch.empty_like(out)

    def product() -> torch.Tensor:
        torch.mm(torch.index_select(a, 0, gather, out=rows), b, out=sums)
        return out.index_add_(0, scatter, sums)

    return product


class Contestant(NamedTuple):
    prepare: Callable[[Array, Array], Product]
    # The largest error of an element, over the standard deviation of the elements.
    tolerance: float = 1e-4
    is_indexed: bool = False


BFLOAT16 = ml_dtypes.bfloat16
CONTESTANTS = {
    "tw": Contestant(tw_linear),
    "tw-matmul": Contestant(tw_matmul),
    "tw-w-f16": Contestant(partial(tw_linear, w_type=np.float16)),
    "tw-w-bf16": Contestant(partial(tw_linear, w_type=BFLOAT16)),
    "tw-bf16": Contestant(partial(tw_linear, x_type=BFLOAT16, w_type=BFLOAT16), 0.03),
    "tw-int8": Contestant(partial(tw_linear, quantize="int8"), 0.1),
    "tw-int4": Contestant(partial(tw_linear, quantize="int4"), 0.5),
    "tw-on-torch": Contestant(partial(on_tensors, ours=True)),
    "tw-plain-b": Contestant(partial(on_tensors, ours=True, plain_b=True)),
    "tw-indexed": Contestant(tw_indexed, is_indexed=True),
    "numpy": Contestant(numpy_matmul),
    "torch": Contestant(torch_linear),
    "mkl-packed": Contestant(packed_mkl),
    "torch-bf16": Contestant(partial(torch_linear, dtype="bfloat16"), 0.03),
    "torch-int8": Contestant(torch_int8, 0.2),
    "torch-int-mm": Contestant(torch_int_mm, 0.1),
    "torch-mm": Contestant(partial(on_tensors, ours=False)),
    "torch-plain-b": Contestant(partial(on_tensors, ours=False, plain_b=True)),
    "torch-indexed": Contestant(torch_indexed, is_indexed=True),
}


def checked_product(name: str, case: Case) -> Product:
    """Make the product, and compare every element of its first result with float64."""
    rng = np.random.default_rng(0)

    def operand(role: str, rows: int) -> Array:
        values = rng.standard_normal((case.batch,) * (case.batch > 1) + (rows, case.k), np.float32)
        if role in case.narrow:
            values = values.astype(BFLOAT16).astype(np.float16).astype(np.float32)
        return aligned(values)

    x, w = operand("x", case.m), operand("w", case.n)
    contestant = CONTESTANTS[name]
    product = contestant.prepare(x, w)

    # On one thread, since the others would go on spinning beside the library that is timed.
    with threadpool_limits(1, "blas"):
        expected = x.astype(np.float64) @ w.astype(np.float64).swapaxes(-1, -2)
    if contestant.is_indexed:
        gather, scatter = indices(case.m)
        rows, expected = expected[gather], np.zeros_like(expected)
        np.add.at(expected, scatter, rows)
    result = product()
    found = np.asarray(result.double() if hasattr(result, "double") else result, np.float64)
    error = np.abs(found - expected).max() / np.sqrt(case.k)
    if not error < contestant.tolerance:
        raise SystemExit(f"{name} is wrong by {error:.1e} at {case}")
    return product
