"""The formulas of products and of the layers that are made of them. What is summed over is lost."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from tw.batch._formulas import listed, marks_of_factors, without
from tw.batch._marks import BATCH, CHANNEL, LOOSE, NONE, merge, remove
from tw.batch._tensor import marks_of


def _product(left: str, right: str) -> str:
    if len(right) == 1:
        return left[:-1]
    if len(left) == 1:
        return remove(right, [-2])
    return merge(left[:-1] + NONE, right[:-2] + NONE + right[-1])


def matmul(result: Tensor, left: Tensor, right: Tensor) -> str:
    return _product(*marks_of_factors(left, right))


def reflected_matmul(result: Tensor, right: Tensor, left: Tensor) -> str:
    return matmul(result, left, right)


def added_matmul(result: Tensor, input: Tensor, left: Tensor, right: Tensor) -> str:
    """``addbmm`` also sums over the leading dimension."""
    return merge(marks_of(input), matmul(result, left, right)[-result.dim() :])


def chained(result: Tensor, tensors: Sequence[Tensor]) -> str:
    first, last = marks_of_factors(tensors[0], tensors[-1])
    return merge(first[:-1] + last[1:])


def outer(result: Tensor, left: Tensor, right: Tensor) -> str:
    return merge("".join(marks_of_factors(left, right)))


def added_outer(result: Tensor, input: Tensor, left: Tensor, right: Tensor) -> str:
    return merge(marks_of(input), outer(result, left, right))


def inner(result: Tensor, left: Tensor, right: Tensor) -> str:
    if left.dim() == 0 or right.dim() == 0:
        return outer(result, left, right)
    return merge("".join([marks[:-1] for marks in marks_of_factors(left, right)]))


def tensordot(result: Tensor, left: Tensor, right: Tensor, dims: Any) -> str:
    if isinstance(dims, Tensor):
        dims = dims.tolist() if dims.numel() > 1 else int(dims)
    if not isinstance(dims, (list, tuple)):
        dims = list(range(-dims, 0)), list(range(dims))
    first, second = marks_of_factors(left, right)
    return merge(remove(first, listed(dims[0])) + remove(second, listed(dims[1])))


def _subscripts(term: str, rank: int) -> list[str]:
    """A name for each dimension. Those under an ellipsis are numbered from its right."""
    before, ellipsis, after = term.partition("...")
    hidden = rank - len(before) - len(after) if ellipsis else 0
    return [*before, *[str(number) for number in range(hidden, 0, -1)], *after]


def einsum(result: Tensor, equation: str, operands: Sequence[Tensor]) -> str:
    terms, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted([c for c in terms if c.isalpha() and terms.count(c) == 1]))
    wanted, spread = _subscripts(output, result.dim()), []
    for term, marks in zip(terms.split(","), marks_of_factors(*operands), strict=True):
        names = _subscripts(term, len(marks))
        # A repeated subscript takes a diagonal, which merges its dimensions.
        spread.append(
            "".join([marks[names.index(n)] if names.count(n) == 1 else NONE for n in wanted])
        )
    return merge(*spread)


def distances(result: Tensor, left: Tensor, right: Tensor) -> str:
    first, second = marks_of_factors(left, right)
    return _product(first, second[:-2] + NONE + second[-2])


def solved(result: Tensor, matrix: Tensor, right: Tensor) -> str:
    """Only the leading dimensions. Whether ``right`` holds vectors is told by the result's rank."""
    count = 1 if result.dim() < matrix.dim() else 2
    return merge(marks_of(matrix)[:-2] + NONE * count, marks_of(right)[:-count] + NONE * count)


# Layers ------------------------------------------------------------------------------------------


def linear(result: Tensor, input: Tensor, weight: Tensor) -> str:
    """An unmarked weight holds no samples, even if it was computed and so is no parameter."""
    return merge(marks_of(input)[:-1] + marks_of(weight)[:-1])


def looked_up(result: Tensor, indices: Tensor, weight: Tensor) -> str:
    return merge(marks_of(indices) + marks_of(weight)[1:])


def convolved(result: Tensor, input: Tensor, weight: Tensor) -> str:
    """Channels go in and channels come out, so that mark stays, if it is where torch reads them."""
    marks, spatial = marks_of(input), weight.dim() - 2
    channel = CHANNEL if marks[-spatial - 1] == CHANNEL else NONE
    if BATCH in marks_of(weight):  # samples serve as the filters
        channel = LOOSE
    return marks[: -spatial - 1] + channel + NONE * spatial


def attended(result: Tensor, query: Tensor, key: Tensor, value: Tensor) -> str:
    return _product(distances(result, query, key), marks_of(value))


def multi_head(result: Tensor, query: Tensor, key: Tensor) -> list[str]:
    """The output, and the weights with or without their heads. Time comes first in the inputs."""
    queries, keys = marks_of(query)[:-1], marks_of(key)[:-1]
    heads = NONE * (result.dim() - query.dim())
    weights = merge(queries[1:] + heads + queries[0] + NONE, keys[1:] + heads + NONE + keys[0])
    return [merge(queries, NONE + keys[1:]) + NONE, weights]


def recurrent(result: Tensor, input: Tensor, batch_first: Any) -> list[str]:
    """The output, and the one or two states. A packed sequence has two dimensions and no batch."""
    marks = marks_of(input)
    if len(marks) != 3:
        return ["", "", ""]
    state = NONE + marks[0 if batch_first else 1] + NONE
    return [marks[:2] + NONE, state, state]


def class_loss(result: Tensor, input: Tensor, target: Tensor) -> str:
    marks = without(marks_of(input), result, 1)
    return merge(marks, marks_of(target)) if target.dim() == len(marks) else marks


def sequence_loss(result: Tensor, log_probs: Tensor) -> str:
    """Time comes first, and the classes last."""
    return marks_of(log_probs)[1:-1]
