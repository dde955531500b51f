"""The simulator takes arrays as a launch does: by address, in place, and in a known layout."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import tw
import tw.kernels as tk
from tw.kernels import Pointer, bf16, f32, i32, kernel, thread_index


@kernel(threads=16)
def scale(x: Pointer[f32], y: Pointer[f32], factor: i32, rows: i32, columns: i32):
    row, column = thread_index() // columns, thread_index() % columns
    if row < rows:
        y[row * columns + column] = f32(factor) * x[row * columns + column]


@kernel(threads=4)
def gather(x: Pointer[f32], y: Pointer[f32], down: i32, across: i32):
    """The strides reach the address by way of a register, a variable and a loop."""
    first = tk.registers(i32, 1)
    first[0] = thread_index() * down
    offset = first[0]
    for column in range(4):
        y[thread_index() * 4 + column] = x[offset]
        offset += across


def numbers(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


VIEWS = {
    "Fortran order": lambda: np.asfortranarray(numbers(4, 4)),
    "transposed": lambda: numbers(4, 4).T,
    "some columns": lambda: numbers(4, 9)[:, 2:6],
    "every other column": lambda: numbers(4, 9)[:, 1::2],
    "rows reversed": lambda: numbers(4, 4)[::-1],
    "all reversed and transposed": lambda: numbers(4, 4)[::-1, ::-1].T,
    "broadcast": lambda: np.broadcast_to(numbers(4), (4, 4)),
    "windows": lambda: sliding_window_view(numbers(10), 4)[::2],
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_is_refused_unless_the_kernel_is_given_its_strides(view):
    x, y = VIEWS[view](), np.zeros((4, 4), np.float32)
    # The strides of a transposed square are 1 and 4, which here are a factor and a size.
    for name, arrays in ("x", (x, y)), ("y", (y, x)):
        with pytest.raises(tw.Error, match=f"{name} is not contiguous in C order.* x.T"):
            scale.simulate(1, *arrays, 1, 4, 4)
    assert not y.any()
    gather.simulate(1, x, y, *(stride // 4 for stride in x.strides))
    assert_array_equal(y, x)


@kernel(threads=32)
def product(a: Pointer[f32], b: Pointer[f32], c: Pointer[f32], m: i32, n: i32, k: i32):
    row, column = thread_index() // n, thread_index() % n
    if row < m:
        total = f32(0)
        for i in range(k):
            total += a[row * k + i] * b[i * n + column]
        c[row * n + column] = total


@pytest.mark.parametrize(
    ("a", "n"), [(np.asfortranarray(numbers(4, 4)), 1), (numbers(4, 8)[:, :4], 8)], ids=["F", "cut"]
)
def test_another_arrays_size_does_not_pass_for_a_stride(a, n):
    b, c = numbers(4, n), np.zeros((4, n), np.float32)
    with pytest.raises(tw.Error, match="a is not contiguous in C order"):
        product.simulate(1, a, b, c, 4, n, 4)
    product.simulate(1, np.ascontiguousarray(a), b, c, 4, n, 4)
    assert_array_equal(c, a @ b)


def test_the_stride_of_an_axis_of_one_element_does_not_matter():
    x, y = numbers(5, 1).T, np.zeros((9, 5), np.float32)
    scale.simulate(1, x, y[2::9], 3, 1, 5)
    assert_array_equal(y[2], 3 * x[0])


def test_strides_within_an_element_are_refused():
    packed = np.zeros(4, [("value", "f4"), ("flag", "u1")])
    with pytest.raises(tw.Error, match=r"its strides are \(1\.25\) elements"):
        gather.simulate(1, packed["value"], numbers(16), 1, 0)


def test_views_that_overlap_can_race():
    x = numbers(17)
    frozen = x[1:]
    frozen.flags.writeable = False
    for source in x[1:], frozen:
        with pytest.raises(tk.Fault, match="writes byte 4 of y, which thread 0 read"):
            scale.simulate(1, source, x[:16], 2, 4, 4)
    scale.simulate(1, x[:16], x[:16], 2, 4, 4)  # each thread has its own element
    assert_array_equal(x, [*range(0, 32, 2), 16])


def test_views_that_interleave_keep_their_own_elements():
    @kernel(threads=8)
    def copy(x: Pointer[f32], y: Pointer[f32], stride: i32, shift: i32):
        y[thread_index() * stride] = x[thread_index() * stride + shift]

    x = numbers(18)
    copy.simulate(1, x[::2], x[1::2], 2, 0)
    assert_array_equal(x[:16], np.arange(0, 16, 2).repeat(2))
    with pytest.raises(tk.Fault, match="reads byte 4 of x, between its elements"):
        copy.simulate(1, x[::2], x[1::2], 2, 1)


def test_a_read_only_array_is_never_written():
    y = np.frombuffer(bytes(64), np.float32)
    with pytest.raises(tk.Fault, match="writes byte 0 of y, which is read-only"):
        scale.simulate(1, numbers(16), y, 1, 4, 4)
    assert not y.any()


def test_tensors_are_used_in_place():
    torch = pytest.importorskip("torch")

    @kernel(threads=4)
    def narrow(x: Pointer[f32], y: Pointer[bf16]):
        y[thread_index()] = bf16(x[thread_index()])

    x, y = torch.arange(16.0).view(4, 4), torch.zeros(4, 4)
    gather.simulate(1, x.T, y, *x.T.stride(), unwritten=[y])
    assert torch.equal(y, x.T)
    halves = torch.zeros(4, dtype=torch.bfloat16)
    narrow.simulate(1, tw.Tensor(numbers(4)), halves)
    assert halves.tolist() == [0, 1, 2, 3]
    for wrong, words in (x.T, "not contiguous"), (x._neg_view(), "lazily negated"):
        with pytest.raises(tw.Error, match=words):
            scale.simulate(1, x, wrong, 1, 4, 4)


def test_a_slice_is_as_misaligned_as_it_would_be_on_a_gpu():
    torch = pytest.importorskip("torch")

    @kernel(threads=1)
    def load(x: Pointer[f32]):
        tk.load_vector(tk.registers(f32, 4), x)

    tensor = torch.zeros(16)
    load.simulate(1, tensor[4:])
    for x in tensor[1:], tensor[1:].numpy(), np.from_dlpack(tensor[1:]), numbers(16)[1:]:
        with pytest.raises(tk.Fault, match="misaligned"):
            load.simulate(1, x)
