"""Marks through pickles, copies, files and workers, and marked tensors in the rest of libtw."""

import copy
import pickle
import warnings
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

import tw
import tw.batch as bt

# Files like this one are in users' hands, so it must never be written again.
STORED = Path(__file__).with_name("marked.pt")


@pytest.fixture(params=["pickle", "deepcopy", "copy", "zip", "legacy"])
def copied(request, save):
    return {
        "pickle": lambda value: pickle.loads(pickle.dumps(value)),
        "deepcopy": copy.deepcopy,
        "copy": copy.copy,
    }.get(request.param, lambda value: torch.load(save(value, request.param), weights_only=True))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_marks_survive(copied, requires_grad):
    x = bt.rand(2, [3], {4}, requires_grad=requires_grad)
    x.note = "mine"
    y = copied(x)
    assert_close(y.plain(), x.plain())
    assert (type(y), repr(y.shape), y.note) == (bt.Tensor, "tw.batch.Size(2, [3], {4})", "mine")
    assert (y.requires_grad, y.is_leaf) == (requires_grad, True)
    assert repr(copied(x.shape)) == repr(x.shape)
    assert isinstance(copied(torch.nn.Parameter(x)), torch.nn.Parameter)
    if requires_grad:
        y.sum().backward()
        assert (y.grad.batch_dimension, y.grad.sum()) == (1, 24)


def test_deepcopy_keeps_sharing_and_gradients():
    x = bt.zeros([2], 3)
    whole, turned = copy.deepcopy([x, x.T])
    whole += 1
    assert (turned.batch_dimension, torch.sum(turned), torch.sum(x)) == (1, 6, 0)
    torch.sum(x.requires_grad_() * 2).backward()
    assert_close(copy.deepcopy(x).grad.plain(), torch.full((2, 3), 2.0))


def test_functions_and_classes_pickle():
    for value in bt.randn, bt.sum, bt.linalg.norm, bt.nn.functional.softmax, bt.nn.Linear:
        assert pickle.loads(pickle.dumps(value)) is value


def test_the_stored_form():
    loaded = torch.load(STORED)
    assert repr(loaded["x"].shape) == repr(loaded["shape"]) == "tw.batch.Size({2}, [3])"
    assert loaded["x"].tolist() == [[0, 1, 2], [3, 4, 5]]
    with tw.open(STORED) as checkpoint:
        assert checkpoint["x"].numpy().tolist() == [[0, 1, 2], [3, 4, 5]]
    assert b"tw.batch._" not in pickle.dumps(loaded)


def test_libtw_reads_and_writes_them(save, container, tmp_path):
    x = bt.rand([3], 4, requires_grad=True)
    path = save({"x": x.T}, container)
    assert_close(tw.load(path, framework="torch")["x"], x.detach().plain().T)
    tw.save(tmp_path / "again.pt", {"x": x})
    assert_close(torch.load(tmp_path / "again.pt")["x"], x.plain())


@pytest.mark.parametrize("requires_grad", [False, True])
def test_libtw_loads_them_without_a_warning(save, requires_grad):
    x = bt.rand([3], 4, requires_grad=requires_grad)
    with warnings.catch_warnings(action="error"):
        loaded = tw.load(save({"x": x}), framework="torch")["x"]
        tw.load(save({"x": bt.rand(3, requires_grad=requires_grad)}))
    assert_close(loaded, x.plain())
    assert (loaded.requires_grad, loaded.batch_dimension) == (requires_grad, 0)


@pytest.mark.pure
def test_what_the_release_stored_opens_whole():
    loaded = torch.load(STORED.with_name("marked_leaf.pt"))
    x, parameter = loaded["x"], loaded["parameter"]
    assert (repr(x.shape), x.tolist()) == ("tw.batch.Size([2], {3})", [[0, 1, 2], [3, 4, 5]])
    assert (x.requires_grad, x.is_leaf, x.space) == (True, True, "MNI")
    assert isinstance(parameter, torch.nn.Parameter)
    assert (parameter.requires_grad, parameter.channel_dimension) == (True, 0)


@pytest.mark.pure
def test_a_copied_matrix_of_pairs_broadcasts_as_before(copied):
    w = bt.rand([3])
    pairs = (w[:, None] - w) * w[:, None]
    assert_close((copied(pairs) * w).plain(), pairs.plain() * w.plain())


def test_products_take_them():
    x, weight = bt.rand([3], 4), bt.rand(5, 4)
    expected = x.plain() @ weight.plain().T
    assert_close(tw.matmul(x, weight.T), expected)
    assert_close(tw.Linear(weight)(x), expected)
    assert_close(tw.matmul(x, weight.T, out=bt.empty([3], 5)).plain(), expected)


@pytest.mark.pure
@pytest.mark.parametrize("workers", [0, 1])
def test_loading_batches(workers):
    samples = [{"image": bt.full(({3}, 2), i), "label": i, "name": str(i)} for i in range(4)]
    *_, batch = DataLoader(samples, 2, num_workers=workers, collate_fn=bt.collate)
    assert repr(batch["image"].shape) == "tw.batch.Size([2], {3}, 2)"
    assert batch["image"].per_sample.max().tolist() == batch["label"].tolist() == [2, 3]
    assert (batch["label"].batch_dimension, batch["name"]) == (0, ["2", "3"])
    *_, batch = DataLoader(samples, 2, num_workers=workers)
    assert repr(batch["image"].shape) == "tw.batch.Size(2, {3}, 2)"
