"""What gemm.py measures: shapes, and who is compared with whom on them."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple


class Case(NamedTuple):
    """``x @ w.T``, with ``x`` of m x k and ``w`` of n x k."""

    m: int
    n: int
    k: int
    batch: int = 1
    # Which operands hold only values that float16 and bfloat16 both have.
    narrow: Literal["", "w", "xw"] = ""

    @property
    def operations(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    def __str__(self) -> str:
        return f"{self.batch} of " * (self.batch > 1) + f"{self.m} x {self.n} x {self.k}"


class Comparison(NamedTuple):
    """The fastest of ``peers`` over ``ours``. All are names in gemm_products.py, or limits."""

    ours: str
    peers: tuple[str, ...]


@dataclass(frozen=True)
class Suite:
    cases: list[Case]
    comparisons: list[Comparison]
    held_to_avx2: bool = False

    @property
    def contestants(self) -> list[str]:
        ours = [comparison.ours for comparison in self.comparisons]
        peers = [peer for comparison in self.comparisons for peer in comparison.peers]
        return list(dict.fromkeys(ours + peers))


FLOAT32 = ("numpy", "torch")
LAYERS = [
    Case(m, n, k)
    for n, k in ((2304, 768), (768, 3072), (4096, 4096))
    for m in (1, 4, 16, 64, 128, 512)
]
HALF_WEIGHTS = ((3072, 768), (11008, 4096))

SUITES = {
    "square": Suite(
        [Case(size, size, size) for size in (256, 512, 1000, 2048, 4096)],
        [Comparison("tw-matmul", FLOAT32), Comparison("tw-matmul", ("limit",))],
    ),
    "layers": Suite(
        LAYERS,
        [Comparison("tw", peers) for peers in (FLOAT32, ("mkl-packed",), ("limit",))],
    ),
    "half": Suite(
        [Case(m, n, k, narrow="w") for n, k in HALF_WEIGHTS for m in (1, 8, 64)],
        [
            Comparison(ours, peers)
            for ours in ("tw-w-f16", "tw-w-bf16")
            for peers in (FLOAT32, ("mkl-packed",), ("limit-half",))
        ],
    ),
    "bfloat16": Suite(
        [Case(m, n, k, narrow="xw") for n, k in HALF_WEIGHTS for m in (1, 8, 64, 512)],
        [
            Comparison("tw-bf16", peers)
            for peers in ((*FLOAT32, "torch-bf16"), ("mkl-packed",), ("limit-bf16",))
        ],
    ),
    "int8": Suite(
        LAYERS,
        [
            Comparison("tw-int8", peers)
            for peers in (FLOAT32, ("torch-int8", "torch-int-mm"), ("limit-int8",))
        ],
    ),
    "int4": Suite(LAYERS, [Comparison("tw-int4", peers) for peers in (FLOAT32, ("limit-int4",))]),
    "small": Suite(
        [Case(8, 8, 8)],
        [Comparison(ours, ("torch-mm",)) for ours in ("tw-matmul", "tw-on-torch")],
    ),
    "tall": Suite(
        [Case(m, n, k) for m, k in ((100_000, 3), (50_000, 40), (2048, 1024)) for n in (1, 3, 8)],
        [Comparison("tw-matmul", FLOAT32)],
    ),
    "tiny": Suite(
        [Case(size, size, size, 2000) for size in (2, 4, 7, 12, 16)],
        [Comparison("tw-matmul", ("numpy", "torch-mm"))],
    ),
    "batched": Suite(
        [Case(128, 64, 128, 96), Case(128, 128, 64, 96)],
        [Comparison("tw-on-torch", ("torch-mm",)), Comparison("tw-plain-b", ("torch-plain-b",))],
    ),
    "indexed": Suite([Case(50_000, 64, 64)], [Comparison("tw-indexed", ("torch-indexed",))]),
}
SUITES |= {
    f"{name}-avx2": replace(SUITES[name], held_to_avx2=True) for name in ("square", "layers")
}
