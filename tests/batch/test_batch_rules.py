"""Lining up, all pairs, reductions and the paths of marks. Expected values are plain torch's."""

import itertools
import operator
import random
import re
import threading

import numpy as np
import pytest
import torch
import tw.batch.nn.functional as F
from torch.testing import assert_close

import tw
import tw.batch as bt
from tw.batch._table import TABLE, variants

pytestmark = pytest.mark.pure


def written(tensor):
    return str(tensor.shape).removeprefix("tw.batch.Size")


def test_the_first_example():
    bt.manual_seed(0)
    t = bt.randn([3000], 400, requires_grad=True)
    layer = bt.nn.Linear(400, 400)
    layer(t).sum().backward()
    assert t.is_leaf
    assert_close(t.grad.plain(), layer.weight.detach().sum(0).expand(3000, 400))
    assert repr(t.grad).startswith("Tensor([[")
    assert repr(t.grad).endswith("]], shape=tw.batch.Size([3000], 400))")


SPELLINGS = {
    "operator": (operator.sub, operator.sub),
    "reflected": (lambda a, b: -(b - a), operator.sub),
    "function": (torch.sub, operator.sub),
    "keywords": (lambda a, b: torch.sub(other=b, input=a), operator.sub),
    "out": (lambda a, b: torch.sub(a, b, out=bt.empty(0)), operator.sub),
    "in place": (lambda a, b: operator.isub(a.clone(), b), operator.sub),
    "power": (operator.pow, operator.pow),
    "comparison": (operator.lt, operator.lt),
    "max": (torch.max, torch.maximum),
    "where": (lambda a, b: torch.where(b > 0.5, a, b),) * 2,
    "clamp": (lambda a, b: a.clamp(min=b), torch.maximum),
    "masked_fill": (lambda a, b: a.masked_fill(b > 0.5, 0),) * 2,
    "copy": (lambda a, b: a.clone().copy_(b),) * 2,
    "assign": (lambda a, b: ((c := a.clone()).__setitem__(..., b), c)[1],) * 2,
}
# Marks, as in the docs, and how plain torch would have to view the second operand.
ALIGNMENTS = [
    (".b.", "..", "b[:, None]"),
    (".b", ".", "b[:, None]"),
    ("b..", "..", "b"),
    ("bc..", "b", "b[:, None, None, None]"),
    ("bc..", "c", "b[:, None, None]"),
    ("bc..", "b.", "b[:, None, None]"),
    ("bc..", "cb", "b.T[:, :, None, None]"),
    ("b..", ".b", "b.T[:, None]"),
    ("c.b.", ".c", "b.T[:, :, None, None].transpose(1, 3)"),
    ("c.b", "..", "b[:, :, None]"),
]


def random_tensor(marks, size):
    return bt.rand(*[{"b": [size], "c": {size}, ".": size}[mark] for mark in marks])


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("high", "low", "view"), ALIGNMENTS)
def test_marks_decide_though_all_sizes_are_equal(high, low, view, spelling):
    ours, torchs = SPELLINGS[spelling]
    a, b = random_tensor(high, 3), random_tensor(low, 3)
    expected = torchs(a.plain(), eval(view, {"b": b.plain()}))
    for other in [b] if low.strip(".") else [b, b.plain()]:
        result = ours(a, other)
        assert_close(result.plain(), expected)
        assert written(result) == written(a)


@pytest.mark.parametrize("batch", [1, 2, 3, 4, 5])
def test_lining_up_holds_at_any_batch_size(batch):
    x, table = bt.rand(3, [batch], 4), torch.rand(3, 4)
    images, w, c = bt.rand([batch], {2}, 3, 4), bt.rand([batch]), bt.rand({2})
    square, mask = bt.rand([batch], {2}, 2, 2), bt.rand([batch], 3, 4)
    for result, expected, like in [
        (x + table, x.plain() + table[:, None], x),
        (x + bt.arange(12).view(3, 4), x.plain() + torch.arange(12).view(3, 1, 4), x),
        (images * w, images.plain() * w.plain().view(-1, 1, 1, 1), images),
        (images * mask, images.plain() * mask.plain()[:, None], images),
        (square * c, square.plain() * c.plain().view(-1, 1, 1), square),
        (square.flatten(2) * w, square.plain().flatten(2) * w.plain()[:, None, None], None),
        (square.view(batch, 2, 4) * w, square.plain().flatten(2) * w.plain()[:, None, None], None),
        (F.linear(x[0], torch.eye(4)) * w, x.plain()[0] * w.plain()[:, None], x[0]),
    ]:
        assert_close(result.plain(), expected)
        assert like is None or written(result) == written(like)


