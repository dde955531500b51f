"""What only some of the optimizers do."""

import copy

import pytest
import torch

from support.optimizers import (
    assert_identical,
    feed,
    loss_of,
    network,
    parameters,
)
from tw import optim

pytestmark = pytest.mark.pure


def run_prodigy(groups_of, prepare=lambda params, step: None):
    model = network(torch.float64)
    params = list(model.parameters())
    optimizer = optim.Prodigy(groups_of(params))
    for step in range(40):
        optimizer.zero_grad()
        loss_of(model, step).backward()
        prepare(params, step)
        optimizer.step()
    return model.state_dict(), [group["d"] for group in optimizer.param_groups]


def test_prodigys_groups_share_one_estimate():
    weights, (d,) = run_prodigy(lambda params: params)
    assert d > 1e-4
    split = run_prodigy(lambda params: [{"params": params[:3]}, {"params": params[3:]}])
    torch.testing.assert_close(split, (weights, [d, d]))


def test_prodigy_counts_a_missing_gradient_as_zero():
    def at_the_end(grad):
        def prepare(params, step):
            if step == 8:
                for param in params[:-1]:
                    param.grad = grad(param)
            elif step > 8:
                for param in params:
                    param.grad = None

        return run_prodigy(lambda params: params, prepare)[1]

    assert at_the_end(lambda param: None) == pytest.approx(at_the_end(torch.zeros_like), rel=1e-12)


def test_a_group_added_to_prodigy_starts_from_the_estimate():
    params = parameters((5,), (5,))
    optimizer = optim.Prodigy(params[:1])
    feed(params[:1], optimizer, range(10))
    d, frozen = optimizer.param_groups[0]["d"], copy.deepcopy(params[1])
    optimizer.add_param_group(optimizer.param_groups[0] | {"params": params[1], "lr": 0.0})
    assert optimizer.param_groups[1]["d_numerator"] == 0
    assert optimizer.param_groups[1]["d"] == d > 1e-6
    feed(params, optimizer, range(10))
    assert_identical(params[1], frozen)


def test_soap_passes_nan_on_as_the_others_do():
    (param,) = parameters((30, 30))
    optimizer = optim.SOAP([param])
    param.grad = torch.full_like(param, torch.nan)
    optimizer.step()
    optimizer.step()
    assert param.isnan().all()
