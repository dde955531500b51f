"""The stand-in's interpreter runs what nvcc makes of plain CUDA, and gets NumPy's results."""

import math

import ml_dtypes
import numpy as np
import pytest

from support import cuda

pytestmark = pytest.mark.builds

COUNT = 1024
C_TYPES = {
    np.int8: "signed char",
    np.uint16: "unsigned short",
    np.int32: "int",
    np.uint32: "unsigned",
    np.int64: "long long",
    np.uint64: "unsigned long long",
    np.float32: "float",
    np.float64: "double",
}
HELPERS = """
#define NARROW(NAME, TEXT)                                  \
  __device__ unsigned short NAME(float x) {                 \
    unsigned short h;                                       \
    asm(TEXT " %0, %1;" : "=h"(h) : "f"(x));                \
    return h;                                               \
  }
NARROW(to_f16, "cvt.rn.f16.f32")
NARROW(to_bf16, "cvt.rn.bf16.f32")
__device__ float from_f16(unsigned short h) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h));
  return x;
}
__device__ __noinline__ int collatz(unsigned n) {
  int steps = 0;
  for (; n > 1; ++steps) n = n % 2 ? 3 * n + 1 : n / 2;
  return steps;
}
__device__ int pick(int a, int b) {
  int table[8];
  for (int i = 0; i < 8; ++i) table[(i + a) & 7] = i;
  return table[b & 7];
}
"""


def exactly(function):
    """Apply a function to Python's own numbers."""
    return lambda a, b: np.array(list(map(function, a.tolist(), b.tolist())), object)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def collatz(n):
    return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)


def rounded_down(exact):
    near = exact.astype(np.float32)
    return np.where(near > exact, np.nextafter(near, np.float32(-np.inf)), near)


def wide(a):
    return a.astype(np.float64)


INTEGERS = {
    "a * b - (a ^ ~b)": lambda a, b: a * b - (a ^ ~b),
    "a / (b | 1)": exactly(lambda a, b: quotient(a, b | 1)),
    "a % (b | 1)": exactly(lambda a, b: a - quotient(a, b | 1) * (b | 1)),
    "a / 7": exactly(lambda a, b: quotient(a, 7)),
    "(a >> (b & 7)) + (a << 3)": lambda a, b: (a >> (b & 7)) + (a << 3),
    "(a >> 2) & 15": lambda a, b: (a >> 2) & 15,
    "a < b && a != 5 ? a / 2 : max(a, b)": exactly(
        lambda a, b: quotient(a, 2) if a < b and a != 5 else max(a, b)
    ),
}
FLOATS = {
    "exp(a)": lambda a, b: np.exp(a),
    "log(fabs(a))": lambda a, b: np.log(abs(a)),
    "tanh(a)": lambda a, b: np.tanh(a),
    "erf(a)": exactly(lambda a, b: math.erf(a)),
    "a / b": np.divide,
    "sqrt(fabs(a))": lambda a, b: np.sqrt(abs(a)),
    "fmin(a, b) * floor(b)": lambda a, b: np.fmin(a, b) * np.floor(b),
    "!(a < b) ? -a : b": lambda a, b: np.where(a < b, b, -a),
}
# The expression, its operands' type, its own type, and the oracle.
CASES = [
    *((text, t, t, f) for text, f in INTEGERS.items() for t in list(C_TYPES)[:6]),
    *(
        (text, t, t, lambda a, b, f=f: f(wide(a), wide(b)))
        for text, f in FLOATS.items()
        for t in (np.float32, np.float64)
    ),
    ("a", np.int64, np.float32, lambda a, b: a.astype(np.float32)),
    ("a * 1e-40", np.float64, np.float32, lambda a, b: (a * 1e-40).astype(np.float32)),
    ("a * 1e9", np.float64, np.int32, lambda a, b: np.clip(a * 1e9, -(2**31), 2**31 - 1)),
    ("__float_as_int(__fmul_rd(a, b))", np.float32, np.int32,
     lambda a, b: rounded_down(wide(a) * b).view(np.int32)),
    ("to_f16(a * a * a * a * a)", np.float32, np.uint16,
     lambda a, b: (a * a * a * a * a).astype(np.float16).view(np.uint16)),
    ("to_bf16(a)", np.float32, np.uint16,
     lambda a, b: a.astype(ml_dtypes.bfloat16).view(np.uint16)),
    ("from_f16(a)", np.uint16, np.float32, lambda a, b: a.view(np.float16)),
    ("__byte_perm(a, b, 0x0527)", np.uint32, np.uint32,
     lambda a, b: b >> 24 | (a >> 8 & 0xFF00) | (b << 8 & 0xFF0000) | a << 24),
    ("__funnelshift_l(a, b, 9)", np.uint32, np.uint32, lambda a, b: b << 9 | a >> 23),
    ("__popc(a) + 100 * __clz(a)", np.uint32, np.int32,
     exactly(lambda a, b: a.bit_count() + 100 * (32 - a.bit_length()))),
    ("__dp4a(a, b, 1)", np.int32, np.int32,
     lambda a, b: (wide(a.view(np.int8)) * b.view(np.int8)).reshape(-1, 4).sum(1) + 1),
    ("collatz(a % 99 + 1)", np.uint32, np.int32, exactly(lambda a, b: collatz(a % 99 + 1))),
    ("pick(a, b)", np.int32, np.int32, lambda a, b: (b - a) & 7),
    ("__shfl_xor_sync(~0u, a, 5)", np.int32, np.int32, lambda a, b: a[np.arange(COUNT) ^ 5]),
    ("__shfl_sync(~0u, a, b, 8)", np.int32, np.int32,
     lambda a, b: a[np.arange(COUNT) & ~7 | b & 7]),
    ("__shfl_down_sync(~0u, a, 3)", np.int32, np.int32,
     lambda a, b: np.where(np.arange(COUNT) % 32 < 29, np.roll(a, -3), a)),
    ("__shfl_up_sync(~0u, a, 3)", np.int32, np.int32,
     lambda a, b: np.where(np.arange(COUNT) % 32 >= 3, np.roll(a, 3), a)),
    ("__ballot_sync(~0u, a < b)", np.int32, np.uint32,
     lambda a, b: np.packbits(a < b, bitorder="little").view(np.uint32).repeat(32)),
]  # fmt: skip


