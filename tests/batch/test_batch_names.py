"""The names that come from batorch. Values are plain torch's, and meanings are batorch 1.0.55's."""

import pytest
import torch
from torch.testing import assert_close

import tw
import tw.batch as bt

pytestmark = pytest.mark.pure


def written(tensor):
    return str(tensor.shape).removeprefix("tw.batch.Size")


ANSWERS = {
    "has_batch has_channel has_feature has_space has_special": True,
    "n_batch nbatch batch_size n_dim": 4,
    "n_channel nchannel channel_size n_feature nfeature": 3,
    "n_batch_dim nbatchdim n_channel_dim nchanneldim n_feature_dim nfeaturedim": 1,
    "channel_dim feature_start non_bat_start sz_batch_dim sz_feature_dim": 1,
    "n_space_dim nspacedim n_special_dim nspecialdim space_start feature_stop": 2,
    "space_stop non_bat_stop": 4,
    "space space_size": (5, 6),
    "feature feature_size": (3,),
    "n_space nspace": 30,
    "n_ele nele": 360,
    "space_range": (2, 4),
    "feature_range": (1, 2),
    "special_dims": [0, 1],
    "python_repr": ([4], {3}, 5, 6),
    "is_batch_dim(0) is_batchdim(-4) is_channel_dim(1) is_space_dim(-1) is_special_dim(1)": True,
    "is_batch_dim(1) is_feature_dim(0) is_spacedim(1) is_specialdim(2) is_space_dim(4)": False,
}


@pytest.mark.parametrize("names", ANSWERS)
def test_tensors_and_shapes_answer_questions(names):
    x = bt.rand([4], {3}, 5, 6)
    for name in names.split():
        assert eval(f"x.{name}, x.shape.{name}", {"x": x}) == (ANSWERS[names],) * 2, name


def test_questions_about_unusual_marks():
    x = bt.rand(5, [4], 6)
    assert (x.space, x.n_space_dim, x.has_channel, x[:, 0].n_batch) == ((5, 6), 2, False, None)
    assert (x[..., 0].sz_batch_dim, x.sz_feature_dim) == (-1, 0)
    assert written(bt.zeros([2], *x.space)) == "([2], 5, 6)"
    assert (bt.rand([4]).space, (x[0] @ x[0].T).space) == ((), (4, 4))


def test_a_users_attribute_hides_a_question():
    x = bt.rand([4], 3)
    x.space, x.batch_size = "MNI", 32
    assert (x.space, x.batch_size, x.n_batch) == ("MNI", 32, 4)


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("with_channeldim(-1)", "([4], 3, {5})"),
        ("with_batchdim(2)", "(4, {3}, [5])"),
        ("batch_dim_(None)", "(4, {3}, 5)"),
        ("with_sz_batch_dim(-1)", "(4, {3}, [5])"),
        ("with_sz_feature_dim(-1)", "([4], 3, {5})"),
        ("with_n_feature_dim(0)", "([4], 3, 5)"),
        ("init_special()", "(4, 3, 5)"),
        ("special_from(bt.rand(1, 1, [1]))", "(4, 3, [5])"),
        ("special_from(torch.rand(1, 1, 1))", "(4, 3, 5)"),
        ("update_special_from(bt.Size(1, 1, [1]))", "(4, {3}, [5])"),
        ("with_shape({4}, -1, [5])", "({4}, 3, [5])"),
        ("add_special_dim(2, 'channel')", "([4], 3, {5})"),
        ("change_special_dim('channel', 'batch')", "(4, [3], 5)"),
    ],
)
def test_marking_in_place(call, shape):
    x = bt.rand([4], {3}, 5)
    assert eval(f"x.{call}", {"x": x, "bt": bt, "torch": torch}) is x
    assert written(x) == shape


def test_marking_vectors_and_hiding_marks():
    x = bt.rand(3)
    assert (written(x.as_feature_tensor()), written(x.as_batch_tensor())) == ("({3})", "([3])")
    with x.hide_special():
        assert written(x * 2) == "(3)"
    assert written(x) == "([3])"


