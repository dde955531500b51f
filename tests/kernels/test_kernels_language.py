"""The kernel language means what Python means, and refuses what it can't say."""

import math
import pickle
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import tw
import tw.kernels as tk
from tw.kernels import Pointer, bf16, device, f16, f32, f64, i32, i64, kernel, thread_index, u32

pytestmark = pytest.mark.pure
THREADS = 40  # a warp and a bit


def on_each_thread(function, values, dtype=i32, result=i32, out="int32"):
    inlined = device(function)

    @kernel(threads=len(values))
    def apply(x: Pointer[dtype], y: Pointer[result]):
        y[thread_index()] = inlined(x[thread_index()])

    y = np.zeros(len(values), out)
    apply.simulate(1, values, y)
    assert "apply(" in apply.cuda()
    return y


def branches(x):
    y = x
    if x % 3 == 0:
        y = y * 2
    elif 5 < x <= 20 and not x % 2:
        y -= 100
    else:
        if x > 30 or x == 1:
            y = -y
    return y


def loops(x):
    total = x - x
    for i in range(x % 7):
        for j in range(i, 9, 2):
            total += i * j
    for i in range(x, x - 5, -2):
        total ^= i
    return total


def collatz(x):
    x, steps = x + 1, x * 0
    while x != 1:
        x = x // 2 if x % 2 == 0 else 3 * x + 1
        steps += 1
    return steps


def swaps(x):
    a, b = x, x + 1
    for _ in range(x % 5):
        a, b = b, a + b
    return a


def old_values_stay(x):
    y = x
    pair = (y, y + 1)
    if x > 3:
        y = y + 100
    return pair[0] * 1000 + pair[1] + y


def bounds_are_read_once(x):
    n, turns = x % 6, x * 0
    for i in range(n):
        n += 1
        i = i + 10
        if i > 11:
            i = i * 2
        turns += i
    return turns * 100 + n


def short_circuits(x):
    return (100 // x if x else 7) + (1 if x > 0 and 100 % x == 0 else 0)


def closures(x):
    total = x

    def add(amount):
        nonlocal total
        if amount > 2:
            total += amount

    for step in (x % 4, x % 5, 3):
        add(step)
    return total


def static_python(x):
    weights, n = {"a": 2, "b": 3}, 0
    while n < 3:
        n += 1
    return sum(x * weight for key, weight in weights.items() if key != "c") + n + abs(x - 20)


def numbers_as_conditions(x):
    total = x * 0
    if x % 2 and (x % 3 or not x % 5) and 7:
        total += 1
    while x and x % 4:
        x -= 1
    return total + (x if x % 8 or 0 else -1)


def chains(x):
    calls = x * 0

    def middle():
        nonlocal calls
        calls += 1
        return x

    return (100 if 3 < middle() < 30 > 90 // x else 0) + calls


def counters_reuse_names(x):
    total = x
    for i in (1, 2):
        total += i
    for _ in range(x % 3):
        for i in range(2):
            total += i
        for i in (3, 4):
            total *= i
    return total


@pytest.mark.parametrize(
    "function",
    [
        branches,
        loops,
        collatz,
        swaps,
        old_values_stay,
        bounds_are_read_once,
        short_circuits,
        closures,
        static_python,
        numbers_as_conditions,
        chains,
        counters_reuse_names,
    ],
)
def test_a_function_gives_what_it_does_in_python(function):
    x = np.arange(THREADS, dtype=np.int32)
    assert on_each_thread(function, x).tolist() == [function(each) for each in range(THREADS)]


def test_loads_stay_on_their_side_of_a_store():
    @kernel(threads=1)
    def exchange(x: Pointer[i32]):
        r = tk.registers(i32, 2, fill=5)
        x[0], x[1] = x[1], x[0]
        r[0], x[2] = 6, r[0]

    x = np.array([1, 2, 0], np.int32)
    exchange.simulate(1, x)
    assert x.tolist() == [2, 1, 5]


def test_a_chosen_array_keeps_its_shape_and_none_is_null_on_either_side():
    @kernel(threads=2)
    def pick(y: Pointer[i32], missing: Pointer[i32]):
        t, even, odd = thread_index(), tk.shared(i32, 2, 3), tk.shared(i32, 4, 3)
        tile = odd if t % 2 else even
        tile[1, 2] = t + 7
        tk.barrier()
        if None is missing:
            y[t] = 10 * even[1, 2] + odd[1, 2]

    y = np.zeros(2, np.int32)
    pick.simulate(1, y, None)
    assert y.tolist() == [78, 78]


def test_threads_return_early_and_index_their_own_registers():
    @kernel(threads=THREADS)
    def pick(y: Pointer[i32], missing: Pointer[i32]):
        t = thread_index()
        squares = tk.registers(i32, 2, 3)
        for i in range(6):
            squares[(i + t) % 6 // 3, (i + t) % 3] = i * i
        for i in range(3):
            if t % 5 == i or missing is not None:
                return
        y[t] = squares[t % 2][2]

    y = np.full(THREADS, -1, np.int32)
    pick.simulate(1, y, None)
    assert y.tolist() == [-1 if t % 5 < 3 else ((t % 2 * 3 + 2 - t) % 6) ** 2 for t in range(40)]


@pytest.mark.parametrize(("narrow", "dtype"), [(f16, np.float16), (bf16, ml_dtypes.bfloat16)])
def test_rounding_to_16_bits(narrow, dtype):
    def there_and_back(x):
        return f32(narrow(x))

    ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11, 65520, 3.4e38, 2**-25, 1e-40]
    x = np.array([*ties, -0.0, np.inf, np.nan, *np.random.default_rng(0).normal(size=500)], "f4")
    with np.errstate(over="ignore"):
        expected = x.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(on_each_thread(there_and_back, x, f32, f32, "f4"), expected)


def test_integers_wrap_or_widen_as_in_c():
    def mix(x):
        hashed = u32(x) * 2654435761 ^ ~u32(x) >> 3
        return (i64(x) << 33) + hashed + i32(tk.i8(x * 9)) + i32(f32(x) * -0.7)

    x = np.arange(-20, 20, dtype=np.int32)
    hashed = x.view("u4") * np.uint32(2654435761) ^ ~x.view("u4") >> 3
    expected = (x.astype("i8") << 33) + hashed + (x * 9).astype("i1")
    expected += (x.astype("f4") * np.float32(-0.7)).astype("i4")
    np.testing.assert_array_equal(on_each_thread(mix, x, i32, i64, "int64"), expected)


@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "tanh", "erfc"])
def test_functions(name):
    def apply(x):
        return getattr(tk, name)(x)

    x = np.linspace(0.1, 4, THREADS)
    expected = [getattr(math, name)(each) for each in x]
    np.testing.assert_allclose(on_each_thread(apply, x, f64, f64, "f8"), expected, rtol=1e-14)


