"""A short training run, to check that a checkpoint resumes it."""

import copy

import torch
from torch import nn


def start(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 4))
    model[3].weight = model[0].weight
    optimizer = torch.optim.AdamW(model.parameters())
    return model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5])


def train(model, optimizer, schedule):
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()
        schedule.step()
    return model.state_dict()


def assert_resumes(round_trip):
    run = start(0)
    train(*run)
    saved = copy.deepcopy([part.state_dict() for part in run])
    *states, generator = round_trip([*saved, torch.get_rng_state()])
    expected = train(*run)

    assert states[0]._metadata == saved[0]._metadata
    assert states[0]["0.weight"].data_ptr() == states[0]["3.weight"].data_ptr()
    resumed = start(1)
    for part, state in zip(resumed, states, strict=True):
        part.load_state_dict(state)
    torch.set_rng_state(generator)
    torch.testing.assert_close(train(*resumed), expected, rtol=0, atol=0)
