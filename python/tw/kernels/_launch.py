"""Runs kernels that libtw wasn't built with: users' own, and products with other tiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from tw import _gpu, _streams
from tw._dtypes import BY_CODE
from tw._errors import InvalidTypeError, InvalidValueError
from tw._ffi import ffi, lib
from tw._native import CData, call, create
from tw.kernels import _ir as ir
from tw.kernels._arguments import check_dtype, check_layout, scalar_argument
from tw.kernels._gemm import catalog
from tw.kernels._nvrtc import compile_to_ptx

if TYPE_CHECKING:
    from tw.kernels._kernel import Kernel, Parameter

_C_TYPES = {
    ir.BOOLEAN: "_Bool",
    ir.I32: "int32_t",
    ir.U32: "uint32_t",
    ir.I64: "int64_t",
    ir.F32: "float",
    ir.F64: "double",
}

_functions: WeakKeyDictionary[Kernel, dict[int, CData]] = WeakKeyDictionary()


def launch(kernel: Kernel, grid: Sequence[int], arguments: Sequence[Any], stream: object) -> None:
    """Queue a kernel on ``stream``, or else on that of its first array."""
    given = list(zip(kernel._parameters, arguments, strict=True))
    arrays = [value for each, value in given if each.type.is_pointer and value is not None]
    device = _gpu.first_gpu(arrays) or 0
    handle = None if stream is None else _streams.as_stream(stream)
    check = partial(check_layout, program=kernel._program, arguments=arguments)
    with _gpu.Borrowing(device, arrays[0] if arrays else None, handle) as borrowed:
        cells = [
            _pointer(each, value, borrowed, check) if each.type.is_pointer else _scalar(each, value)
            for each, value in given
        ]
        function = _function_of(kernel, device)
        call(lib.tw_cuda_function_launch, function, list(grid), cells, borrowed.stream)


@cache
def add_product_kernel(name: str, device: int) -> None:
    """Let products on a GPU name a kernel of the catalog that is not built in."""
    entry = catalog.entry(name)
    if name in catalog.SHIPPED:
        return
    like = next(each for each in catalog.SHIPPED.values() if _kind_of(each) == _kind_of(entry))
    function = _function_of(entry.kernel, device)
    call(lib.tw_cuda_add_kernel, function, like.name.encode(), list(entry.tile))


def _kind_of(entry: catalog.Entry) -> tuple[str, ...]:
    return entry.family, entry.a, entry.b, entry.c, entry.layout


def _function_of(kernel: Kernel, device: int) -> CData:
    loaded = _functions.setdefault(kernel, {})
    if device not in loaded:
        loaded[device] = _load(
            kernel.cuda(), kernel.name, kernel.threads, kernel.shared_bytes, device
        )
    return loaded[device]


@cache
def _load(source: str, name: str, threads: int, shared_bytes: int, device: int) -> CData:
    """Code never leaves a GPU, so a kernel that is defined again and again is loaded only once."""
    call(lib.tw_cuda_describe, device, ffi.new("tw_cuda_properties **"))  # fails before NVRTC can
    image = ffi.new("char[]", compile_to_ptx(source, name))
    load = lib.tw_cuda_function_load
    function = create("tw_cuda_function", load, device, image, name.encode(), threads, shared_bytes)
    return ffi.gc(function, lib.tw_cuda_function_free)


def _pointer(
    parameter: Parameter, array: object, borrowed: _gpu.Borrowing, check: Callable[..., None]
) -> CData:
    if array is None:
        return ffi.new("void **")
    if (device := _streams.gpu_of(array)) is None:
        raise InvalidTypeError(
            f"{parameter.name} takes an array on a GPU, or None, and this {type(array).__name__} "
            "is on none; simulate() takes arrays on the CPU"
        )
    if device != borrowed.device:
        raise InvalidValueError(
            f"{parameter.name} is on cuda:{device}, but another argument is on "
            f"cuda:{borrowed.device}; copy them to one device first"
        )
    view = borrowed.view(array, may_copy=False)  # what the kernel wrote to a copy would be lost
    check_dtype(parameter.name, parameter.type, BY_CODE[view.dtype])
    axes = range(view.ndim)
    check(parameter.name, [view.shape[i] for i in axes], [view.strides[i] for i in axes])
    return ffi.new("void **", view.data)


def _scalar(parameter: Parameter, value: object) -> CData:
    return ffi.new(f"{_C_TYPES[parameter.type]} *", scalar_argument(*parameter, value))
