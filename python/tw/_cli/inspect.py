"""List a checkpoint's tensors and metadata, and a .pt2's signature, without running anything."""

import argparse
import json
import math
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Any

import tw
from tw._checkpoint import Scalar
from tw._cli import options, program
from tw._cli.elements import STATS_HEADINGS, Stats, is_packed, stats_cells, stats_of
from tw._cli.outline import Row, outline
from tw._model import signature_of
from tw._signature import Signature
from tw._text import byte_size, counted, print_table, print_warnings, printable, progress

MAX_METADATA_ROWS = 100
MAX_VALUE_CHARACTERS = 100
MAX_ARRAY_ITEMS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a checkpoint: a file, a folder or an index")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--flat", action="store_true", help="list whole names, and fold nothing")
    parser.add_argument(
        "--stats",
        action="store_true",
        help="add each tensor's range, mean, and counts of NaN and infinity",
    )
    parser.add_argument("--verify", action="store_true", help="check the file's checksums")
    options.add_common(parser)


def _selected_metadata(
    checkpoint: tw.Checkpoint, args: argparse.Namespace
) -> tuple[dict[str, Scalar], int]:
    """Return the selected scalars, or at least those to be shown, and the number selected."""
    if not args.include and not args.exclude:
        needs_all = args.json or checkpoint.format == "gguf"
        return checkpoint._first_scalars(None if needs_all else MAX_METADATA_ROWS)
    found = {n: v for n, v in checkpoint.metadata.items() if options.is_selected(n, args)}
    return found, len(found)


class Report:
    def __init__(self, checkpoint: tw.Checkpoint, args: argparse.Namespace) -> None:
        self.file: str = args.file
        self.format = checkpoint.format
        self.checksums = checkpoint.verify() if args.verify else None
        self.tensors = options.selected(checkpoint, args)
        self.metadata, self.metadata_count = _selected_metadata(checkpoint, args)
        self.ties, self.forms = checkpoint._ties(), checkpoint._forms()
        self.unreadable, self.globals = checkpoint.unreadable, checkpoint._globals()
        self.schemes = {n: s for n, s in checkpoint.quantized.items() if n in self.tensors}
        self.sizes = {name: self.schemes.get(name, t).nbytes for name, t in self.tensors.items()}
        self.warnings = checkpoint.warnings
        self.program = self._read_program(checkpoint) if self.format == "torch-export" else None
        self.stats = self._gather_stats() if args.stats else None
        distinct = {self.ties.get(name, name): name for name in self.tensors}.values()
        self.elements = sum(self.tensors[name].size for name in distinct)
        self.nbytes = sum(self.sizes[name] for name in distinct)
        self.by_scheme = self._sum_by_scheme(distinct)

    def _sum_by_scheme(self, names: Iterable[str]) -> list[dict[str, Any]]:
        members: dict[str, list[str]] = {}
        for name in filter(self.schemes.__contains__, names):
            members.setdefault(self.schemes[name].name, []).append(name)
        sums = []
        for scheme, its_names in members.items():
            elements = sum(self.tensors[name].size for name in its_names)
            nbytes = sum(self.sizes[name] for name in its_names)
            sums.append(
                {"scheme": scheme, "tensors": len(its_names), "elements": elements, "bytes": nbytes}
                | {"bits_per_weight": 8 * nbytes / max(elements, 1)}
            )
        return sums

    def _read_program(self, checkpoint: tw.Checkpoint) -> Signature | None:
        """The weights are worth listing even if the program can't be read."""
        try:
            return signature_of(checkpoint)
        except tw.Error as error:
            self.warnings += (f"tw.Model can't load this file: {error}",)
            return None

    def _gather_stats(self) -> dict[str, Stats]:
        stats = {}
        with progress("reading", sum(tensor.nbytes for tensor in self.tensors.values())) as advance:
            for name, tensor in self.tensors.items():
                if name not in self.unreadable and not is_packed(tensor.dtype):
                    stats[name] = stats_of(tensor)
                advance(tensor.nbytes)
        return stats


def run(args: argparse.Namespace) -> int:
    with options.open_checkpoint(args.file, args, allow_empty=True) as checkpoint:
        report = Report(checkpoint, args)
    if args.json:
        _print_json(report)
    else:
        _print_text(report, flat=args.flat or args.stats)
    return 0


