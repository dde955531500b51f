"""Time opening, loading and converting checkpoints. docs/performance.md has the method."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from safetensors.torch import load_file

import tw
from machine import cpu_name

SUMMED = "h.0.mlp.c_fc.weight"
SUM_WITH_TW = "import sys, tw; print(tw.open(sys.argv[1])[sys.argv[2]].numpy().sum())"
SUM_WITH_TORCH = (
    "import sys, torch; print(torch.load(sys.argv[1], mmap=True)[sys.argv[2]].sum().item())"
)
CONVERT_WITH_TORCH = """
import sys, torch, safetensors.torch
safetensors.torch.save_file(torch.load(sys.argv[1], mmap=True), sys.argv[2])
"""
RESIDENT_GROWTH = """
import os, sys, tw
def resident():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
before = resident()
checkpoint = tw.open(sys.argv[1])
shapes = [(name, t.shape) for name, t in checkpoint.items()]
print(resident() - before)
"""


def list_with_tw(path: Path) -> list[tuple[str, tuple[int, ...]]]:
    with tw.open(path) as checkpoint:
        return [(name, t.shape) for name, t in checkpoint.items()]


def list_with_torch(path: Path) -> list[tuple[str, tuple[int, ...]]]:
    return [(name, t.shape) for name, t in torch.load(path, mmap=True).items()]


def list_with_safetensors(path: Path) -> list[tuple[str, list[int]]]:
    with safe_open(path, "numpy") as file:
        return [(name, file.get_slice(name).get_shape()) for name in file.keys()]  # noqa: SIM118


def convert(command: list[str], source: Path, target: Path) -> None:
    subprocess.run([sys.executable, *command, source, target], check=True, capture_output=True)


def clear(*paths: Path) -> None:
    """Leave the disk idle, so that neither side pays for the other's writes."""
    for path in paths:
        path.unlink(missing_ok=True)
    os.sync()


def assert_equal(a: dict[str, torch.Tensor], b: dict[str, torch.Tensor]) -> None:
    torch.testing.assert_close(a, b, rtol=0, atol=0)


def python(program: str, *args: object) -> float:
    command = [sys.executable, "-c", program, *map(str, args)]
    return float(subprocess.run(command, check=True, capture_output=True).stdout)


def print_cost_of_a_slice(path: Path) -> None:
    def bytes_read() -> int:
        return int(Path("/proc/self/io").read_text().split()[1])

    with tw.open(path) as checkpoint:
        table = checkpoint["wte.weight"]
        before = bytes_read()
        rows = table[1000:1100].contiguous()
        read = bytes_read() - before
    print(
        f"copying {rows.nbytes:,} bytes of a safetensors tensor of {table.nbytes:,} reads {read:,}"
    )


def compare(
    what: str,
    ours: Callable[[], object],
    theirs: Callable[[], object],
    rounds: int,
    before: Callable[[], object] = lambda: None,
    warm: bool = False,
) -> None:
    """The two take turns. With ``warm``, each turn starts with a call that isn't timed."""
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(rounds):
        for function, seconds in zip((ours, theirs), times, strict=True):
            before()
            if warm:
                function()
            start = time.perf_counter()
            function()
            seconds.append(time.perf_counter() - start)
    tw_ms, peer_ms = (1e3 * statistics.median(seconds) for seconds in times)
    print(f"{what:<40}{tw_ms:10.2f}{peer_ms:10.2f}{peer_ms / tw_ms:10.1f}", flush=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(cpu_name())
    with tempfile.TemporaryDirectory() as folder:
        gpt2, small = Path(folder, "gpt2.pt"), Path(folder, "small.pt")
        weights = load_file(hf_hub_download("openai-community/gpt2", "model.safetensors"))
        torch.save({name: tensor.clone() for name, tensor in weights.items()}, gpt2)
        torch.save({f"layers.{i}.weight": torch.randn(4, 8) for i in range(20_000)}, small)

        print(f"\n{'':<40}{'tw, ms':>10}{'peer, ms':>10}{'ratio':>10}")
        for what, path, rounds in [("GPT-2", gpt2, 101), ("20,000 tensors", small, 9)]:
            if list_with_tw(path) != list_with_torch(path):
                sys.exit(f"the listings of {what} differ")
            ours, theirs = partial(list_with_tw, path), partial(list_with_torch, path)
            compare(f"open, list, close: {what}", ours, theirs, rounds, warm=True)
            compare("  the same, from cold CPU caches", ours, theirs, rounds)

        sums = [partial(python, program, gpt2, SUMMED) for program in (SUM_WITH_TW, SUM_WITH_TORCH)]
        exact = weights[SUMMED].double().sum().item()
        if any(abs(total() - exact) > 1e-4 * abs(exact) for total in sums):
            sys.exit("a sum is wrong")
        compare("a process that sums one tensor", sums[0], sums[1], 11)

        for what, path, rounds in [("GPT-2", gpt2, 11), ("20,000 tensors", small, 5)]:
            loads = [partial(tw.load, path, framework="torch"), partial(torch.load, path)]
            assert_equal(loads[0](), loads[1]())
            compare(f"load: {what}", loads[0], loads[1], rounds)

        outputs = [Path(folder, f"{name}.safetensors") for name in ("ours", "theirs")]
        commands = [["-m", "tw", "convert"], ["-c", CONVERT_WITH_TORCH]]
        converts = [
            partial(convert, c, gpt2, out) for c, out in zip(commands, outputs, strict=True)
        ]
        compare(
            "convert GPT-2 to safetensors", converts[0], converts[1], 7, partial(clear, *outputs)
        )

        for what, path, rounds in [("GPT-2", gpt2, 101), ("20,000 tensors", small, 21)]:
            convert(commands[0], path, outputs[0])
            assert_equal(load_file(outputs[0]), torch.load(path))
            compare(
                f"list safetensors: {what}",
                partial(list_with_tw, outputs[0]),
                partial(list_with_safetensors, outputs[0]),
                rounds,
            )
        print(
            f"\nopening GPT-2 adds {python(RESIDENT_GROWTH, gpt2) / 1e6:.1f} MB of resident memory"
        )
        print_cost_of_a_slice(Path(hf_hub_download("openai-community/gpt2", "model.safetensors")))


if __name__ == "__main__":
    main()
