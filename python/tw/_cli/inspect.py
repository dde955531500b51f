"""List a checkpoint's tensors and metadata, without running anything in it."""

import argparse
import json
import math
import sys
from itertools import islice

import tw
from tw._checkpoint import Scalar
from tw._cli.terminal import byte_size, print_table, printable

MAX_METADATA_ROWS = 100
MAX_VALUE_CHARACTERS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file that torch.save wrote")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    with tw.open(args.file) as checkpoint:
        (_print_json if args.json else _print_text)(args.file, checkpoint)


def _json_value(value: Scalar) -> Scalar:
    """JSON has no numbers for NaN and the infinities."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _print_json(file: str, checkpoint: tw.Checkpoint) -> None:
    report = {
        "file": file,
        "format": checkpoint.format,
        "tensors": [
            {"name": name, "dtype": tensor.dtype, "shape": tensor.shape, "bytes": tensor.nbytes}
            for name, tensor in checkpoint.items()
        ],
        "metadata": {name: _json_value(value) for name, value in checkpoint.metadata.items()},
        "warnings": checkpoint.warnings,
    }
    print(json.dumps(report))


def _shown(value: Scalar) -> str:
    text = repr(value)
    return text if len(text) <= MAX_VALUE_CHARACTERS else text[:MAX_VALUE_CHARACTERS] + "..."


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _print_text(file: str, checkpoint: tw.Checkpoint) -> None:
    tensors, metadata = dict(checkpoint.items()), checkpoint.metadata
    totals = [
        checkpoint.format,
        _counted(len(tensors), "tensor"),
        _counted(sum(tensor.size for tensor in tensors.values()), "element"),
        byte_size(sum(tensor.nbytes for tensor in tensors.values())),
    ]
    print(f"{printable(file)}: {', '.join(totals)}")
    if tensors:
        print()
        rows = [
            (printable(n), t.dtype, str(t.shape), byte_size(t.nbytes)) for n, t in tensors.items()
        ]
        print_table([("tensor", "dtype", "shape", "size"), *rows], "<<<>")
    if metadata:
        print()
        first = islice(metadata.items(), MAX_METADATA_ROWS)
        print_table([("metadata", "value"), *((printable(n), _shown(v)) for n, v in first)], "<<")
        if len(metadata) > MAX_METADATA_ROWS:
            print(f"... and {len(metadata) - MAX_METADATA_ROWS:,} more, which --json lists")
    sys.stdout.flush()
    for warning in checkpoint.warnings:
        print(f"tw: warning: {warning}", file=sys.stderr)