class Vector(NamedTuple):
    data: Pointer[f32]
    stride: i64


def test_a_histogram_over_a_grid_from_a_reversed_view():
    @kernel(threads=64)
    def histogram(x: Vector, counts: Pointer[i32]):
        mine = tk.shared(i32, 64)
        t = thread_index()
        block = (tk.block_index(2) * tk.block_count(1) + tk.block_index(1)) * 2 + tk.block_index()
        mine[t] = 0
        tk.barrier()
        tk.atomic_add(mine + i32(x.data[(block * 64 + t) * x.stride] * 64), 1)
        tk.barrier()
        tk.atomic_add(counts + t, mine[t])

    x = np.random.default_rng(0).random(2 * 12 * 64, np.float32)[::-2]
    counts = np.zeros(64, np.int32)
    histogram.simulate((2, 3, 2), Vector(x, -2), counts)
    np.testing.assert_array_equal(counts, np.bincount((x * 64).astype(int), minlength=64))
    assert "histogram(float *x_data, i64 x_stride, int *counts)" in histogram.cuda()


@kernel(threads=32)
def scale(x: Pointer[f32], factor: f32, n: i32):
    i = thread_index()
    if i < n:
        x[i] *= factor


@pytest.mark.parametrize(
    ("grid", "arguments", "message"),
    [
        (1, (np.ones(4, "f4"), 2), r"scale takes \(x, factor, n\)"),
        (1, (np.ones(4), 2, 4), "x takes an array of float32, not of float64"),
        (1, ([1.0], 2, 1), "x takes a NumPy array"),
        (1, (np.ones(4, ">f4"), 2, 4), "native"),
        (1, (None, "2", 4), "factor takes f32, not str"),
        (1, (None, 2, 1.5), "n takes i32, not float"),
        (1, (None, 2, 2**31), "can't hold"),
        (-1, (None, 2, 0), "a grid is"),
        ((1, 1, 1, 1), (None, 2, 0), "a grid is"),
        (1.0, (None, 2, 0), "a grid is"),
    ],
)
def test_wrong_arguments(grid, arguments, message):
    with pytest.raises(tw.Error, match=message):
        scale.simulate(grid, *arguments)


def test_wrong_definitions():
    def untyped(x):
        pass

    def double():
        tk.shared(f32, 1 << 20)

    with pytest.raises(tk.LanguageError, match="parameter x must be annotated"):
        kernel(threads=1)(untyped).cuda()
    assert kernel(threads=1)(double).name == "double_kernel"
    with pytest.raises(ValueError, match="CUDA can't call a kernel 'double'"):
        kernel(threads=1, name="double")(double)
    with pytest.raises(tk.LanguageError, match="4194304 bytes of shared memory"):
        kernel(threads=1, name="large")(double).cuda()
    with pytest.raises(ValueError, match="threads must be"):
        kernel(threads=2048)(untyped)
    with pytest.raises(tk.LanguageError, match="only be used inside a kernel"):
        thread_index()


def test_the_cuda_reads_like_the_python():
    assert scale.cuda().endswith(
        'extern "C" __global__ void __launch_bounds__(32)\n'
        "scale(float *x, float factor, int n) {\n"
        "  const int i = int(threadIdx.x);\n"
        "  if (i < n) {\n"
        "    x[i] *= factor;\n"
        "  }\n"
        "}\n"
    )


def test_a_fault_can_be_sent_to_another_process():
    with pytest.raises(tk.Fault) as caught:
        scale.simulate(1, np.ones(4, "f4"), 2, 5)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), vars(copy)) == (str(caught.value), vars(caught.value))
