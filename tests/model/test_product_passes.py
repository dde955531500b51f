"""The rewrites around products: each fires where it should, and keeps the result."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support.exporting import Function, assert_matches

VIEWS = {"input", "reshape", "permute", "slice", "expand"}


class Layers(nn.Module):
    """Calls `function` with a list of linear layers in front of the inputs."""

    def __init__(self, function, count, inputs, outputs):
        super().__init__()
        torch.manual_seed(0)
        self.function = function
        self.layers = nn.ModuleList(nn.Linear(inputs, outputs) for _ in range(count))

    def forward(self, x, y):
        return self.function(self.layers, x, y)


def work(model):
    """The primitives that a run spends time on."""
    return set(re.findall(r"^%\d+ = (\w+)(?!.*\) constant)", model.graph, re.MULTILINE)) - VIEWS


def products(model):
    """The shapes of the results of the model's products."""
    lines = [line for line in model.graph.splitlines() if " = matmul " in line]
    return [line[line.index("(") : line.index(")") + 1] for line in lines]


def folded(f, x, y):
    scale, mean = f[0].bias, f[1].bias
    heads = f[4](x).unflatten(-1, (3, -1)).transpose(1, 2)
    return (
        F.relu(f[0](x) + y),
        F.gelu(y + f[1](x) * scale),
        F.hardtanh(F.silu((f[2](x) - mean) / (scale + 2)), -0.1, 0.4),
        F.batch_norm(f[3](x).mT, mean, scale + 1, f[2].bias, f[3].bias).tanh(),
        (heads * 0.25 + mean.view(3, 1, -1)).sigmoid(),
        (f[5](x).transpose(0, 1) + y.transpose(0, 1)).clamp(max=-0.5).clamp(min=0.1),
    )


# 48 columns fill whole vectors, and 21 don't. A depth of 1100 takes several blocks.
@pytest.mark.parametrize(
    ("depth", "columns", "decompose"),
    [(1100, 48, False), (9, 21, False), pytest.param(9, 21, True, marks=pytest.mark.long)],
)
def test_epilogues_leave_only_products(depth, columns, decompose):
    module = Layers(folded, 6, depth, columns)
    x, y = torch.randn(3, 23, depth), torch.randn(3, 23, columns)
    y[0, 0, 0] = torch.nan
    dynamic = [(0, 1), (0, 1)] if decompose else None
    model = assert_matches(module, x, y, dynamic=dynamic, decompose=decompose)
    assert work(model) == {"matmul"}, model.graph


def test_what_an_epilogue_cannot_express_stays_outside():
    def near_misses(f, x, y):
        shared = f[0](x)
        return (
            shared.relu() + shared,
            f[1](x).relu() + y,
            f[2](x).tanh() * f[2].bias,
            f[3](x) * f[3].bias[:, None],
            f[4](x).view(2, 16) + f[4].weight.view(2, 16)[0],
            (f[5](x) + y) * 2,
            1 - f[6](x),
            2 / f[7](x),
            f[8](x) * torch.inf,
            f[9](x).clamp(max=0.2).sigmoid(),
            f[10](x) + y + x.sum(-1, keepdim=True),
            torch.maximum(f[11](x), y),
            f[12](x[0]) + y,
        )

    assert_matches(Layers(near_misses, 13, 8, 4), torch.randn(2, 4, 8), torch.randn(2, 4, 4))


def test_a_convolution_takes_an_epilogue():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution = nn.Conv2d(5, 5, 3, padding=1, bias=False)
            self.shift = nn.Parameter(torch.randn(5, 1, 1))

        def forward(self, x):
            return F.relu6(self.convolution(x) + self.shift + x)

    assert work(assert_matches(Block(), 5 * torch.randn(2, 5, 5, 5))) == {"convolution"}


def test_products_of_one_input_are_merged():
    def branches(f, x, y):
        return f[0](x), F.linear(x, f[1].weight), f[2](x) * 0.5, f[3](x).relu(), f[4](x) + y

    module = Layers(branches, 5, 8, 7)
    model = assert_matches(module, torch.randn(3, 8), torch.randn(3, 7))
    assert sorted(products(model)) == ["(3, 21)", "(3, 7)", "(3, 7)"]


@pytest.mark.parametrize("decompose", [False, pytest.param(True, marks=pytest.mark.long)])
def test_only_the_kept_token_is_computed(decompose):
    def last_token(f, x, y):
        mixed = f[0](x).cumsum(1)
        hidden = f[1](mixed) + y
        hidden = hidden + f[3](F.gelu(f[2](F.layer_norm(hidden, (8,)))) * x)
        whole = f[4](y)
        return F.layer_norm(hidden, (8,), f[0].bias)[:, -1], whole[:, 0], whole

    def inputs(length):
        return torch.randn(2, length, 8), torch.randn(2, length, 8)

    model = assert_matches(
        Layers(last_token, 5, 8, 8),
        *inputs(5),
        dynamic=[(1,), (1,)],
        others=[inputs(1), inputs(9)],
        decompose=decompose,
    )
    assert products(model).count("(2, 1, 8)") == 3


def test_extreme_numbers_keep_their_order():
    def extreme(x):
        rounded = (first(x) + 12582912.0) - 12582912.0
        return rounded, second(x * 1e30) * 1e-37 * 1e-5 * 1e12

    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    assert_matches(Function(extreme, first=first, second=second), torch.randn(3, 8))


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float16, marks=pytest.mark.long)]
)
def test_factors_that_the_weights_cannot_take_stay_outside(dtype):
    def scaled(x):
        f, image = module.layers, x.T[None]
        return (
            f[0](x) * module.infinite,
            f[1](x) / module.zero,
            f[2](x) / (module.zero * 2),
            F.conv1d(image, f[3].weight[..., None]) * module.infinite[:, None],
            F.batch_norm(f[4](x), -module.one, module.zero, eps=1e-60),
            F.linear(x * 1e-30, module.huge) * (module.one * 1e10),
            F.linear(x * 1e30, f[5].weight) * (module.one * 1e-43),
            F.linear(x * 1e-30, f[6].weight) * 1e11 * 1e11 * 1e11 * 1e11,
        )

    def constant(*values):
        return nn.Buffer(torch.tensor(values))

    module = Function(
        scaled,
        layers=nn.ModuleList(nn.Linear(8, 3) for _ in range(7)),
        infinite=constant(2.0, torch.inf, -torch.inf),
        zero=constant(2.0, 0.0, -0.0),
        one=constant(1.0, 1.5, 2.0),
        huge=nn.Buffer(1e30 * torch.randn(3, 8)),
    ).to(dtype)
    x = torch.randn(5, 8, dtype=dtype)
    found, expected = assert_matches(module, x)(x), module(x)
    torch.testing.assert_close(found[6], expected[6], rtol=1e-3, atol=0, equal_nan=True)


def test_products_are_merged_only_within_a_branch():
    def branches(f, x, y):
        def first(x):
            return f[2](x) * f[3](x)

        return f[0](x) * f[1](x), torch.cond(y.sum() > 0, first, lambda x: f[4](x) * 2, (x,))

    x, y = torch.randn(3, 8), torch.ones(1)
    model = assert_matches(Layers(branches, 5, 8, 7), x, y, others=[(x, -y)])
    assert sorted(products(model)) == ["(3, 14)", "(3, 14)", "(3, 7)"]