@pytest.mark.parametrize("batch", [1, 2, 3, 4])
@pytest.mark.parametrize("channel", [None, 1])
@pytest.mark.parametrize(
    "code",
    """(a * k).sum() / k.sum(); (a - a.mean()) / a.std(); a.max() - a.argmin() + a.norm()
    a[:, None] - a; a - a[:, None]; a[:, :, None] - a.T; w[:, None] == w; w.view(-1, 1) == w
    a.sum(1, keepdim=True) + a.sum(1); w[:, None, None] - w; torch.where(w[:, None] > w, w, 0)
    a @ a.T / w[:, None] / w; torch.cdist(a, k) * w.view(-1, 1) * w; (w[:, None] - w) * w
    a.T @ a / a.sum(0)[:, None] / a.sum(0); torch.eye(len(w)) * w[:, None] * w
    a[:, None].expand(-1, len(a), -1) - a; a.unsqueeze(1).repeat(1, len(a), 1) - a
    torch.stack([(a - row).sum(1) for row in a], 1) * w; w.diag() * w[:, None] * w
    torch.cat([(a - row).sum(1, keepdim=True) for row in a], 1) * w
    a.T * a.new_ones(len(a)).cumsum(0); (a.sum(1, keepdim=True) + a.sum(1)) * w[:, None] * w
    a.repeat(1, len(a)).view(len(a), -1, 3) - a; k[:, torch.arange(len(k)) % 3] * w
    a[None] + torch.arange(3.0 * len(a)).view(-1, 3); a.T * a.flatten().view(-1, 3)[:, 0]
    (a @ a.T).masked_fill(w[:, None] > w, 0) / w; a[:, None] - a.mean(0, keepdim=True)""".replace(
        "\n   ", ";"
    ).split("; "),
)
def test_code_for_plain_tensors_gets_torchs_value(code, channel, batch):
    torch.manual_seed(0)
    a, k, w = bt.rand([batch], 3), bt.rand([batch], 3), bt.rand([batch])
    marked = {"a": a.with_channel_dim(channel), "k": k, "w": w}
    plain = {name: tensor.plain() for name, tensor in marked.items()}
    result, expected = (eval(code, {"torch": torch, **names}) for names in (marked, plain))
    assert_close(result.plain(), expected, equal_nan=True)


@pytest.mark.parametrize("width", [2, 3, 4])
def test_a_mark_of_size_1_lines_up_with_its_like_at_any_width(width):
    gray, colours = bt.rand([2], {1}, 5, width), bt.rand({3})
    assert_close((gray * colours).plain(), gray.plain() * colours.plain()[:, None, None])
    template, w = bt.rand([1], {2}, 5, width), bt.rand([4])
    assert_close((template * w).plain(), template.plain() * w.plain()[:, None, None, None])
    with pytest.raises(bt.ShapeError, match="all pairs"):
        bt.rand([4], {1}, width) * bt.rand([4], {width})


@pytest.mark.parametrize("batch", [1, 2, 3, 4])
@pytest.mark.parametrize(
    "pairs",
    [
        "a @ k.T",
        "(k @ a.T).T",
        "(a @ torch.cat([k, k]).T)[:, : len(a)]",
        "torch.addmm(w[:, None], a, k.T)",
        "torch.cdist(a, k)",
        "torch.einsum('id,jd->ij', a, k)",
        "torch.inner(a, k)",
        "torch.tensordot(a, k, ([1], [1]))",
        "torch.linalg.multi_dot([a, k.T])",
        "torch.outer(w, k[:, 0])",
        "torch.meshgrid(w, k[:, 0], indexing='ij')[1]",
        "F.cosine_similarity(a[:, None], k, dim=-1)",
        "F.pairwise_distance(a[:, None], k)",
        "F.conv1d(a[:, None], a.flip(1)[:, None]).flatten(1)",
    ],
)
def test_pairs_with_plain_samples_get_torchs_value(pairs, batch):
    marked = {"a": bt.rand([batch], 3), "w": bt.rand([batch])}
    plain = {name: tensor.plain() for name, tensor in marked.items()}
    shared = {"torch": torch, "F": F, "k": torch.rand(batch, 3)}
    result, expected = (eval(f"{pairs} * w", shared | names) for names in (marked, plain))
    assert_close(result.plain(), expected)


