"""Time y = x @ W.T in float32 beside NumPy (OpenBLAS) and torch (MKL).

docs/performance.md has the method.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import tw
from machine import cpu_name

Shape = tuple[int, int, int]

SUITES: dict[str, list[Shape]] = {
    "square": [(size, size, size) for size in (256, 512, 1000, 2048, 4096)],
    "layers": [
        (m, n, k)
        for n, k in ((2304, 768), (768, 3072), (4096, 4096))
        for m in (1, 4, 16, 64, 128, 512)
    ],
}
PEERS = ("numpy", "torch")


class Worker:
    """A library in its own process, which is stopped while it waits, since idle pools spin."""

    def __init__(self, library: str, threads: int) -> None:
        # These two, if set, hold OpenBLAS to kernels for an older CPU.
        held_back = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
        env = {key: value for key, value in os.environ.items() if key not in held_back}
        for prefix in ("TW", "OMP", "MKL", "OPENBLAS"):
            env[f"{prefix}_NUM_THREADS"] = str(threads)
        script = Path(__file__).with_name("gemm_worker.py")
        self._process = subprocess.Popen(
            [sys.executable, script, library, str(threads)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=env,
        )

    def seconds(self, shape: Shape, packed: bool) -> float:
        assert self._process.stdin
        assert self._process.stdout
        self._process.send_signal(signal.SIGCONT)
        print(json.dumps([*shape, packed]), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            sys.exit("a worker failed")
        self._process.send_signal(signal.SIGSTOP)
        return float(answer)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def has_mkl() -> bool:
    probe = "import sys, torch; sys.exit(not torch.backends.mkl.is_available())"
    return subprocess.run([sys.executable, "-c", probe], check=False).returncode == 0


def run_suite(suite: str, shapes: list[Shape], threads: int, rounds: int) -> None:
    packed = suite == "layers"
    libraries = ["tw", *PEERS, *(["mkl-packed"] if packed and has_mkl() else []), "limit"]
    print(f"\n{suite}, {threads} thread{'s' * (threads > 1)}, GFLOP/s")
    print(f"{'M x N x K':>20}", *(f"{name:>10}" for name in [*libraries, "tw/peer"]))
    ratios = []
    with ExitStack() as stack:
        workers = {name: stack.enter_context(closing(Worker(name, threads))) for name in libraries}
        for m, n, k in shapes:
            times = [
                {name: worker.seconds((m, n, k), packed) for name, worker in workers.items()}
                for _ in range(rounds)
            ]
            seconds = {name: statistics.median(t[name] for t in times) for name in libraries}
            ratios.append(min(seconds[peer] for peer in PEERS) / seconds["tw"])
            speeds = (f"{2e-9 * m * n * k / seconds[name]:10.1f}" for name in libraries)
            print(f"{f'{m} x {n} x {k}':>20}", *speeds, f"{ratios[-1]:10.2f}", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"{suite}: {mean:.2f} times the fastest peer (geometric mean), worst {min(ratios):.2f}")


def shape_argument(text: str) -> Shape:
    m, n, k = map(int, text.split("x"))
    return m, n, k


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=SUITES, action="append")
    parser.add_argument("--threads", type=int, action="append", help="default: 1, and all")
    parser.add_argument("--shape", type=shape_argument, action="append", metavar="MxNxK")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print(f"{cpu_name()}; tw's kernel: {os.environ.get('TW_CPU_KERNEL') or tw.cpu_kernels()[0]}")
    for suite in args.suite or SUITES:
        for threads in args.threads or sorted({1, tw.get_num_threads()}):
            run_suite(suite, args.shape or SUITES[suite], threads, args.rounds)


if __name__ == "__main__":
    main()
