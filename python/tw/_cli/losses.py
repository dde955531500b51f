"""What a conversion loses without leaving out a tensor."""

from collections.abc import Iterator

import tw
from tw._cli.elements import pieces
from tw._ffi import lib
from tw._native import CData, address, decode

_LARGEST = {
    "float32": 2.0**128 - 2.0**104,
    "bfloat16": 2.0**128 - 2.0**120,
    "float16": 65504,
    "float8_e4m3fn": 448,
    "float8_e4m3fnuz": 240,
    "float8_e5m2": 57344,
    "float8_e5m2fnuz": 57344,
    "float8_e8m0fnu": 2.0**127,
}


def range_losses(tensor: tw.Tensor, dtype: tw.DType) -> tuple[bool, bool]:
    """Return whether any element is out of the range of ``dtype``, and whether any becomes 0."""
    import numpy as np

    outside = zeroed = False
    if dtype.itemsize > tensor.dtype.itemsize:
        return outside, zeroed
    wide = "float64" if tensor.dtype == "float64" else "float32"
    for piece in pieces(tensor):
        before, after = piece.to(wide).numpy(), piece.to(dtype).to(wide).numpy()
        beyond = (abs(before) > _LARGEST[dtype]) & (before != after)
        outside |= bool(beyond.any() or (dtype == "float8_e8m0fnu" and (before <= 0).any()))
        zeroed |= bool(np.count_nonzero(after) < np.count_nonzero(before))
    return outside, zeroed


def _nodes(root: CData) -> Iterator[CData]:
    """Yield the values under ``root``, but neither keys nor the classes of objects."""
    stack, seen = [root], set()
    while stack:
        node = stack.pop()
        yield node
        if node.count and node.kind != lib.TW_VALUE_TENSOR and address(node) not in seen:
            seen.add(address(node))
            is_dict = node.kind == lib.TW_VALUE_DICT
            first = is_dict or node.kind == lib.TW_VALUE_OBJECT
            stack += (node.items[i] for i in range(first, node.count, 1 + is_dict))


def unnamed_values(root: CData) -> list[str]:
    """Return the kinds of value that are neither tensors nor scalars, and so have no names."""
    found = set()
    for node in _nodes(root):
        if node.kind in (lib.TW_VALUE_BYTES, lib.TW_VALUE_BYTE_ARRAY):
            found.add("bytes")
        elif node.kind in (lib.TW_VALUE_SET, lib.TW_VALUE_FROZEN_SET) and node.count:
            found.add("sets")
        elif node.kind == lib.TW_VALUE_GLOBAL:
            found.add(decode(node.text))
        elif (
            node.kind == lib.TW_VALUE_OBJECT
            and node.items[lib.TW_OBJECT_ASSIGNED].count
            and node.items[lib.TW_OBJECT_STATE].count
        ):
            found.add("a dict's attributes, such as module versions")
    return sorted(found)
