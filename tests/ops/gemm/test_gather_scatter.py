"""Products on gathered rows, and products that are added to scattered rows."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tw
from support.products import ACTIVATIONS, KINDS, assert_product, laid_out, sizes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BF16 = ml_dtypes.bfloat16
pairs = st.sampled_from(
    [("f4", "f4"), ("f8", "f8"), ("f4", "f2"), ("f4", BF16), ("f2", "f2"), (BF16, BF16)]
)
activations = st.sampled_from(list(ACTIVATIONS))


@st.composite
def indices(draw, count, rows):
    values = np.random.default_rng(draw(st.integers(0, 2**32))).integers(rows, size=2 * count)
    values = values.astype(draw(st.sampled_from(["i8", "i4", "i2", "u1", "u8"])))
    return values[:: draw(st.sampled_from([1, 1, 2, -1]))][:count]


def integers(*shape, seed=0):
    """Small enough that sums are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


@pytest.fixture(params=["matmul", "Linear"])
def multiply(request):
    def through_a_layer(a, b, out=None, *, kernel=None, **rows):
        return tw.Linear(b.T, kernel=kernel)(a, out, **rows)

    return tw.matmul if request.param == "matmul" else through_a_layer


@settings(max_examples=60)
@given(m=sizes, n=sizes, k=sizes, pair=pairs, activation=activations, data=st.data())
def test_gather(kernel, m, n, k, pair, activation, data):
    rows = data.draw(st.integers(1, 50))
    a, b = data.draw(laid_out((rows, k), pair[0])), data.draw(laid_out((k, n), pair[1]))
    gather, bias = data.draw(indices(m, rows)), data.draw(st.none() | laid_out((n,), pair[0]))
    out = data.draw(laid_out((m, n), pair[0], writable=True))
    before, options = out.copy(), {"bias": bias, "activation": activation}
    tw.matmul(a, b, out, alpha=-0.5, beta=1, gather=gather, kernel=kernel, **options)
    assert_product(out, a[gather], b, alpha=-0.5, beta=1, c=before, **options)
    layer = tw.Linear(b.T, kernel=kernel, **options)
    assert_product(layer(a, gather=gather), a[gather], b, **options)


@settings(max_examples=60)
@given(m=sizes, n=sizes, k=sizes, pair=pairs, activation=activations, data=st.data())
def test_scatter_is_index_add(kernel, m, n, k, pair, activation, data):
    sources, targets = data.draw(st.integers(1, 50)), data.draw(st.integers(1, 200))
    gather, scatter = data.draw(st.none() | indices(m, sources)), data.draw(indices(m, targets))
    a = data.draw(laid_out((m if gather is None else sources, k), pair[0], finite=True))
    b = data.draw(laid_out((k, n), pair[1], finite=True))
    out = data.draw(laid_out((targets, n), pair[0], writable=True, finite=True))
    as_layer = data.draw(st.booleans())
    alpha, beta = (1, 1) if as_layer else data.draw(st.sampled_from([(1, 1), (-0.5, 0), (2, -0.5)]))
    bias_shape = (n,) if as_layer else data.draw(st.sampled_from([(n,), (m, n), (m, 1), ()]))
    bias = data.draw(st.none() | laid_out(bias_shape, pair[0], finite=True))

    def wide(array):
        return torch.tensor(np.array(0 if array is None else array, "f8", order="C"))

    rows, index = wide(a if gather is None else a[gather]), torch.tensor(scatter.tolist()).long()
    terms = ACTIVATIONS[activation](alpha * rows @ wide(b) + wide(bias))
    expected = (beta * wide(out)).index_add_(0, index, terms)
    magnitude = abs(wide(out)).index_add_(0, index, 1 + abs(rows) @ abs(wide(b)) + abs(wide(bias)))

    if beta == 0:
        out[...] = np.nan
    options = {"bias": bias, "activation": activation, "kernel": kernel}
    if as_layer:
        assert tw.Linear(b.T, **options)(a, out, gather=gather, scatter=scatter) is out
    else:
        tw.matmul(a, b, out, alpha=alpha, beta=beta, gather=gather, scatter=scatter, **options)
    sum_epsilon = np.finfo("f8" if out.dtype == "f8" else "f4").eps
    tolerance = (8 + (k + m) / 2) * sum_epsilon * magnitude
    tolerance += float(ml_dtypes.finfo(out.dtype).eps) * (abs(expected) + 1e-4)
    assert (abs(wide(out) - expected) <= tolerance).all()


