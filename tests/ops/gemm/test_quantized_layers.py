"""Quantized layers, against a model of their formula and against their documented errors."""

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tw
from support.products import ACTIVATIONS, laid_out, sizes

dtypes = st.sampled_from([np.float32, np.float32, np.float16, ml_dtypes.bfloat16])
EPSILON = np.finfo(np.float32).eps


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def largest(rows):
    """For each element, the largest magnitude in its block of 32."""
    k = rows.shape[-1]
    blocks = np.maximum.reduceat(abs(rows), range(0, k, 32), axis=-1) if k else rows
    return blocks.repeat(32, axis=-1)[..., :k]


def steps(rows):
    return largest(rows) / 127


def weight_steps(rows):
    """These are rounded up to 11 bits."""
    fraction, exponent = np.frexp(steps(rows))
    return np.ldexp(np.ceil(fraction * 2048) / 2048, exponent)


def rounded(rows, steps=steps):
    """The rows as multiples of their steps, and how far off a near tie could leave each value."""
    rows = rows.astype("f8")
    step = steps(rows)
    multiples = rows / np.where(step == 0, 1, step)
    is_tie = abs(multiples % 1 - 0.5) < 127 * 6 * EPSILON
    return np.rint(multiples) * step, is_tie * step


def assert_follows_the_formula(found, x, weight, bias=None, activation=None):
    (x, x_slack), (weight, weight_slack) = rounded(x), rounded(weight, weight_steps)
    bias = 0 if bias is None else bias.astype("f8")
    sums = x @ weight.T
    expected = ACTIVATIONS[activation](torch.from_numpy(sums + bias)).numpy()
    ties = x_slack @ (abs(weight) + weight_slack).T + abs(x) @ weight_slack.T
    terms = abs(x) @ abs(weight).T
    tolerance = 1.2 * ties + 8 * EPSILON * (1 + terms + abs(bias))  # no slope exceeds 1.2
    tolerance += float(ml_dtypes.finfo(found.dtype).eps) * abs(expected)
    assert found.shape == expected.shape
    assert (abs(found.astype("f8") - expected) <= tolerance).all()


@settings(max_examples=80)
@given(n=sizes, k=sizes, activation=st.sampled_from(list(ACTIVATIONS)), data=st.data())
def test_the_formula(kernel, n, k, activation, data):
    lead = data.draw(st.tuples(sizes) | st.sampled_from([(), (2, 3), (2, 1, 9)]))
    x, weight, bias = (
        data.draw(laid_out(shape, data.draw(dtypes), finite=True))
        for shape in [(*lead, k), (n, k), (n,)]
    )
    bias = data.draw(st.sampled_from([bias, None]))
    found = tw.Linear(weight, bias, activation, kernel=kernel, quantize="int8")(x)
    assert found.dtype == x.dtype
    assert_follows_the_formula(found, x, weight, bias, activation)


@pytest.mark.parametrize("shape", [(203, 331, 2101), (1, 1500, 1101), (1500, 5, 301)], ids=str)
def test_many_blocks(kernel, shape):
    m, n, k = shape
    x, weight, bias = normal(m, k), normal(n, k, seed=1), normal(n, seed=2)
    found = tw.Linear(weight, bias, "relu", kernel=kernel, quantize="int8")(x)
    assert_follows_the_formula(found, x, weight, bias, "relu")


@pytest.mark.parametrize("k", [1, 2, 7, 768])
@pytest.mark.parametrize("tails", [1, 5], ids=["normal", "outliers"])
def test_the_error_bound(kernel, k, tails):
    scales = np.geomspace(1e-12, 1e12, 40, dtype=np.float32)[:, None]
    x, weight = normal(40, k) ** tails * scales, normal(40, k, seed=1) ** tails * scales
    found = tw.Linear(weight, kernel=kernel, quantize="int8")(x)
    x, weight = x.astype("f8"), weight.astype("f8")
    sx, sw = steps(x), weight_steps(weight)
    bound = sx @ abs(weight).T / 2 + abs(x) @ sw.T / 2 + sx @ sw.T / 4
    assert (abs(found - x @ weight.T) <= bound + 8 * EPSILON * abs(x) @ abs(weight).T).all()


def relative_error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("k", [768, 4096])
@pytest.mark.parametrize(("quantize", "documented"), [("int8", 0.0076), ("int4", 0.081)])
def test_the_typical_error(k, quantize, documented):
    x, weight = normal(64, k), normal(256, k, seed=1)
    error = relative_error(tw.Linear(weight, quantize=quantize)(x), x.astype("f8") @ weight.T)
    assert error == pytest.approx(documented, rel=0.03)


def test_an_outlier_channel_coarsens_only_its_block():
    x, weight = normal(64, 4096), normal(256, 4096, seed=1)
    x[:, 100], weight[:, 100] = 100, 0
    error = relative_error(tw.Linear(weight, quantize="int8")(x), x.astype("f8") @ weight.T)
    assert error == pytest.approx(0.021, rel=0.05)


