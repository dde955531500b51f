"""Time decoders on tw.Model beside llama.cpp at the same bits, in tokens a second.

Each library is a process of its own. Once their logits agree with transformers', they take turns,
and a figure is the median over the rounds. llama.cpp runs with and without flash attention, and a
ratio is tw's rate over the higher of those two.
"""

import argparse
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from gemm_limits import Limit
from generation_worker import LIBRARIES, PROMPTS, TYPES
from machine import cpu_name
from models import HERE, Worker, medians, print_heading

NAMES = ["smollm2", "llama260m"]
PEERS = [name for name in LIBRARIES if name != "tw"]
PHASES = ["prompt", "generate"]
# Unrelated logits have an error of 1.4.
TOLERANCES = {"int8": 0.15, "int4": 0.7}


def prepare(path: Path) -> None:
    """Write the model's files, unless an earlier run has."""
    if path.with_suffix(".npz").exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, str(HERE / "generation_zoo.py"), str(path.parent), path.name]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)


def converse(worker: Worker, length: int, tolerance: float) -> list[float]:
    """Return the rate of each phase, and then the error."""
    figures = [worker.ask(request, length) for request in (*PHASES, "error")]
    if not figures[-1] < tolerance:
        sys.exit(f"{worker.library} differs from transformers by {figures[-1]:.2f}")
    return figures


def print_row(title: str, figures: list[float], ratio: float) -> None:
    print(f"{title:<34}{''.join(f'{each:13.4g}' for each in figures)}{ratio:13.2f}", flush=True)


def time_model(path: Path, quantize: str, args: argparse.Namespace) -> list[list[float]]:
    """Return each prompt's ratios, one for each phase."""
    title, tolerance = f"{path.name} {quantize}", TOLERANCES[quantize]
    ratios: list[list[float]] = []
    with ExitStack() as stack:
        workers = [
            stack.enter_context(
                closing(Worker(name, args.threads, path, quantize, script="generation_worker.py"))
            )
            for name in ["tw", *args.peers]
        ]
        errors = [converse(worker, PROMPTS[0], tolerance)[-1] for worker in workers]
        print_row(f"{title}: error of logits", errors, errors[0] / min(errors[1:] or errors))
        for length in args.prompts:
            rounds = [
                [converse(worker, length, tolerance) for worker in workers]
                for _ in range(args.rounds if length == PROMPTS[0] else args.long_rounds)
            ]
            ratios.append([])
            for index, phase in enumerate(PHASES):
                rates = medians([figures[index] for figures in row] for row in rounds)
                ratios[-1].append(rates[0] / max(rates[1:] or rates))
                print_row(f"{title}: {length}, {phase}", rates, ratios[-1][-1])
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--formats", nargs="+", choices=list(TYPES), default=list(TYPES))
    parser.add_argument("--prompts", nargs="+", type=int, choices=PROMPTS, default=PROMPTS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5, help="with the short prompt")
    parser.add_argument("--long-rounds", type=int, default=2, help="with the long prompt")
    parser.add_argument(
        "--folder", type=Path, default=HERE.parent / "build" / "decoders", help="keeps the models"
    )
    args = parser.parse_args()
    paths = [args.folder / name for name in args.models]
    for path in paths:
        prepare(path)

    bandwidth = Limit("limit", args.threads, held_to_avx2=False).bandwidth(512 << 20)
    print(f"{cpu_name()}\n{args.threads} threads read memory at {bandwidth / 1e9:.1f} GB/s")
    print_heading("tokens a second", ["tw", *args.peers])
    ratios = [
        row for path in paths for kind in args.formats for row in time_model(path, kind, args)
    ]
    for phase, column in zip(PHASES, zip(*ratios, strict=True), strict=True):
        title, mean = f"  geometric mean, {phase}", statistics.geometric_mean(column)
        print(f"{title:<{47 + 13 * len(args.peers)}}{mean:13.2f}")


if __name__ == "__main__":
    main()