@pytest.fixture(scope="module")
def driver():
    return cuda.private_driver()


@pytest.fixture(scope="module")
def expressions():
    kernels = (
        f"""extern "C" __global__ void case{i}({C_TYPES[t]} *x, {C_TYPES[t]} *y, {C_TYPES[r]} *z) {{
          const int i = blockIdx.x * blockDim.x + threadIdx.x;
          const auto a = x[i], b = y[i];
          z[i] = {text};
        }}\n"""
        for i, (text, t, r, _) in enumerate(CASES)
    )
    return cuda.ptx_of(HELPERS + "".join(kernels))


def operands(dtype, rng):
    if np.issubdtype(dtype, np.floating):
        return (rng.standard_normal(COUNT) * 10 ** rng.uniform(-2, 1.3, COUNT)).astype(dtype)
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, COUNT, dtype, endpoint=True)
    return values >> rng.integers(0, limits.bits, COUNT).astype(dtype) % (limits.bits - 3)


@pytest.mark.parametrize("index", range(len(CASES)), ids=lambda i: CASES[i][0])
def test_an_expression(driver, expressions, index):
    _, operand_type, result_type, oracle = CASES[index]
    rng = np.random.default_rng(index)
    a, b = operands(operand_type, rng), operands(operand_type, rng)
    result = np.zeros(COUNT, result_type)
    driver.run(expressions, f"case{index}", [COUNT // 128], 128, a, b, result)
    with np.errstate(over="ignore", invalid="ignore"):
        expected = oracle(a, b).astype(result_type)
    if operand_type == result_type and np.issubdtype(result_type, np.floating):
        np.testing.assert_array_max_ulp(result, expected, 4)
    else:
        np.testing.assert_array_equal(result, expected)


def run_body(driver, body, values, threads=64):
    source = f"""extern "C" __global__ void body(int *x) {{
      __shared__ __align__(16) int s[256];
      const int i = threadIdx.x;
      {body}
    }}"""
    values = values.astype(np.int32)
    driver.run(cuda.ptx_of(source), "body", [1], threads, values)
    return values


def test_a_copy_lands_when_its_group_is_waited_for(driver):
    body = """
      for (int g = 0; g < 2; ++g) {
        s[4 * g] = 7;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, 8; cp.async.commit_group;"
                     :: "r"((unsigned)__cvta_generic_to_shared(s + 4 * g)), "l"(x + 4 * g)
                     : "memory");
      }
      asm volatile("cp.async.wait_group 1;" ::: "memory");
      for (int j = 0; j < 8; ++j) x[j] = s[j];"""
    assert run_body(driver, body, np.arange(1, 9), 1).tolist() == [1, 2, 0, 0, -1, -1, -1, -1]


def test_warps_meet_only_at_a_barrier(driver):
    body = "s[i] = x[i]; {} x[i] = s[63 - i];"
    values = np.arange(64)
    assert (run_body(driver, body.format("__syncthreads();"), values) == values[::-1]).all()
    assert (run_body(driver, body.format(""), values) == -1).sum() == 32


def test_atomics_add_up(driver):
    body = "atomicAdd(x, i); atomicMax(x + 1, i - 70); x[2] = atomicCAS(x + 3, i, i + 1) < 0;"
    assert run_body(driver, body, np.array([0, -99, 9, 0])).tolist() == [2016, -7, 0, 64]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("s[x[0]] = 1; __syncthreads(); x[0] = s[i];", "ILLEGAL_ADDRESS.*shared address"),
        ("if (i % 2) __syncwarp(); x[0] = 1; __syncthreads();", "LAUNCH_FAILED.*never come"),
        ("x[0] = __shfl_sync(1, i, 0);", "lane 1 is not in its mask"),
        ('asm("brev.b32 %0, %0;" : "+r"(x[0]));', "INVALID_PTX.*brev.*not supported"),
        ('asm("add.sat.s32 %0, %0, 1;" : "+r"(x[0]));', "INVALID_PTX.*sat is not supported"),
    ],
)
def test_a_wrong_or_unknown_kernel_is_an_error(driver, body, message):
    with pytest.raises(cuda.DriverError, match=message):
        run_body(driver, body, np.array([256]))
