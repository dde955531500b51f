"""List, print, simulate and draw the GPU kernels, all without a GPU."""

from __future__ import annotations

import argparse
import fnmatch
import os
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tw._errors import InvalidValueError
from tw._files import in_place_of
from tw._text import counted, print_table, printable

if TYPE_CHECKING:
    from tw.kernels._checks.check import Verdict
    from tw_kernels.shipped.entry import Entry

_SHOWN = "tensor_bfloat16_nt_64x64x64_s4"


def _shape(text: str) -> tuple[int, int, int]:
    if not re.fullmatch(r"[1-9]\d*x[1-9]\d*x[1-9]\d*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 256x256x128")
    m, n, k = map(int, text.split("x"))
    return m, n, k


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(function: Callable[[argparse.Namespace], int]) -> argparse.ArgumentParser:
        name, summary = function.__name__.strip("_"), function.__doc__
        action = actions.add_parser(name, help=summary, description=summary)
        action.set_defaults(action=function)
        return action

    listing, emit, check, show = map(add, [_list, _emit, _check, _show])
    for action in (listing, emit, check):
        action.add_argument(
            "kernels",
            nargs="*",
            metavar="KERNEL",
            help="a name, with any tile, or a shell pattern; default: all that libtw ships",
        )
    check.add_argument("--seed", type=_seed, default=0, help="for other random cases")
    check.add_argument("--shape", type=_shape, metavar="MxNxK", help="run this product instead")
    show.add_argument("kernel", nargs="?", default=_SHOWN, help=f"default: {_SHOWN}")
    show.add_argument("--shape", type=_shape, metavar="MxNxK", help="the product to run")
    show.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: KERNEL.html")
    emit.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: standard output")


def run(args: argparse.Namespace) -> int:
    status: int = args.action(args)
    return status


def _entries(patterns: list[str]) -> list[Entry]:
    from tw_kernels.shipped.catalog import SHIPPED, entry

    names = [name for each in patterns or ["*"] for name in fnmatch.filter(SHIPPED, each) or [each]]
    return [entry(name) for name in dict.fromkeys(names)]


def _write(path: Path, text: str) -> None:
    if path.is_dir() or not path.parent.is_dir():
        problem = "it is a folder" if path.is_dir() else "its folder doesn't exist"
        raise InvalidValueError(f"{path} can't be written: {problem}")
    if path.exists() and not path.is_file():  # such as /dev/stdout, which can't be replaced
        path.write_text(text, encoding="utf-8")
    else:
        with in_place_of(path.resolve()) as unfinished:
            unfinished.write_text(text, encoding="utf-8")


def _list(args: argparse.Namespace) -> int:
    """List the kernels."""
    rows = [["kernel", "a", "b", "c", "threads", "shared bytes"]]
    for each in _entries(args.kernels):
        sizes = (each.kernel.threads, each.kernel.shared_bytes)
        rows.append([each.name, each.a, each.b, each.c, *(f"{size:,}" for size in sizes)])
    print_table(rows, "<<<<>>")
    return 0


def _emit(args: argparse.Namespace) -> int:
    """Print kernels as one CUDA file."""
    from tw_kernels.cuda import print_module

    source = print_module(each.kernel._program for each in _entries(args.kernels))
    if args.output:
        _write(args.output, source)
    else:
        print(source, end="")
    return 0


def _verdicts(check: Callable[[str], Verdict], names: list[str]) -> Iterator[Verdict]:
    workers = min(len(os.sched_getaffinity(0)), len(names) // 2, 16)
    if workers < 2:
        yield from map(check, names)
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    try:
        yield from pool.map(check, names)
    finally:
        pool.shutdown(cancel_futures=True)


def _check(args: argparse.Namespace) -> int:
    """Simulate kernels on random cases, beside float64. Exit with 1 if one fails."""
    from tw.kernels._checks.check import check

    start = time.perf_counter()
    names = [each.name for each in _entries(args.kernels)]
    width, verdicts = max(map(len, names)), []
    for verdict in _verdicts(partial(check, seed=args.seed, shape=args.shape), names):
        verdicts.append(verdict)
        traffic = (
            f"{counted(verdict.bank_conflicts, 'bank conflict')}, "
            f"{counted(verdict.global_transactions, 'global transaction')}"
        )
        outcome = f"FAILED\n{verdict.failure}" if verdict.failure else f"ok  {traffic}"
        print(f"{verdict.name:{width}}  {outcome}", flush=True)
    failed = sum(bool(verdict.failure) for verdict in verdicts)
    print(
        f"{len(names) - failed} of {counted(len(names), 'kernel')} passed, {failed} failed: "
        f"{counted(sum(verdict.cases for verdict in verdicts), 'case')}, "
        f"{counted(sum(verdict.bank_conflicts for verdict in verdicts), 'bank conflict')}, "
        f"{time.perf_counter() - start:.0f} s"
    )
    return 1 if failed else 0


def _show(args: argparse.Namespace) -> int:
    """Write an HTML page that steps through a kernel."""
    from tw.kernels._show import page

    shown = _entries([args.kernel])[0]
    path = args.output or Path(f"{shown.name}.html")
    _write(path, page(shown, args.shape))
    print(f"wrote {printable(str(path))}")
    return 0
