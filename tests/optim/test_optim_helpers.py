"""The schedule, and the groups for weight decay."""

import pytest
import torch
from torch import nn

import tw
from support.optimizers import parameters
from support.programs import python
from tw.optim import Lion, WarmupStableDecay, weight_decay_groups


def rates(optimizer, schedule, count):
    found = []
    for _ in range(count):
        found.append([float(group["lr"]) for group in optimizer.param_groups])
        optimizer.step()
        schedule.step()
    return torch.tensor(found).T.tolist()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.5, 1, 1, 1, 0.75, 0.5, 0.25, 0, 0]),
        ({"end_factor": 0.2}, [0.5, 1, 1, 1, 0.8, 0.6, 0.4, 0.2, 0.2]),
        ({"shape": "cosine"}, [0.5, 1, 1, 1, 0.853553, 0.5, 0.146447, 0, 0]),
        ({"shape": "sqrt"}, [0.5, 1, 1, 1, 0.5, 0.292893, 0.133975, 0, 0]),
        ({"warmup_steps": 0, "decay_steps": 0}, [1] * 9),
        ({"warmup_steps": 5, "decay_steps": 2}, [0.2, 0.4, 0.6, 0.8, 1, 1, 0.5, 0, 0]),
    ],
    ids=str,
)
def test_schedule(settings, expected):
    first, second = parameters((1,), (1,))
    optimizer = Lion([{"params": first}, {"params": second, "lr": torch.tensor(2.0)}], lr=1)
    schedule = WarmupStableDecay(optimizer, 7, **{"warmup_steps": 2, "decay_steps": 4} | settings)
    plain, doubled = rates(optimizer, schedule, 9)
    assert plain == pytest.approx(expected, abs=1e-6)
    assert doubled == pytest.approx([2 * rate for rate in plain])


def test_schedule_resumes_and_takes_in_new_groups(save):
    def start():
        optimizer = torch.optim.SGD(parameters((1,)), lr=1)
        return optimizer, WarmupStableDecay(optimizer, 6, warmup_steps=2, decay_steps=4)

    run, resumed = start(), start()
    rates(*run, 3)
    for part, state in zip(resumed, torch.load(save([p.state_dict() for p in run])), strict=True):
        part.load_state_dict(state)
    resumed[0].add_param_group({"params": parameters((1,)), "lr": 4})
    assert rates(*resumed, 3) == [[0.75, 0.5, 0.25], [4, 2, 1]]


def test_an_added_group_may_share_the_tensor_that_holds_the_rate():
    optimizer = Lion(parameters((1,)), lr=torch.tensor(1.0))
    schedule = WarmupStableDecay(optimizer, 4, warmup_steps=4, decay_steps=0)
    optimizer.add_param_group({"params": parameters((1,))})
    assert rates(optimizer, schedule, 4) == [[0.25, 0.5, 0.75, 1]] * 2


def test_a_run_goes_on_with_a_longer_schedule():
    first, second = (Lion(parameters((1,)), lr=1) for _ in range(2))
    rates(first, WarmupStableDecay(first, 4, warmup_steps=2, decay_steps=2), 3)
    second.load_state_dict(first.state_dict())
    longer = WarmupStableDecay(second, 8, warmup_steps=2, decay_steps=4, last_epoch=2)
    assert rates(second, longer, 5) == [[1, 1, 0.75, 0.5, 0.25]]


@pytest.mark.parametrize(
    "bad",
    [
        {"total_steps": 0},
        {"warmup_steps": 0.1},
        {"decay_steps": -1},
        {"decay_steps": 9},
        {"shape": "exp"},
        {"end_factor": 2},
        {"optimizer": None},
        {"last_epoch": 3},
    ],
    ids=str,
)
def test_bad_schedules(bad):
    good = {
        "optimizer": Lion(parameters((1,))),
        "total_steps": 10,
        "warmup_steps": 2,
        "decay_steps": 2,
    }
    with pytest.raises(tw.Error, match=next(iter(bad))):
        WarmupStableDecay(**good | bad)


class ConvWithNorm(nn.Conv2d):
    pass


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions = nn.Parameter(torch.zeros(1, 3, 4))
        self.gain = nn.Parameter(torch.zeros(4))
        self.embed, self.head = nn.Embedding(5, 4), nn.Linear(4, 5)
        self.head.weight = self.embed.weight
        self.conv = ConvWithNorm(4, 4, 1)
        self.norms = nn.Sequential(nn.LayerNorm((3, 4)), nn.RMSNorm((3, 4)), nn.BatchNorm2d(4))
        self.attention = nn.MultiheadAttention(4, 1, add_bias_kv=True)


@pytest.mark.parametrize(
    ("exclude", "also"),
    [((), {"positions", "embed.weight"}), ("pos*", {"embed.weight"}), (["head.*"], {"positions"})],
)
def test_weight_decay_groups(exclude, also):
    model = Model()
    names = {param: name for name, param in model.named_parameters()}
    decayed, spared = Lion(
        weight_decay_groups(model, 0.1, exclude=exclude), weight_decay=9
    ).param_groups
    assert (decayed["weight_decay"], spared["weight_decay"]) == (0.1, 0)
    matrices = {"conv.weight", "attention.in_proj_weight", "attention.out_proj.weight"}
    assert set(map(names.get, decayed["params"])) == matrices | also
    assert len(decayed["params"] + spared["params"]) == len(names)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: weight_decay_groups(Model().parameters(), 0.1), "model must be"),
        (lambda: weight_decay_groups(Model(), -1), "weight_decay must be"),
        (lambda: weight_decay_groups(Model(), 1, exclude="embd*"), "exclude has 'embd"),
        (lambda: weight_decay_groups(Model(), 1, exclude=3), "exclude must"),
        (lambda: weight_decay_groups(nn.LazyLinear(2), 1), "'weight' has no shape yet"),
    ],
)
def test_bad_groups(call, message):
    with pytest.raises(tw.Error, match=message):
        call()


@pytest.mark.builds
@pytest.mark.parametrize("package", ["tw.optim", "tw.utils"])
def test_without_torch_the_error_gives_the_command(package):
    code = f"""if True:
        import sys, tw
        assert "{package}" not in sys.modules
        sys.modules["torch"] = None
        try:
            import {package}
        except ImportError as error:
            print(isinstance(error, tw.Error), error)
    """
    assert python(code) == f"True {package} needs PyTorch: pip install torch\n"
