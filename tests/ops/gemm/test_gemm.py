"""Products against float64, on every kernel that the machine can run."""

import mmap

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import tw
from support.products import ACTIVATIONS, assert_product, laid_out, sizes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
dtypes = st.sampled_from([np.float32, np.float64])
activations = st.sampled_from(list(ACTIVATIONS))
rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


@settings(max_examples=200)
@given(m=sizes, n=sizes, k=sizes, dtype=dtypes, activation=activations, data=st.data())
def test_matmul(kernel, m, n, k, dtype, activation, data):
    batches = data.draw(
        npst.mutually_broadcastable_shapes(num_shapes=2, max_dims=2, min_side=0, max_side=3)
    )
    a_shape = data.draw(st.sampled_from([(*batches.input_shapes[0], m, k)] * 4 + [(k,)]))
    b_shape = data.draw(st.sampled_from([(*batches.input_shapes[1], k, n)] * 4 + [(k,)]))
    a, b = (data.draw(laid_out(shape, dtype)) for shape in (a_shape, b_shape))
    shape = np.shape(a @ b)
    out = data.draw(laid_out(shape, dtype, writable=True))
    bias_shape = [
        data.draw(st.sampled_from([size, 1])) for size in shape[data.draw(st.integers(0, 3)) :]
    ]
    bias = data.draw(st.none() | laid_out(bias_shape, dtype))
    alpha, beta = (data.draw(st.sampled_from([1, 0, -0.5])) for _ in range(2))
    before = out.copy()
    if beta == 0:
        out[...] = np.nan
    options = {"alpha": alpha, "beta": beta, "bias": bias, "activation": activation}
    assert tw.matmul(a, b, out, kernel=kernel, **options) is out
    assert_product(out, a, b, c=before, **options)


@settings(max_examples=100)
@given(
    lead=npst.array_shapes(min_dims=0, min_side=0, max_side=7),
    n=sizes,
    k=sizes,
    activation=activations,
    data=st.data(),
)
def test_linear(kernel, lead, n, k, activation, data):
    narrow = [np.float32, np.float16, ml_dtypes.bfloat16]
    weight_dtype = data.draw(st.sampled_from([*narrow, np.float64]))
    x_dtype = np.float64 if weight_dtype is np.float64 else data.draw(st.sampled_from(narrow))
    weight, x = data.draw(laid_out((n, k), weight_dtype)), data.draw(laid_out((*lead, k), x_dtype))
    bias = data.draw(st.none() | laid_out((n,), weight_dtype))
    result = tw.Linear(weight, bias, activation, kernel=kernel)(x)
    assert result.dtype == x_dtype
    assert_product(result, x, weight.T, bias=bias, activation=activation)


@pytest.mark.parametrize("shape", [(203, 331, 2100), (3, 1500, 1100), (1500, 5, 300)])
@pytest.mark.parametrize("order", ["CC", "CF", "FC", "FF"])
def test_products_of_many_blocks(kernel, shape, order):
    m, n, k = shape
    a, b = np.asarray(normal(m, k), order=order[0]), np.asarray(normal(k, n), order=order[1])
    bias, c = normal(n), normal(m, n)
    options = {"alpha": 0.1, "beta": 2, "bias": bias, "activation": "gelu"}
    assert_product(tw.matmul(a, b, c.copy(), kernel=kernel, **options), a, b, c=c, **options)
    assert_product(
        tw.Linear(b.T, bias, "relu", kernel=kernel)(a), a, b, bias=bias, activation="relu"
    )


@pytest.mark.parametrize(
    ("batch", "m", "n", "k", "order", "dtype"),
    [((), 3001, 1027, 1021, "C", np.float32), ((2,), 515, 521, 600, "F", np.float64)],
)
def test_large_products_in_slabs(batch, m, n, k, order, dtype):
    """Small integers make every sum exact, so NumPy's result must be matched bit for bit."""
    a, b, c, bias = (
        rng.integers(-3, 4, shape, np.int8).astype(dtype)
        for shape in [(*batch, m, k), (k, n), (*batch, m, n), (m, n)]
    )
    if order == "F":
        a = a.swapaxes(-1, -2).copy().swapaxes(-1, -2)
    exact = a @ b
    found = tw.matmul(a, b, np.full_like(c, np.nan), bias=bias, activation="relu")
    assert np.array_equal(found, np.maximum(exact + bias, 0))
    assert np.array_equal(tw.matmul(a, b, c.copy(), alpha=0.5, beta=-2), 0.5 * exact - 2 * c)

    a /= 7  # so that the sums are rounded
    results = []
    try:
        for threads in (1, 5):
            tw.set_num_threads(threads)
            results.append(tw.matmul(a, b))
    finally:
        tw.set_num_threads(0)
    assert np.array_equal(*results)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", list(ACTIVATIONS)[1:])
