"""Save checkpoints from four real ranks, and what torch gathers of them in `expected.pt`.

usage: save_distributed.py FOLDER
"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import checkpoint
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils._pytree import tree_map_only


def gathered(value):
    return tree_map_only(DTensor, lambda tensor: tensor.full_tensor().detach(), value)


def trained(mesh):
    """A model under FSDP, and its optimizer after a step."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 10), nn.Linear(10, 3))
    if "tp" in mesh.mesh_dim_names:
        parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
        mesh = mesh["dp"]
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(2, 6)).square().sum().backward()
    optimizer.step()
    return model, optimizer


def save_rank_files(rank, folder, expected):
    meshes = {
        "fsdp": init_device_mesh("cpu", (4,), mesh_dim_names=("dp",)),
        "hsdp": init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "dp")),
        "fsdp_tp": init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp")),
    }
    for name, mesh in meshes.items():
        model, optimizer = trained(mesh)
        values = {
            "model": model.state_dict(),
            "optim": optimizer.state_dict(),
            "extra_state": {"rng": torch.tensor([rank])},
        }
        (folder / name / "huggingface").mkdir(parents=True, exist_ok=True)
        for kind, value in values.items():
            torch.save(value, folder / name / f"{kind}_world_size_4_rank_{rank}.pt")
        expected[name] = gathered(values)

    local = (torch.arange(6.0).reshape(2, 3) * (rank + 1)) % 5 - 2
    others = {
        op: DTensor.from_local(local, meshes["fsdp"], [Partial(op)])
        for op in ("sum", "avg", "product", "min", "max")
    }
    others["rows"] = DTensor.from_local(local.long(), meshes["hsdp"], [Partial(), Shard(0)])
    others["twice"] = DTensor.from_local(local, meshes["hsdp"], [Partial(), Partial()])
    others["parameter"] = model[0].weight
    (folder / "others").mkdir(exist_ok=True)
    torch.save(others, folder / "others" / f"rank{rank}.pt")
    expected["others"] = gathered(others)


def save_with_dcp(folder, expected):
    mesh = init_device_mesh("cpu", (2, 2))
    whole = torch.arange(35.0).reshape(5, 7)
    model = {
        "rows": distribute_tensor(whole, mesh, [Shard(0), Shard(0)]),
        "grid": distribute_tensor(whole, mesh, [Shard(0), Shard(1)]),
        "copies": distribute_tensor(whole, mesh, [Replicate(), Shard(1)]),
        "few": distribute_tensor(whole[:1], mesh, [Shard(0), Shard(1)]),
        "scale": torch.tensor(0.5),
    }
    state = {"model": model, "optimizer": {"groups": [{"lr": 0.5}, {"lr": 0.25}]}}
    expected["dcp"] = gathered(state)
    checkpoint.save(state, checkpoint_id=folder / "dcp")
    writer = checkpoint.FileSystemWriter(
        folder / "dcp_safetensors", serialization_format=SerializationFormat.SAFETENSORS
    )
    checkpoint.save(state, storage_writer=writer)
    parts = {name: 1 + (name in ("rows", "scale")) for name in model}
    for name, options in {
        "hf": {},
        "hf_parts": {"fqn_to_index_mapping": parts},
        "hf_consolidated": {"enable_consolidation": True},
    }.items():
        writer = checkpoint.HuggingFaceStorageWriter(
            str(folder / name), save_distributed=True, **options
        )
        checkpoint.save(model, storage_writer=writer)


def save(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=4)
    expected = {}
    save_rank_files(rank, folder, expected)
    save_with_dcp(folder, expected)
    if rank == 0:
        torch.save(expected, folder / "expected.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.optim.Adam([torch.zeros(1)])  # imports much, which the ranks then inherit
    torch.multiprocessing.start_processes(save, (Path(sys.argv[1]),), nprocs=4, start_method="fork")
