"""Parameters that are spread over ranks as DTensors. Each function passes others through."""

from collections.abc import Hashable

import torch
from torch import Tensor


def _is_distributed(tensor: Tensor) -> bool:
    # Without importing torch.distributed.tensor, which is slow and is not in every build.
    return type(tensor) not in (Tensor, torch.nn.Parameter) and hasattr(tensor, "device_mesh")


def layout(tensor: Tensor) -> Hashable:
    """What tensors have in common if they are spread in the same way."""
    if not _is_distributed(tensor):
        return None
    return tensor.device_mesh, tensor.placements  # type: ignore[attr-defined]


def local(tensor: Tensor) -> Tensor:
    """This rank's part, which may be empty. Writes to it reach the tensor."""
    return tensor.to_local() if _is_distributed(tensor) else tensor  # type: ignore[attr-defined]


def whole(tensor: Tensor) -> Tensor:
    """Gather the parts. Every rank must call it."""
    return tensor.full_tensor() if _is_distributed(tensor) else tensor  # type: ignore[attr-defined]


def spread_like(tensor: Tensor, model: Tensor) -> Tensor:
    """Spread ``tensor`` as ``model`` is. If it is plain, it must be the same on every rank."""
    if layout(tensor) == layout(model):
        return tensor
    if not _is_distributed(model):
        return whole(tensor)
    from torch.distributed.tensor import DTensor

    assert isinstance(model, DTensor)
    spread = (
        tensor if isinstance(tensor, DTensor) else DTensor.from_local(tensor, model.device_mesh)
    )
    return spread.redistribute(model.device_mesh, model.placements)


def splits(tensor: Tensor, first_dim: int = 0) -> list[bool]:
    """For each dimension of the mesh, whether it splits the tensor at ``first_dim`` or later."""
    placements = tensor.placements if _is_distributed(tensor) else ()  # type: ignore[attr-defined]
    return [
        not each.is_replicate() and getattr(each, "dim", first_dim) >= first_dim
        for each in placements
    ]


def total(sums: Tensor, model: Tensor, first_dim: int = 0) -> Tensor:
    """Add up sums over this rank's parts of tensors that are spread as ``model`` is.

    The sums are over the dimensions from ``first_dim`` on. Along the others, they stay sharded.
    """
    if not any(split := splits(model, first_dim)):
        return sums
    from torch.distributed.tensor import DTensor, Partial, Replicate

    assert isinstance(model, DTensor)
    placements = [Partial() if each else Replicate() for each in split]
    return DTensor.from_local(sums, model.device_mesh, placements).full_tensor()
