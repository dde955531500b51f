"""Autograd, modules, and whole training runs against the same on plain tensors."""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import batch_training
import pytest
import torch
from batch_training import MODELS, train
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import tw.batch as bt
from tw.batch._compiling import IS_TRACEABLE

pytestmark = pytest.mark.pure


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_training(name, autocast):
    weights = [train(name, marked, autocast=autocast) for marked in (True, False)]
    assert_close(*weights, rtol=0, atol=0)


@pytest.mark.builds
@pytest.mark.parametrize(("name", "backend"), [("cnn", "inductor"), ("transformer", "aot_eager")])
def test_compiled_training(name, backend):
    torch.compiler.reset()
    compiled = train(name, True, torch.compile(backend=backend, fullgraph=IS_TRACEABLE))
    assert_close(compiled, train(name, False), rtol=1e-4, atol=1e-4)


def test_distributed_training(tmp_path):
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, batch_training.__file__, tmp_path / "store"]
    ranks = [subprocess.Popen([*command, rank], env=env) for rank in "01"]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    runs = [torch.load(tmp_path / f"store.{rank}.pt") for rank in "01"]
    for marked, plain in (*runs[0].values(), *runs[1].values()):
        assert_close(marked, plain, rtol=0, atol=0)
    assert_close(runs[0]["transformer"], runs[1]["transformer"])


def with_the_rules(x):
    y = 2 / x.T * x.plain()[0] - x.per_sample.mean() ** 2
    y[0] = x.per_sample.max()
    z = x + bt.ones(x.shape[:1])
    z.batch_dimension = None
    with bt.rules_off():
        total = x * x.sum("channel")
    return y.softmax("channel"), z.sum(), z, x.flatten().view(x.shape), total, x[:, None] - x


def with_batorchs_names(x):
    y = x.duplicate(x.n_batch, 2) * x.n_space_dim
    return y.mergedims("channel", 2), y.mean("space"), x.sum("channel").unsqueeze_to(y) * y


def with_graph_breaks(x):
    y = 1 - x
    torch._dynamo.graph_break()
    return (1 - y + torch.ones(x.shape)).sum(), y.T


def with_regions(x):
    def scaled(x, by, power):
        return (x * by.per_sample.mean()) ** power

    y = checkpoint(scaled, x, by=x + 1, power=2, use_reentrant=False)
    return y, y.mean()


def with_writes(x):
    y, z, w = x * 1, x.T * 1, x.plain()[0]
    y += x
    z.mul_(w)
    z -= x.per_sample.mean()
    y **= x
    y.index_add_(0, torch.arange(3), x)
    return y.sum(), z.sum(), (x * 1).copy_(y).mean(), y.relu_().max(), y, z


def with_operators_in_python(x):
    w, n = x.plain()[0], x.long() + 1
    return 1 - x, 2 / x, 2**x, 2 % x, 2 // x, 2 << n, x.T**w, w**x.T, x.T // w, w // x.T


@pytest.mark.parametrize(
    "function",
    [
        with_the_rules,
        with_batorchs_names,
        with_graph_breaks,
        with_regions,
        with_writes,
        with_operators_in_python,
    ],
)
def test_compiled_code_follows_the_rules(function):
    torch.compiler.reset()
    whole = function not in (with_graph_breaks, with_regions)
    compiled = torch.compile(function, backend="aot_eager", fullgraph=whole and IS_TRACEABLE)
    for x in bt.rand([3], {3}), bt.rand({3}, [3]):
        for result, expected in zip(compiled(x), function(x), strict=True):
            assert_close(result, expected)
            assert repr(result.shape) == repr(expected.shape)


@pytest.mark.newest_torch
def test_compiled_code_takes_any_batch_size():
    def weighted(x, w):
        return (x[:, None] - x).norm(dim=-1) * w + (x * w).sum(1)

    compiled = torch.compile(weighted, backend="eager", fullgraph=True, dynamic=True)
    for batch in 4, 3, 1:
        x, w = torch.rand(batch, 3), torch.rand(batch)
        expected = torch.cdist(x, x) * w + x.sum(1) * w
        assert_close(compiled(bt.batch_tensor(x), bt.batch_tensor(w)).plain(), expected)


@pytest.mark.newest_torch
def test_a_nested_region_refuses_marks():
    region = torch.compiler.nested_compile_region(lambda x: x - x.mean())
    with pytest.raises(RuntimeError, match=r"pass it x\.plain\(\)"):
        torch.compile(lambda x: region(x), backend="eager")(bt.rand([3], 3))


def test_a_compiled_plain_tensor_follows_no_rule():
    scale = torch.compile(lambda x: x.plain() * torch.arange(2), backend="eager")
    assert scale(bt.ones(2, [2])).tolist() == [[0, 1], [0, 1]]


def test_compiled_code_notices_the_switch():
    scale, x = torch.compile(lambda x: x * torch.arange(2), backend="eager"), bt.ones(2, [2])

    def both():
        before = scale(x)[0].tolist()
        with bt.rules_off():
            return before, scale(x)[0].tolist()

    with ThreadPoolExecutor(1) as pool:  # a thread that has yet to touch the switch
        assert pool.submit(both).result() == ([0, 0], [0, 1])


