"""Launches users' kernels on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tw import _compiler, _gpu, _streams
from tw._dtypes import BY_CODE
from tw._errors import InvalidTypeError, InvalidValueError
from tw._ffi import ffi, lib
from tw._native import CData, call
from tw.kernels._arguments import check_dtype, check_layout, scalar_argument
from tw_kernels.language.definition import C_TYPES, Kernel, Parameter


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
        function = _compiler.function_of(kernel, device)
        call(lib.tw_cuda_function_launch, function, list(grid), cells, borrowed.stream)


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
    return ffi.new(f"{C_TYPES[parameter.type]} *", scalar_argument(*parameter, value))
