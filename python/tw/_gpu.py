"""Products of arrays on a GPU, which ``_glue`` leaves alone."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from tw import _arrays, _compiler, _operands, _streams
from tw._dtypes import BY_CODE
from tw._errors import InvalidValueError
from tw._ffi import ffi, lib
from tw._glue import Handle
from tw._native import CData, call, create, options
from tw._tensor import Tensor, new_tensor


def first_gpu(arrays: Iterable[object]) -> int | None:
    for array in arrays:
        if array is not None and (device := _streams.gpu_of(array)) is not None:
            return device
    return None


class Borrowing:
    """Borrows arrays for work on one stream: that of ``leader``, unless one is given.

    The stream waits for those of the arrays, and at the end they wait for it. So no library frees
    or overwrites an array that is still in use. An array on another device is for libtw to refuse.
    """

    def __init__(self, device: int, leader: object, stream: int | None = None) -> None:
        if stream is None and _streams.gpu_of(leader) == device:
            stream = _streams.stream_of(leader, device)
        self.device = device
        self.stream = stream or _streams.DEFAULT
        self._lenders: set[int] = set()
        self._handles: list[Handle] = []

    def __enter__(self) -> Borrowing:
        return self

    def __exit__(self, *_: object) -> None:
        for lender in self._lenders:
            with suppress(InvalidValueError):  # nothing can wait for a graph that has yet to run
                _streams.order(self.device, self.stream, lender)

    def view(self, array: Any, *, is_written: bool = False, may_copy: bool = True) -> CData:
        """Return a ``tw_view *`` that is valid for as long as this object, or NULL for None."""
        if array is None:
            return ffi.NULL
        handle = self._handle_of(array, may_copy and not is_written)
        self._handles.append(handle)
        if is_written and _arrays.is_torch(array) and not array.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(array)
        return _arrays.view(handle)

    def _handle_of(self, array: Any, may_copy: bool) -> Handle:
        if _streams.gpu_of(array) != self.device:
            return _operands.handle_of(array, may_copy=may_copy)
        lender = _streams.stream_of(array, self.device)
        if lender is None:
            return _arrays.from_producer(Handle, array, stream=self.stream or _streams.LEGACY)
        if _streams.is_cupy(array):
            handle = _arrays.from_producer(Handle, array, stream=-1)
        else:
            handle = _operands.handle_of(array, may_copy=may_copy)
        if lender != self.stream:
            _streams.order(self.device, lender, self.stream)
            self._lenders.add(lender)
        return handle


def matmul(
    device: int,
    out: Any,
    gather: object,
    scatter: object,
    a: Any,
    b: object,
    bias: object,
    alpha: float,
    beta: float,
    activation: int,
    kernel: bytes | None,
    tf32: bool,
) -> Any:
    with Borrowing(device, a if out is None else out) as borrowed:
        left, right, addend = map(borrowed.view, (a, b, bias))
        rows_in, rows_out = _indices(borrowed, gather, scatter)
        result = empty_product(a, left, right, rows_in) if out is None else out
        name = _prepare(device, kernel)
        settings = options(
            "tw_gemm_options",
            bias=addend,
            kernel=name,
            activation=activation,
            gather=rows_in,
            scatter=rows_out,
            stream=borrowed.stream,
            flags=flags_of(tf32),
        )
        target = borrowed.view(result, is_written=True)
        call(lib.tw_gemm, alpha, left, right, beta, target, settings)
    return _of_the_kind(a, result) if out is None else out


def new_layer(
    device: int, weight: object, bias: object, kernel: bytes | None, settings: CData
) -> tuple[CData, tuple[int, ...], int]:
    """Return a ``tw_linear *``, and its weight's shape and dtype."""
    with Borrowing(device, weight) as borrowed:
        weights, biases = (borrowed.view(_detached(each)) for each in (weight, bias))
        name = _prepare(device, kernel)
        settings.kernel, settings.stream = name, borrowed.stream
        layer = create("tw_linear", lib.tw_linear_new, weights, biases, settings)
        return layer, tuple(ffi.unpack(weights.shape, weights.ndim)), weights.dtype


def apply_layer(
    device: int, out: Any, gather: object, scatter: object, x: Any, layer: CData, outputs: int
) -> Any:
    with Borrowing(device, x if out is None else out) as borrowed:
        inputs = borrowed.view(x)
        rows_in, rows_out = _indices(borrowed, gather, scatter)
        result = out
        if out is None:
            shape = [*(inputs.shape[dim] for dim in range(inputs.ndim - 1)), outputs]
            result = _new_result(x, inputs, inputs.dtype, shape, rows_in)
        settings = options(
            "tw_apply_options", gather=rows_in, scatter=rows_out, stream=borrowed.stream
        )
        call(lib.tw_linear_apply, layer, inputs, borrowed.view(result, is_written=True), settings)
    return _of_the_kind(x, result) if out is None else out


def empty_product(like: Any, a: CData, b: CData, gather: CData = ffi.NULL) -> Any:
    """Allocate the result of a product of two views, the first of which is ``like``'s."""
    ndim, sizes = ffi.new("int32_t *"), ffi.new("int64_t[]", lib.TW_MAX_DIMS)
    call(lib.tw_gemm_shape, a, b, ndim, sizes)
    dtype = lib.TW_INT32 if a.dtype == lib.TW_INT8 else a.dtype
    return _new_result(like, a, dtype, ffi.unpack(sizes, ndim[0]), gather)


def flags_of(tf32: bool) -> int:
    return int(lib.TW_ALLOW_TF32) if tf32 else 0


def _prepare(device: int, kernel: bytes | None) -> CData:
    """Compile the named kernel unless it is built in, and return its name as a C string."""
    if kernel is None:
        return ffi.NULL
    _compiler.provide_kernel(kernel.decode(), device)
    return ffi.new("char[]", kernel)


def _indices(borrowed: Borrowing, gather: object, scatter: object) -> tuple[CData, CData]:
    for role, given in (("gather", gather), ("scatter", scatter)):
        if isinstance(given, list | tuple | range):
            raise InvalidValueError(
                f"`{role}` is a {type(given).__name__}, but the product is on a GPU; "
                "pass an array that is there too"
            )
    return borrowed.view(gather), borrowed.view(scatter)


def _detached(parameter: Any) -> object:
    return parameter.detach() if _arrays.is_torch(parameter) else parameter


def _new_result(like: Any, view: CData, dtype: int, shape: list[int], gather: CData) -> Any:
    """torch and CuPy allocate their own, which their streams and graphs then know how to treat."""
    if gather and gather.ndim == 1 and len(shape) == 2:
        shape[0] = gather.shape[0]
    if _arrays.is_torch(like):
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, BY_CODE[dtype]), device=like.device)
    if _streams.is_cupy(like):
        with like.device:
            return sys.modules["cupy"].empty(shape, like.dtype if dtype == view.dtype else "int32")
    empty = lib.tw_tensor_empty_on
    return new_tensor(empty, view.device, dtype, len(shape), shape, _streams.DEFAULT)


def _of_the_kind(like: Any, result: Any) -> Any:
    if isinstance(result, Tensor) and hasattr(like, "__array_namespace__"):
        return like.__array_namespace__().from_dlpack(result)
    return result
