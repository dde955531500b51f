"""Under each of torch's tracers, a product gives the right value for new inputs, or an error."""

import copy
import gc
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import gelu, linear
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import tw
from support.programs import python

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def inputs(rows, seed):
    """An input, a matrix to multiply it by, and two indices of its rows."""
    return random(rows, 6, seed=seed), random(6, 4, seed=seed + 1), torch.tensor([seed % rows, 1])


WEIGHT, BIAS = random(4, 6, seed=10), random(4, seed=11)
NUMPY_MATRIX, TW_BIAS = WEIGHT.T.numpy(), tw.Tensor(BIAS)
LAYER = tw.Linear(WEIGHT, BIAS, "gelu")
EXACT_IN_INT8 = (127 * WEIGHT / WEIGHT.abs().amax(1, keepdim=True)).round() / 64
QUANTIZED = tw.Linear(EXACT_IN_INT8.numpy(), quantize="int8")


def by_layer(x):
    return gelu(linear(x, WEIGHT, BIAS))


def products(x, w, rows, constant=NUMPY_MATRIX):
    scaled, added, routed, square = x[:, :4] + 1, x[:, :4] + 2, x[:, :4] + 3, x[:4, :4] + 4
    wide = x * 2
    tw.matmul(x, w, scaled, alpha=2, beta=0.5, bias=w[0], activation="relu")
    tw.matmul(x, w, added, gather=[2, 0], scatter=rows)
    LAYER(x, routed, gather=rows, scatter=range(2))
    LAYER(x, wide[:, 1:5])
    tw.matmul(square, square, square)
    return (
        *(scaled, added, routed, square, wide),
        tw.matmul(x, w, kernel="portable"),
        tw.matmul(x, constant, bias=TW_BIAS, gather=rows),
        tw.matmul(x[:, None, None], torch.stack([w, -w])),
        tw.matmul(x[0], w[:, 0]),
        tw.matmul((9 * x).to(torch.int8), (9 * w).to(torch.int8)),
        LAYER(x[None]),
        QUANTIZED(x),
    )


def expected(x, w, rows):
    wide = x * 2
    wide[:, 1:5] = by_layer(x)
    step = x.abs().amax(1, keepdim=True) / 127
    return (
        (2 * x @ w + 0.5 * (x[:, :4] + 1) + w[0]).relu(),
        (x[:, :4] + 2).index_add(0, rows, x[[2, 0]] @ w),
        (x[:, :4] + 3).index_add(0, torch.arange(2), by_layer(x[rows])),
        (x[:4, :4] + 4) @ (x[:4, :4] + 4),
        wide,
        x @ w,
        linear(x[rows], WEIGHT, BIAS),
        x[:, None, None] @ torch.stack([w, -w]),
        x[0] @ w[:, 0],
        (9 * x).int() @ (9 * w).int(),
        by_layer(x[None]),
        linear((x / step).round() * step, EXACT_IN_INT8),
    )


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, w, rows):
        return self.function(x, w, rows)


def compiled(function, args, backend="aot_eager", **options):
    torch.compiler.reset()
    result = torch.compile(function, backend=backend, fullgraph=True, **options)
    result(*args)
    return result


def exported(function, args, strict=False):
    sizes = {0: torch.export.Dim("rows", min=5, max=99)}, None, None
    return torch.export.export(Module(function), args, dynamic_shapes=sizes, strict=strict)


RECORDERS = {
    "make_fx": lambda f, args: make_fx(f)(*args),
    "make_fx fake": lambda f, args: make_fx(f, tracing_mode="fake")(*args),
    "make_fx symbolic": lambda f, args: make_fx(f, tracing_mode="symbolic")(*args),
    "make_fx pre_dispatch": lambda f, args: make_fx(f, pre_dispatch=True)(*args),
    "export": lambda f, args: exported(f, args).module(),
    "jit.trace": partial(torch.jit.trace, check_trace=False),
    "symbolic_trace": lambda f, _: torch.fx.symbolic_trace(f),
}
TRACERS = RECORDERS | {
    "compile": compiled,
    "compile dynamic": partial(compiled, dynamic=True),
    "functionalize": lambda f, _: torch.func.functionalize(f),
}


def each_of(tracers):
    return pytest.mark.parametrize("trace", tracers.values(), ids=tracers)


def assert_right(function, args):
    assert_close(tuple(function(*args)), expected(*args), atol=1e-4, rtol=1e-4)


