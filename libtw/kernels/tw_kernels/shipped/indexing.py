"""The kernel that checks the indices of a gather or a scatter."""

from typing import Any

from tw_kernels.language.definition import kernel
from tw_kernels.language.instructions import block_index, thread_index
from tw_kernels.language.memory import Pointer
from tw_kernels.language.values import i32, i64
from tw_kernels.shipped.arguments import Tile
from tw_kernels.shipped.entry import Entry, Registration

_THREADS = 256


@kernel(threads=_THREADS)
def indices(
    source: Pointer[Any],
    stride: i64,
    target: Pointer[i32],
    fault: Pointer[i64],
    count: i32,
    limit: i64,
    wide: i32,
) -> None:
    """Check indices of 32 or 64 bits. A wrong one becomes -1, and `fault` gets 1 and the index."""
    i = block_index() * _THREADS + thread_index()
    if i < count:
        index = source.cast(i64)[i * stride] if wide != 0 else source.cast(i32)[i * stride]
        if 0 <= index < limit:
            target[i] = i32(index)
        else:
            target[i] = -1
            # Threads race here if several indices are wrong, and it doesn't matter which wins.
            fault[1] = index
            fault[0] = 1


_REGISTRATION = Registration("ops/indexing/cuda/indices.h", "check_indices_kernel")
ENTRIES = [Entry(indices, _REGISTRATION, "indices", Tile(_THREADS, 1, 1))]
