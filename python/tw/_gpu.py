"""Borrows arrays for a call, and orders their streams if they are on a GPU."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from tw import _arrays, _compiler, _operands, _streams
from tw._dtypes import BY_CODE
from tw._errors import InvalidValueError
from tw._ffi import lib
from tw._glue import Handle
from tw._native import CData
from tw._tensor import new_tensor


def first_gpu(arrays: Iterable[object]) -> int | None:
    for array in arrays:
        if array is not None and (device := _streams.gpu_of(array)) is not None:
            return device
    return None


class Borrowing:
    """Borrows arrays for work on a GPU, or on the CPU if ``device`` is None.

    The work's stream is that of ``leader``, unless one is given. That stream waits for the arrays'
    streams, and at the end they wait for it, so no library frees or overwrites an array that is
    still in use. An array on another device is passed on for libtw to refuse.
    """

    def __init__(self, device: int | None, leader: object, stream: int | None = None) -> None:
        if stream is None and device is not None and _streams.gpu_of(leader) == device:
            stream = _streams.stream_of(leader, device)
        self.device = device
        self.stream = stream or _streams.DEFAULT
        self._lenders: set[tuple[int, int]] = set()
        self._handles: list[Handle] = []

    def __enter__(self) -> Borrowing:
        return self

    def __exit__(self, *_: object) -> None:
        for device, lender in self._lenders:
            with suppress(InvalidValueError):  # nothing can wait for a graph that has yet to run
                _streams.order(device, self.stream, lender)

    def handle(self, array: Any, *, is_written: bool = False, may_copy: bool = True) -> Handle:
        """Return a handle, which this object keeps alive."""
        handle = self._handle_of(array, may_copy and not is_written)
        self._handles.append(handle)
        if is_written and _arrays.is_torch(array) and not array.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(array)
        return handle

    def view(self, array: Any, *, may_copy: bool = True) -> CData:
        """Return a ``tw_view *`` that is valid for as long as this object."""
        return _arrays.view(self.handle(array, may_copy=may_copy))

    def parameter(self, array: Any) -> Handle:
        """Return the handle of a weight that will be copied, and so may require grad."""
        _arrays.check_not_traced(array)
        return self.handle(array.detach() if _arrays.is_torch(array) else array)

    def _handle_of(self, array: Any, may_copy: bool) -> Handle:
        if self.device is None or _streams.gpu_of(array) != self.device:
            return _operands.handle_of(array, may_copy=may_copy)
        if isinstance(array, Handle):
            self._wait_for(self.device, _streams.DEFAULT, *_streams.sharers_of(array))
            return array
        lender = _streams.stream_of(array, self.device)
        if lender is None:
            # libtw keeps such an array until the default stream has passed the work.
            self._lenders.add((self.device, _streams.DEFAULT))
            return _arrays.from_producer(Handle, array, stream=self.stream or _streams.LEGACY)
        if _streams.is_cupy(array):
            handle = _arrays.from_producer(Handle, array, stream=-1)
        else:
            handle = _operands.handle_of(array, may_copy=may_copy)
        lib.tw_tensor_assume_ordered(_arrays.pointer(handle))
        self._wait_for(self.device, lender)
        return handle

    def _wait_for(self, device: int, *lenders: int) -> None:
        for lender in lenders:
            if lender != self.stream:
                _streams.order(device, lender, self.stream)
                self._lenders.add((device, lender))


def borrow(arrays: Sequence[object], kernel: object) -> Borrowing:
    """Prepare for a call on the arrays' device. The first array's library gives the stream."""
    device = first_gpu(arrays)
    if device is not None and kernel is not None:
        _compiler.provide_kernel(_operands.setting("text", "kernel", kernel), device)
    return Borrowing(device, arrays[0])


def empty(like: Any, device: int, dtype_code: int, shape: tuple[int, ...]) -> Any:
    """Allocate a result. torch and CuPy allocate their own, so that their graphs can track it."""
    if _arrays.is_torch(like):
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, BY_CODE[dtype_code]), device=like.device)
    if _streams.is_cupy(like):
        with like.device:
            return sys.modules["cupy"].empty(shape, str(BY_CODE[dtype_code]))
    place = lib.TW_DEVICE_CUDA, device
    return new_tensor(
        lib.tw_tensor_empty_on, place, dtype_code, len(shape), shape, _streams.DEFAULT
    )


def flags_of(tf32: bool) -> int:
    return int(lib.TW_ALLOW_TF32) if tf32 else 0
