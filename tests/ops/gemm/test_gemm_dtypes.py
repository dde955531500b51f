"""Products of 16-bit floats against float64, and of int8 against exact integers."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tw
from support.products import ACTIVATIONS, KINDS, as_numpy, assert_product, laid_out, sizes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BF16 = ml_dtypes.bfloat16
NARROW = [(np.float32, np.float16), (np.float32, BF16), (np.float16, np.float16), (BF16, BF16)]
PAIRS = [*NARROW, (np.float32, np.float32), (np.float64, np.float64), (np.int8, np.int8)]
DEEPEST = 131_071
MANY_BLOCKS = [(103, 331, 2101), (1, 1500, 1101), (3, 1500, 1101), (1500, 5, 301), (700, 1, 900)]


def names(pair):
    return "-".join(np.dtype(dtype).name for dtype in pair)


def operand_shapes(data, m, n, k):
    return (
        data.draw(st.sampled_from([(m, k), (m, k), (2, m, k), (3, 1, m, k), (k,)])),
        data.draw(st.sampled_from([(k, n), (k, n), (2, k, n), (k,)])),
    )


def assert_exact(found, a, b):
    expected = np.asarray(a.astype("i8") @ b.astype("i8")).astype("i4")
    np.testing.assert_array_equal(found, expected, strict=True)


@settings(max_examples=100)
@given(m=sizes, n=sizes, k=sizes, pair=st.sampled_from(NARROW), data=st.data())
def test_16_bit_floats(kernel, m, n, k, pair, data):
    a, b = map(data.draw, map(laid_out, operand_shapes(data, m, n, k), pair))
    shape = np.shape(np.zeros(a.shape) @ np.zeros(b.shape))
    out = data.draw(laid_out(shape, a.dtype, writable=True))
    options = {
        "alpha": data.draw(st.sampled_from([1, 0, -0.5])),
        "beta": data.draw(st.sampled_from([0, 1, -0.5])),
        "bias": data.draw(st.none() | laid_out(shape[-1:], a.dtype) | laid_out(shape, a.dtype)),
        "activation": data.draw(st.sampled_from(list(ACTIVATIONS))),
    }
    before = out.copy()
    if options["beta"] == 0:
        out[...] = np.nan
    assert tw.matmul(a, b, out, kernel=kernel, **options) is out
    assert_product(out, a, b, c=before, **options)


@settings(max_examples=60)
@given(m=sizes, n=sizes, k=sizes, data=st.data())
def test_int8(kernel, m, n, k, data):
    a, b = (data.draw(laid_out(shape, np.int8)) for shape in operand_shapes(data, m, n, k))
    result = tw.matmul(a, b, kernel=kernel)
    assert_exact(result, a, b)
    out = data.draw(laid_out(result.shape, np.int32, writable=True))
    assert_exact(tw.matmul(a, b, out, kernel=kernel), a, b)


@pytest.mark.parametrize("pair", [*NARROW, (np.int8, np.int8)], ids=names)
@pytest.mark.parametrize("shape", MANY_BLOCKS, ids=str)
def test_many_blocks_are_summed_before_any_rounding(pair, shape):
    m, n, k = shape
    rng = np.random.default_rng(0)
    limit = 128 if pair[0] is np.int8 else 4
    a, b = rng.integers(-limit, limit, (m, k)), rng.integers(-limit, limit, (k, n))
    expected = (a.astype("f8") @ b).astype(np.int32 if pair[0] is np.int8 else pair[0])
    for orders in ("CC", "CF", "FC", "FF"):
        left, right = a.astype(pair[0], orders[0]), b.astype(pair[1], orders[1])
        for kernel in tw.cpu_kernels():
            assert np.array_equal(tw.matmul(left, right, kernel=kernel), expected), (orders, kernel)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_every_16_bit_weight_is_widened_exactly(kernel, dtype):
    weights = np.arange(1 << 16, dtype="u2").view(dtype)[None]
    for rows in (1, 20):
        x = np.ones((rows, 1), np.float32)
        expected = x * weights.astype("f4")
        np.testing.assert_array_equal(tw.matmul(x, weights, kernel=kernel), expected)
        np.testing.assert_array_equal(tw.Linear(weights.T, kernel=kernel)(x), expected)


@pytest.mark.parametrize("rows", [1, 17])
def test_the_largest_int8_sums(kernel, rows):
    a = np.repeat(np.resize(np.int8([-128, 127]), (rows, 1)), DEEPEST, axis=1)
    b = np.repeat(np.int8([[-128, 127, -127]]), DEEPEST, axis=0)
    for order in "CF":
        result = tw.matmul(a, np.asarray(b, order=order), kernel=kernel)
        assert result[0, 0] == 128 * 128 * DEEPEST
        assert_exact(result, a, b)


def test_int8_sums_that_might_not_fit_are_refused():
    a = np.zeros((1, DEEPEST + 1), np.int8)
    with pytest.raises(ValueError, match=r"131,?071"):
        tw.matmul(a, a.T)


@pytest.mark.parametrize("pair", PAIRS, ids=names)
@pytest.mark.parametrize("kind", KINDS)
def test_the_kind_and_dtype_of_the_result(pair, kind):
    a, b = np.full((2, 3), 2, pair[0]), np.full((3, 4), -3, pair[1])
    expected = np.full((2, 4), -18, np.int32 if pair[0] is np.int8 else pair[0])
    for as_right in KINDS.values():
        result = tw.matmul(KINDS[kind](a), as_right(b))
        assert type(result) is type(KINDS[kind](a))
        np.testing.assert_array_equal(as_numpy(result), expected, strict=True)


def test_other_pairs_are_refused():
    dtypes = [np.float64, np.float32, np.float16, BF16, np.int8, np.uint8, np.int32, np.complex64]
    for left, right in set(product(dtypes, dtypes)) - set(PAIRS):
        with pytest.raises(TypeError, match=f"{np.dtype(left)}.*{np.dtype(right)}") as caught:
            tw.matmul(np.ones((2, 2), left), np.ones((2, 2), right))
        assert isinstance(caught.value, tw.Error)


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 2},
        {"beta": 1},
        {"bias": np.ones(2, np.int32)},
        {"activation": "relu"},
        {"scatter": [0, 1], "beta": 0},
    ],
    ids=lambda options: next(iter(options)),
)
def test_int8_products_are_plain(options):
    a, out = np.ones((2, 2), np.int8), np.full((2, 2), 7, np.int32)
    with pytest.raises(tw.Error, match="int8"):
        tw.matmul(a, a, out, **options)
    assert (out == 7).all()


def test_int8_needs_an_int32_output():
    a = np.ones((2, 2), np.int8)
    with pytest.raises(TypeError, match=r"int32.*output.*int8"):
        tw.matmul(a, a, a.copy())
