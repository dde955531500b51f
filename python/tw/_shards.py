"""Helpers for parameters that are distributed as DTensors. Each also accepts plain tensors."""

from collections.abc import Hashable

import torch
from torch import Tensor


def _is_distributed(tensor: Tensor) -> bool:
    # This test avoids torch.distributed.tensor, which is slow to import and not in every build.
    return type(tensor) not in (Tensor, torch.nn.Parameter) and hasattr(tensor, "device_mesh")


def layout(tensor: Tensor) -> Hashable:
    """Return a key that is equal for tensors with the same device mesh and placements."""
    if not _is_distributed(tensor):
        return None
    return tensor.device_mesh, tensor.placements  # type: ignore[attr-defined]


def local(tensor: Tensor) -> Tensor:
    """Return this rank's shard, which may be empty. Writes to the shard change ``tensor``."""
    return tensor.to_local() if _is_distributed(tensor) else tensor  # type: ignore[attr-defined]


def whole(tensor: Tensor) -> Tensor:
    """Gather the shards into the full tensor. This is a collective: every rank must call it."""
    return tensor.full_tensor() if _is_distributed(tensor) else tensor  # type: ignore[attr-defined]


def spread_like(tensor: Tensor, model: Tensor) -> Tensor:
    """Distribute ``tensor`` like ``model``. A plain ``tensor`` must be equal on every rank."""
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
    """All-reduce ``sums``, computed over local shards of tensors distributed like ``model``.

    The sums are over the dimensions from ``first_dim`` on. Along the others, they stay sharded.
    """
    if not any(split := splits(model, first_dim)):
        return sums
    from torch.distributed.tensor import DTensor, Partial, Replicate

    assert isinstance(model, DTensor)
    placements = [Partial() if each else Replicate() for each in split]
    return DTensor.from_local(sums, model.device_mesh, placements).full_tensor()
