"""The arguments that several commands take."""

import argparse
import re
from collections.abc import Callable, Iterable
from typing import Any

import tw
from tw._checkpoint import Limits, open_quietly
from tw._ffi import lib
from tw._native import Text

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40}


def size(text: str) -> int:
    """Parse a size such as 500, 5GB or 1.5GiB."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]i?|)b?", text.lower())
    if not found or float(found[1]) * _UNITS[found[2]] < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500MB or 2GiB")
    return int(float(found[1]) * _UNITS[found[2]])


def number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least} to {most}")
        return int(text)

    return parse


def _limit(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if name not in Limits.__annotations__:
        raise argparse.ArgumentTypeError(f"the limits are {', '.join(Limits.__annotations__)}")
    return name, size(value)


def add_common(parser: argparse.ArgumentParser) -> None:
    repeated: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument(
        "--include",
        "--filter",
        metavar="PATTERN",
        help="only names that match, as in 'h.*.weight'; without wildcards, those that contain it",
        **repeated,
    )
    parser.add_argument("--exclude", metavar="PATTERN", help="no names that match", **repeated)
    parser.add_argument(
        "--raw", action="store_true", help="treat the parts of quantized weights as plain tensors"
    )
    add_limits(parser)


def add_limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--limit",
        type=_limit,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="raise one of the reader's limits",
    )


def open_checkpoint(
    path: str, args: argparse.Namespace, *, salvage: bool = False, allow_empty: bool = False
) -> tw.Checkpoint:
    raw = getattr(args, "raw", False)
    return open_quietly(path, salvage=salvage, raw=raw, allow_empty=allow_empty, **dict(args.limit))


def _matches(name: str, patterns: Iterable[str]) -> bool:
    text = Text(name)
    return any(lib.tw_name_matches(text.value, each.value) for each in map(Text, patterns))


def is_selected(name: str, args: argparse.Namespace) -> bool:
    return (not args.include or _matches(name, args.include)) and not _matches(name, args.exclude)


def selected(checkpoint: tw.Checkpoint, args: argparse.Namespace) -> dict[str, tw.Tensor]:
    return {name: tensor for name, tensor in checkpoint.items() if is_selected(name, args)}
