"""Each optimizer follows independent implementations for 100 steps in float64."""

import math

import prodigyopt
import pytest
import pytorch_optimizer as peer
import schedulefree
import torch

from support.optimizers import KeepFloat64, gradient, parameters
from tw import optim

pytestmark = pytest.mark.pure
SHAPES = [(6, 4), (3, 7), (5,), (4, 3, 2, 2), ()]
DECAY = {"weight_decay": 0.1}
needs_torchs_muon = pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="torch has no Muon")


def path(make, shapes=SHAPES, before_step=None):
    """The parameters after each step down a noisy bowl, and after eval() if there is one."""
    params = parameters(*shapes, dtype=torch.float64)
    optimizer, points = make(params), []
    getattr(optimizer, "train", lambda: None)()
    for step in range(1, 101):
        for param in params:
            noise = torch.randn(param.shape, generator=torch.Generator().manual_seed(step))
            param.grad = (param.detach().tanh() + gradient(param.shape, 0) + noise) / 4
        if before_step:
            before_step(optimizer.param_groups[0], step)
        with KeepFloat64():
            optimizer.step()
        points.append(torch.cat([param.detach().flatten() for param in params]))
    getattr(optimizer, "eval", lambda: None)()
    return torch.stack([*points, torch.cat([param.detach().flatten() for param in params])])


def assert_follows(ours, theirs, tolerance=1e-12):
    assert (ours[-1] - ours[0]).abs().mean() > 0.01
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)


def test_lion():
    assert_follows(
        path(lambda p: optim.Lion(p, 1e-2, **DECAY)), path(lambda p: peer.Lion(p, 1e-2, **DECAY))
    )


@pytest.mark.parametrize("warmup", [0, 100])
def test_ademamix(warmup):
    assert_follows(
        path(lambda p: optim.AdEMAMix(p, 1e-2, warmup_steps=warmup, **DECAY)),
        path(
            lambda p: peer.AdEMAMix(
                p, 1e-2, t_alpha_beta3=warmup or None, weight_decouple=True, **DECAY
            )
        ),
    )


def test_adan():
    assert_follows(
        path(lambda p: optim.Adan(p, 1e-2, **DECAY)), path(lambda p: peer.Adan(p, 1e-2, **DECAY))
    )


@pytest.mark.parametrize("exponent", [0.25, None])
def test_adopt(exponent):
    def spare_the_first_step(group, step):
        group["weight_decay"] = 0.1 if step > 1 else 0.0

    clip = exponent and (lambda step: (step - 1) ** exponent)
    assert_follows(
        path(lambda p: optim.ADOPT(p, 1e-2, clip_exponent=exponent, **DECAY)),
        path(
            lambda p: peer.ADOPT(p, 1e-2, clip_lambda=clip, weight_decouple=True),
            before_step=spare_the_first_step,
        ),
    )


def test_lamb():
    def debias_the_second_moment(group, step):
        group["weight_decay"] = 0.1 * (1 - 0.9**step) / math.sqrt(1 - 0.999**step)

    def reference(params):
        lamb = peer.Lamb(params, 1e-2, eps=1e-30, weight_decouple=False, adam_debias=True)
        lamb.clamp = math.inf
        return lamb

    assert_follows(
        path(lambda p: optim.LAMB(p, 1e-2, eps=1e-30, **DECAY)),
        path(reference, before_step=debias_the_second_moment),
    )


def test_lamb_is_the_papers_with_a_large_eps_and_from_zero():
    param = torch.zeros(5, dtype=torch.float64, requires_grad=True)
    optimizer = optim.LAMB([param], 0.1, eps=0.1, **DECAY)
    x, m, v = torch.zeros(3, 5, dtype=torch.float64)
    for t in range(1, 101):
        param.grad = g = gradient((5,), t).double()
        optimizer.step()
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        update = m / (1 - 0.9**t) / ((v / (1 - 0.999**t)).sqrt() + 0.1) + 0.1 * x
        x = x - 0.1 * (x.norm() / update.norm() if t > 1 else 1) * update
        torch.testing.assert_close(param.detach(), x, rtol=1e-11, atol=0)


def test_mars():
    def reference(params):
        mars = peer.MARS(params, 1e-2, eps=1e-30, optimize_1d=True, foreach=False, **DECAY)
        mars.apply_ams_bound = lambda _, square, __, eps: square.sqrt()  # it would add 1e-15 first
        return mars

    assert_follows(path(lambda p: optim.MARS(p, 1e-2, eps=1e-30, **DECAY)), path(reference))


@pytest.mark.parametrize(
    "settings",
    [{}, {"use_bias_correction": True, "d_coef": 2.0}, {"safeguard_warmup": True}],
    ids=str,
)
@pytest.mark.parametrize(("eps", "tolerance"), [(1e-30, 1e-10), (1e-8, 1e-4)])
def test_prodigy(settings, eps, tolerance):
    def warm_up(group, step):
        group["lr"] = min(1, step / 10)

    settings = settings | DECAY | {"eps": eps, "d0": 1e-4}
    assert_follows(
        path(lambda p: optim.Prodigy(p, **settings), before_step=warm_up),
        path(lambda p: prodigyopt.Prodigy(p, **settings), before_step=warm_up),
        tolerance,
    )


