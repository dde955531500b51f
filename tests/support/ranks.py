"""Writing what each rank of a job would, from one process, through torch's fake process group."""

import io
import math
from contextlib import contextmanager

import safetensors.torch
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.distributed.fake_pg import FakeStore


@contextmanager
def as_rank(rank, *mesh_shape):
    """Act as one rank, and give its mesh."""
    dist.init_process_group("fake", rank=rank, world_size=math.prod(mesh_shape), store=FakeStore())
    try:
        yield init_device_mesh("cpu", mesh_shape)
    finally:
        dist.destroy_process_group()


def spread(tensor, mesh, *placements):
    """This rank's DTensor of a tensor that every rank has."""
    return distribute_tensor(tensor, mesh, placements, src_data_rank=None)


def save_ranks(folder, mesh_shape, value_of, name="model_world_size_{size}_rank_{rank}.pt"):
    """Save `value_of(mesh)` from each rank, and return the folder."""
    size = math.prod(mesh_shape)
    for rank in range(size):
        with as_rank(rank, *mesh_shape) as mesh:
            torch.save(value_of(mesh), folder / name.format(size=size, rank=rank))
    return folder


def sharded_tensor(whole, rank, size):
    """This rank's ShardedTensor, which holds two runs of rows."""
    from torch.distributed._shard import sharded_tensor as sharding

    rows = len(whole) // (2 * size)
    places = [
        sharding.ShardMetadata(
            [i * rows, 0], [rows, whole.shape[1]], placement=f"rank:{i % size}/cpu"
        )
        for i in range(2 * size)
    ]
    shards = [
        sharding.Shard(whole[i * rows : (i + 1) * rows].clone(), places[i])
        for i in (rank, rank + size)
    ]
    metadata = sharding.ShardedTensorMetadata(places, whole.shape, sharding.TensorProperties())
    return sharding.ShardedTensor._init_from_local_shards_and_global_metadata(shards, metadata)


def one_rank_files():
    """The bytes of small files that each hold one rank's part of a checkpoint, by name."""
    whole = torch.arange(24.0).reshape(8, 3)
    with as_rank(1, 2, 2) as mesh:
        values = {
            "dtensors.pt": {
                "copy": spread(whole, mesh, Replicate(), Replicate()),
                "slice": spread(whole, mesh, _StridedShard(0, split_factor=2), Shard(1)),
            },
            "zero_stage_3.pt": {
                "module": {"w": torch.empty(0)},
                "param_shapes": [{"w": whole.shape}],
                "ds_version": "0.15.0",
            },
        }
    files = {}
    with as_rank(0, 1):
        values["sharded_tensor.pt"] = sharded_tensor(whole, 0, 1)
        for name, value in values.items():
            torch.save(value, file := io.BytesIO())
            files[name] = file.getvalue()
    places = {"DCP_SHARDING_INFO": '{"w": {"saved_offsets": [8, 0]}}'}
    return files | {"slices.safetensors": safetensors.torch.save({"w": whole}, places)}
