"""Save a torch.distributed.checkpoint from four ranks. usage: save_distributed.py FOLDER"""

import os
import sys

import torch
import torch.distributed as dist
from torch.distributed import checkpoint
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor


def save(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=4)
    mesh = init_device_mesh("cpu", (2, 2))
    whole = torch.arange(35.0).reshape(5, 7)
    model = {
        "rows": distribute_tensor(whole, mesh, [Shard(0), Shard(0)]),
        "grid": distribute_tensor(whole, mesh, [Shard(0), Shard(1)]),
        "copies": distribute_tensor(whole, mesh, [Replicate(), Shard(1)]),
        "few": distribute_tensor(whole[:1], mesh, [Shard(0), Shard(1)]),
    }
    optimizer = {"groups": [{"lr": 0.5}, {"lr": 0.25}]}
    checkpoint.save({"model": model, "optimizer": optimizer}, checkpoint_id=f"{folder}/checkpoint")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(save, (sys.argv[1],), nprocs=4, start_method="fork")