def test_prodigy_is_the_papers_with_a_large_eps():
    (param,) = parameters((5,), dtype=torch.float64)
    optimizer = optim.Prodigy([param], eps=0.1, d0=1e-3)
    x = start = param.detach().clone()
    m, v, r, s, d, beta = 0, 0, 0, 0, 1e-3, math.sqrt(0.999)
    for t in range(100):
        param.grad = g = x.tanh() + gradient((5,), t)
        optimizer.step()
        m, v = 0.9 * m + 0.1 * d * g, 0.999 * v + 0.001 * d**2 * g**2
        r = beta * r + (1 - beta) * d**2 * g.dot(start - x)
        s = beta * s + (1 - beta) * d**2 * g
        x, d = x - d * m / (v.sqrt() + d * 0.1), max(d, r / s.abs().sum())
    torch.testing.assert_close(param.detach(), x, rtol=1e-10, atol=0)
    assert optimizer.param_groups[0]["d"] == pytest.approx(d.item())


@pytest.mark.parametrize("largest", [10000, 5])
def test_soap(largest):
    # Each covariance has full rank. Otherwise rounding would choose some of its eigenvectors.
    shapes = [(5, 5), (7,), (4, 3, 2, 2), (6, 2, 4)]
    assert_follows(
        path(
            lambda p: optim.SOAP(p, 1e-2, max_precond_dim=largest, stacked=False, **DECAY), shapes
        ),
        path(lambda p: peer.SOAP(p, 1e-2, max_precondition_dim=largest, **DECAY), shapes),
        1e-9,
    )


def test_soap_on_a_matrix_large_enough_to_use_symmetry():
    (param,) = parameters((257, 300), dtype=torch.float64)
    optimizer = optim.SOAP([param], betas=(0.9, 0.75))
    param.grad = grad = param.detach().clone()
    optimizer.step()
    state = optimizer.state[param]
    torch.testing.assert_close(state["covariance_0"], grad @ grad.T / 4)
    torch.testing.assert_close(state["covariance_1"], grad.T @ grad / 4)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (optim.ScheduleFreeAdamW, schedulefree.AdamWScheduleFree),
        (optim.ScheduleFreeSGD, schedulefree.SGDScheduleFree),
    ],
)
def test_schedule_free(ours, theirs):
    def lower_the_rate(group, step):
        group["lr"] = 0.05 if step < 60 else 0.02

    assert_follows(
        path(lambda p: ours(p, warmup_steps=10, **DECAY), before_step=lower_the_rate),
        path(lambda p: theirs(p, warmup_steps=10, **DECAY), before_step=lower_the_rate),
    )


@pytest.mark.parametrize("adjust", ["match_rms_adamw", "original"])
@pytest.mark.parametrize("nesterov", [True, False])
def test_muon_on_a_whole_model(adjust, nesterov):
    def reference(params):
        groups = [
            {"params": [p for p in params if (p.ndim >= 2) == muon], "use_muon": muon}
            for muon in (True, False)
        ]
        adamw = {"adamw_lr": 1e-2, "adamw_wd": 0.1, "adamw_eps": 1e-8}
        return peer.Muon(
            groups, 1e-2, nesterov=nesterov, use_adjusted_lr=adjust != "original", **DECAY, **adamw
        )

    assert_follows(
        path(lambda p: optim.Muon(p, 1e-2, nesterov=nesterov, adjust_lr_fn=adjust)), path(reference)
    )


@needs_torchs_muon
def test_muon_is_torchs_on_matrices_and_adamw_where_told():
    assert_follows(
        path(lambda p: optim.Muon(p, 1e-2, adjust_lr_fn="original"), SHAPES[:2]),
        path(lambda p: torch.optim.Muon(p, 1e-2), SHAPES[:2]),
    )
    assert_follows(
        path(lambda p: optim.Muon([{"params": p, "use_muon": False}], 1e-2)),
        path(lambda p: torch.optim.AdamW(p, 1e-2, (0.9, 0.95), **DECAY)),
    )


@pytest.mark.parametrize("shape", [(128, 320), (520, 256), (257, 260)])
@needs_torchs_muon
def test_muon_on_large_matrices_which_may_use_bfloat16(shape):
    moves = []
    for kind, dtype in ((optim.Muon, torch.float32), (torch.optim.Muon, torch.float64)):
        param = torch.zeros(shape, dtype=dtype, requires_grad=True)
        param.grad = parameters(shape, dtype=dtype)[0].detach()
        with KeepFloat64():
            kind([param], 1.0, adjust_lr_fn="original").step()
        moves.append(param.detach())
    assert (moves[0] - moves[1]).norm() < 0.03 * moves[1].norm()
