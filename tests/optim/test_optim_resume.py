"""Saving and loading the optimizers' state."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch

import tw
from support.optimizers import (
    NAMES,
    SCHEDULE_FREE_NAMES,
    assert_identical,
    feed,
    make,
    network,
    parameters,
    snapshot,
    train,
)
from tw import optim

LOADERS = {
    "torch": lambda path: torch.load(path, weights_only=True),
    "tw": tw.load,
    "tw-numpy": lambda path: tw.load(path, framework="numpy"),
    "tw-torch": lambda path: tw.load(path, framework="torch"),
}


def started(name, dtype=torch.float32, steps=4, **settings):
    model = network(dtype)
    optimizer = make(name, optim.weight_decay_groups(model, 0.1), **settings)
    train(model, optimizer, range(steps))
    return model, optimizer


def assert_same_run(first, second):
    assert_identical(
        *(snapshot(model.parameters(), optimizer) for model, optimizer in (first, second))
    )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_resumes_bit_for_bit(name, dtype, tmp_path):
    whole = started(name, dtype, 9)
    for steps, loader, save in zip(
        (0, 1, 4, 5), LOADERS.values(), (torch.save, tw.save) * 2, strict=True
    ):
        model, optimizer = started(name, dtype, steps)
        save(*(optimizer.state_dict(), tmp_path / "o.pt")[:: 1 if save is torch.save else -1])
        resumed = make(name, optim.weight_decay_groups(model, 0.7), lr=0.123)
        resumed.load_state_dict(loader(tmp_path / "o.pt"))
        train(model, resumed, range(steps, 9))
        assert_same_run((model, resumed), whole)
        assert resumed.state_dict()["param_groups"] == whole[1].state_dict()["param_groups"]


@pytest.mark.parametrize("name", SCHEDULE_FREE_NAMES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_schedule_free_resumes_from_eval_mode(name, dtype, save):
    model, optimizer = started(name, dtype)
    optimizer.eval()
    weights, state = torch.load(save([model.state_dict(), optimizer.state_dict()]))
    model, optimizer = started(name, dtype, 0)
    optimizer.load_state_dict(state)
    model.load_state_dict(weights)
    optimizer.train()
    train(model, optimizer, range(4, 9))
    assert_same_run((model, optimizer), started(name, dtype, 9))


@pytest.mark.parametrize("name", NAMES)
def test_the_first_releases_state_still_resumes(name):
    """Never make that file again. It holds four steps of ``feed``, and the weights after eight."""
    stored = torch.load(Path(__file__).with_name("first_release.pt"))[name]
    params = [weight.requires_grad_() for weight in stored["weights"]]
    optimizer = getattr(optim, name)(params)
    optimizer.load_state_dict(stored["optimizer"])
    getattr(optimizer, "train", lambda: None)()
    feed(params, optimizer, range(4, 8))
    torch.testing.assert_close(params[:1], stored["later"][:1], rtol=0, atol=1e-5)
    torch.testing.assert_close(params[1:], stored["later"][1:])


def test_settings_of_any_type_are_stored_as_plain_ones(save):
    optimizer = optim.Lion(parameters((2,)), np.float32(0.5), np.array([0.5, 0.75]), np.int64(1))
    (group,) = torch.load(save(optimizer.state_dict()), weights_only=True)["param_groups"]
    assert (group["lr"], group["betas"], group["weight_decay"]) == (0.5, (0.5, 0.75), 1.0)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", [np.float32, np.float64, np.array, torch.tensor])
def test_a_schedule_may_set_numbers_of_any_type(name, kind, save):
    def run(kind, reload):
        model, optimizer = started(name, steps=0)
        for step in range(4):
            for group in optimizer.param_groups:
                group.update(lr=kind(2.0 ** -(5 + step)), weight_decay=kind(step / 8))
                if "betas" in group:
                    group["betas"] = (kind(0.75 + step / 32), *group["betas"][1:])
            train(model, optimizer, [step])
            if reload:
                saved = torch.load(save(optimizer.state_dict()), weights_only=True)
                optimizer.load_state_dict(saved)
        return model, optimizer

    assert_same_run(run(kind, reload=True), run(float, reload=False))


def test_loads_the_rate_below_zero_that_one_cycle_ends_on():
    model, optimizer = started("Lion", steps=0)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, 10, anneal_strategy="linear")
    for step in range(10):
        train(model, optimizer, [step])
        schedule.step()
    resumed = started("Lion", steps=0)[1]
    resumed.load_state_dict(optimizer.state_dict())
    assert resumed.param_groups[0]["lr"] == schedule.get_last_lr()[0] < 0


def test_a_users_own_keys_are_kept_unchecked():
    saved = optim.Lion([{"params": parameters((2,)), "warmup_steps": 0.1}]).state_dict()
    optimizer = optim.Lion(parameters((2,)))
    optimizer.load_state_dict(saved)
    assert optimizer.param_groups[0]["warmup_steps"] == 0.1


@pytest.mark.parametrize("loader", LOADERS)
def test_a_tensor_rate_stays_one(loader, save):
    saved = optim.Lion(parameters((2,)), lr=torch.tensor(0.25)).state_dict()
    optimizer = optim.Lion(parameters((2,)))
    optimizer.load_state_dict(LOADERS[loader](save(saved)))
    assert_identical(optimizer.param_groups[0]["lr"], torch.tensor(0.25))


def test_loading_copies_the_state_and_runs_hooks():
    (model, source), (_, optimizer) = started("Adan"), started("Adan", steps=0, foreach=False)
    seen = []
    optimizer.register_load_state_dict_pre_hook(lambda _, saved: saved["optimizer"])
    optimizer.register_load_state_dict_post_hook(lambda loaded: seen.append(len(loaded.state)))
    optimizer.load_state_dict({"optimizer": source.state_dict()})
    expected = copy.deepcopy(source.state_dict()["state"])
    train(model, source, [4])
    assert_identical(optimizer.state_dict()["state"], expected)
    assert seen == [8]
    assert optimizer.param_groups[0]["foreach"] is False


@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.float32, torch.bfloat16),
        (torch.bfloat16, torch.float32),
        (torch.float64, torch.bfloat16),
    ],
)
@pytest.mark.parametrize("reloaded", [False, True])
def test_a_run_goes_on_in_another_dtype(dtypes, reloaded):
    model, optimizer = started("MARS", dtypes[0])
    model.to(dtypes[1])
    if reloaded:
        optimizer.load_state_dict(optimizer.state_dict())
    train(model, optimizer, range(4, 9))
    expected = started("MARS", steps=9)[0].to(dtypes[1]).state_dict()
    torch.testing.assert_close(model.state_dict(), expected, rtol=0.02, atol=0.01)


def spoiled(change):
    saved = started("LAMB")[1].state_dict()
    change(saved)
    return saved


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (lambda: "optimizer.pt", "state_dict must be a dict"),
        (lambda: network().state_dict(), "lacks 'state' or 'param_groups'"),
        (lambda: {"state": {}, "param_groups": [1]}, "is no optimizer's"),
        (lambda: started("Lion")[1].state_dict(), r"has \['exp_avg', 'step'\] .* but LAMB keeps"),
        (lambda: spoiled(lambda s: s["param_groups"].pop()), r"groups of \[3\] .* of \[3, 5\]"),
        (lambda: spoiled(lambda s: s["param_groups"][1].update(eps=-1)), "eps must be at least 0"),
        (
            lambda: spoiled(lambda s: s["state"][7].update(exp_avg=torch.ones(2))),
            r"'exp_avg' for parameter 4 of shape \(1,\) is \(2,\)",
        ),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(saved, message):
    run = started("LAMB", steps=2)
    with pytest.raises(tw.Error, match=message):
        run[1].load_state_dict(saved())
    assert_same_run(run, started("LAMB", steps=2))