def test_activations_over_their_whole_range(kernel, activation, dtype):
    magnitudes = np.concatenate(
        [np.geomspace(1e-30, 1e38, 3000), np.linspace(0, 110, 20_000), [np.inf, np.nan]]
    )
    x = np.concatenate([magnitudes, -magnitudes]).astype(dtype)
    found = tw.matmul(np.ones((1, 1), dtype), x[None], activation=activation, kernel=kernel)[0]
    expected = ACTIVATIONS[activation](torch.from_numpy(x).double()).numpy()
    epsilon = np.finfo(dtype).eps
    # In its tails, the oracle for GELU cancels.
    np.testing.assert_allclose(
        found, expected, rtol=4 * epsilon, atol=4 * epsilon if "gelu" in activation else 1e-35
    )


def test_strides_beyond_32_bits(kernel):
    stride = 2**32 + 3
    try:
        memory = mmap.mmap(
            -1, 12 * stride, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000
        )  # MAP_NORESERVE
    except OSError:
        pytest.skip("this system doesn't overcommit memory")
    a, b, c = (np.ndarray((3, 3), np.float32, memory, 64 * i, (4 * stride, 4)) for i in range(3))
    a[:], b[:] = normal(3, 3), normal(3, 3)
    for left, right, out in [(a, b, c), (a.T, b.T, c.T), (a[::-1], b[::-1], c[::-1])]:
        assert_product(tw.matmul(left, right, out, kernel=kernel), left, right)
        assert_product(tw.Linear(right.T, kernel=kernel)(left), left, right)


@pytest.mark.parametrize("kernel", tw.cpu_kernels())
@pytest.mark.parametrize(
    ("dtype", "quantize"),
    [(np.float32, None), (ml_dtypes.bfloat16, None), (np.float32, "int8"), (np.float32, "int4")],
)
def test_a_layers_row_does_not_depend_on_the_others(kernel, dtype, quantize):
    weight, x = normal(150, 5001).astype(dtype), normal(40, 5001).astype(dtype)
    layer = tw.Linear(weight, normal(150), "gelu", kernel=kernel, quantize=quantize)
    together = layer(x)
    assert layer(np.asfortranarray(x)).tobytes() == together.tobytes()
    for count in range(1, 14):
        assert layer(x[5 : 5 + count]).tobytes() == together[5 : 5 + count].tobytes()


@pytest.mark.parametrize("kernel", tw.cpu_kernels())
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "k"), [(1, 9), (5, 3001), (8, 300), (19, 40)])
def test_a_narrow_layer_gives_the_same_bits_on_every_route(kernel, dtype, n, k):
    weight, bias, x = (normal(*shape, dtype=dtype) for shape in [(n, k), (n,), (70, k)])
    layer = tw.Linear(weight, bias, "relu", kernel=kernel)
    together = layer(x)
    assert_product(together, x, weight.T, bias=bias, activation="relu")
    assert layer(np.asfortranarray(x)).tobytes() == together.tobytes()
    assert layer(x, gather=np.arange(70)).tobytes() == together.tobytes()
    assert layer(x[7:10]).tobytes() == together[7:10].tobytes()


def test_out_may_overlap_any_operand():
    memory = normal(200, 130)
    for a, b, out, bias in [(0, 0, 0, 0), (0, 70, 30, 40), (70, 0, 70, 199)]:
        work = memory.copy()
        expected = (memory[a : a + 130], memory[b : b + 130])
        options = {"beta": 1, "bias": memory[bias]}
        tw.matmul(
            work[a : a + 130], work[b : b + 130], work[out : out + 130], beta=1, bias=work[bias]
        )
        assert_product(work[out : out + 130], *expected, c=memory[out : out + 130], **options)
    x = memory.copy()
    assert_product(tw.Linear(memory[:130])(x, out=x), memory, memory[:130].T)


