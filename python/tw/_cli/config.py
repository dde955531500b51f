"""Print the flags that build a C or Go program against this installation."""

import argparse
import shlex
from pathlib import Path

import tw


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cflags", action="store_true", help="flags for the compiler")
    parser.add_argument("--libs", action="store_true", help="flags for the linker")
    parser.add_argument("--static", action="store_true", help="with --libs: link libtw.a")
    parser.add_argument("--pkgconfigdir", action="store_true", help="the folder of tw.pc")


def _field(file: Path, name: str) -> list[str]:
    """Read flags from a pkg-config file, so that they are stated once and need no pkg-config."""
    lines = file.read_text(encoding="utf-8").splitlines()
    flags = next(line for line in lines if line.startswith(f"{name}:")).split()[1:]
    lib = file.parent.parent
    return [
        flag.replace("${libdir}", str(lib)).replace("${includedir}", str(lib.parent / "include"))
        for flag in flags
    ]


def run(args: argparse.Namespace) -> int:
    folder = Path(tw.__file__).parent.resolve() / "lib" / "pkgconfig"
    if args.pkgconfigdir == (args.cflags or args.libs):
        args.parser.error("give --cflags, --libs or both, or else --pkgconfigdir")
    if args.pkgconfigdir:
        print(folder)
        return 0
    file = folder / ("tw-static.pc" if args.static else "tw.pc")
    wanted = [name for name, given in [("Cflags", args.cflags), ("Libs", args.libs)] if given]
    print(shlex.join(flag for name in wanted for flag in _field(file, name)))
    return 0
