"""What every optimizer does as a torch.optim.Optimizer."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

import tw
from support.optimizers import (
    MATRIX_NAMES,
    NAMES,
    assert_identical,
    feed,
    gradient,
    loss_of,
    make,
    network,
    parameters,
    train,
)
from tw import optim
from tw.optim import _lamb, _pieces

pytestmark = pytest.mark.pure
SHAPES = [(6, 6), (5,), (4, 3, 2, 2), ()]
# Its parameters share an estimate, which it reads back at every step.
but_prodigy = pytest.mark.parametrize("name", [name for name in NAMES if name != "Prodigy"])


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


def after(name, params, steps=8, **settings):
    feed(params, make(name, params, **settings), range(steps))
    return [param.detach() for param in params]


def test_all_are_tested():
    assert set(NAMES) == set(optim.__all__) - {"WarmupStableDecay", "weight_decay_groups"}


def test_learns_with_a_closure(name):
    model = network()
    optimizer = make(name, model.parameters())

    def closure():
        optimizer.zero_grad()
        (loss := loss_of(model, 0)).backward()
        return loss

    with torch.no_grad():
        losses = [optimizer.step(closure).item() for _ in range(60)]
    assert losses[0] == loss_of(network(), 0).item()
    assert losses[-1] < 0.5 * losses[0]


@pytest.mark.parametrize("maximize", [False, True])
def test_leaves_gradients_alone(name, maximize):
    params = parameters(*SHAPES)
    feed(params, make(name, params, maximize=maximize), range(3))
    assert_identical([p.grad for p in params], [gradient(shape, 2) for shape in SHAPES])


def test_takes_a_module_for_its_parameters(name):
    model, grouped, plain = network(), network(), network()
    train(model, make(name, model), range(3))
    train(grouped, make(name, [{"params": grouped[:3]}, {"params": grouped[3:]}]), range(3))
    train(plain, make(name, plain.parameters()), range(3))
    assert_identical(model.state_dict(), plain.state_dict())
    torch.testing.assert_close(grouped.state_dict(), plain.state_dict())


def test_weights_may_be_loaded_after_a_step_of_size_zero(name):
    """torch.distributed.checkpoint takes such a step, to create the state."""

    def run(start):
        optimizer = make(name, start, lr=0)
        feed(start, optimizer, [0])
        for param, loaded in zip(start, parameters(*SHAPES), strict=True):
            param.data.copy_(loaded)
        optimizer.param_groups[0]["lr"] = 0.1
        feed(start, optimizer, range(1, 6))
        return start

    assert_identical(run([torch.ones(shape) for shape in SHAPES]), run(parameters(*SHAPES)))


def test_maximize_mirrors_the_path(name):
    mirrored = [nn.Parameter(-param.detach()) for param in parameters(*SHAPES)]
    up = after(name, mirrored, maximize=True)
    torch.testing.assert_close([-param for param in up], after(name, parameters(*SHAPES)))


@but_prodigy
def test_groups_have_their_own_settings(name):
    other = {"lr": 1e-3, "weight_decay": 0.5, "maximize": True}
    params = parameters(*SHAPES)
    feed(params, make(name, [{"params": params[:2]}, {"params": params[2:], **other}]), range(8))
    apart = parameters(*SHAPES)
    assert_identical(params, after(name, apart[:2]) + after(name, apart[2:], **other))


@pytest.mark.parametrize("added", [False, True])
@but_prodigy
def test_a_latecomer_starts_from_its_own_first_step(name, added):
    early, late = params = parameters((5, 5), (5, 5))
    optimizer = make(name, [early] if added else params)
    feed([early], optimizer, range(3))
    assert late not in optimizer.state
    if added:
        optimizer.add_param_group({"params": late})
    feed(params, optimizer, range(8))
    assert_identical([late], after(name, parameters((5, 5), (5, 5))[1:]))


def test_a_parameter_without_a_gradient_stays(name):
    params = parameters(*SHAPES)
    optimizer = make(name, params)
    optimizer.step()
    feed(params, optimizer, range(3))
    before = params[0].detach().clone()
    params[0].grad = None
    feed(params[1:], optimizer, range(3))
    assert_identical(params[0], before)


def test_empty_tensors_and_zero_gradients(name):
    params = parameters((0, 3), (3, 0), (0,), (1, 1), (3, 3))
    before = copy.deepcopy(params)
    optimizer = make(name, [{"params": params}, {"params": []}], weight_decay=0)
    for param in params:
        param.grad = torch.zeros_like(param)
    for _ in range(5):
        optimizer.step()
    assert_identical(params, before)
    feed(params, optimizer, range(5))
    assert all(param.isfinite().all() for param in params)


def test_learns_under_one_cycle_which_changes_the_momentum(name):
    model = network()
    optimizer = make(name, model.parameters())
    schedule = lr_scheduler.OneCycleLR(optimizer, 2 * optimizer.defaults["lr"], 60)
    for _ in range(60):
        train(model, optimizer, [0])
        schedule.step()
    assert loss_of(model, 0) < 0.5 * loss_of(network(), 0)


@pytest.mark.parametrize("fused", [False, pytest.param(True, marks=pytest.mark.builds)])
def test_grad_scaler_unscales_and_skips_overflows(name, fused):
    model, plain = network(), network()
    optimizer, scaler = make(name, model.parameters(), fused=fused), torch.amp.GradScaler("cpu")
    for step in range(6):
        optimizer.zero_grad()
        scaler.scale(loss_of(model, step) * (torch.inf if step == 2 else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
    train(plain, make(name, plain.parameters()), [0, 1, 3, 4, 5])
    assert_identical(model.state_dict(), plain.state_dict())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_16_bit_parameters_lose_no_update(name, dtype):
    """Each step is far below the spacing of the dtype, and yet they end as float32 ones do."""
    narrow, start = parameters(*SHAPES, dtype=dtype), parameters(*SHAPES, dtype=dtype)
    wide = [nn.Parameter(param.detach().float()) for param in narrow]
    small = {"d0": 1e-4, "d_coef": 0.01} if name == "Prodigy" else {"lr": 2e-4}
    after(name, narrow, 60, **small)
    assert_identical(narrow, [param.to(dtype) for param in after(name, wide, 60, **small)])
    assert not torch.equal(narrow[0], start[0])


def test_16_bit_parameters_can_be_set_between_steps(name):
    params = parameters((6, 6), dtype=torch.bfloat16)
    optimizer = make(name, params)
    feed(params, optimizer, range(3))
    params[0].data.fill_(100)
    feed(params, optimizer, [3])
    assert params[0].min() > 90


def test_mixed_dtypes_in_a_group(name):
    dtypes = [torch.float32, torch.bfloat16, torch.float64]
    mixed = after(
        name, [parameters((6, 6), dtype=torch.bfloat16)[0].to(d).detach() for d in dtypes]
    )
    assert [param.dtype for param in mixed] == dtypes
    assert_identical(mixed[1], mixed[0].bfloat16())
    torch.testing.assert_close(mixed[2].float(), mixed[0], rtol=0, atol=1e-4)


@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="torch has no grad_dtype")
def test_a_gradient_of_another_dtype(name):
    params = parameters(*SHAPES)
    optimizer = make(name, params)
    for step in range(8):
        for param in params:
            param.grad_dtype = torch.bfloat16
            param.grad = gradient(param.shape, step).bfloat16()
        optimizer.step()
    assert_identical(params, after(name, parameters(*SHAPES)))


def test_a_complex_number_is_two_real_ones(name):
    if name in MATRIX_NAMES:
        with pytest.raises(tw.Error, match=r"parameter 0 of shape \(2, 2\), which is complex"):
            make(name, parameters((2, 2), dtype=torch.complex64))
        return
    (real,) = parameters((12, 2))
    param = torch.view_as_complex(real.detach().clone())
    optimizer = make(name, [param])
    for step in range(8):
        param.grad = torch.view_as_complex(gradient(real.shape, step)).conj_physical().conj()
        optimizer.step()
    assert_identical([torch.view_as_real(param)], after(name, [real]))


@pytest.mark.parametrize("foreach", [None, False])
def test_neither_layout_nor_pieces_change_the_result(name, foreach, monkeypatch):
    shapes = [(4, 3, 2, 2), (6, 6), (7, 7), (5, 5), (3,), (3,)]
    expected = after(name, parameters(*shapes, dtype=torch.float64))
    monkeypatch.setattr(_pieces, "_PER_THREAD", 7)
    monkeypatch.setattr(_lamb, "_AT_ONCE_ON_CPU", 40)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    params = [param.detach() for param in parameters(*shapes, dtype=torch.float64)]
    params[0] = params[0].contiguous(memory_format=torch.channels_last)
    params[1] = params[1].T.contiguous().T
    params[2] = torch.zeros(7, 14, dtype=torch.float64)[:, ::2].copy_(params[2])
    optimizer = make(name, params, foreach=foreach)
    for step in range(8):
        for param in params:  # the layout of the gradient is the parameter's on every other step
            grad = gradient(param.shape, step).double()
            param.grad = torch.empty_like(param).copy_(grad) if step % 2 else grad
        optimizer.step()
    torch.testing.assert_close(params, expected, rtol=0, atol=1e-9)


def test_autocast_does_not_reach_the_step(name):
    with torch.autocast("cpu"):
        inside = after(name, parameters(*SHAPES))
    assert_identical(inside, after(name, parameters(*SHAPES)))


@but_prodigy
def test_never_waits_for_a_value_or_leaves_the_device(name):
    params = [torch.empty(shape, device="meta") for shape in SHAPES]
    optimizer = make(name, params)
    for param in params:
        param.grad = torch.empty_like(param)
    for _ in range(4):
        optimizer.step()
    values = [value for state in optimizer.state.values() for value in state.values()]
    assert {value.device.type for value in values if torch.is_tensor(value)} == {"meta"}


def test_autograd_notices_a_step(name):
    params = parameters((600, 600) if name != "SOAP" else (6, 6))
    loss = params[0].square().sum()
    feed(params, make(name, params), range(2))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_pickles_by_its_public_name(name):
    params = parameters(*SHAPES)
    feed(params, optimizer := make(name, params), range(3))
    copies, twin = pickle.loads(pickled := pickle.dumps((params, optimizer)))
    assert b"tw.optim._" not in pickled
    feed(params, optimizer, range(3, 6))
    feed(copies, twin, range(3, 6))
    assert_identical(copies, params)


def test_a_sparse_gradient_is_refused_before_anything_moves(name):
    model = nn.Sequential(nn.Linear(2, 2), nn.Embedding(4, 2, sparse=True))
    optimizer, before = make(name, model.named_parameters()), copy.deepcopy(model.state_dict())
    model[0](model[1](torch.tensor([1]))).sum().backward()
    with pytest.raises(RuntimeError, match=rf"{name} can't .*'1.weight'.* sparse") as caught:
        optimizer.step()
    assert isinstance(caught.value, tw.Error)
    assert not optimizer.state
    assert_identical(model.state_dict(), before)


def test_every_setting_is_checked_in_defaults_and_in_groups(name):
    first, second = parameters((2, 2), (2, 2))
    optimizer = make(name, [first])
    for setting in optimizer.defaults:
        for bad in (-1, float("nan"), float("inf"), "0.1", (0.5,), torch.ones(4)):
            with pytest.raises(tw.Error, match=f"^{setting}"):
                make(name, [first], **{setting: bad})
            with pytest.raises((ValueError, TypeError), match=f"^{setting}"):
                optimizer.add_param_group({"params": [second], setting: bad})
    assert len(optimizer.param_groups) == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: optim.Lion(p, betas=(0.9, 1)), r"betas\[1\] must be at least 0 and below 1"),
        (lambda p: optim.Adan(p, betas=(0.9, 0.9)), "betas must be 3 numbers"),
        (lambda p: optim.Lion(p, betas=torch.tensor(0.9)), "betas must be 2 numbers"),
        (lambda p: optim.ScheduleFreeAdamW(p, betas=(0, 0.9)), r"betas\[0\] must be above 0"),
        (
            lambda p: optim.SOAP(p, precondition_frequency=0),
            "precondition_frequency must be at least 1",
        ),
        (
            lambda p: optim.Muon(p, use_muon=True),
            r"use_muon is True, but parameter 1 of shape \(2,\)",
        ),
        (
            lambda p: optim.Prodigy([{"params": p[0]}, {"params": p[1], "d0": 1}]),
            "d0 must be the same",
        ),
        (lambda p: optim.Lion([]), "params is empty"),
        (lambda p: optim.Lion(p[0]), "params must be tensors or groups"),
        (lambda p: optim.Lion(set(p)), "params must be .* in a fixed order"),
        (lambda p: optim.Lion([p[0] * 2]), "params: .*non-leaf"),
        (lambda p: optim.Lion([{"lr": 1.0}]), "with the key 'params'"),
        (lambda p: optim.Lion(p + p), "params holds a parameter twice"),
    ],
)
@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
def test_bad_arguments(build, message):
    with pytest.raises(tw.Error, match=message):
        build(parameters((2, 2), (2,)))