def _json_value(value: Scalar) -> Scalar:
    """JSON has no numbers for NaN and the infinities."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _print_json(report: Report) -> None:
    optional: dict[str, dict[str, Any]] = {
        "tied_to": report.ties,
        "form": report.forms,
        "scheme": {name: scheme.name for name, scheme in report.schemes.items()},
        "bits_per_weight": {name: scheme.bits for name, scheme in report.schemes.items()},
        "unreadable": report.unreadable,
        "stats": report.stats or {},
    }
    tensors = [
        {"name": name, "dtype": tensor.dtype, "shape": tensor.shape, "bytes": report.sizes[name]}
        | {key: by_name[name] for key, by_name in optional.items() if name in by_name}
        for name, tensor in report.tensors.items()
    ]
    whole = {
        "file": report.file,
        "format": report.format,
        "totals": {"tensors": len(tensors), "elements": report.elements, "bytes": report.nbytes},
        "quantization": report.by_scheme,
        "tensors": tensors,
        "metadata": {name: _json_value(value) for name, value in report.metadata.items()},
        "globals": [{"name": name, "safe": safe} for name, safe in report.globals.items()],
        "program": report.program and program.as_json(report.program),
        "checksums": report.checksums,
        "warnings": report.warnings,
    }
    print(json.dumps(whole))


def _shown(value: Scalar) -> str:
    text = repr(value)
    return text if len(text) <= MAX_VALUE_CHARACTERS else text[:MAX_VALUE_CHARACTERS] + "..."


def _print_tensors(report: Report, flat: bool) -> None:
    notes = dict.fromkeys(report.unreadable, "unreadable") | report.forms
    notes |= {name: f"tied to {printable(first)}" for name, first in report.ties.items()}
    for name, scheme in report.schemes.items():
        note = f"{printable(scheme.name)}, {scheme.bits:.2f} bits"
        notes[name] = f"{note}, {notes[name]}" if name in notes else note
    whole_names = (Row(0, name, name, 1, nbytes) for name, nbytes in report.sizes.items())
    extra = [] if report.stats is None else STATS_HEADINGS
    table = [["tensor", "dtype", "shape", "size", *extra, ""]]
    for row in whole_names if flat else outline(report.tensors, report.sizes, notes):
        size = ("" if row.repeats == 1 else f"{row.repeats} x ") + byte_size(row.nbytes)
        cells = ["  " * row.depth + printable(row.label), "", "", size, ""]
        if row.name is not None:
            tensor = report.tensors[row.name]
            stats = [] if report.stats is None else stats_cells(report.stats.get(row.name))
            cells[1:] = [tensor.dtype, str(tensor.shape), size, *stats, notes.get(row.name, "")]
        table.append(cells)
    print_table(table, "<<<>" + ">" * len(extra) + "<")


def _rows_of_arrays(metadata: dict[str, Scalar]) -> Iterator[tuple[str, str]]:
    """Give each array one row, since a GGUF's vocabulary has many thousands of items."""

    def array_of(name: str) -> str:
        array, _, index = name.rpartition(".")
        return array if array and index.isdecimal() else name

    for array, group in groupby(metadata, array_of):
        names = list(group)
        if names[0] != f"{array}.0":
            yield from ((name, _shown(metadata[name])) for name in names)
            continue
        items = ", ".join(_shown(metadata[name]) for name in names[:MAX_ARRAY_ITEMS])
        is_long = len(names) > MAX_ARRAY_ITEMS
        yield array, f"[{items}, ...] ({len(names):,} items)" if is_long else f"[{items}]"


def _print_metadata(report: Report) -> None:
    if report.format == "gguf":
        rows = list(_rows_of_arrays(report.metadata))
        count = len(rows)
    else:
        rows = [(n, _shown(v)) for n, v in islice(report.metadata.items(), MAX_METADATA_ROWS)]
        count = report.metadata_count
    shown = ((printable(name), text) for name, text in rows[:MAX_METADATA_ROWS])
    print_table([("metadata", "value"), *shown], "<<")
    if count > MAX_METADATA_ROWS:
        print(f"... and {count - MAX_METADATA_ROWS:,} more, which --json lists")


def _print_text(report: Report, flat: bool) -> None:
    totals = [
        report.format,
        counted(len(report.tensors), "tensor"),
        counted(report.elements, "element"),
        byte_size(report.nbytes),
    ]
    tied = " (tied weights count once)" if report.ties.keys() & report.tensors.keys() else ""
    print(f"{printable(report.file)}: {', '.join(totals)}{tied}")
    for each in report.by_scheme:
        print(
            f"quantized with {printable(each['scheme'])}: {counted(each['tensors'], 'tensor')}, "
            f"{byte_size(each['bytes'])}, {each['bits_per_weight']:.2f} bits per weight"
        )
    if report.checksums is not None:
        print(
            f"{counted(report.checksums, 'checksum')} verified"
            if report.checksums
            else "the file has no checksums to verify"
        )
    if report.tensors:
        print()
        _print_tensors(report, flat)
    if report.metadata:
        print()
        _print_metadata(report)
    if report.globals:
        print()
        refused = "refused by torch.load's safe mode"
        print_table(
            [
                ("global", ""),
                *((printable(n), "" if safe else refused) for n, safe in report.globals.items()),
            ],
            "<<",
        )
    if report.program:
        program.print_program(report.program)
    print_warnings(report.warnings)