def test_the_outputs_of_a_parameter_are_not_the_batch():
    x, w, weight = bt.rand([4], 3), bt.rand([4]), torch.nn.Parameter(torch.rand(3, 4))
    for outputs in x @ weight, (weight.T @ x.T).T:
        assert_close((outputs * w).plain(), x.plain() @ weight * w.plain()[:, None])


@pytest.mark.parametrize("batch", [1, 2, 4])
def test_a_plain_operand_may_run_along_the_batch(batch):
    x, w = bt.rand(3, [batch]), torch.rand(batch)
    assert_close((x * w).plain(), x.plain() * w)
    x[:] = w
    assert_close(x.plain(), w.expand(3, -1))


@pytest.mark.parametrize(
    ("high", "low", "each"),
    [
        (([4], {2}, 1, 1), ([4],), "b[:, None, None, None]"),
        (([4], 3, 1), ([4],), "b[:, None, None]"),
        (([4], {1}, 5, 6), ([4], 5, 6), "b[:, None]"),
        (([4], {1}, 1), ([4], {1}), "b[:, :, None]"),
        (([4], {2}, 1, 1), ({2},), "b[:, None, None]"),
        (([1], {2}, 1, 1), ([1], {2}), "b[:, :, None, None]"),
    ],
    ids=str,
)
def test_an_open_meaning_raises_and_says_how_to_write_each(high, low, each):
    a, b = bt.rand(*high), bt.rand(*low)
    with pytest.raises(bt.ShapeError, match="all pairs") as caught:
        b * a
    for_each, for_pairs = re.findall(r"write (b\S+\)|b\[.*\])", str(caught.value))
    lined_up = a.plain() * eval(each, {"b": b.plain()})
    assert_close((a * eval(for_each)).plain(), lined_up)
    assert_close((a * eval(for_pairs)).plain(), a.plain() * b.plain())
    assert_close(a.clone().mul_(b).plain(), lined_up)
    with bt.rules_off():
        assert_close((a * b).plain(), a.plain() * b.plain())


def test_gradients_pass_through_alignment():
    a, b = bt.rand(3, [2], {4}, requires_grad=True), bt.rand({4}, [2], requires_grad=True)
    torch.sum(a * b).backward()
    assert_close(b.grad.plain(), a.plain().sum(0).T)
    assert written(b.grad) == "({4}, [2])"


def test_equal_ranks_match_by_position():
    assert written(bt.rand([3], 3) + bt.rand(3, [3])) == "(3, 3)"
    assert written(bt.rand([3], 3) + bt.rand(3, {3})) == "([3], {3})"
    assert written(bt.rand([3], 3) + bt.rand({3}, 3)) == "(3, 3)"
    assert written(bt.rand([3], {3}) + bt.rand({3}, 3)) == "([3], 3)"
    assert written(bt.rand([2], 4) + torch.rand(3, 2, 4)) == "(3, [2], 4)"


def test_scalars_promote_as_in_torch():
    assert (bt.rand(3, [2]) * torch.tensor(2.0, dtype=torch.float64)).dtype == torch.float32


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_mismatch_shows_both_shapes(spelling):
    with pytest.raises(RuntimeError) as caught:
        SPELLINGS[spelling][0](bt.rand([2], 3), bt.rand([3]))
    assert isinstance(caught.value, tw.Error)
    assert "Size([2], 3)" in str(caught.value)
    assert "Size([3])" in str(caught.value)


def test_a_target_never_grows():
    with pytest.raises(bt.ShapeError, match="in place"):
        bt.rand(3, 4).add_(bt.rand(3, [1], 4))


def test_operands_are_left_as_they_were():
    plain, marked, unmarked = torch.rand(2, 3), bt.rand([2], 3), bt.rand(2, 3)
    assert plain.add_(marked) is plain
    assert plain.to(marked) is plain
    assert torch.add(marked, 1, out=plain) is plain
    assert written(torch.broadcast_tensors(plain, marked)[0]) == "([2], 3)"
    assert written(torch.broadcast_tensors(unmarked, marked)[0]) == "([2], 3)"
    assert (type(plain), written(unmarked)) == (torch.Tensor, "(2, 3)")
    assert written(unmarked.add_(marked)) == "([2], 3)"


REDUCTIONS = """sum() mean() max() min() amax() prod() std() var(False) var(correction=0) median()
argmax() argmin() norm() norm(1) norm('nuc') nansum() nanmean() nanmedian() count_nonzero()
quantile(0.3) gt(0.1).all() gt(0.9).any() sum(dtype=torch.float64) gt(0.5).aminmax()[1]"""


