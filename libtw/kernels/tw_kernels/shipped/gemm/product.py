"""The parameters of every kernel for products."""

from typing import Any, NamedTuple

from tw_kernels.language.memory import Pointer
from tw_kernels.language.values import f32, f64, i8, i32
from tw_kernels.shipped.arguments import DType, Matrix


class Product(NamedTuple):
    """``c = activation(alpha * a @ b + beta * c + bias)``, where a is m x k and b is k x n.

    Each size is at most 2**30. The grid is (tiles of c * splits, inner, outer).

    With `gather`, row i of a is row gather[i]. With `scatter`, row i of the result is added to row
    scatter[i] of c, which then has the dtype of the sums, and beta is ignored. A row with a
    negative index is left out. The bias has c's dtype, or that of the sums if `wide_bias`.

    With more than one split, each takes a part of k and only writes its sums to `partials`, which
    is [outer][inner][splits][m][n]. The `combine` kernel does the rest.
    """

    a: Matrix
    b: Matrix
    c: Matrix
    bias: Matrix
    gather: Pointer[i32]
    scatter: Pointer[i32]
    partials: Pointer[Any]
    alpha: f64
    beta: f64
    m: i32
    n: i32
    k: i32
    splits: i32
    activation: i32
    wide_bias: i32


def sums_of(dtype: DType) -> DType:
    return i32 if dtype in (i8, i32) else f64 if dtype is f64 else f32
