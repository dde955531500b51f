"""Two gloo ranks give the weights of one process that averages the same two batches."""

import os
import sys

import pytest
import torch

from support.optimizers import (
    FSDP_RUNS_ON_CPU,
    NAMES,
    SCHEDULE_FREE_NAMES,
    STACK_NAMES,
    STACK_SHAPES,
    assert_identical,
    feed,
    loss_of,
    make,
    network,
    parameters,
)
from support.programs import ROOT, run

pytestmark = pytest.mark.builds
needs_fsdp = pytest.mark.skipif(not FSDP_RUNS_ON_CPU, reason="this torch's FSDP2 needs a GPU")
SHARDED = [pytest.param(way, marks=needs_fsdp) for way in ("fsdp", "hybrid", "resumed", "bfloat16")]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    program = ROOT / "tests" / "programs" / "train_distributed.py"
    run(
        "timeout",
        240,
        sys.executable,
        program,
        folder,
        PYTHONPATH=os.pathsep.join(sys.path),
        GLOO_SOCKET_IFNAME="lo",
    )
    return [torch.load(folder / f"rank{rank}.pt") for rank in range(2)]


@pytest.fixture(autouse=True)
def one_thread():
    """As on the ranks, so that the gradients have the same bits."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def alone(name, dtype=torch.float64, steps=8):
    model = network(dtype)
    optimizer = make(name, model.parameters())
    for step in range(steps):
        optimizer.zero_grad()
        for rank in range(2):
            (loss_of(model, 2 * step + rank) / 2).backward()
        optimizer.step()
    getattr(optimizer, "eval", lambda: None)()
    return list(model.parameters())


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("way", ["ddp", *SHARDED])
def test_same_weights(ranks, name, way):
    assert_identical(ranks[0][name][way], ranks[1][name][way])
    if way == "bfloat16":
        torch.testing.assert_close(
            ranks[0][name][way], alone(name, torch.bfloat16), rtol=0.01, atol=1e-3
        )
    else:
        torch.testing.assert_close(ranks[0][name][way], alone(name), rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", STACK_NAMES)
def test_stacks_may_be_sharded_along_any_dimension(ranks, name):
    params = parameters(*STACK_SHAPES, dtype=torch.float64)
    feed(params, make(name, params, stacked=True), range(8))
    for results in ranks:
        torch.testing.assert_close(results[name]["stacks"], [params] * 3, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", SCHEDULE_FREE_NAMES)
@needs_fsdp
def test_an_edit_to_one_shard_restarts_the_whole_parameter(ranks, name):
    written, trained_from = ranks[1][name]["edited"]
    assert not written[0].any()
    assert_identical(trained_from, written)


@needs_fsdp
def test_load_weights_from_a_distributed_checkpoint_into_shards(ranks):
    assert_identical(ranks[0]["loaded"], alone("Lion", steps=4))
