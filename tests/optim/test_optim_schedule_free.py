"""The two modes of the schedule-free optimizers, and weights that the caller writes in each."""

import copy

import pytest
import schedulefree
import torch

import tw
from support.optimizers import (
    SCHEDULE_FREE_NAMES,
    assert_identical,
    feed,
    gradient,
    make,
    network,
    parameters,
    train,
)
from tw import optim

pytestmark = pytest.mark.pure


@pytest.fixture(params=SCHEDULE_FREE_NAMES)
def name(request):
    return request.param


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_evaluating_does_not_change_a_schedule_free_run(name, dtype):
    model, undisturbed = network(dtype), network(dtype)
    optimizer = make(name, model.parameters())
    for step in range(8):
        optimizer.eval()
        optimizer.eval()
        optimizer.train()
        optimizer.train()
        train(model, optimizer, [step])
    train(undisturbed, make(name, undisturbed.parameters()), range(8))
    assert_identical(model.state_dict(), undisturbed.state_dict())


def test_no_step_in_eval_mode(name):
    params = parameters((3,), (3,))
    optimizer = make(name, params[:1])
    optimizer.eval()
    optimizer.add_param_group({"params": params[1]})
    assert not optimizer.param_groups[1]["train_mode"]
    with pytest.raises(tw.Error, match=r"in eval mode; call its train\(\)"):
        feed(params, optimizer, [0])


def test_schedule_free_is_the_papers_while_the_momentum_changes():
    (param,) = parameters((5,), dtype=torch.float64)
    optimizer = optim.ScheduleFreeSGD([param], lr=0.1)
    x = z = y = param.detach().clone()
    for t in range(1, 30):
        optimizer.param_groups[0]["momentum"] = beta = 0.95 - t / 100
        param.grad = param.detach() + gradient((5,), t)
        optimizer.step()
        z = z - 0.1 * (y + gradient((5,), t))
        x = (1 - 1 / t) * x + z / t
        y = (1 - beta) * z + beta * x
    optimizer.eval()
    torch.testing.assert_close(param.detach(), x, rtol=1e-12, atol=0)


def weights_of(model):
    return copy.deepcopy(model.state_dict())


def started(name, dtype=torch.float32, steps=8):
    model = network(dtype)
    optimizer = make(name, model)
    train(model, optimizer, range(steps))
    return model, optimizer


def average_after(name, dtype, steps):
    model, optimizer = started(name, dtype, steps)
    optimizer.eval()
    return weights_of(model)


def copy_data(model, weights):
    for key, param in model.named_parameters():
        param.data.copy_(weights[key])


def assign_data(model, weights):
    for key, param in model.named_parameters():
        param.data = weights[key].clone()


@pytest.mark.parametrize("write", [torch.nn.Module.load_state_dict, copy_data, assign_data])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("mode", ["eval", "train"])
def test_loaded_weights_are_kept(name, write, dtype, mode):
    model, optimizer = started(name, dtype)
    best = average_after(name, dtype, 3)
    getattr(optimizer, mode)()
    write(model, best)
    for switch in (optimizer.train, optimizer.eval, optimizer.train):
        switch()
        assert_identical(model.state_dict(), best)


@pytest.mark.parametrize("mode", ["eval", "train"])
@pytest.mark.parametrize("back_to", [0, 7])
def test_the_run_goes_on_from_loaded_weights_as_in_the_paper(mode, back_to):
    (param,) = parameters((500,), dtype=torch.float64)
    optimizer = optim.ScheduleFreeSGD([param], lr=0.1)
    feed([param], optimizer, range(back_to))
    x = z = param.detach().clone()
    feed([param], optimizer, range(back_to, 8))
    getattr(optimizer, mode)()
    param.data.copy_(x := x + 1e-3)
    z = x
    optimizer.train()
    for t in range(9, 14):
        feed([param], optimizer, [t])
        z = z - 0.1 * gradient((500,), t).double()
        x = (1 - 1 / t) * x + z / t
    optimizer.eval()
    torch.testing.assert_close(param.detach(), x, rtol=0, atol=1e-12)


