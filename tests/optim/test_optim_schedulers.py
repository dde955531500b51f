"""Under each of torch's schedulers, an update uses the rate and the momentum that it sets."""

import functools
import math

import prodigyopt
import pytest
import pytorch_optimizer as peer
import torch
from torch.optim import lr_scheduler as schedulers
from torch.optim.swa_utils import SWALR

import tw
from support.optimizers import NAMES, KeepFloat64, assert_identical, feed, make, parameters
from tw import optim

pytestmark = pytest.mark.pure
LR, STEPS, SHAPES = 1 / 32, 8, [(4, 4), (3,)]


def one_cycle(optimizer):
    return schedulers.OneCycleLR(optimizer, LR, STEPS + 1, base_momentum=0.5)


def cyclic(optimizer):
    return schedulers.CyclicLR(optimizer, LR / 4, LR, 3, base_momentum=0.5)


SCHEDULERS = {
    "ChainedScheduler": lambda o: schedulers.ChainedScheduler([cyclic(o), schedulers.StepLR(o, 3)]),
    "ConstantLR": schedulers.ConstantLR,
    "CosineAnnealingLR": lambda o: schedulers.CosineAnnealingLR(o, 5),
    "CosineAnnealingWarmRestarts": lambda o: schedulers.CosineAnnealingWarmRestarts(o, 3),
    "CyclicLR": cyclic,
    "ExponentialLR": lambda o: schedulers.ExponentialLR(o, 0.7),
    "LambdaLR": lambda o: schedulers.LambdaLR(o, lambda step: step / 4),
    "LinearLR": schedulers.LinearLR,
    "MultiStepLR": lambda o: schedulers.MultiStepLR(o, [2, 5]),
    "MultiplicativeLR": lambda o: schedulers.MultiplicativeLR(o, lambda step: 0.8),
    "OneCycleLR": one_cycle,
    "PolynomialLR": lambda o: schedulers.PolynomialLR(o, 6, 2),
    "ReduceLROnPlateau": lambda o: schedulers.ReduceLROnPlateau(o, factor=0.5, patience=1),
    "SWALR": lambda o: SWALR(o, LR / 8, 4),
    "SequentialLR": lambda o: schedulers.SequentialLR(o, [schedulers.LinearLR(o), cyclic(o)], [3]),
    "StepLR": lambda o: schedulers.StepLR(o, 3),
}


def advance(schedule):
    schedule.step(*[1.0] * isinstance(schedule, schedulers.ReduceLROnPlateau))


def rate(is_tensor):
    return torch.tensor(LR, dtype=torch.float64) if is_tensor else LR


@functools.cache
def settings_of(scheduler, is_tensor):
    """The rate and the momentum that torch's SGD gets at each step. None is its own momentum."""
    optimizer = torch.optim.SGD(parameters((1,)), rate(is_tensor), momentum=0.123)
    schedule, found = SCHEDULERS[scheduler](optimizer), []
    for _ in range(STEPS):
        (group,) = optimizer.param_groups
        found.append(
            (float(group["lr"]), None if group["momentum"] == 0.123 else group["momentum"])
        )
        optimizer.step()
        advance(schedule)
    return found


class PaperScheduleFree(torch.optim.Optimizer):
    """The authors' package keeps no x, and so is wrong while the momentum changes."""

    def __init__(self, params, adam):
        super().__init__(params, {"momentum": 0.9, "adam": adam})
        self.steps = self.most = self.total = 0

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        self.steps, self.most = self.steps + 1, max(self.most, group["lr"])
        self.total += self.most**2
        for y in group["params"]:
            x, z, v = self.state[y].get("xzv", (y.clone(), y.clone(), 0))
            v = 0.999 * v + 0.001 * y.grad**2
            scale = (v / (1 - 0.999**self.steps)).sqrt() if group["adam"] else 1
            z = z - group["lr"] * y.grad / scale
            x = x.lerp(z, self.most**2 / self.total if self.total else 1.0)
            y.copy_(z.lerp(x, group["momentum"]))
            self.state[y]["xzv"] = x, z, v


def peer_lamb(params):
    lamb = peer.Lamb(params, eps=1e-30, adam_debias=True)
    lamb.clamp = math.inf
    return lamb


def peer_mars(params):
    mars = peer.MARS(params, eps=1e-30, optimize_1d=True, foreach=False, weight_decay=0)
    mars.apply_ams_bound = lambda _, square, __, eps: square.sqrt()
    return mars


def peer_muon(params):
    groups = [{"params": params[:1], "use_muon": True}, {"params": params[1:], "use_muon": False}]
    return peer.Muon(groups, use_adjusted_lr=True, adamw_eps=1e-30, weight_decay=0)


