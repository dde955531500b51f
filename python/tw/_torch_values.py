"""torch's own kinds of value, to and from plain ones. torch is imported only when they are met."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from tw import _arrays
from tw._errors import UnsupportedError
from tw._ffi import lib
from tw._native import address
from tw._records import Global, Record
from tw._tensor import Tensor


def constant(name: str) -> Any:
    """Return the dtype or the quantization scheme that a global names, or None."""
    import torch

    found = vars(torch).get(name.removeprefix("torch.")) if name.startswith("torch.") else None
    return found if isinstance(found, torch.dtype | torch.qscheme) else None


def instance(name: str, args: tuple[Any, ...]) -> Any:
    """Return the size, device or layout that a call would make, or None."""
    import torch

    match name, args:
        case "torch.Size", (tuple(sizes),):
            return torch.Size(sizes)
        case "torch.device", (str(),) | (str(), int()):
            try:
                return torch.device(*args)
            except RuntimeError:  # of a backend that isn't installed
                return None
        case "torch.serialization._get_layout", (str(layout),):
            found = vars(torch).get(layout.removeprefix("torch."))
            return found if isinstance(found, torch.layout) else None
    return None


def _as_it_was(tensor: Any, flags: int) -> Any:
    import torch

    requires_grad = bool(flags & lib.TW_TENSOR_REQUIRES_GRAD)
    if flags & lib.TW_TENSOR_PARAMETER:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_() if requires_grad else tensor


def dense(tensor: Tensor, storage: Any, flags: int) -> Any:
    """Lay a torch tensor over ``storage``, a torch tensor of bytes, as ``tensor`` lies there."""
    import torch

    result = torch.empty(0, dtype=getattr(torch, tensor.dtype), device="cpu")
    offset = address(_arrays.view(tensor).data) - storage.data_ptr() if tensor.size else 0
    result.set_(
        storage.untyped_storage(), offset // tensor.dtype.itemsize, tensor.shape, tensor.strides
    )
    return _as_it_was(result, flags)


def from_parts(form: str, parts: list[Any], flags: int) -> Any:
    """Make a sparse, quantized or meta tensor. tw.h gives the parts, at TW_TREE_PARTS."""
    import torch

    shape, *rest = parts
    if form == "meta":
        result = torch.empty(shape, dtype=getattr(torch, rest[0]), device="meta")
    elif form == "quantized":
        dtype, raw, offset, strides, quantizer = rest
        storage = torch.storage.TypedStorage(
            wrap_storage=raw.untyped_storage(), dtype=getattr(torch, dtype), _internal=True
        )  # type: ignore[no-untyped-call]
        result = torch._utils._rebuild_qtensor(
            storage, offset, shape, strides, quantizer, False, OrderedDict()
        )  # type: ignore[no-untyped-call]
    elif form == "sparse_coo":
        indices, values, coalesced = rest
        result = torch.sparse_coo_tensor(
            indices, values, shape, check_invariants=True, is_coalesced=coalesced
        )
    else:
        compressed, plain, values = rest
        result = torch.sparse_compressed_tensor(
            compressed, plain, values, shape, layout=getattr(torch, form), check_invariants=True
        )
    return _as_it_was(result, flags)


def flags_of(tensor: Any) -> int:
    import torch

    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return int(
        lib.TW_TENSOR_PARAMETER * is_parameter | lib.TW_TENSOR_REQUIRES_GRAD * tensor.requires_grad
    )


def to_plain(value: Any) -> Any:
    """Return a record or a global for one of torch's values, or any other value as it is."""
    import torch

    if isinstance(value, torch.dtype | torch.qscheme):
        return Global(str(value))
    if isinstance(value, torch.Size):
        return Record("torch.Size", (tuple(value),))
    if isinstance(value, torch.device):
        return Record(
            "torch.device", (value.type,) if value.index is None else (value.type, value.index)
        )
    if isinstance(value, torch.layout):
        return Record("torch.serialization._get_layout", (str(value),))
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_quantized:
        raise UnsupportedError("a quantized tensor can't be saved; save its dequantize() instead")
    if value.is_meta:
        fields = (value.dtype, tuple(value.shape), value.stride(), value.requires_grad)
        return Record("torch._utils._rebuild_meta_tensor_no_storage", fields)
    if str(value.layout).startswith("torch.sparse_"):
        _, fields = value.detach().__reduce_ex__(2)  # type: ignore[no-untyped-call]
        return Record("torch._utils._rebuild_sparse_tensor", tuple(fields))
    return value if value.device.type == "cpu" else value.cpu()