@pytest.mark.parametrize("k", [5, 64, 600])
def test_int4_has_sixteen_levels_and_beats_plain_rounding(kernel, k):
    x, weight = normal(9, k), normal(70, k, seed=1) ** 3
    layer = tw.Linear(weight, kernel=kernel, quantize="int4")
    held = layer(np.eye(k, dtype=np.float32)).T.astype("f8")
    plain = np.empty_like(held)
    for first in range(0, k, 32):
        block, values = weight[:, first : first + 32], held[:, first : first + 32]
        # Some step from 1 to 8 below the largest magnitude makes integers of all the values.
        levels = values / abs(values).max(1, keepdims=True) * np.arange(1, 9)[:, None, None]
        assert (abs(levels - levels.round()) < 1e-5).all(2).any(0).all()
        # This is how llama.cpp rounds to Q4_0.
        step = np.take_along_axis(block, abs(block).argmax(1, keepdims=True), 1) / -8
        plain[:, first : first + 32] = (block / step).round().clip(-8, 7) * step
    assert relative_error(held, weight) < relative_error(plain, weight)

    multiples, slack = rounded(x)
    tolerance = (slack + 8 * EPSILON * abs(multiples)) @ abs(held).T
    assert (abs(layer(x) - multiples @ held.T) <= tolerance).all()


def test_blocks_far_apart_in_magnitude(kernel):
    magnitudes = np.float32([1e-12, 1, 1e12]).repeat(32)
    x, weight = np.eye(96, dtype=np.float32), normal(5, 96) * magnitudes
    found = tw.Linear(weight, kernel=kernel, quantize="int8")(x).T
    assert (abs(found - weight) <= steps(weight) * 0.51).all()


@pytest.mark.parametrize("quantize", ["int4", "int8"])
def test_rows_of_zeros_give_the_bias(kernel, quantize):
    x, weight, bias = normal(3, 20), normal(4, 20, seed=1), normal(4, seed=2)
    x[1] = weight[2] = 0
    found = tw.Linear(weight, bias, kernel=kernel, quantize=quantize)(x)
    assert (found[1] == bias).all()
    assert (found[:, 2] == bias[2]).all()


@pytest.mark.parametrize(("x_scale", "weight_scale"), [(1e-38, 1e30), (1e37, 1e-30)])
@pytest.mark.parametrize(("quantize", "error"), [("int4", 0.2), ("int8", 0.03)])
def test_rows_near_the_ends_of_float32(kernel, x_scale, weight_scale, quantize, error):
    x, weight = (
        normal(3, 20) * np.float32(x_scale),
        normal(4, 20, seed=1) * np.float32(weight_scale),
    )
    for left, right in [(x, weight), (weight, x)]:
        exact = left.astype("f8") @ right.T
        found = tw.Linear(right, kernel=kernel, quantize=quantize)(left)
        np.testing.assert_allclose(found, exact, atol=error * abs(exact).max())


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("column", [0, 17, 36])
def test_a_row_that_is_not_finite_spoils_only_itself(kernel, value, column):
    x, weight = normal(3, 37), normal(5, 37, seed=1)
    layer = tw.Linear(weight, activation="relu", kernel=kernel, quantize="int8")
    expected = layer(x)
    x[1, column], expected[1] = value, np.nan
    np.testing.assert_array_equal(layer(x), expected)
    with pytest.raises(tw.Error, match="finite"):
        tw.Linear(x, kernel=kernel, quantize="int8")


def test_a_very_deep_layer(kernel):
    weight = np.repeat(np.float32([[127], [-127]]), 200_001, axis=1)
    found = tw.Linear(weight, kernel=kernel, quantize="int8")(weight)
    np.testing.assert_allclose(found, weight.astype("f8") @ weight.T, rtol=1e-4)


def test_gather_scatter_and_overlap(kernel):
    x = normal(50, 30)
    layer = tw.Linear(normal(30, 30, seed=1), normal(30), "gelu", kernel=kernel, quantize="int8")
    gather, scatter = np.random.default_rng(0).integers(50, size=(2, 200))
    rows = layer(x[gather])
    np.testing.assert_array_equal(layer(x, gather=gather), rows)
    expected = torch.tensor(x).index_add_(0, torch.tensor(scatter), torch.tensor(rows))
    np.testing.assert_allclose(layer(x, x, gather=gather, scatter=scatter), expected, atol=1e-4)


def test_repr():
    plain = "tw.Linear(in_features=3, out_features=2, dtype=float32, bias=False, activation=None"
    assert repr(tw.Linear(normal(2, 3))) == f"{plain})"
    assert repr(tw.Linear(normal(2, 3), quantize="int8")) == f"{plain}, quantize='int8')"


@pytest.mark.parametrize(
    ("weight", "quantize", "kind", "words"),
    [
        (normal(2, 3), "int3", ValueError, "int3.*int4.*int8"),
        (normal(2, 3), True, ValueError, "True.*int8"),
        (np.ones((2, 3)), "int8", TypeError, "float64"),
    ],
)
def test_mistakes(weight, quantize, kind, words):
    with pytest.raises(kind, match=words) as caught:
        tw.Linear(weight, quantize=quantize)
    assert isinstance(caught.value, tw.Error)


@pytest.mark.parametrize(
    ("x", "weight"),
    [
        ([1e-20] * 4096, [1e-20] * 4096),
        ([1e-21] * 4096, [1e-20] * 4096),
        ([5e-44] * 64, [1e30] * 64),
        ([1e38] * 64, [1e-40] * 64),
        ([1e22, 0], [0, 1e22]),
    ],
    ids=lambda row: f"{max(row):g}",
)
def test_steps_at_the_ends_of_the_range(kernel, x, weight):
    x, weight = np.float32([x]), np.float32([weight])
    found = tw.Linear(weight, kernel=kernel, quantize="int8")(x)
    np.testing.assert_allclose(found, x.astype("f8") @ weight.T, rtol=1 / 127)


def test_the_first_row_that_is_not_finite_is_named():
    with pytest.raises(ValueError, match="its row 0 "):
        tw.Linear(np.full((20_000, 64), np.nan, np.float32), quantize="int8")
