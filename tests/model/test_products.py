"""Products in a model: their layouts and dtypes, packed weights, and einsum."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tw
from support.exporting import Function, assert_close, assert_matches, export, primitives

# Exporting with dynamic sizes takes several times as long.
STATIC_AND_DYNAMIC = [False, pytest.param(True, marks=pytest.mark.long)]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def with_weights(function, **weights):
    """A module that calls `function` with itself, and so its weights, in front of the inputs."""
    parts = {name: nn.Parameter(value, requires_grad=False) for name, value in weights.items()}
    return Weighted(function, **parts)


class Weighted(Function):
    def forward(self, *inputs):
        return self.function(self, *inputs)


def check(module, inputs, is_dynamic):
    """`inputs` makes two tensors from a batch size and a length, which only the first one has."""
    others = [inputs(1, 1), inputs(3, 131)] if is_dynamic else []
    dynamic = [(0, 1), (0,)] if is_dynamic else None
    assert_matches(module, *inputs(2, 7), dynamic=dynamic, others=others)


@pytest.mark.parametrize("is_dynamic", STATIC_AND_DYNAMIC)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_layouts_of_operands_and_weights(dtype, is_dynamic):
    def products(m, x, y):
        return (
            x @ m.wide,
            x.transpose(0, 1) @ m.wide,
            x[:, :, ::2] @ m.wide[:20, :9],
            x.mT.contiguous().mT @ m.wide,
            x.unsqueeze(1) @ m.stack,
            x @ m.wide[:, 0],
            m.wide.T @ x.mT,
            x @ y.mT,
            x[:1].expand_as(x) @ y[0].T,
            x[:, 0] @ y[0, 0],
            x[..., :0] @ m.wide[:0],
            F.linear(x[..., :0], m.wide[:0].T, m.wide[0]),
        )

    def inputs(batch, rows):
        return torch.randn(batch, rows, 40).to(dtype), torch.randn(batch, 5, 40).to(dtype)

    wide, stack = torch.randn(40, 531).to(dtype), torch.randn(3, 40, 19).to(dtype)
    module = with_weights(products, wide=wide, stack=stack)
    check(module, inputs, is_dynamic)


def test_integers_wrap_around_as_in_torch():
    def products(m, x, small):
        return (
            x @ x.mT,
            x.int() @ x.int()[0, 0],
            small @ m.codes,
            torch._int_mm(small, m.codes),
            torch._int_mm(small, small.T),
            torch.addmm(x[0, 0, 0], x[0].T, x[1], beta=2, alpha=3),
        )

    def int8(*shape):
        return torch.randint(-128, 128, shape, dtype=torch.int8)

    module = with_weights(products, codes=int8(72, 24))
    assert_matches(module, torch.randint(-(2**40), 2**40, (2, 70, 33)), int8(17, 72))


def test_a_beta_of_zero_ignores_nan():
    x = torch.randn(3, 3)
    assert_matches(lambda a, x: torch.addmm(a, x, x, beta=0), torch.full((3,), torch.nan), x)


@pytest.mark.parametrize("is_dynamic", STATIC_AND_DYNAMIC)
def test_einsum(is_dynamic):
    def contractions(m, x, y):
        return (
            torch.einsum("bid,bjd->bij", x, y),
            torch.einsum("...d,hdk->h...k", x, m.heads),
            torch.einsum("hdk,bid->bkih", m.heads, x),
            torch.einsum("bid,bjd", x, y),
            torch.einsum("bid,bid->b", x, x),
            torch.einsum("bid, bjd, hdk, hdl -> bijl", x, y, m.heads, m.heads),
            torch.einsum("ddk,bid->ki", m.heads[:1].expand(6, 6, 4), x),
            torch.einsum("...i,...j->...ji", x[:, :1], y),
            torch.einsum("bid,bje->", x, y[:1]),
            torch.einsum("bdd", x.mT @ x),
            F.bilinear(x, x[..., :4], m.heads),
        )

    def inputs(batch, length):
        return torch.randn(batch, length, 6), torch.randn(batch, 5, 6)

    module = with_weights(contractions, heads=torch.randn(3, 6, 4))
    check(module, inputs, is_dynamic)


def test_a_weight_that_a_decomposed_product_repeats_is_not_expanded():
    module = with_weights(
        lambda m, x: x.transpose(0, 1) @ m.weight.detach(), weight=torch.randn(8, 9)
    )
    x, other = torch.randn(2, 3, 4, 8), torch.randn(5, 2, 4, 8)
    model = assert_matches(module, x, dynamic=[(0, 1)], others=[(other,)], decompose=True)
    assert "expand" not in primitives(model)


def test_int8_weights_give_what_linear_gives():
    layer, x = nn.Linear(70, 33), torch.randn(2, 5, 70)
    path = export(Function(lambda x, y: F.relu(layer(x) + y), layer=layer), x, torch.ones(2, 5, 33))
    y = torch.randn(2, 5, 33)
    quantized = tw.Linear(layer.weight.detach(), layer.bias.detach(), quantize="int8")
    assert_close(tw.Model(path, quantize="int8")(x, y), F.relu(quantized(x) + y), 1e-6)