@pytest.mark.parametrize("shape", [(5000, 64, 64), (300, 200, 2100), (2, 1500, 1100)], ids=str)
def test_many_blocks(multiply, kernel, shape):
    m, n, k = shape
    a, b, out = integers(400, k), integers(k, n, seed=1), integers(100, n, seed=2)
    gather, scatter = (np.random.default_rng(3).integers(rows, size=m) for rows in (400, 100))
    expected = torch.tensor(out).index_add_(0, torch.tensor(scatter), torch.tensor(a[gather] @ b))
    multiply(a, b, out, gather=gather, scatter=scatter, kernel=kernel)
    np.testing.assert_array_equal(out, expected)


def test_rows_are_added_in_order(multiply, kernel):
    a = np.random.default_rng(0).standard_normal((3000, 1), np.float32)
    out = np.zeros((1, 40), np.float32)
    multiply(a, np.ones((1, 40), np.float32), out, scatter=[0] * len(a), kernel=kernel)
    np.testing.assert_array_equal(out, np.cumsum(a, dtype=np.float32)[-1])


def test_int8_can_be_gathered(kernel):
    a, b = integers(9, 70).astype("i1"), integers(70, 33).astype("i1")
    gather = [8, 0, 0, 3] * 5
    found = tw.matmul(a, b, gather=gather, kernel=kernel)
    np.testing.assert_array_equal(found, a[gather].astype("i4") @ b, strict=True)


A, B = integers(3, 4), integers(4, 5, seed=1)


@pytest.mark.parametrize("values", [[2, 0, 2, 1], []], ids=["repeated", "empty"])
def test_every_kind_of_index(multiply, values):
    dtypes = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
    arrays = [kind(np.array(values, dtype)) for kind in KINDS.values() for dtype in dtypes]
    sequences = [values, tuple(values), list(np.array(values, "i4"))]
    for given_as in [*sequences, *arrays, np.array(values, ">i4")]:
        np.testing.assert_array_equal(multiply(A, B, gather=given_as), A[values] @ B, strict=True)
        out = multiply(A, B, np.ones((3, 5), np.float32), gather=given_as, scatter=given_as)
        counts = np.array([values.count(row) for row in range(3)])
        np.testing.assert_array_equal(out, 1 + counts[:, None] * (A @ B))


@pytest.mark.parametrize("beta", [0, 0.5])
@pytest.mark.parametrize("rows", [[], [1]])
def test_beta_scales_the_rows_that_get_nothing_too(beta, rows):
    expected = np.full((3, 5), 2.0 * beta)
    expected[rows] += A[rows] @ B
    out = tw.matmul(A, B, np.full((3, 5), 2, np.float32), beta=beta, gather=rows, scatter=rows)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("role", ["gather", "scatter"])
@pytest.mark.parametrize(
    "bad",
    [
        *([0, 1, index] for index in (3, -1, 2**32, 2**63, -(2**70))),
        np.array([0, 1, 2**64 - 1], "u8"),
        np.array([0, 1, -128], "i1"),
    ],
    ids=str,
)
def test_an_index_out_of_range_writes_nothing(role, bad):
    out = np.full((3, 5), 7, np.float32)
    for product in (
        lambda: tw.matmul(A, B, out, beta=2, **{role: bad}),
        lambda: tw.Linear(B.T)(A, out, **{role: bad}),
    ):
        with pytest.raises(IndexError, match=role) as caught:
            product()
        assert isinstance(caught.value, tw.Error)
        assert (out == 7).all()