@pytest.mark.parametrize(
    ("ours", "torchs", "shape"),
    [
        ("x.mergedims(2, 3)", "x.flatten(2)", "([4], {3}, 30)"),
        ("x.merge_dims('space')", "x.flatten(2)", "([4], {3}, 30)"),
        ("x.mergedims(1, 0, 3)", "x.permute(2, 0, 1, 3).flatten(1)", "(5, 72)"),
        ("x.joindims([1, 0, 2], target=0)", "x.transpose(0, 1).flatten(0, 2)", "(60, 6)"),
        ("x.mergedims(2, 'batch')", "x.transpose(1, 2).flatten(0, 1)", "([20], {3}, 6)"),
        ("x.mergedims(3, 1, target='channel')", "x.movedim(3, 1).flatten(1, 2)", "([4], {18}, 5)"),
        ("x.splitdim(3, 2, -1)", "x.unflatten(3, (2, 3))", "([4], {3}, 5, 2, 3)"),
        ("x.split_dim('batch', 2, [2])", "x.unflatten(0, (2, 2))", "(2, [2], {3}, 5, 6)"),
        ("x.move_dim('channel', -1)", "x.permute(0, 2, 3, 1)", "([4], 5, 6, {3})"),
        ("x.permute(2, 1, 3, 0).standard_shape()", "x", "([4], {3}, 5, 6)"),
        ("x[0].duplicate()", "torch.stack([x[0]] * 2)", "([2], {3}, 5, 6)"),
        ("x[:, 0].duplicate(2, 'channel')", "torch.stack([x[:, 0]] * 2, 1)", "([4], {2}, 5, 6)"),
        ("x.duplicate(2, -1)", "torch.stack([x, x], -1)", "([4], {3}, 5, 6, 2)"),
        ("x.amplify(2)", "x[[0, 0, 1, 1, 2, 2, 3, 3]]", "([8], {3}, 5, 6)"),
        ("x.repeated(2, 'channel')", "torch.cat([x, x], 1)", "([4], {6}, 5, 6)"),
        ("x.pick(-1)", "x[-1]", "({3}, 5, 6)"),
        ("x[:, :, :1].pick(dim=2, random=True)", "x[:, :, 0]", "([4], {3}, 6)"),
        ("x[:, :, 0, 0].T.unsqueeze_to(x)", "x[:, :, :1, :1]", "([4], {3}, 1, 1)"),
        ("x[:, 0, 0, 0].expand_to(x)", "x[:, :1, :1, :1].expand_as(x)", "([4], {3}, 5, 6)"),
        ("x[0, :, 0, 0].expand_to([2], {3}, -1)", "x[[0, 0], :, 0, :1]", "([2], {3}, 1)"),
    ],
)
def test_reshaping(ours, torchs, shape):
    x = bt.rand([4], {3}, 5, 6, requires_grad=True)
    result, expected = eval(ours, {"x": x}), eval(torchs, {"x": x.plain(), "torch": torch})
    assert_close(result.plain(), expected)
    assert written(result) == shape
    assert_close(*[torch.autograd.grad(y.square().sum(), x) for y in (result, expected)])


def test_copies_have_their_own_memory():
    x = bt.zeros({3})
    for copies in x.duplicate(1), x.amplify(1), x.repeated(1), x.expand_to(x):
        copies += 1
    assert not x.any()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x.duplicate(2)", "has a batch dimension already"),
        ("x.duplicate(2, {})", 'a number, "batch" or "channel"'),
        ("x.duplicate(2, 4)", "can't add dimension 4"),
        ("x.mergedims(0, -3)", "two or more different"),
        ("x.mergedims([], 1)", 'a number, "batch", "channel" or "space"'),
        ("x.mergedims(0, 3)", "has no dimension 3"),
        ("x.amplify(2, 'space')", "give one dimension"),
        ("x.pick()", "either an index or"),
        ("x.n_channel", "has no channel dimension"),
        ("x.space_range", "stands between the space dimensions"),
        ("x.special_from((1, 2))", "ranks differ"),
        ("x.with_shape(4, [2], 3)", "use x.view"),
        ("x.with_n_feature_dim(2)", "at most one dimension"),
        ("x.as_batch_tensor()", "is no vector"),
        ("bt.rand([3]).unsqueeze_to(x)", "4 meets 3"),
        ("x.expand_to(4)", "fewer dimensions"),
    ],
)
def test_bad_arguments(code, message):
    x = bt.rand(2, [4], 3)
    with pytest.raises(tw.Error, match=message):
        eval(code, {"x": x, "bt": bt})
    assert written(x) == "(2, [4], 3)"