@pytest.mark.parametrize("shape", [([4], {3}, 5), (3, [3], 3), (2, 3, [1])], ids=str)
@pytest.mark.parametrize("call", REDUCTIONS.split())
def test_reducing_each_sample(call, shape):
    x = bt.rand(*shape, requires_grad=True)
    plain = x.detach().plain().requires_grad_()
    reduce = eval(f"lambda x: x.{call}")
    if "nuc" not in call:
        assert_close(reduce(x).plain(), reduce(plain))
    result = eval(re.sub(r"\.(?!gt)(?=\w+\()", ".per_sample.", f"x.{call}"))
    expected = torch.stack([reduce(sample) for sample in plain.unbind(x.batch_dimension)])
    assert_close(result.plain(), expected)
    assert result.batch_dimension == 0
    if expected.requires_grad:
        assert_close(
            *[torch.autograd.grad(y.sum(), v) for y, v in ((result, x), (expected, plain))]
        )


def test_reducing_samples_that_are_scalars_or_missing():
    assert bt.arange([3]).per_sample.sum().tolist() == [0, 1, 2]
    assert written(bt.rand([0], 3).per_sample.mean()) == "([0])"
    with pytest.raises(bt.ShapeError, match="no batch dimension"):
        bt.rand(3).per_sample.sum()
    with pytest.raises(TypeError, match=r"write x\.std\(dim\)"):
        bt.rand([3], 2).per_sample.std(1)


def test_the_result_of_an_unknown_operation_is_no_view():
    with torch.no_grad():
        result = torch.kron(bt.ones([2], 2), torch.ones(1, 1))
    weight = torch.ones(2, requires_grad=True)
    torch.sum(result.mul_(weight)).backward()
    assert weight.grad.tolist() == [2, 2]


def test_keepdim():
    x = bt.rand(3, [2], {4})
    assert_close(x.per_sample.mean(keepdim=True).plain(), x.plain().mean((0, 2), keepdim=True))
    assert written(x.per_sample.argmax(keepdim=True)) == "(1, [2], {1})"
    assert written(x.sum("batch", keepdim=True)) == "(3, [1], {4})"


@pytest.mark.parametrize(
    "call",
    """x.sum({c}); x.mean(({b}, -1)); x.max(dim={b}); x.softmax({c}); x.transpose({b}, {c})
    x.permute({c}, 0, 3, {b}); x.movedim({b}, 0); x.flatten({b}, {c}); x.split(1, {c}); x.flip({b})
    x.unbind({b}); x.narrow({c}, 1, 2); x.norm(dim={c}); x.topk(2, {c}); x.clone().cumsum_({b})
    bt.sum(x, {b}); bt.cat([x.plain(), x], {b}); bt.stack([x, x], dim={c}); bt.split(x, 1, {b})
    bt.linalg.norm(x, dim={c}); bt.fft.fft(x, dim={b}); F.softmax(x, {c}); bt.nn.Softmax({c})(x)
    F.cosine_similarity(x, x, {c}); x.size({c}); x.stride({b})""".replace("\n   ", ";").split("; "),
)
def test_dimensions_by_name(call):
    names = {"x": bt.rand(2, [3], {4}, 5), "bt": bt, "F": F}
    by_name = eval(call.format(b="'batch'", c="'channel'"), names)
    assert_close(by_name, eval(call.format(b=1, c=2), names))


def test_space_names_all_unmarked_dimensions():
    x = bt.rand(2, [3], {4}, 5)
    assert_close(x.mean("space"), x.mean((0, 3)))
    assert_close(bt.amax(x, ("channel", "space")), x.amax((0, 2, 3)))
    assert_close(x[0].softmax("space"), x[0].softmax(2))
    with pytest.raises(bt.ShapeError, match="no space dimension"):
        x[0, ..., 0].sum("space")


def test_a_missing_name():
    with pytest.raises(bt.ShapeError, match=r"Size\(\[2\], 3\) has no channel dimension"):
        bt.rand([2], 3).sum("channel")


def test_rules_off():
    x, w, seen = bt.ones([3], 3), bt.arange([3]), []
    with bt.rules_off():
        assert (x * w)[0].tolist() == [0, 1, 2]
        thread = threading.Thread(target=lambda: seen.append((x * w)[0].tolist()))
        thread.start()
        thread.join()
    with pytest.raises(KeyError), bt.rules_off():
        raise KeyError
    assert seen == [(x * w)[0].tolist()] == [[0, 0, 0]]