# Each has no weight decay, and an eps too small to matter.
REFERENCES = {
    "ADOPT": lambda p: peer.ADOPT(p, eps=1e-30, clip_lambda=lambda step: (step - 1) ** 0.25),
    "AdEMAMix": lambda p: peer.AdEMAMix(p, eps=1e-30),
    "Adan": lambda p: peer.Adan(p, eps=1e-30),
    "LAMB": peer_lamb,
    "Lion": peer.Lion,
    "MARS": peer_mars,
    "Muon": peer_muon,
    "Prodigy": lambda p: prodigyopt.Prodigy(p, eps=1e-30, d0=0.1),
    "SOAP": lambda p: peer.SOAP(p, weight_decay=0),
    "ScheduleFreeAdamW": lambda p: PaperScheduleFree(p, adam=True),
    "ScheduleFreeSGD": lambda p: PaperScheduleFree(p, adam=False),
}


def ours(name, params, lr):
    settings = {} if name in ("Lion", "SOAP", "ScheduleFreeSGD") else {"eps": 1e-30}
    settings |= {"d0": 0.1} if name == "Prodigy" else {}
    return getattr(optim, name)(params, lr=lr, weight_decay=0, **settings)


def step_on_noise(params, optimizer, step):
    generator = torch.Generator().manual_seed(step)
    for param in params:
        param.grad = 1 + torch.randn(param.shape, generator=generator, dtype=param.dtype)
    with KeepFloat64():
        optimizer.step()


def test_every_scheduler_is_tested():
    assert set(SCHEDULERS) == {*schedulers.__all__, "SWALR"} - {"LRScheduler"}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("is_tensor", [False, True], ids=["float", "tensor"])
def test_the_update_uses_what_the_scheduler_sets(name, scheduler, is_tensor):
    params, expected = (parameters(*SHAPES, dtype=torch.float64) for _ in range(2))
    optimizer, reference = ours(name, params, rate(is_tensor)), REFERENCES[name](expected)
    schedule = SCHEDULERS[scheduler](optimizer)
    for step, (lr, momentum) in enumerate(settings_of(scheduler, is_tensor)):
        for group in reference.param_groups:
            group["lr"] = lr or 1e-100  # at 0, prodigyopt would drop the gradient
            if momentum is not None:
                group["momentum"] = momentum
                if "betas" in group:
                    group["betas"] = (momentum, *group["betas"][1:])
        step_on_noise(expected, reference, step)
        step_on_noise(params, optimizer, step)
        advance(schedule)
    assert (params[0] - parameters(*SHAPES)[0]).abs().mean() > 1e-3
    torch.testing.assert_close(params, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", NAMES)
def test_a_cycle_resumes_bit_for_bit(name):
    def run(params, steps, saved=()):
        optimizer = make(name, params)
        parts = optimizer, one_cycle(optimizer)
        for part, state in zip(parts, saved, strict=False):
            part.load_state_dict(state)
        for step in steps:
            feed(params, optimizer, [step])
            parts[1].step()
        return [part.state_dict() for part in parts]

    run(whole := parameters(*SHAPES), range(STEPS))
    run(resumed := parameters(*SHAPES), range(3, STEPS), run(resumed, range(3)))
    assert_identical(resumed, whole)


def test_muon_keeps_its_own_momentum_if_none_is_cycled():
    params = parameters(*SHAPES)
    optimizer = optim.Muon(params, momentum=0.7)
    schedulers.OneCycleLR(optimizer, LR, STEPS, cycle_momentum=False)
    feed(params, optimizer, [0])
    torch.testing.assert_close(optimizer.state[params[0]]["momentum_buffer"], 0.3 * params[0].grad)


@pytest.mark.parametrize("reload", ["never", "before", "after"])
def test_muon_keeps_a_momentum_that_is_set_after_a_cycle(reload):
    params = parameters(*SHAPES)
    optimizer = optim.Muon(params)
    schedule = one_cycle(optimizer)
    for step in range(3):
        feed(params, optimizer, [step])
        schedule.step()
    if reload == "before":
        optimizer.load_state_dict(optimizer.state_dict())
    optimizer.param_groups[0]["momentum"] = 0.25
    if reload == "after":
        optimizer.load_state_dict(optimizer.state_dict())
    for step in range(3, 6):
        before = optimizer.state[params[0]]["momentum_buffer"].clone()
        feed(params, optimizer, [step])
        expected = 0.25 * before + 0.75 * params[0].grad
        torch.testing.assert_close(optimizer.state[params[0]]["momentum_buffer"], expected)


def test_schedule_free_refuses_a_momentum_of_zero():
    params = parameters(*SHAPES)
    optimizer = optim.ScheduleFreeSGD(params)
    schedulers.CyclicLR(optimizer, LR, LR, base_momentum=0, max_momentum=0)
    with pytest.raises(tw.Error, match="base_momentum above 0"):
        feed(params, optimizer, [0])
