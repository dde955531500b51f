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
    parser.add_argument("--cmakedir", action="store_true", help="the folder of tw-config.cmake")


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
    lib = Path(tw.__file__).parent.resolve() / "lib"
    if args.pkgconfigdir + args.cmakedir + (args.cflags or args.libs) != 1:
        args.parser.error("give --cflags, --libs or both, or else --pkgconfigdir or --cmakedir")
    if args.pkgconfigdir or args.cmakedir:
        print(lib / ("pkgconfig" if args.pkgconfigdir else "cmake/tw"))
        return 0
    file = lib / "pkgconfig" / ("tw-static.pc" if args.static else "tw.pc")
    if not file.exists():
        raise tw.UnsupportedError(
            "a release's wheel has no libtw.a; use the release's tarball, "
            "or install the package from source"
        )
    wanted = [name for name, given in [("Cflags", args.cflags), ("Libs", args.libs)] if given]
    print(shlex.join(flag for name in wanted for flag in _field(file, name)))
    return 0
