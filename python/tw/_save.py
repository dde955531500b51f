"""Saving checkpoints."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

from tw._callbacks import Callbacks
from tw._dtypes import DTypeLike, code_of
from tw._ffi import ffi, lib
from tw._native import CData, c_path, options
from tw._nodes import Nodes

Format: TypeAlias = Literal["torch-zip", "safetensors", "npz"]
Progress: TypeAlias = Callable[[int, int], object]


def save(
    path: str | os.PathLike[str],
    value: object,
    *,
    format: Format | None = None,
    metadata: Mapping[str, str] | None = None,
    float_dtype: DTypeLike | None = None,
) -> None:
    """Write ``value`` as .pt, .safetensors or .npz, by the path's extension or by ``format``.

    Tensors are tw's, torch's or NumPy's, with any strides. safetensors and npz hold a flat dict of
    them. A .pt also holds nested dicts, lists, tuples, sets and scalars, keeps tied weights tied,
    and opens with ``torch.load(weights_only=True)``. What the format can't hold is an error.

    The file appears only once it is whole, so a failure leaves the old one, and that may be open.
    ``metadata`` is for safetensors. ``float_dtype`` converts the floating-point tensors.
    """
    nodes = Nodes(path)
    write(
        path, nodes.of(value), format, None if metadata is None else nodes.of(metadata), float_dtype
    )


def write(
    path: str | os.PathLike[str],
    root: CData,
    format: str | None,
    metadata: CData | None,
    float_dtype: DTypeLike | None,
    progress: Progress = lambda done, total: None,  # running it lets Ctrl-C through
    flags: int = 0,
) -> None:
    """Write a ``tw_value``."""
    callbacks = Callbacks(progress=progress)
    name = ffi.NULL if format is None else ffi.new("char[]", str(format).encode(errors="replace"))
    settings = options(
        "tw_save_options",
        format=name,
        flags=flags,
        metadata=metadata or ffi.NULL,
        float_dtype=0 if float_dtype is None else code_of(float_dtype),
        **callbacks.fields,
    )
    callbacks.call(lib.tw_save_value, c_path(path), root, settings)
