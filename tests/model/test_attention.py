"""Attention in a Model: the lowerings, and the rewrites that find attention and split its masks."""

import math
import re

import pytest
import torch
import torch.nn.functional as F

import tw
from support.exporting import Function, assert_close, assert_matches, export, primitives

sdpa = F.scaled_dot_product_attention
LOWEST = torch.finfo(torch.float32).min
BATCH_AND_LENGTH = (0, 2)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def operands(batch=2, length=7, groups=4, dtype=torch.float32):
    """Return q, k, v and a padding mask. The last sequence is padded at its start."""
    q, k, v = (torch.randn(batch, heads, length, 8, dtype=dtype) for heads in (4, groups, groups))
    is_token = torch.ones(batch, length, dtype=torch.bool)
    is_token[0, -1] = is_token[-1, :3] = False
    return q, k, v, is_token


def matches(function, decompose=False, **settings):
    """Compare with torch at three sizes, and return the model."""
    return assert_matches(
        function,
        *operands(**settings),
        dynamic=[BATCH_AND_LENGTH] * 3 + [(0, 1)],
        others=[operands(3, 110, **settings), operands(1, 4, **settings)],
        decompose=decompose,
    )


def squares(model):
    """Return the nodes whose last two sizes are both the length, as those of the scores are."""
    length = r"(?:\w+\.shape\[2\]|inputs_3\.shape\[1\])"
    return re.findall(rf"^.*{length}, {length}\).*$", model.graph, re.MULTILINE)


def positions(q):
    index = torch.arange(q.shape[-2])
    return index[:, None], index


def repeated(x):
    return x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)


def test_the_forms_of_the_operator():
    def function(q, k, v, is_token):
        mask, wide = is_token[:, None, None], torch.cat([v, k], -1)
        return (
            sdpa(q, k, wide, mask, scale=0.3, enable_gqa=True),
            sdpa(q[:, :2, :3], k, v, is_causal=True),
            sdpa(q, k[:, :1], v, q[..., :1] * q[..., :1].mT, enable_gqa=True),
            sdpa(q[0, 0], k[0, 0], v[0, 0], mask[0, 0].mT),
            sdpa(q[:, :1], k[:1], v[0]),
            sdpa(q.unflatten(1, (2, 2))[None], k[:, :, None], v[:, :, None], mask[:, None]),
            sdpa(q[:, :2].mT, k.mT, v.mT),
            sdpa(q.double(), k.double(), v.double(), enable_gqa=True).float(),
            torch.ops.aten._scaled_dot_product_attention_math(q[:, 2:], k, v, None, 0, True)[0],
            torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q[:, 2:], k, v)[0],
        )

    assert_matches(function, *operands(groups=2))


def test_dropout_is_refused():
    x = torch.ones(1, 2, 3, 4)
    with pytest.raises(tw.Error, match="training"):
        tw.Model(export(lambda x: sdpa(x, x, x, dropout_p=0.5), x))


def test_masks_become_ranges():
    def function(q, k, v, is_token):
        query, key = positions(q)
        padding, causal = is_token[:, None, None], key <= query
        ones = torch.ones(q.shape[2], q.shape[2])
        whole = (causal & padding).expand(q.shape[0], 1, -1, -1)
        masks = [
            whole,
            causal & (key > query - 3),
            (query - key).abs() <= 2,
            ~((key > query + 1) | ~padding),
            ones.bool().tril(-1),
            ones.triu(2) == 0,
            torch.full_like(ones, -math.inf).triu(1) + torch.where(padding, 0, -math.inf),
            torch.where(whole, 0, LOWEST),
            (1 - whole.float()) * LOWEST,
            torch.where(causal, 0, LOWEST) + torch.where(padding, 0.1 * key, LOWEST),
            q[:1, :, :1, :1] * key + torch.where(whole, 0, LOWEST),
            padding & padding.mT,
            key < is_token.sum(1).view(-1, 1, 1, 1),
            key <= query * 0 + torch.iinfo(torch.int64).max,
        ]
        return [sdpa(q, k, v, mask) for mask in masks]

    assert not squares(matches(function))


def test_memory_is_linear_in_the_sequence():
    def function(q, k, v, is_token):
        query, key = positions(q)
        hidden = torch.where((key <= query) & is_token[:, None, None], 0, LOWEST)
        return (q @ k.mT + hidden).softmax(-1) @ v

    path = export(function, *operands(1), dynamic=[(2,), (2,), (2,), (1,)])
    inputs = operands(1, 2000)
    # One mask of bools alone would take 4 MB.
    found = tw.Model(path, max_bytes=1_000_000)(*inputs)
    first = function(*(x[:, :, :50] for x in inputs[:3]), inputs[3][:, :50])
    assert_close(found[:, :, 3:50], first[:, :, 3:])
    with pytest.raises(tw.LimitError):
        tw.Model(path, max_bytes=4_000_000, optimize=False)(*inputs)