@pytest.mark.parametrize(
    ("shape", "call", "expected"),
    [
        (([1], {1}, 4, 4), "x.view(1, -1)", "([1], 16)"),
        (([1], {1}, 4, 4), "x.view(1, 1, 16)", "([1], {1}, 16)"),
        (([1], 16), "x.view(1, 1, 16)", "(1, 1, 16)"),
        (([1], 16), "x.view([-1], {1}, 16)", "([1], {1}, 16)"),
        (([1], 16), "x.squeeze()", "(16)"),
        (([4], 4), "x.view(4, {2}, 2)", "([4], {2}, 2)"),
        (([4], 4), "x.view(4, [4])", "(4, [4])"),
        (([4], 4), "x.view(2, 2, 4)", "(2, 2, 4)"),
        (([4], 2, 2), "x.view(2, 2, 4)", "(2, 2, 4)"),
        (([0], 2, 2), "x.view(0, 4)", "([0], 4)"),
        (([4], 1), "x.flatten()", "(4)"),
        (([4], 1), "x.view([4])", "([4])"),
        (([4], 4), "x.reshape([-1])", "(16)"),
        (([4], 4), "x.sum(0).view(size=[4])", "(4)"),
        (([4], 4), "x.new_ones([4])", "(4)"),
        (([4], 4), "x.view(([16],))", "([16])"),
        (([4], 4), "x.view([[16]])", "([16])"),
        (([4], 4), "x.new_ones(x.shape[:1])", "([4])"),
        ((1, 3), "x.expand([5], -1)", "([5], 3)"),
        (([4], 3), "bt.reshape(x.plain(), x.shape[::-1])", "(3, [4])"),
        (([4], 3), "x.new_zeros(4, 3)", "(4, 3)"),
        (([4], 3), "x.new_full((2, {3}), 1)", "(2, {3})"),
        (([4], 3), "x.new(x.shape)", "(4, 3)"),
        (([4], 4), "torch.kron(x, torch.ones(1, 1))", "(4, 4)"),
        (([4], 4), "torch.ops.aten.t(x)", "(4, 4)"),
        (([4], 4), "x.as_strided_((4, 4), (1, 4))", "(4, 4)"),
        (([4], {4}), "x.diagonal()", "(4)"),
        (([4], {4}), "x @ torch.ones(4, 4)", "([4], 4)"),
        (([2], {3}, 5), "F.conv1d(x, torch.ones(7, 3, 1))", "([2], {7}, 5)"),
    ],
)
def test_marks_where_sizes_cannot_tell(shape, call, expected):
    assert written(eval(call, {"x": bt.rand(*shape), "bt": bt, "torch": torch, "F": F})) == expected


def runs_along(shape, index, dim):
    """The dimensions of the indexed tensor whose coordinates vary along ``dim`` of the result."""
    grids = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
    return [source for source, grid in enumerate(grids) if grid[index].diff(dim=dim).any()]


def test_random_indices():
    """A mark belongs where its prime turns up, or else at most on a selection from it alone."""
    chance = random.Random(0)
    choices = [0, slice(None), slice(None), slice(None), None, ..., True, [0, 1], np.array([1, 0])]
    choices += [torch.tensor(1), torch.tensor([[0], [1]]), torch.tensor(True), [[1, 0]]]
    checked = 0
    for shape, _ in itertools.product(itertools.permutations([[5], {7}, 3, 3]), range(60)):
        x, index = bt.rand(*shape), tuple(chance.choices(choices, k=chance.randint(1, 5)))
        try:
            sizes = list(x.plain()[index].shape)
        except IndexError:
            continue
        if sum(item is ... for item in index) > 1:
            continue
        for name, prime in ("batch_dimension", 5), ("channel_dimension", 7):
            found = getattr(x[index], name)
            if prime in sizes:
                assert found == sizes.index(prime), (shape, index)
            elif found is not None:
                assert runs_along(x.size(), index, found) == [getattr(x, name)], (shape, index)
        checked += 1
    assert checked > 1000


def test_each_name_in_the_table_is_torchs_and_has_one_rule():
    rules = {}
    for rule, names in TABLE:
        for name in names.split():
            found = [getattr(owner, variant) for owner, variant in variants(name)]
            assert found or name == "F.linear_cross_entropy", name  # which is new in torch 2.13
            assert all(rules.setdefault(function, rule) is rule for function in found), name
