"""Values and gradients against plain torch, and marks against the sizes that primes give."""

import re

import numpy as np
import pytest
import torch
from batch_operations import BY_SIZE
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

import tw.batch as bt

pytestmark = pytest.mark.pure

# No operation here makes one of the first two sizes out of the others.
PRIMES = {"B": 13, "C": 17, "H": 5, "W": 7, "K": 3}
SIZES = {"primes": PRIMES, "equal": dict.fromkeys(PRIMES, 4), "batch of 1": {**PRIMES, "B": 1}}
EXPRESSIONS = [expression.strip() for expression in BY_SIZE]


def evaluate(expression, sizes, marked):
    """Return the results, and the gradients of the operands under random weights."""
    torch.manual_seed(0)
    operands = {}
    for name in dict.fromkeys(re.findall(r"\b(?:x|[BCHWK]{2,})\b", expression)):
        letters = "BCHW" if name == "x" else name
        operand = torch.rand([sizes[letter] for letter in letters], dtype=torch.float64) * 0.8 + 0.1
        if marked and letters.count("B") + letters.count("C") and "CC" not in letters:
            operand = bt.Tensor(operand)
            operand.batch_dimension = letters.index("B") if "B" in letters else None
            operand.channel_dimension = letters.index("C") if "C" in letters else None
        operands[name] = operand.requires_grad_()
    names = {"torch": torch, "F": F, "np": np, **sizes, **operands}
    results = tree_leaves(eval(expression, names))
    tracked = [result for result in results if result.requires_grad]
    if tracked:
        weights = [torch.rand(result.size(), dtype=result.dtype) for result in tracked]
        torch.autograd.backward(tracked, weights)
    return results, operands


def marks(tensor):
    return getattr(tensor, "batch_dimension", None), getattr(tensor, "channel_dimension", None)


def marks_by_size(tensor):
    shape = list(tensor.shape)
    return tuple(
        shape.index(n) if shape.count(n) == 1 else None for n in (PRIMES["B"], PRIMES["C"])
    )


def assert_same(actual, expected):
    plain = actual.plain() if isinstance(actual, bt.Tensor) else actual
    torch.testing.assert_close(plain, expected, rtol=1e-12, atol=1e-12, equal_nan=True)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_operation(expression, sizes):
    if "linear_cross_entropy" in expression and not hasattr(F, "linear_cross_entropy"):
        pytest.skip("this torch has no linear_cross_entropy")
    results, operands = evaluate(expression, SIZES[sizes], marked=True)
    expected, plain_operands = evaluate(expression, SIZES[sizes], marked=False)
    for result, value in zip(results, expected, strict=True):
        assert_same(result, value)
    for operand, plain in zip(operands.values(), plain_operands.values(), strict=True):
        assert_same(operand.grad, plain.grad)
        assert operand.grad is None or marks(operand.grad) == marks(operand)

    with_primes, _ = evaluate(expression, PRIMES, marked=False)
    wanted = [marks_by_size(result) for result in with_primes]
    found = [marks(result) for result in results]
    if len(found) == len(wanted):
        assert found == wanted
    else:  # the number of pieces depends on the sizes
        assert set(found) == set(wanted)


def test_the_sweep_is_wide():
    assert len(set(re.findall(r"\.(\w+)\(", " ".join(EXPRESSIONS)))) >= 250
