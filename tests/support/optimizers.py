"""What the tests of tw.optim share."""

import copy

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import tw.optim

# Settings under which every term of each rule matters within a few steps.
SETTINGS = {
    "ADOPT": {"lr": 1e-2},
    "AdEMAMix": {"lr": 3e-3, "warmup_steps": 6},
    "Adan": {"lr": 1e-2},
    "LAMB": {"lr": 2e-2},
    "Lion": {"lr": 3e-3},
    "MARS": {"lr": 1e-2},
    "Muon": {"lr": 1e-2},
    "Prodigy": {"d0": 1e-3},
    "SOAP": {"lr": 1e-2, "precondition_frequency": 3},
    "ScheduleFreeAdamW": {"lr": 2e-2, "warmup_steps": 3},
    "ScheduleFreeSGD": {"lr": 0.2, "warmup_steps": 3},
}
NAMES = list(SETTINGS)
MATRIX_NAMES = ["Muon", "SOAP"]
STACK_NAMES = ["LAMB", "MARS", "Muon", "SOAP"]
FSDP_RUNS_ON_CPU = hasattr(torch.cpu.Stream, "record_event")
# Two ranks split them unevenly, and the second leaves one rank with nothing.
STACK_SHAPES = [(3, 5, 5), (1, 4, 4), (2, 3, 3, 3)]
SCHEDULE_FREE_NAMES = ["ScheduleFreeAdamW", "ScheduleFreeSGD"]


class KeepFloat64(TorchFunctionMode):
    """Some references drop to float32 or bfloat16 inside a step."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.to, torch.Tensor.bfloat16) and args[0].dtype == torch.float64:
            return args[0].clone()
        return function(*args, **kwargs or {})


def make(name, params, **settings):
    return getattr(tw.optim, name)(params, **{"weight_decay": 0.05} | SETTINGS[name] | settings)


def network(dtype=torch.float32):
    """Its tensors split unevenly between two ranks, and the last layer leaves one with nothing."""
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 3, 3), nn.Tanh(), nn.Flatten(), nn.Linear(12, 7), nn.LayerNorm(7)
    return nn.Sequential(*layers, nn.Linear(7, 1)).to(dtype)


def loss_of(model, step):
    x = torch.randn(16, 2, 4, 4, generator=torch.Generator().manual_seed(step))
    x = x.to(next(model.parameters()).dtype)
    return (model(x)[:, 0] - x[:, 0, 1, 1] + x[:, 1, 2, 2]).square().mean()


def train(model, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        loss_of(model, step).backward()
        optimizer.step()


def parameters(*shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [nn.Parameter(torch.randn(shape, generator=generator).to(dtype)) for shape in shapes]


def gradient(shape, step):
    """Noise around a steady direction, in multiples of 1/64, which every dtype holds exactly."""
    count = torch.Size(shape).numel()
    noise = torch.randint(-32, 33, (count,), generator=torch.Generator().manual_seed(step))
    return ((noise + torch.arange(count) % 5 * 16 - 40) / 64).view(shape)


def feed(params, optimizer, steps):
    """Step on gradients that depend only on the step and the shape."""
    for step in steps:
        for param in params:
            param.grad = gradient(param.shape, step).to(param.dtype)
        optimizer.step()


def snapshot(params, optimizer):
    state = copy.deepcopy(optimizer.state_dict()["state"])
    return [param.detach().clone() for param in params], state


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
