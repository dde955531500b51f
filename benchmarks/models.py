"""Time whole models in float32 on tw.Model, beside ONNX Runtime and torch.

Each library is a process of its own. Once their results agree with torch's, they take turns, and a
figure is the median over the rounds. A ratio is the faster peer's time over tw's. The time to the
first result runs from the start of Python, with the model's files in the page cache, and the peak
memory is that of the whole process by then.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from machine import cpu_name
from models_worker import LIBRARIES, inputs_of

HERE = Path(__file__).resolve().parent
NAMES = ["minilm", "bert", "vit", "resnet50", "mobilenet", "whisper", "mlp"]
PEERS = [name for name in LIBRARIES if name != "tw"]
TOLERANCE = 1e-3


class Worker:
    """A library's process, which is stopped while it waits, since idle pools spin."""

    def __init__(
        self, library: str, threads: int, path: Path, *more: str, script: str = "models_worker.py"
    ) -> None:
        self.library = library
        env = os.environ | {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "OPENBLAS_NUM_THREADS": "1"}
        env |= {f"{prefix}_NUM_THREADS": str(threads) for prefix in ("OMP", "MKL")}
        arguments = [HERE / script, library, threads, path.parent, path.name, *more]
        self._process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=env,
        )

    def ask(self, request: str, case: int = 0) -> float:
        assert self._process.stdin
        assert self._process.stdout
        self._process.send_signal(signal.SIGCONT)
        print(request, case, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            sys.exit(f"{self.library} failed")
        self._process.send_signal(signal.SIGSTOP)
        return float(answer)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def is_exported(path: Path) -> bool:
    """Export the model, unless an earlier run has. That fails if it can't be downloaded."""
    if path.with_suffix(".onnx").exists():
        return True
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, str(HERE / "models_zoo.py"), str(path.parent), path.name]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(f"{path.name} is skipped: {done.stderr.strip().splitlines()[-1]}")
    return done.returncode == 0


def case_titles(path: Path) -> list[str]:
    arrays = np.load(path.with_suffix(".npz"))
    cases = range(sum(key.endswith(".out.0") for key in arrays.files))
    return [f"{path.name} {'x'.join(map(str, inputs_of(arrays, i)[0].shape))}" for i in cases]


def medians(rounds: Iterable[Sequence[float]]) -> list[float]:
    return [statistics.median(side) for side in zip(*rounds, strict=True)]


def print_heading(title: str, libraries: list[str]) -> None:
    print(f"\n{title:<34}{''.join(f'{name:>13}' for name in [*libraries, 'ratio'])}")


def print_row(title: str, figures: Sequence[float]) -> float:
    """The first figure is tw's. Return the ratio, which is 1 if there are no peers."""
    ratio = min(figures[1:] or figures) / figures[0]
    print(f"{title:<34}{''.join(f'{each:13.4g}' for each in figures)}{ratio:13.2f}", flush=True)
    return ratio


def time_model(path: Path, libraries: list[str], threads: int, rounds: int) -> list[float]:
    ratios = []
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(Worker(name, threads, path))) for name in libraries]
        for case, title in enumerate(case_titles(path)):
            for worker in workers:
                if not (error := worker.ask("error", case)) < TOLERANCE:
                    sys.exit(f"{title}: {worker.library} differs from torch by {error:.1e}")
            times = [[1e3 * worker.ask("time", case) for worker in workers] for _ in range(rounds)]
            ratios.append(print_row(title, medians(times)))
    return ratios


def start(library: str, threads: int, path: Path) -> tuple[float, float]:
    """Return the milliseconds to the first result, and the peak megabytes."""
    begin = time.perf_counter()
    with closing(Worker(library, threads, path)) as worker:
        worker.ask("run")
        return 1e3 * (time.perf_counter() - begin), worker.ask("peak") / 1e6


def report_starts(paths: list[Path], libraries: list[str], threads: int, starts: int) -> None:
    results = {
        path: [[start(name, threads, path) for name in libraries] for _ in range(starts)]
        for path in paths
    }
    for index, title in enumerate(["start to first result, ms", "peak memory, MB"]):
        print_heading(title, libraries)
        for path, rounds in results.items():
            print_row(path.name, medians([each[index] for each in row] for row in rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--threads", type=int, action="append", help="default: 1, and all")
    parser.add_argument("--rounds", type=int, default=5, help="for each input; may be 0")
    parser.add_argument("--starts", type=int, default=3, help="of each process; may be 0")
    parser.add_argument(
        "--folder", type=Path, default=HERE.parent / "build" / "models", help="keeps the exports"
    )
    args = parser.parse_args()
    libraries = ["tw", *args.peers]
    thread_counts = args.threads or sorted({1, len(os.sched_getaffinity(0))})
    print(cpu_name())
    paths = [args.folder / name for name in args.models if is_exported(args.folder / name)]
    for threads in thread_counts if paths and args.rounds else []:
        print_heading(f"{threads} thread{'s' * (threads > 1)}, ms", libraries)
        ratios = [r for path in paths for r in time_model(path, libraries, threads, args.rounds)]
        mean = statistics.geometric_mean(ratios)
        print(f"{'  geometric mean':<{34 + 13 * len(libraries)}}{mean:13.2f}")
    if args.starts:
        report_starts(paths, libraries, thread_counts[-1], args.starts)


if __name__ == "__main__":
    main()