def test_masks_that_are_no_ranges():
    def function(q, k, v, is_token):
        query, key = positions(q)
        hidden = torch.where(key <= query, 0, LOWEST)
        masks = [
            (key <= query) | (key == 5),
            (key + key <= query) & is_token[:, None, None],
            (query - key).abs() > 2,
            torch.where(key <= query, 0, -2.0),
            torch.where(is_token[:, None, None], 0, LOWEST) + hidden,
            torch.where(is_token[:, None, None], hidden, -math.inf),
            torch.where(is_token[:, None, None], q[0, 0, key - query, :4].permute(2, 0, 1), LOWEST),
        ]
        return [sdpa(q, k, v, mask) for mask in masks]

    assert squares(matches(function))


def test_attention_that_is_spelled_out():
    def function(q, k, v, is_token):
        query, key = positions(q)
        visible = (key <= query) & is_token[:, None, None]
        slope = q[:1, :, :1, :1]

        def scores(tag):
            return (q + tag) @ k.mT

        flat = torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT).unflatten(0, (-1, 4)) + slope * key
        return (
            (scores(1) * 0.3 + torch.where(visible, 0, LOWEST)).softmax(-1) @ v,
            (scores(2) / 3).masked_fill(~visible, -math.inf).softmax(-1) @ v,
            scores(3).masked_fill(visible == 0, -1e9).softmax(-1) @ v,
            (scores(4) * slope).masked_fill(key > query, 0.5).softmax(-1) @ v,
            torch.bmm(flat.flatten(0, 1).softmax(-1), v.flatten(0, 1)),
            torch.einsum("bhqk,bhkd->bhqd", torch.einsum("bhqd,bhkd->bhqk", k, q).softmax(-1), v),
        )

    model = matches(function)
    assert primitives(model)["attention"] == 6
    assert not squares(model)


def test_what_only_resembles_attention():
    def function(q, k, v, is_token):
        scores = q @ k.mT
        kept = (scores * 2).softmax(-1)
        return (
            kept,
            kept @ v,
            scores.softmax(-2) @ v,
            scores.log_softmax(-1) @ v,
            scores.sin().softmax(-1) @ v,
            (1 - scores).softmax(-1) @ v,
            (scores * is_token[:, None, None]).softmax(-1) @ v,
            (scores.masked_fill(~is_token[:, None, None], 1) * 3).softmax(-1) @ v,
        )

    assert primitives(assert_matches(function, *operands()))["attention"] == 0


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.long)]
)
def test_a_decomposed_operator_with_repeated_heads(dtype):
    def function(q, k, v, is_token):
        query, key = positions(q)
        return sdpa(q, repeated(k), repeated(v), (key <= query) & is_token[:, None, None])

    model = matches(function, decompose=True, groups=2, dtype=dtype)
    assert primitives(model)["attention"] == 1
    assert primitives(model)["expand"] == 0
    assert not squares(model)


def test_heads_in_other_repeats():
    def function(q, k, v, _):
        return (
            sdpa(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)),
            sdpa(q, k.repeat(1, 2, 1, 1), v.repeat(1, 2, 1, 1)),
            sdpa(q, repeated(k), v.repeat(1, 2, 1, 1)),
        )

    assert_matches(function, *operands(groups=2))


@pytest.mark.long
def test_multihead_attention_takes_linear_memory():
    layer = torch.nn.MultiheadAttention(16, 2, batch_first=True)

    def function(x, is_padding):
        ahead = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        return [layer(x, x, x, is_padding, weights, ahead)[0] for weights in (False, True)]

    def inputs(length):
        return torch.randn(2, length, 16), torch.arange(length) >= torch.tensor([[length], [3]])

    module = Function(function, layer=layer).eval()
    path = export(module, *inputs(5), dynamic=[(0, 1), (0, 1)])
    short, long = inputs(9), inputs(2500)
    # One mask of bools alone would take 6 MB.
    model = tw.Model(path, max_bytes=4_000_000)
    with torch.no_grad():
        assert_close(model(*short), module(*short))
    assert model(*long)[0].isfinite().all()
    with pytest.raises(tw.LimitError):
        tw.Model(path, max_bytes=4_000_000, optimize=False)(*long)


def test_a_step_reads_only_the_filled_part_of_a_cache():
    def function(q, k, v, position):
        return sdpa(q, repeated(k), repeated(v), torch.arange(k.shape[2]) <= position[:, None])

    q, k, v, _ = operands(1, 600, 2, torch.bfloat16)
    runs = [(q[:, :, :2], k, v, torch.tensor([last - 1, last])) for last in (1, 399, 599)]
    model = assert_matches(function, *runs[0], others=runs[1:])
    assert not re.search(r"\b600, 8\)", "".join(re.findall(r"= (?!input).*", model.graph)))
    expected = model(*runs[1])
    k[:, :, 400:] = v[:, :, 400:] = math.nan
    assert torch.equal(model(*runs[1]), expected)
