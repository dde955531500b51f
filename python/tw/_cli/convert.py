"""Write a checkpoint as .pt, .safetensors or .npz, and report what changed or was left out."""

import argparse
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import tw
from tw import _arrays, _save
from tw._cli import options, shards
from tw._cli.elements import is_float, stats_of
from tw._cli.shards import Tensors
from tw._cli.terminal import byte_size, counted, listed, print_warnings, printable, progress
from tw._errors import InvalidValueError
from tw._ffi import lib
from tw._load import read_tree
from tw._native import CData

# The largest finite value of each dtype that real weights can exceed.
LARGEST = {
    "float16": 65504,
    "float8_e4m3fn": 448,
    "float8_e4m3fnuz": 240,
    "float8_e5m2": 57344,
    "float8_e5m2fnuz": 57344,
}
SHORT_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help="a checkpoint: a file, a folder or an index")
    parser.add_argument("target", metavar="OUT", help="its extension gives the format")
    parser.add_argument(
        "--dtype",
        type=lambda name: SHORT_DTYPES.get(name, name),
        help="convert floating-point tensors, as to bfloat16",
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


def _new_name(name: str, args: argparse.Namespace) -> str:
    for prefix in args.strip_prefix:
        name = name.removeprefix(prefix)
    for pattern, replacement in args.rename:
        try:
            name = re.sub(pattern, replacement, name)
        except (re.error, IndexError) as error:
            raise InvalidValueError(f"--rename {pattern!r} {replacement!r}: {error}") from None
    return name


def _damage_to(tensor: tw.Tensor) -> str | None:
    try:
        _arrays.check_readable(tensor)
    except (tw.FormatError, tw.UnsupportedError) as error:
        return str(error).partition("': ")[2]
    return None


class Conversion:
    def __init__(self, checkpoint: tw.Checkpoint, args: argparse.Namespace) -> None:
        self.checkpoint, self.args = checkpoint, args
        self.target = Path(args.target)
        self.dtype = None if args.dtype is None else tw.DType(args.dtype)
        self.notes: list[str] = []
        self._advance: Callable[[int], object] = lambda count: None
        self.tensors = self._readable(options.selected(checkpoint, args))
        self.names = self._renamed()

    def _note(self, what: str, names: list[str]) -> None:
        if names:
            self.notes.append(f"{what.format(counted(len(names), 'tensor'))}: {listed(names)}")

    def _readable(self, tensors: Tensors) -> Tensors:
        args = self.args
        if not tensors and (args.include or args.exclude):
            raise InvalidValueError(f"{args.source}: the patterns select none of its tensors")
        self._note(
            "left out {}, by pattern", [name for name in self.checkpoint if name not in tensors]
        )
        problems = {
            name: why for name, why in self.checkpoint.unreadable.items() if name in tensors
        }
        if args.salvage:
            problems |= {
                name: why
                for name, tensor in tensors.items()
                if name not in problems and (why := _damage_to(tensor))
            }
        elif problems and not args.skip_unreadable:
            name, why = next(iter(problems.items()))
            raise tw.UnsupportedError(
                f"{args.source}: tensor {name!r}: {why}; --skip-unreadable leaves such tensors out"
            )
        verb = "lost" if args.salvage else "skipped"
        self.notes += [f"{verb} {printable(name)}: {why}" for name, why in problems.items()]
        if problems and len(problems) == len(tensors):
            raise tw.FormatError(
                f"{args.source}: none of its tensors can be read, so nothing was written"
            )
        return {name: tensor for name, tensor in tensors.items() if name not in problems}

    def _renamed(self) -> dict[str, str]:
        old_names: dict[str, str] = {}
        for name in self.tensors:
            new = _new_name(name, self.args)
            if old_names.setdefault(new, name) != name:
                raise InvalidValueError(
                    f"{old_names[new]!r} and {name!r} would both be named {new!r}"
                )
        changed = [f"{old} -> {new}" for new, old in old_names.items() if old != new]
        self._note("renamed {}", changed)
        if not changed and (self.args.rename or self.args.strip_prefix):
            self.notes.append("renamed nothing: no name matches")
        return {old: new for new, old in old_names.items()}

    def _changes_dtype(self, tensor: tw.Tensor) -> bool:
        return self.dtype is not None and is_float(tensor.dtype) and tensor.dtype != self.dtype

    def _size_of(self, tensor: tw.Tensor) -> int:
        return (
            tensor.size
            * (self.dtype if self.dtype and self._changes_dtype(tensor) else tensor.dtype).itemsize
        )

    def _note_changed_values(self) -> None:
        forms = {
            name: form for name, form in self.checkpoint._forms().items() if name in self.tensors
        }
        self._note(
            "dequantized {} to float32",
            [name for name, form in forms.items() if form == "quantized"],
        )
        self._note("made {} dense", [name for name, form in forms.items() if form != "quantized"])
        converted = {
            name: tensor for name, tensor in self.tensors.items() if self._changes_dtype(tensor)
        }
        for dtype, count in Counter(tensor.dtype for tensor in converted.values()).items():
            self.notes.append(f"converted {counted(count, 'tensor')} from {dtype} to {self.dtype}")
        if largest := LARGEST.get(self.dtype or ""):
            ranges = {name: stats_of(tensor) for name, tensor in converted.items()}
            beyond = [
                name for name, s in ranges.items() if max(s["max"] or 0, -(s["min"] or 0)) > largest
            ]
            self._note(f"overflowed the range of {self.dtype} in {{}}", beyond)

    def run(self) -> None:
        tensors = {self.names[name]: tensor for name, tensor in self.tensors.items()}
        sizes = {name: self._size_of(tensor) for name, tensor in tensors.items()}
        total = sum(sizes.values())
        parts = shards.split(tensors, sizes, self.args.max_shard_size or total)
        self._note_changed_values()
        with progress("writing", total) as self._advance:
            written = self.target
            if len(parts) > 1 or not self._write_whole_value():
                written = self._write_tensors(parts, total)
        for note in self.notes:
            print(note)
        totals = f"{counted(len(tensors), 'tensor')}, {byte_size(total)}"
        in_shards = f" in {len(parts)} shards" if len(parts) > 1 else ""
        print(f"wrote {printable(str(written))}: {totals}{in_shards}")

    def _write(self, path: Path, root: CData, metadata: CData | None = None) -> None:
        reported = 0

        def report(done: int, total: int) -> None:
            nonlocal reported
            self._advance(done - reported)
            reported = done

        _save.write(path, root, None, metadata, self.dtype, report)

    @property
    def _writes_torch(self) -> bool:
        return self.target.suffix not in (".safetensors", ".npz")

    def _write_whole_value(self) -> bool:
        """A .pt keeps the nesting and the scalars, if no tensor is renamed or dropped by name."""
        kept = self.tensors.keys() | self.checkpoint.unreadable.keys()
        if (
            not self._writes_torch
            or len(kept) < len(self.checkpoint)
            or any(old != new for old, new in self.names.items())
        ):
            return False
        tree = read_tree(self.checkpoint, lib.TW_TREE_LAZY, skip=lambda name, reason: None)
        try:
            self._write(self.target, lib.tw_tree_root(tree))
        except tw.UnsupportedError as error:
            cause = str(error).partition(": ")[2].rpartition(";")[0]
            self.notes.append(f"flattened the value, since {cause}")
            return False
        if self.checkpoint.format in ("safetensors", "sharded"):
            self._note_lost_metadata()
        return True

    def _note_lost_metadata(self) -> None:
        if names := list(self.checkpoint.metadata):
            self.notes.append(f"left out {counted(len(names), 'scalar')}: {listed(names)}")

    def _write_tensors(self, parts: list[Tensors], total: int) -> Path:
        metadata = None
        if self.target.suffix == ".safetensors":
            scalars = self.checkpoint.metadata
            # transformers looks for this format.
            metadata = {"format": "pt"} | {name: str(value) for name, value in scalars.items()}
            if names := [name for name, value in scalars.items() if not isinstance(value, str)]:
                self.notes.append(
                    f"kept {counted(len(names), 'scalar')} as text in the metadata: {listed(names)}"
                )
        else:
            self._note_lost_metadata()
        shard_of = {name: number for number, part in enumerate(parts) for name in part}
        ties = [
            (name, first)
            for name, first in self.checkpoint._ties().items()
            if name in self.names and first in self.names
        ]
        untied = [
            name
            for name, first in ties
            if not self._writes_torch or shard_of[self.names[name]] != shard_of[self.names[first]]
        ]
        self._note("untied {}, as copies", untied)
        if unsafe := [name for name, safe in self.checkpoint._globals().items() if not safe]:
            self.notes.append(f"kept only the tensors and scalars of: {listed(unsafe)}")

        def save(path: Path, tensors: Tensors) -> None:
            nodes = _save.Nodes(path)
            self._write(path, nodes.of(tensors), metadata and nodes.of(metadata))

        if len(parts) > 1:
            return shards.write(self.target, parts, total, save)
        save(self.target, parts[0])
        return self.target


def run(args: argparse.Namespace) -> int:
    with options.open_checkpoint(args.source, args, args.salvage) as checkpoint:
        Conversion(checkpoint, args).run()
        print_warnings(checkpoint._file_warnings())
    return 0
