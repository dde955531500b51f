"""Conversion gives torch's bits, but for the exceptions that Tensor.to documents."""

import math
import sys

import numpy as np
import pytest
import torch

import tw
from support.programs import run
from support.tensors import COMPLEX, FLOAT8S, FLOATS, INTEGERS, bytes_of, name_of, random_bits

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")
NARROW = [torch.float16, torch.bfloat16, *FLOAT8S]
REAL = [torch.bool, *INTEGERS, *FLOATS]


def values_of(dtype):
    """Every value of a small dtype. For others, random bits and every tie of the narrow floats."""
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.itemsize <= 2:
        bits = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
        return torch.from_numpy(bits).view(dtype)
    if dtype.is_floating_point:
        upper = np.arange(1 << 20, dtype="u4") << 12
        near_ties = torch.from_numpy(np.concatenate([upper - 1, upper, upper + 1]).view("f4"))
        return near_ties.to(dtype)
    bits = random_bits(dtype, 20_000).numpy()
    return torch.from_numpy(bits >> (np.arange(20_000) % (8 * dtype.itemsize)).astype(bits.dtype))


def assert_same_but_for_nans(ours, theirs):
    ours = ours.torch()
    assert ours.dtype == theirs.dtype
    if theirs.is_complex():
        ours, theirs = torch.view_as_real(ours), torch.view_as_real(theirs)
    nan = theirs.double().isnan().numpy()
    np.testing.assert_array_equal(ours.double().isnan(), nan)
    found, expected = (np.frombuffer(bytes_of(t), f"u{t.itemsize}") for t in (ours, theirs))
    np.testing.assert_array_equal(found[~nan.ravel()], expected[~nan.ravel()])


@pytest.mark.parametrize("source", REAL, ids=name_of)
def test_to_every_float_and_bool(source):
    values = values_of(source)
    for target in [torch.bool, *FLOATS, *COMPLEX]:
        assert_same_but_for_nans(tw.Tensor(values).to(target), values.to(target))


@pytest.mark.parametrize("source", REAL, ids=name_of)
def test_to_integers_truncates_and_saturates(source):
    values = values_of(source)
    if source.is_floating_point:
        values = values[:: max(len(values) // 65536, 1) | 1] if source.itemsize > 2 else values
        edges = [
            sign * 2.0**bits + step
            for bits in (7, 8, 15, 16, 31, 32, 63, 64)
            for sign in (1, -1)
            for step in (-1, -0.5, 0)
        ]
        values = torch.cat([values.double(), torch.tensor(edges, dtype=torch.float64)]).to(source)
        exact = [
            0 if math.isnan(v) else int(max(-1e30, min(v, 1e30))) for v in values.double().tolist()
        ]
    else:
        exact = [int(v) for v in values.tolist()]
    exact = np.array(exact, dtype=object)
    for target in INTEGERS:
        limits = torch.iinfo(target)
        assert (
            tw.Tensor(values).to(target).numpy().tolist()
            == exact.clip(limits.min, limits.max).tolist()
        )


@pytest.mark.parametrize("target", NARROW, ids=name_of)
def test_float64_is_rounded_once(target):
    """Just off a tie, float32 can't tell the sides apart, so torch's two steps may go wrong."""
    grid = np.unique(values_of(target).double().numpy())
    # As in torch, anything above e8m0's least value, which is subnormal in float32, rounds up.
    grid = grid[np.isfinite(grid) & ((grid != 2.0**-127) | (target != torch.float8_e8m0fnu))]
    ties = (grid[:-1] + grid[1:]) / 2
    for direction, expected in [(-np.inf, grid[:-1]), (np.inf, grid[1:])]:
        near = np.nextafter(ties, direction)
        np.testing.assert_array_equal(tw.Tensor(near).to(target).torch().double(), expected)


@pytest.mark.parametrize("source", COMPLEX, ids=name_of)
def test_complex(source):
    values = random_bits(torch.complex64, 5000).to(source)
    for target in COMPLEX:
        assert_same_but_for_nans(tw.Tensor(values).to(target), values.to(target))
    with pytest.raises(tw.Error, match="imaginary"):
        tw.Tensor(values).to("float64")


def test_packed_dtypes_are_not_converted():
    with pytest.raises(TypeError, match="packed"):
        tw.Tensor(random_bits(torch.bits8, 4)).to("uint8")


def test_subnormals_survive_flush_to_zero():
    halves = values_of(torch.float16)[:1024]
    expected = halves.float()
    torch.set_flush_denormal(True)
    try:
        found = tw.Tensor(halves).to("float32")
    finally:
        torch.set_flush_denormal(False)
    assert found.tobytes() == bytes_of(expected)


@pytest.mark.builds
def test_the_portable_loops_too():
    output = run(
        sys.executable, "-m", "pytest", "-q", "-m", "not builds", __file__, TW_CPU_KERNEL="portable"
    )
    assert " passed" in output