@pytest.mark.parametrize("wrap", [lambda f: f, torch.compile(backend="aot_eager")])
@pytest.mark.parametrize("reentrant", [False, True])
def test_the_rules_hold_when_a_checkpoint_is_recomputed(reentrant, wrap):
    x = bt.rand([3], 3, requires_grad=True)
    plain = x.detach().plain().requires_grad_()
    run = wrap(lambda x: checkpoint(lambda x: (x * x.mean(1)).sin(), x, use_reentrant=reentrant))
    run(x).sum().backward()
    (plain * plain.mean(1, keepdim=True)).sin().sum().backward()
    assert_close(x.grad.plain(), plain.grad)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_traced_function_holds_at_other_batch_sizes(batch):
    def pairs(x):
        return (x[:, None] - x * torch.ones(3)).reshape(-1, 3)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("error", torch.jit.TracerWarning)
        traced = torch.jit.trace(pairs, bt.rand([batch], 3))
    x = torch.rand(5, 3)
    assert_close(traced(x), pairs(x))


def test_gradients_have_marks():
    x, seen, given = bt.rand(3, [2], requires_grad=True), [], torch.ones(3, 2)
    y = x * 2
    y.retain_grad()
    y.register_hook(lambda gradient: seen.append(gradient.per_sample.sum()))
    y.backward(given)
    assert seen[0].tolist() == [3, 3]
    (first,) = torch.autograd.grad(torch.sum(x**2), x, create_graph=True)
    (second,) = torch.autograd.grad(torch.sum(first), x)
    (passed,) = torch.autograd.grad(x + 0, x, given)
    assert {g.batch_dimension for g in (x.grad, y.grad, first, second, passed)} == {1}
    x.grad.data = x.grad.data * 2
    assert x.grad.tolist() == [[4, 4]] * 3
    x.grad = given
    assert (x.grad.batch_dimension, type(given)) == (1, torch.Tensor)


def test_arguments_that_torch_does_not_pass_on():
    x, weight, out = bt.rand([3], 3), torch.rand(3, 3), torch.empty(3, 3)

    def loss(x):
        return nn.functional.l1_loss(x, 1 - x, weight=weight)

    for function in loss, torch.compile(loss, backend="eager", fullgraph=IS_TRACEABLE):
        assert_close(function(x).plain(), loss(x.plain()))
    with pytest.warns(UserWarning, match="deprecated"):
        torch.chain_matmul(x, weight, out=out)
    assert_close(out, x.plain() @ weight)
    with pytest.raises(RuntimeError, match="unique dim order"):
        bt.rand([1], 1).dim_order(ambiguity_check=True)


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW])
def test_parameters_made_of_our_tensors(optimizer):
    models = [nn.Linear(3, 2), nn.Linear(3, 2)]
    models[0].weight = nn.Parameter(bt.rand({2}, 3))
    models[1].load_state_dict(models[0].state_dict())
    for model in models:
        steps = optimizer(model.double().parameters(), lr=0.1)
        for _ in range(2):
            steps.zero_grad(set_to_none=False)
            torch.sum(model(torch.ones(4, 3).double()) ** 2).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            steps.step()
    assert_close(models[0].weight.plain(), models[1].weight.detach())
    assert models[0].weight.channel_dimension == 0


@pytest.mark.parametrize(
    ("call", "shape", "batches"),
    [
        ("nn.LSTM(4, 4)(x)", (4, [4], 4), [1, 1, 1]),
        ("nn.GRU(4, 4, batch_first=True)(x)", ([4], 4, 4), [0, 1]),
        ("nn.LSTMCell(4, 4)(x)", ([4], 4), [0, 0]),
        ("nn.MultiheadAttention(4, 2)(x, x, x)", (4, [4], 4), [1, 0]),
        ("nn.MultiheadAttention(4, 2)(x, x, x, average_attn_weights=False)", (4, [4], 4), [1, 0]),
        ("nn.Transformer(4, 2, 1, 1, 4, 0, batch_first=True)(x, x)", ([4], 4, 4), [0]),
        ("nn.TransformerDecoderLayer(4, 2, 4, 0)(x, x, torch.rand(4, 4))", (4, [4], 4), [1]),
        ("nn.LayerNorm((4, 4))(x)", (4, [4], 4), [1]),
        ("nn.PReLU(4)(x)", (4, 4, [4]), [2]),
        ("nn.BCEWithLogitsLoss(pos_weight=torch.rand(4))(x, x)", (4, [4]), [None]),
        ("nn.GaussianNLLLoss()(x, x * 2, x)", ([4], 4), [None]),
        ("nn.AdaptiveLogSoftmaxWithLoss(4, 4, [2], 1)(x, x.argmax(1))[1]", ([4], 4), [None]),
        ("nn.init.trunc_normal_(x.clone())", ([4], 4), [0]),
        ("torch.distributions.Normal(x, 1).log_prob(x * 2)", ([4], 4), [0]),
    ],
)
def test_modules_give_torchs_values(call, shape, batches):
    x, results = bt.rand(*shape), []
    for given in x, x.plain():
        torch.manual_seed(0)
        results.append(tree_leaves(eval(call, {"nn": nn, "torch": torch, "x": given})))
    assert_close([result.plain() for result in results[0]], results[1])
    assert [result.batch_dimension for result in results[0]] == batches