def test_a_load_is_kept_that_is_within_the_precision_of_bfloat16():
    (param,) = parameters((2000,), dtype=torch.bfloat16)
    best = param.detach().clone()
    optimizer = optim.ScheduleFreeAdamW([param], lr=3e-5)
    for _ in range(60):
        feed([param], optimizer, [0])
    assert 0 < (param - best).norm() < torch.finfo(param.dtype).eps * best.norm()
    param.data.copy_(best)
    optimizer.eval()
    assert_identical(param.detach(), best)


def test_a_load_in_train_mode_is_kept_in_a_checkpoint(name):
    model, optimizer = started(name)
    model.load_state_dict(best := average_after(name, torch.float32, 3))
    resumed = make(name, model)
    resumed.load_state_dict(optimizer.state_dict())
    resumed.eval()
    assert_identical(model.state_dict(), best)


def test_an_edit_to_one_element_restarts_only_its_parameter(name):
    (model, optimizer), expected = started(name), weights_of(started(name)[0])
    with torch.inference_mode():
        optimizer.eval()
    model[3].weight.data[2, 5] += 1e-5
    expected["3.weight"] = model[3].weight.detach().clone()
    optimizer.train()
    assert_identical(model.state_dict(), expected)


def swap_and_back(model):
    own = weights_of(model)
    model.load_state_dict(network().state_dict())
    model.load_state_dict(own)


@pytest.mark.parametrize(
    ("mode", "visit"),
    [
        ("eval", swap_and_back),
        ("train", swap_and_back),
        ("eval", lambda model: model.half().float()),
        ("eval", lambda model: model.bfloat16().float()),
        ("eval", lambda model: model.double().float()),
    ],
)
def test_a_swap_or_a_cast_that_is_undone_changes_nothing(name, mode, visit):
    model, optimizer = started(name, steps=5)
    getattr(optimizer, mode)()
    visit(model)
    optimizer.train()
    train(model, optimizer, range(5, 8))
    assert_identical(model.state_dict(), started(name)[0].state_dict())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_a_cast_in_eval_mode_keeps_the_training_weights(name, dtype):
    model, optimizer = started(name)
    expected = copy.deepcopy(model).to(dtype).state_dict()
    optimizer.eval()
    model.to(dtype)
    optimizer.train()
    assert_identical(model.state_dict(), expected)
    train(model, optimizer, [8])
    assert optimizer.state[model[0].weight]["step"] == 9


@pytest.mark.parametrize("mode", ["eval", "train"])
@pytest.mark.parametrize("order", [1, -1])
def test_going_back_to_a_checkpoint_repeats_the_run(name, mode, order):
    run = model, optimizer = started(name, steps=4)
    getattr(optimizer, mode)()
    saved = copy.deepcopy([part.state_dict() for part in run])
    optimizer.train()
    train(model, optimizer, range(20, 24))
    for part, state in list(zip(run, saved, strict=True))[::order]:
        part.load_state_dict(state)
    optimizer.train()
    train(model, optimizer, range(4, 8))
    assert_identical(model.state_dict(), started(name)[0].state_dict())


def test_weights_are_kept_that_are_loaded_over_a_resumed_state(name):
    saved = started(name)[1]
    saved.eval()
    model, optimizer = started(name, steps=0)
    optimizer.load_state_dict(saved.state_dict())
    model.load_state_dict(best := average_after(name, torch.float32, 3))
    optimizer.train()
    assert_identical(model.state_dict(), best)


@pytest.mark.parametrize(
    "constrain",
    [
        lambda param: param.clamp_(-2, 2),
        lambda param: param.mul_(torch.arange(30) % 3 == 0),
        lambda param: param.div_(param.norm(dim=1, keepdim=True)),
    ],
)
def test_a_constraint_after_each_step_is_no_load(constrain):
    ends = []
    for kind in (optim.ScheduleFreeSGD, schedulefree.SGDScheduleFree):
        param = constrain(parameters((20, 30), dtype=torch.float64)[0].detach())
        optimizer = kind([param], lr=0.05)
        optimizer.train()
        for step in range(20):
            feed([param], optimizer, [step])
            constrain(param)
        optimizer.eval()
        ends.append(param)
    torch.testing.assert_close(*ends, rtol=0, atol=1e-12)
