"""Train with every optimizer on two gloo ranks, and save the weights in the given folder."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

import tw.utils
from support.optimizers import (
    FSDP_RUNS_ON_CPU,
    NAMES,
    SCHEDULE_FREE_NAMES,
    STACK_NAMES,
    STACK_SHAPES,
    gradient,
    make,
    network,
    parameters,
    train,
)

STEPS = 8


def weights(model):
    return [(p.full_tensor() if isinstance(p, DTensor) else p).detach() for p in model.parameters()]


def sharded(mesh, dtype=torch.float64):
    model = network(dtype)
    fully_shard(model[3], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def run(name, model, rank):
    optimizer = make(name, model.parameters())
    train(model, optimizer, range(rank, 2 * STEPS, 2))
    getattr(optimizer, "eval", lambda: None)()
    return weights(model)


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def resumed(name, mesh, rank, folder):
    model = sharded(mesh)
    optimizer = make(name, model.parameters())
    train(model, optimizer, range(rank, STEPS, 2))
    getattr(optimizer, "eval", lambda: None)()
    dcp.save(state_of(model, optimizer), checkpoint_id=folder / name)

    model = sharded(mesh)
    optimizer = make(name, model.parameters())
    state = state_of(model, optimizer)
    dcp.load(state, checkpoint_id=folder / name)
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    getattr(optimizer, "train", lambda: None)()
    train(model, optimizer, range(STEPS + rank, 2 * STEPS, 2))
    getattr(optimizer, "eval", lambda: None)()
    return weights(model)


def stacks(name, mesh, dim):
    def spread(tensor):
        return distribute_tensor(tensor.detach().double(), mesh, [Shard(dim)])

    params = [spread(param) for param in parameters(*STACK_SHAPES)]
    optimizer = make(name, params, stacked=True)
    for step in range(STEPS):
        for param in params:
            param.grad = spread(gradient(param.shape, step))
        optimizer.step()
    return [param.full_tensor() for param in params]


def edited(name, mesh, rank):
    """Return the weights after an edit in eval mode to one rank's shard, and after train()."""
    model = sharded(mesh)
    optimizer = make(name, model)
    train(model, optimizer, range(rank, STEPS, 2))
    optimizer.eval()
    if rank == 0:
        model[3].weight.detach().to_local().zero_()
    written = model[3].weight.full_tensor().detach()
    optimizer.train()
    return written, model[3].weight.full_tensor().detach()


def main(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    # Each rank has all of each tensor, as the replicas of hybrid sharding do.
    replicas = init_device_mesh("cpu", (2, 1), mesh_dim_names=("replicate", "shard"))
    results = {}
    for name in NAMES:
        ddp = torch.nn.parallel.DistributedDataParallel(network(torch.float64))
        results[name] = {"ddp": run(name, ddp, rank)}
    for name in STACK_NAMES:
        results[name]["stacks"] = [stacks(name, mesh, dim) for dim in range(3)]
    if FSDP_RUNS_ON_CPU:
        for name in NAMES:
            results[name] |= {
                "fsdp": run(name, sharded(mesh), rank),
                "hybrid": run(name, sharded(replicas), rank),
                "resumed": resumed(name, mesh, rank, folder),
                "bfloat16": run(name, sharded(mesh, torch.bfloat16), rank),
            }
        for name in SCHEDULE_FREE_NAMES:
            results[name]["edited"] = edited(name, mesh, rank)
        model = sharded(mesh)
        tw.utils.load_weights(model, folder / "Lion")
        results["loaded"] = weights(model)
    torch.save(results, folder / f"rank{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, (Path(sys.argv[1]),), 2, start_method="fork")