@each_of(TRACERS)
def test_a_graph_computes_every_option_for_new_inputs(trace):
    graph = trace(lambda x, w, rows: products(x, w, rows), inputs(7, 0))
    assert_right(graph, inputs(7, 3))


@pytest.mark.newest_torch  # a strict export on torch 2.6 takes no global tensor
def test_a_strict_export():
    graph = exported(partial(products, constant=tw.Tensor(NUMPY_MATRIX)), inputs(7, 0), strict=True)
    assert_right(graph.module(), inputs(9, 3))


@pytest.mark.newest_torch
def test_a_strict_export_refuses_numpy():
    with pytest.raises(torch._dynamo.exc.Unsupported, match="not_a_torch_tensor"):
        exported(products, inputs(7, 0), strict=True)


@pytest.mark.parametrize("name", ["make_fx symbolic", "export", "compile dynamic"])
def test_sizes_stay_symbolic(name):
    def function(x, w, rows):
        return tw.matmul(x, w, alpha=x.shape[0]) + LAYER(x)

    graph = TRACERS[name](function, inputs(7, 0))
    x, w, rows = inputs(9, 3)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(graph(x, w, rows), 9 * x @ w + by_layer(x))


@pytest.mark.long
@pytest.mark.builds
@pytest.mark.parametrize("dynamic", [False, True])
def test_inductor(dynamic):
    assert_right(compiled(products, inputs(7, 0), "inductor", dynamic=dynamic), inputs(7, 3))


def test_vmap():
    samples = inputs(7, 0), inputs(7, 3)
    found = torch.vmap(products)(*map(torch.stack, zip(*samples, strict=True)))
    for index, args in enumerate(samples):
        assert_right(lambda *_, index=index: [each[index] for each in found], args)


def test_a_dispatch_mode_sees_each_product_once():
    seen = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func.namespace)
            return func(*args, **kwargs or {})

    x, w, rows = inputs(7, 0)
    with Watching():
        assert_right(products, (x, w, rows))
        assert seen.count("tw") == 12
        assert_close(tw.matmul(NUMPY_MATRIX.T, w), (WEIGHT @ w).numpy())
        assert_close(tw.Linear(WEIGHT)(x), x @ WEIGHT.T)


def test_fake_tensors_have_the_real_shapes_and_dtypes():
    args, mode = inputs(7, 0), FakeTensorMode()
    fakes = [mode.from_tensor(each) for each in args]
    outside = products(*fakes)
    with mode:
        inside = products(*fakes)
    for real, *found in zip(expected(*args), outside, inside, strict=True):
        assert [(each.shape, each.dtype) for each in found] == [(real.shape, real.dtype)] * 2


def test_a_layer_takes_fake_tensors_on_a_gpu():
    with FakeTensorMode():
        assert LAYER(torch.empty(7, 6, device="cuda")).is_cuda


def test_functionalized_tensors_have_no_memory_to_share():
    with pytest.raises(tw.Error, match="no memory of its own"):
        torch.func.functionalize(lambda w: tw.matmul(NUMPY_MATRIX.T, w[1:]))(random(7, 4))


def test_meta_tensors():
    x, w, _ = (each.to("meta") for each in inputs(7, 0))
    for found in tw.matmul(x, w), LAYER(x):
        assert (found.is_meta, found.shape) == (True, (7, 4))
    with pytest.raises(tw.Error, match="inner sizes differ"):
        tw.matmul(x, x)
    with pytest.raises(tw.Error, match="last dimension must be 6"):
        LAYER(w)
    with pytest.raises(tw.Error, match="cpu and meta"):
        tw.matmul(x, WEIGHT.T)


LEAKS = {
    "first operand": lambda x, w, rows: x[0, 0] * torch.from_numpy(tw.matmul(NUMPY_MATRIX.T, w)),
    "out": lambda x, w, rows: torch.from_numpy(LAYER(x, np.zeros((7, 4), "f4"))),
    "new layer": lambda x, w, rows: tw.Linear(w.T)(x),
    "tw.Tensor": lambda x, w, rows: tw.matmul(x, tw.Tensor(w)),
    "alpha": lambda x, w, rows: tw.matmul(x, w, alpha=x.sum()),
    "list of tensors": lambda x, w, rows: tw.matmul(x, w, gather=[rows[0], rows[1]]),
}