def test_out_may_overlap_the_operands(multiply):
    x, weight = integers(200, 40), integers(40, 40, seed=1)
    order = np.random.default_rng(0).permutation(200)
    work = x.copy()
    np.testing.assert_array_equal(multiply(work, weight, work, gather=order), x[order] @ weight)
    work, expected = x.copy(), x.copy()
    expected[order] += x @ x[:40]
    np.testing.assert_array_equal(multiply(work, work[:40], work, scatter=order), expected)


@pytest.mark.parametrize("role", ["gather", "scatter"])
def test_out_may_overlap_the_indices(multiply, role):
    x, weight = integers(200, 8), integers(8, 8, seed=1)
    out = np.zeros((200, 8), np.float32)
    rows = out.view(np.int32).reshape(-1)[:200]
    rows[:] = np.arange(200)[::-1]
    expected = multiply(x, weight, out.copy(), **{role: rows.copy()})
    np.testing.assert_array_equal(multiply(x, weight, out, **{role: rows}), expected)


OUT = np.zeros((3, 5), np.float32)


@pytest.mark.parametrize(
    ("a", "options", "kind", "words"),
    [
        (A, {"scatter": [0, 1, 2]}, ValueError, "scatter.*`out`"),
        (A, {"scatter": [0, 1], "out": OUT}, ValueError, "scatter"),
        (A, {"scatter": [0, 1, 2], "gather": [0], "out": OUT}, ValueError, "scatter"),
        (A, {"scatter": [0, 1, 2], "out": OUT[:, :4]}, ValueError, r"\(3, 4\)"),
        (A, {"gather": [0], "out": OUT}, ValueError, r"\(3, 5\)"),
        (A, {"gather": np.zeros((1, 1), int)}, ValueError, r"\(1, 1\)"),
        (A, {"gather": np.int64(0)}, ValueError, r"\(\)"),
        (A, {"gather": np.zeros(2)}, TypeError, "float64"),
        (A, {"gather": np.ones(3, bool)}, TypeError, "bool"),
        (A, {"gather": [True, False, True]}, TypeError, "mask"),
        (A, {"gather": [0.0]}, TypeError, "gather.*float"),
        (A, {"gather": 0}, TypeError, "gather.*list"),
        (A[0], {"gather": [0]}, ValueError, "matrix"),
        (A[None], {"gather": [0]}, ValueError, "matrix"),
        (A[:0], {"gather": [0]}, IndexError, "gather"),
    ],
)
def test_mistakes(multiply, a, options, kind, words):
    with pytest.raises(kind, match=words) as caught:
        multiply(a, B, **options)
    assert isinstance(caught.value, tw.Error)
    assert not OUT.any()


@pytest.mark.parametrize(("dtype", "order"), [(BF16, "C"), ("f2", "F"), ("f4", "F")])
def test_scatter_leaves_the_other_rows_alone(dtype, order):
    """So threads may add to different rows of one array."""
    out = np.zeros((2000, 8), dtype, order)
    layer, x = tw.Linear(np.eye(8, 40_000, dtype=np.float32)), np.ones((1, 40_000), dtype)

    def add(row):
        for _ in range(100):
            layer(x, out, scatter=[row])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(add, [3, 1500]))
    expected = np.zeros(out.shape)
    expected[[3, 1500]] = 100
    assert np.array_equal(out.astype("f8"), expected)


def test_gather_copies_only_its_rows():
    """A copy of all of this matrix would take terabytes."""
    values = integers(2**21 + 2**20)
    a = np.lib.stride_tricks.as_strided(values, (2**20, 2**20), (4, 8))
    b, rows = integers(2**20, 2, seed=1), [5, 2**20 - 1, 5]
    assert np.array_equal(tw.matmul(a, b, gather=rows), a[rows].astype("f8") @ b)


@pytest.mark.parametrize("mask", [torch.tensor([True, False, True]), np.array([True, False, True])])
def test_a_mask_does_not_pass_for_indices(mask):
    for given_mask in (mask, list(mask), mask.tolist()):
        with pytest.raises(TypeError, match="gather"):
            tw.matmul(A, B, gather=given_mask)
