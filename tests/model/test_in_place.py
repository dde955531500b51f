"""Operators that change tensors, and programs that change their inputs and buffers."""

import random

import pytest
import torch

import tw
from support.exporting import assert_close, assert_matches, export, primitives

BOTH_FORMS = pytest.mark.parametrize(
    "decompose", [False, pytest.param(True, marks=pytest.mark.long)]
)


def writes(x):
    y = x.clone()
    row, flat, before = y[1], y.view(-1), y * 1
    y[:, 1::2] += 1
    row.mul_(2)
    y.t()[2].unsqueeze(0).copy_(x[:, 0])
    flat[-3:].neg_()
    first, second = y.chunk(2, 1)
    first.add_(second)
    y.diagonal(1).zero_()
    return y, row, flat, second, before


@BOTH_FORMS
def test_writes_through_views_reach_every_alias(decompose):
    assert_matches(writes, torch.randn(4, 6), decompose=decompose)


def test_writes_with_dynamic_sizes():
    assert_matches(writes, torch.randn(7, 6), dynamic=[(0,)], others=[(torch.randn(9, 6),)])


def test_writes_through_views_that_could_repeat_elements():
    def repeated(x):
        a, b, c = x.clone(), x.clone(), x.clone()
        a.expand(3, -1, -1)[2].add_(1)
        b.unfold(1, 2, 3).mul_(2)
        c.as_strided((2, 2), (7, 2), 1).fill_(5)
        return a, b, c

    assert_matches(repeated, torch.randn(4, 6))


def test_operators_that_copy_only_sometimes():
    operators = [
        lambda y: y.reshape(-1),
        lambda y: y.t().reshape(-1),
        lambda y: y.t().reshape(3, 2, 4),
        lambda y: y[:, :3].flatten(),
        lambda y: y[1:].flatten(),
        lambda y: y[:, 0].ravel(),
        lambda y: y.contiguous(),
        lambda y: y.t().contiguous(),
        lambda y: y.to(torch.float32),
        lambda y: y.to(torch.float32, copy=True),
        lambda y: y.double(),
        lambda y: y.detach(),
        lambda y: y.clone(),
        lambda y: torch.narrow_copy(y, 0, 1, 2),
    ]

    def each(x):
        copies = [x.clone() for _ in operators]
        return [operator(y).add_(1) for operator, y in zip(operators, copies, strict=True)], copies

    assert_matches(each, torch.randn(4, 6))


def test_out_arguments_and_other_spellings():
    def spellings(x, mask):
        y, values, indices = x.clone(), x.new_zeros(4), mask.new_zeros(4, dtype=torch.int64)
        torch.add(x[0], x[1], out=y[2])
        torch.max(x, 1, out=(values, indices))
        both = mask.clone()
        both &= x > 0
        half = x.half()
        half += x
        turned = x.clone()
        turned.t_().unsqueeze_(0).relu_()
        return y, values, indices, both, half, turned

    assert_matches(spellings, torch.randn(4, 6), torch.rand(4, 6) > 0.5)


@BOTH_FORMS
def test_a_changed_input(decompose):
    def change(x, y):
        x[0].add_(y)
        return x.sum(0)

    x, y = torch.randn(3, 4), torch.randn(4)
    model = tw.Model(export(change, x, y, decompose=decompose))
    ours, theirs = x.clone(), x.clone()
    assert_close(model(ours, y), change(theirs, y))
    assert_close(ours, theirs)


def test_a_changed_input_may_interleave_with_another_but_not_overlap_it():
    def change(x, y):
        return x.add_(1) + y

    model = tw.Model(export(change, torch.randn(3, 3), torch.randn(3, 3)))
    rng = random.Random(0)

    def part(whole):
        rows, columns, row_step, column_step = (rng.randint(low, 3) for low in (0, 0, 1, 1))
        return whole[rows::row_step, columns::column_step][:3, :3].transpose(0, rng.randrange(2))

    outcomes = set()
    for _ in range(200):
        whole = torch.arange(100.0).view(10, 10)
        x, y = part(whole), part(whole)
        overlaps = torch.isin(x.flatten(), y.flatten()).any().item()
        outcomes.add(overlaps)
        if overlaps:
            with pytest.raises(ValueError, match=r"changes the input .*, which shares memory with"):
                model(x, y)
        else:
            expected = change(x.clone(), y)
            assert_close(model(x, y), expected)
    assert outcomes == {False, True}