@pytest.mark.parametrize("name", RECORDERS)
@pytest.mark.parametrize("leak", LEAKS.values(), ids=LEAKS)
def test_what_would_become_a_constant_is_refused(name, leak):
    torch_s_own = (torch.fx.proxy.TraceError, RuntimeError) if name == "symbolic_trace" else ()
    with pytest.raises((tw.Error, *torch_s_own)):
        RECORDERS[name](leak, inputs(7, 0))(*inputs(7, 3))


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("leak", LEAKS.values(), ids=LEAKS)
def test_compile_runs_the_same_outside_its_graph(leak):
    torch.compiler.reset()
    function = torch.compile(leak, backend="eager")
    for args in inputs(7, 0), inputs(7, 3):
        assert_close(function(*args), leak(*args))


def test_a_graph_refuses_an_input_that_requires_grad():
    x, w, rows = inputs(7, 0)
    graph = make_fx(lambda x: LAYER(x))(x)
    for attempt in (
        lambda: graph(x.clone().requires_grad_()),
        lambda: torch.func.grad(lambda x: LAYER(x).sum())(x),
        lambda: torch.func.jvp(LAYER, (x,), (x,)),
        lambda: compiled(products, (x, w.clone().requires_grad_(), rows)),
    ):
        with pytest.raises(Exception, match="gradient"):
            attempt()
    with torch.no_grad():
        assert_close(graph(x.clone().requires_grad_()), by_layer(x))


@each_of(RECORDERS)
def test_a_graph_owns_its_layer(trace):
    layers = [tw.Linear(WEIGHT)]
    graph = trace(lambda x, w, rows: layers[0](x), inputs(7, 0))
    layers[:] = [tw.Linear(-WEIGHT) for _ in range(8)]
    gc.collect()
    x, w, rows = inputs(7, 3)
    assert_close(graph(x, w, rows), x @ WEIGHT.T)


def test_the_last_copy_of_a_graph_frees_its_layer():
    x, layers = random(7, 6), [tw.Linear(WEIGHT)]
    owner = weakref.ref(layers[0]._ticket._pointer)
    graph = copy.deepcopy(make_fx(lambda x: layers.pop()(x))(x))
    gc.collect()
    assert_close(graph(x), x @ WEIGHT.T)
    del graph
    gc.collect()
    assert owner() is None


@pytest.mark.newest_torch  # torch 2.6 compiles again for each object that is called
def test_one_compiled_graph_serves_each_layer_of_a_shape():
    x = random(7, 6)
    function = compiled(lambda layer, x: layer(x), (LAYER, x))
    with torch.compiler.set_stance("fail_on_recompile"):
        for seed in range(12):
            weight = random(4, 6, seed=seed)
            assert_close(function(tw.Linear(weight), x), x @ weight.T)
    assert_close(function(tw.Linear(WEIGHT[:3]), x), x @ WEIGHT[:3].T)


def test_opcheck():
    x, w, rows = inputs(7, 0)
    matmul, apply, ticket = torch.ops.tw.matmul, torch.ops.tw.linear, LAYER._ticket.torch()
    for operator, args in [
        (matmul, (None, x, w, BIAS, rows, None, 2.0, 0.0, 1, None, False)),
        (matmul, (random(4, 3).T, x, w, None, rows, rows, 1.0, 1.0, 0, "portable", False)),
        (apply, (None, x[None], None, None, ticket, 6, 4)),
    ]:
        assert set(torch.library.opcheck(operator.default, args).values()) == {"SUCCESS"}


@pytest.mark.builds
def test_another_process_compiles_first_and_loads_saved_graphs(tmp_path):
    functions = {"matmul": lambda x, w, _: tw.matmul(x, w), "layer": lambda x, w, _: LAYER(x)}
    for name, function in functions.items():
        torch.export.save(exported(function, inputs(7, 0)), tmp_path / f"{name}.pt2")
    code = f"""if True:
        import sys, numpy, tw
        layer = tw.Linear(numpy.ones((4, 6), "f4"))
        print("torch" in sys.modules)
        import torch
        args = torch.ones(5, 6), torch.ones(6, 4), torch.tensor([0, 1])
        first = lambda x, w, _: layer(x) + tw.matmul(x, w)
        print(torch.compile(first, backend="eager", fullgraph=True)(*args).unique().item())
        load = lambda name: torch.export.load(f"{tmp_path}/{{name}}.pt2").module()
        print(load("matmul")(*args).unique().item())
        try:
            load("layer")(*args)
        except tw.Error as error:
            print("not alive in this process" in str(error))
    """
    assert python(code).split() == ["False", "12.0", "6.0", "True"]
