"""Values with an element for each pair of tokens, which long sequences compute in bands."""

import pytest
import torch
import torch.nn.functional as F

import tw
from support.exporting import assert_close, assert_matches, export, primitives

sdpa = F.scaled_dot_product_attention
TABLE = torch.linspace(-2, 2, 18).reshape(9, 2)


def tokens(length, batch=1):
    torch.manual_seed(length)
    return (torch.randn(batch, 2, length, 4),)


def pairwise_terms(x):
    position = torch.arange(x.shape[2])
    distance = position - position[:, None]
    buckets = distance.clamp(-4, 4) + 4
    bias = F.embedding(buckets, TABLE).permute(2, 0, 1)
    scores = x @ x.mT
    by_position = (x @ torch.ones(4, 9).cumsum(1)).gather(-1, buckets.expand_as(scores))
    with_sink = torch.cat([scores, x[..., :1]], -1).softmax(-1)[..., :-1]
    half_mask = torch.where(distance <= 0, 0, -65504).half()
    return (
        sdpa(x, x, x, bias),
        sdpa(x, x, x, bias + by_position / 9 + by_position.mT / 9),
        sdpa(x, x, x, (distance.abs() < 3) | (position < 2)),
        sdpa(x.half(), x.half(), x.half(), half_mask),
        (scores.sigmoid() * 3).softmax(-1) @ x,
        with_sink @ x,
        x.mT @ scores.sigmoid(),
        (x[:, :, None] - x[:, :, :, None]).square().sum(-1).amax(-2),
    )


def test_pairwise_terms_take_linear_memory():
    (x,) = tokens(1700)
    path = export(pairwise_terms, *tokens(9, 2), dynamic=[(0, 2)])
    model = tw.Model(path, max_bytes=20_000_000)  # less than one square of float32 for each head
    assert primitives(model)["join_bands"] == 8
    assert_close(model(x), pairwise_terms(x))
    for inputs in tokens(512), tokens(513, 2), tokens(640), tokens(3):
        assert_close(model(*inputs), pairwise_terms(*inputs))
    with pytest.raises(tw.LimitError):
        tw.Model(path, max_bytes=20_000_000, optimize=False)(x)


def test_squares_that_are_needed_whole():
    def function(x):
        weights = (x @ x.mT).softmax(-1)
        shifted = F.pad((x @ x.mT.cos()).tanh(), (0, 0, 1, -1))
        across = (x.sin() @ x.mT).softmax(-2)
        x += 1
        return weights, weights @ x, shifted @ x, across @ x, across.flip(-2).cumsum(-2).sum(-1)

    assert_matches(function, *tokens(9), dynamic=[(2,)], others=[tokens(530)])


def test_a_loop_checks_the_sizes_that_the_whole_route_would():
    def function(x, y):
        return ((x[:, None] * x).tanh() * y[y > 0][:, None]).sum(-1)

    model = tw.Model(export(function, torch.ones(9), torch.ones(9), dynamic=[(0,), (0,)]))
    x = torch.linspace(0.1, 1, 600)
    assert_close(model(x, x), function(x, x))
    with pytest.raises(tw.Error):
        model(x, x - 0.5)