class Parts(torch.nn.Module):
    def __init__(self, first, second):
        super().__init__()
        whole = torch.randn(3, 4)
        self.register_buffer("first", whole[first])
        self.register_buffer("second", whole[second])

    def forward(self, x):
        return self.first.add_(x) * self.second


def test_a_changed_buffer_may_interleave_with_another_but_not_overlap_it():
    x = torch.randn(3)
    assert_matches(Parts((..., 0), (..., 1)), x, others=[(x,)])
    with pytest.raises(tw.UnsupportedError, match="'first', which shares memory with 'second'"):
        tw.Model(export(Parts((..., 1), (0, slice(3))), x))


def test_writes_through_the_views_of_lists():
    def write(x):
        a, b, c, d, e = (x.clone() for _ in range(5))
        torch.einsum("ii->i", a).add_(1)
        torch.einsum("ij->i", a).add_(1)
        grids = torch.meshgrid(b[0], b[1], indexing="xy")
        b.mul_(2)
        torch.ops.aten.broadcast_tensors([c[0], d])[1].neg_()
        torch.atleast_3d([e, c])[0].zero_()
        return a, grids, c, d, e

    assert_matches(write, torch.randn(3, 3))


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(2, 8, 4), persistent=False)
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))
        self.register_buffer("scale", torch.rand(4))

    def forward(self, x):
        before = self.length * 1
        self.keys.index_copy_(1, self.length + torch.arange(x.shape[1]), x * self.scale.exp())
        self.length += x.shape[1]
        return self.keys.sum(1), before


@pytest.mark.parametrize("decompose", [False, True])
def test_buffers_keep_their_values_between_calls(decompose):
    steps = [(torch.randn(2, length, 4),) for length in (1, 3)]
    example = torch.randn(2, 2, 4)
    model = assert_matches(Cache(), example, dynamic=[(1,)], others=steps, decompose=decompose)
    # Only the buffers that change are state, so the exponential is folded. One more records
    # the positions that a run writes.
    assert primitives(model)["state"] == 3


class LargeCache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        for name in "keys", "values":
            self.register_buffer(name, torch.zeros(1, 2, 8192, 4))

    def forward(self, x, positions):
        self.keys.index_copy_(2, positions, x)
        self.values[:, :, 3:5] = x
        return self.keys[:, :, :6] + self.values[:, :, :6]


@BOTH_FORMS
def test_a_cache_is_changed_where_it_lies(decompose):
    inputs = torch.randn(1, 2, 2, 4), torch.tensor([4, 1])
    model = assert_matches(LargeCache(), *inputs, decompose=decompose)
    writes = [each.primitive for each in model.profile(*inputs)]
    # A copy of a buffer, out or back, would be one more call of its primitive. Two of the
    # overwrites record the positions that are written.
    assert (writes.count("scatter"), writes.count("overwrite")) == (1, 3), writes


VIEWS = [
    lambda y, pick: y.transpose(pick(y.ndim), pick(y.ndim)),
    lambda y, pick: y.unsqueeze(pick(y.ndim + 1)),
    lambda y, pick: y[pick(len(y)) :: 1 + pick(2)],
    lambda y, pick: y[..., -1 - pick(y.shape[-1]) :],
    lambda y, pick: y.select(pick(y.ndim), -1) if y.ndim > 1 else y,
    lambda y, pick: y.flatten(pick(y.ndim)),
    lambda y, pick: y.reshape(y.shape[::-1]),
    lambda y, pick: y.diagonal() if y.ndim > 1 else y,
    lambda y, pick: y.contiguous(),
    lambda y, pick: y.chunk(2, pick(y.ndim))[-1],
    lambda y, pick: y * 2,
]


@pytest.mark.parametrize(
    ("seed", "decompose"),
    [
        (0, False),
        *(pytest.param(seed, seed % 2 == 1, marks=pytest.mark.long) for seed in range(1, 9)),
    ],
)
def test_random_views_and_writes(seed, decompose):
    def program(x):
        generator = random.Random(seed)
        tensors = [x.clone()]
        for step in range(40):
            y = generator.choice(tensors)
            tensors.append(generator.choice(VIEWS)(y, generator.randrange))
            if step % 3 == 0:
                generator.choice(tensors).add_(step)
        return tensors

    assert_matches(program, torch.randn(4, 5, 6), decompose=decompose)
