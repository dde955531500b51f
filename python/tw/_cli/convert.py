"""Write a checkpoint as .pt, .safetensors or .npz, and report what changed or was left out."""

import argparse
import os
import re
from collections.abc import Callable, Sequence

import tw
from tw._callbacks import Callbacks
from tw._cli import options
from tw._dtypes import code_of
from tw._errors import InvalidValueError
from tw._ffi import ffi, lib
from tw._native import CData, Text, c_path, decode, integer
from tw._native import options as c_options
from tw._text import byte_size, counted, print_warnings, printable, progress_towards

SHORT_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help="a checkpoint: a file, a folder or an index")
    parser.add_argument("target", metavar="OUT", help="its extension gives the format")
    parser.add_argument(
        "--dtype",
        type=lambda name: SHORT_DTYPES.get(name, name),
        help="convert floating-point tensors, as to bfloat16, and decode quantized weights",
    )
    parser.add_argument(
        "--strip-prefix",
        action="append",
        default=[],
        metavar="PREFIX",
        help="remove it from the names that start with it",
    )
    parser.add_argument(
        "--rename",
        nargs=2,
        action="append",
        default=[],
        metavar=("REGEX", "REPLACEMENT"),
        help="then rename, as by Python's re.sub",
    )
    parser.add_argument(
        "--max-shard-size",
        type=options.size,
        metavar="SIZE",
        help="split into files of at most this, such as 5GB, with an index",
    )
    parser.add_argument(
        "--skip-unreadable", action="store_true", help="leave out tensors that can't be decoded"
    )
    parser.add_argument(
        "--salvage",
        action="store_true",
        help="recover the whole tensors of a save that was cut short or is damaged",
    )
    options.add_common(parser)


def _renamed(name: str, rules: Sequence[tuple[str, str]]) -> str:
    for pattern, replacement in rules:
        try:
            name = re.sub(pattern, replacement, name)
        except (re.error, IndexError) as error:
            raise InvalidValueError(f"--rename {pattern!r} {replacement!r}: {error}") from None
    return name


def _convert(
    checkpoint: tw.Checkpoint, args: argparse.Namespace, show: Callable[[int, int], object]
) -> CData:
    """Return the ``tw_report``."""
    kept: list[object] = []  # the memory that the options point to

    def c_text(text: str) -> tuple[CData, int]:
        kept.append(held := Text(text))
        return held.value

    def c_texts(texts: Sequence[str]) -> tuple[CData, int]:
        kept.append(items := ffi.new("tw_str[]", list(map(c_text, texts))))
        return items, len(texts)

    def map_name(name: CData, mapped: CData) -> None:
        mapped[0] = c_text(_renamed(decode(name), args.rename))

    callbacks = Callbacks(progress=show, map_name=map_name if args.rename else None)
    settings = c_options(
        "tw_convert_options",
        flags=lib.TW_CONVERT_SKIP_UNREADABLE if args.skip_unreadable else 0,
        float_dtype=0 if args.dtype is None else code_of(args.dtype),
        max_shard_bytes=integer(args.max_shard_size or 0, "--max-shard-size"),
        include=c_texts(args.include),
        exclude=c_texts(args.exclude),
        strip_prefixes=c_texts(args.strip_prefix),
        **callbacks.fields,
    )
    out = ffi.new("tw_report **")
    callbacks.call(lib.tw_convert, checkpoint._handle, c_path(args.target), settings, out)
    return ffi.gc(out[0], lib.tw_report_free)


def run(args: argparse.Namespace) -> int:
    with options.open_checkpoint(
        args.source, args, salvage=args.salvage, allow_empty=args.skip_unreadable
    ) as checkpoint:
        with progress_towards("writing") as show:
            report = _convert(checkpoint, args, show)
        for index in range(report.note_count):
            print(ffi.string(report.notes[index]).decode())
        totals = f"{counted(report.tensor_count, 'tensor')}, {byte_size(report.byte_count)}"
        in_shards = f" in {report.shard_count} shards" if report.shard_count > 1 else ""
        print(f"wrote {printable(os.fsdecode(ffi.string(report.path)))}: {totals}{in_shards}")
        print_warnings(checkpoint._file_warnings())
    return 0