def test_unaligned_operands():
    a, b, c = (np.ndarray((9, 9), np.float32, bytearray(400), offset) for offset in (1, 2, 3))
    a[:], b[:] = normal(9, 9), normal(9, 9)
    assert_product(tw.matmul(a, b, c), a.copy(), b.copy())
    assert_product(tw.Linear(b)(a), a.copy(), b.copy().T)


def test_the_result_is_of_the_first_operands_kind():
    a, b = normal(3, 4), normal(4, 5)
    kinds = {np.ndarray: np.asarray, torch.Tensor: torch.from_numpy, tw.Tensor: tw.Tensor}
    for kind, as_left in kinds.items():
        for as_right in kinds.values():
            for result in (
                tw.matmul(as_left(a), as_right(b)),
                tw.Linear(as_right(b.T))(as_left(a)),
            ):
                assert type(result) is kind
                assert_product(np.from_dlpack(result), a, b)


def test_gradients():
    layer = torch.nn.Linear(4, 2)
    x = torch.ones(4)
    packed, expected = tw.Linear(layer.weight, layer.bias), layer(x).detach()
    for product in (lambda: tw.matmul(layer.weight, x), lambda: packed(layer.weight)):
        with pytest.raises(tw.Error, match="grad"):
            product()
    with torch.no_grad():
        torch.testing.assert_close(tw.matmul(layer.weight, x, bias=layer.bias), expected)
        layer.weight.zero_()
    torch.testing.assert_close(packed(x), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_gradients_are_refused():
    x = torch.ones(2, 2)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(tw.Error, match="forward"):
        tw.matmul(torch.autograd.forward_ad.make_dual(x, x), x)


def test_a_lazily_negated_operand():
    x = torch.ones(2, 2)
    assert tw.matmul(torch._neg_view(x), x).tolist() == [[-2, -2], [-2, -2]]


A = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("product", "kind", "words"),
    [
        (lambda: tw.matmul(A, A[:1]), ValueError, r"\(2, 3\).*\(1, 3\)"),
        (lambda: tw.matmul(A, A.T.astype("f8")), TypeError, "float32.*float64"),
        (lambda: tw.matmul(A.astype("i4"), A.T.astype("i4")), TypeError, "int32.*int32"),
        (lambda: tw.matmul(A[0, 0], A), ValueError, r"\(\).*\(2, 3\)"),
        (
            lambda: tw.matmul(np.ones((2, 1, 1)), np.ones((3, 1, 1))),
            ValueError,
            r"\(2, 1, 1\).*\(3, 1, 1\)",
        ),
        (lambda: tw.matmul(A, A.T, out=A.copy()), ValueError, r"\(2, 2\).*output.*\(2, 3\)"),
        (lambda: tw.matmul(A, A.T, out=np.ones((2, 2))), TypeError, "float32.*output.*float64"),
        (lambda: tw.matmul(A, A.T, out=np.broadcast_to(A[0, 0], (2, 2))), ValueError, "read-only"),
        (lambda: tw.matmul(A, A.T, out=torch.ones(2).expand(2, 2)), ValueError, "share an address"),
        (lambda: tw.matmul(A, A.T, out=np.ones((2, 2), ">f4")), ValueError, "byte-swapped"),
        (lambda: tw.matmul(A, A.T, bias=A[0]), ValueError, r"bias.*\(3,\).*\(2, 2\)"),
        (lambda: tw.matmul(A, A.T, beta=1), ValueError, "out"),
        (lambda: tw.matmul(A, A.T, activation="swish"), ValueError, "swish.*silu"),
        (lambda: tw.matmul(A, A.T, kernel="mmx"), ValueError, "mmx.*portable"),
        (lambda: tw.matmul([[1.0]], A), TypeError, "list"),
        (lambda: tw.Linear(A[0]), ValueError, r"\(3,\)"),
        (lambda: tw.Linear(A.astype("i1")), TypeError, "int8"),
        (lambda: tw.Linear(A, A[0]), ValueError, r"\(3,\).*\(2, 3\)"),
        (lambda: tw.Linear(A)(A.T), ValueError, r"\(2, 3\).*\(3, 2\)"),
        (lambda: tw.Linear(A)(A[0, 0]), ValueError, r"\(2, 3\).*\(\)"),
        (lambda: tw.Linear(A)(A.astype("f8")), TypeError, "float32.*float64"),
    ],
)
def test_mistakes_show_both_sides(product, kind, words):
    with pytest.raises(kind, match=words) as caught:
        product()
    assert isinstance(caught.value, tw.Error)
