"""Convert files of two sizes, to show how time and memory grow. It needs 16 GB of disk."""

import argparse
import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from safetensors.torch import load_file

from machine import cpu_name

# Each pair is (tensors, elements in each), and then ten times the bytes or the tensors.
CASES = {"bytes": [(2, 120_000_000), (2, 1_200_000_000)], "tensors": [(10_000, 32), (100_000, 32)]}


def anonymous_bytes(pid: int) -> int:
    """A process's own memory, which leaves out the libraries that it maps."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith("RssAnon"))


def convert(source: Path, target: Path) -> tuple[float, int]:
    """Return the seconds, and the most memory that was seen."""
    target.unlink(missing_ok=True)
    os.sync()
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(
        [sys.executable, "-m", "tw", "convert", source, target], stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        peak = max(peak, anonymous_bytes(process.pid))
        time.sleep(0.005)
    if process.returncode:
        sys.exit("a conversion failed")
    return time.perf_counter() - start, peak


def digest(tensors: dict[str, torch.Tensor]) -> str:
    summed = hashlib.sha256()
    for name in sorted(tensors):
        summed.update(f"{name} {tensors[name].dtype} {tensors[name].shape}".encode())
        summed.update(tensors[name].numpy().data)
    return summed.hexdigest()


def measure(folder: Path, count: int, elements: int, rounds: int) -> list[float]:
    """The first tensor has all of the elements and the others a twentieth, so one passes 4 GiB."""
    sizes = [elements] + [max(elements // 20, 32)] * (count - 1)
    tensors = {
        f"t.{i}": torch.empty(size, dtype=torch.int32).random_() for i, size in enumerate(sizes)
    }
    expected, paths = digest(tensors), [folder / name for name in ("a.pt", "b.safetensors", "c.pt")]
    torch.save(tensors, paths[0])
    del tensors
    runs = [[convert(paths[i], paths[i + 1]) for _ in range(rounds)] for i in (0, 1)]
    if (
        digest(load_file(paths[1])) != expected
        or digest(torch.load(paths[2], mmap=True)) != expected
    ):
        sys.exit("a conversion changed the tensors")
    seconds = [statistics.median(taken for taken, _ in way) for way in runs]
    memory = max(peak for way in runs for _, peak in way)
    size = paths[0].stat().st_size
    print(
        f"{count:>8}{size / 1e6:>10.0f}{seconds[0]:>18.2f}{seconds[1]:>10.2f}{memory / 1e6:>12.0f}",
        flush=True,
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(cpu_name())
    print(f"{'tensors':>8}{'MB':>10}{'to safetensors, s':>18}{'back, s':>10}{'memory, MB':>12}")
    for grown, cases in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            small, large = (measure(Path(folder), *case, args.rounds) for case in cases)
        there, back = (after / before for before, after in zip(small, large, strict=True))
        print(f"ten times the {grown}: {there:.1f} and {back:.1f} times the time")


if __name__ == "__main__":
    main()
