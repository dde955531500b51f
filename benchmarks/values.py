"""Load long lists of plain values with tw.load and with pickle.load, at two sizes."""

import argparse
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tw
from machine import cpu_name


class Point:
    def __init__(self, i: int) -> None:
        self.step, self.loss = i, i / 7


# Each has the smaller count, and makes item i.
CASES: dict[str, tuple[int, Callable[[int], object]]] = {
    "floats": (2_000_000, lambda i: i / 7),
    "ints": (2_000_000, lambda i: i),
    "labels": (2_000_000, lambda i: i % 10),
    "strings": (1_000_000, lambda i: f"sample_{i}.jpg"),
    "tuples": (500_000, lambda i: (i, i / 7)),
    "dicts": (300_000, lambda i: {"step": i, "loss": i / 7, "split": "train"}),
    "objects": (300_000, Point),
}


def status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def plain(item: Any) -> Any:
    return item.state if isinstance(item, tw.Record) else getattr(item, "__dict__", item)


def load_once(loader: str, case: str, count: int, path: Path) -> None:
    """Print the CPU seconds and the peak memory that one load adds to this process."""
    before, start = status_bytes("VmRSS"), time.process_time()
    if loader == "tw":
        value = tw.load(path)
    else:
        with path.open("rb") as file:
            value = pickle.load(file)
    seconds, peak = time.process_time() - start, status_bytes("VmHWM") - before
    make = CASES[case][1]
    if len(value) != count or any(plain(value[i]) != plain(make(i)) for i in range(0, count, 997)):
        sys.exit(f"{loader} gave wrong {case}")
    print(seconds, peak)


def measure(case: str, count: int, path: Path, rounds: int) -> float:
    """Print one row, and return tw.load's seconds."""
    path.write_bytes(pickle.dumps(list(map(CASES[case][1], range(count)))))
    runs: dict[str, list[list[float]]] = {"tw": [], "pickle": []}
    for _ in range(rounds):
        for loader, results in runs.items():
            command = [sys.executable, __file__, "--once", loader, case, str(count), str(path)]
            results.append(list(map(float, subprocess.check_output(command).split())))
    (seconds, peak), (their_seconds, their_peak) = (
        map(statistics.median, zip(*results, strict=True)) for results in runs.values()
    )
    print(
        f"{case:<9}{count:>11,}{seconds:>10.3f}{their_seconds:>11.3f}"
        f"{seconds / their_seconds:>7.1f}{peak / 1e6:>11.0f}"
        f"{their_peak / 1e6:>12.0f}{peak / their_peak:>7.1f}",
        flush=True,
    )
    return float(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"some of {', '.join(CASES)}; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--small", action="store_true", help="leave out the larger size")
    parser.add_argument("--once", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.once:
        loader, case, count, path = args.once
        return load_once(loader, case, int(count), Path(path))
    print(cpu_name())
    print(
        f"{'list of':<9}{'items':>11}{'tw, s':>10}{'pickle, s':>11}{'ratio':>7}"
        f"{'tw, MB':>11}{'pickle, MB':>12}{'ratio':>7}"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "values.pkl")
        for case in args.cases or CASES:
            count = CASES[case][0]
            small = measure(case, count, path, args.rounds)
            if not args.small:
                large = measure(case, 10 * count, path, args.rounds)
                print(f"ten times the {case}: {large / small:.1f} times the time")


if __name__ == "__main__":
    main()
