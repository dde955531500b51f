"""Print the shipped GPU kernels as CUDA, compile them, and write the C++ that embeds them.

usage: generate.py find-nvcc
       generate.py build NVCC FOLDER OUTPUT DEPFILE

The build runs this before libtw exists, so it uses only the standard library, and the parts of
tw.kernels that do. Builds that set TW_FATBIN_CACHE to one folder compile each kernel only once.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import types
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tw.kernels._gemm.catalog import Entry

PACKAGE = Path(__file__).resolve().parents[4] / "python" / "tw"
OLDEST_NVCC = 12

# sm_80's code also runs on sm_86 and sm_87. The driver compiles the PTX for chips after sm_90.
FLAGS = (
    "--fatbin",
    "-std=c++17",
    "-gencode=arch=compute_80,code=[sm_80,sm_89,sm_90,compute_80]",
    "-Xfatbin=-compress-all",
    "-Xptxas=-v",
)

SOURCE = """\
// Written by generate.py.
#include "backend/cuda/driver.h"
#include "ops/gemm/cuda/catalog.h"

{images}
namespace tw::cuda {{
namespace {{

constexpr KernelInfo kKernels[] = {{
{kernels}}};

constexpr DTypeCode kCodes[] = {{{codes}}};

}}  // namespace

constinit const int kToolkitMajor = {major};
constinit const std::span<const KernelInfo> kShippedKernels = kKernels;
constinit const std::span<const DTypeCode> kDTypeCodes = kCodes;

}}  // namespace tw::cuda
"""

IMAGE = """\
extern "C" [[gnu::visibility("hidden")]] const unsigned char {symbol}[];
asm({assembly});
"""


class BuildError(Exception):
    """Is shown without a traceback."""


def run(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, stdout=PIPE, stderr=STDOUT, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"{command[0]} can't be run: {error.strerror}") from None
    if done.returncode != 0:
        raise BuildError(f"{command[0]} failed: {done.stdout.strip()}")
    return done.stdout


def major_release(version: str) -> int:
    found = re.search(r"release (\d+)\.", version)
    return int(found[1]) if found else 0


def find_nvcc() -> str:
    """Return the first nvcc there is, if it works: it refuses host compilers that are too new."""
    homes = [os.environ.get("CUDA_HOME"), "/usr/local/cuda"]
    places = [None, *(f"{home}/bin" for home in homes if home)]
    nvcc = next(filter(None, (shutil.which("nvcc", path=place) for place in places)), None)
    if nvcc is None:
        raise BuildError("there is no nvcc on the PATH, in CUDA_HOME or in /usr/local/cuda")
    if major_release(run(nvcc, "--version")) < OLDEST_NVCC:
        raise BuildError(f"{nvcc} is older than CUDA {OLDEST_NVCC}")
    with tempfile.TemporaryDirectory() as folder:
        compile_kernel(nvcc, 'extern "C" __global__ void probe() {}\n', Path(folder, "probe"))
    return nvcc


def compile_kernel(nvcc: str, source: str, image: Path) -> None:
    """Write the image, and beside it the source and nvcc's log. Other builds may do so at once."""
    with tempfile.TemporaryDirectory(dir=image.parent) as folder:
        made = Path(folder, image.name)
        printed, log = made.with_suffix(".cu"), made.with_suffix(".log")
        printed.write_text(source, encoding="utf-8")
        log.write_text(run(nvcc, *FLAGS, printed, "-o", made), encoding="utf-8")
        for path in (printed, log, made):
            path.replace(image.with_name(path.name))


def compile_kernels(nvcc: str, sources: Mapping[str, str], folder: Path) -> dict[str, Path]:
    """Make a fat binary of each kernel, so that a process loads only those that it uses.

    A file's name holds a digest of all that went into it, so a kernel that is unchanged is kept.
    """
    recipe = run(nvcc, "--version") + " ".join(FLAGS)
    images = {
        name: folder / f"{name}-{hashlib.sha256((recipe + text).encode()).hexdigest()[:16]}.fatbin"
        for name, text in sources.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    missing = [name for name in sources if not images[name].exists()]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda name: compile_kernel(nvcc, sources[name], images[name]), missing))
    return images


def bring_into(folder: Path, images: Mapping[str, Path]) -> dict[str, Path]:
    """Give the build its own copies, which outlast a shared cache."""
    folder.mkdir(parents=True, exist_ok=True)
    return {name: Path(shutil.copy(image, folder)) for name, image in images.items()}


def quoted(text: str) -> str:
    """A string literal, for C++ or for the assembler."""
    plain = (
        chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in os.fsencode(text)
    )
    return '"' + "".join(plain) + '"'


def embedding(name: str, image: Path) -> str:
    symbol = f"twcuda_image_{name}"
    statements = [
        ".pushsection .rodata",
        ".balign 16",
        f".globl {symbol}",
        f".hidden {symbol}",
        f"{symbol}: .incbin {quoted(str(image))}",
        ".popsection",
    ]
    return IMAGE.format(symbol=symbol, assembly=quoted("; ".join(statements)))


def dtype_constant(name: str) -> str:
    return f"TW_{name.upper() or 'DTYPE_UNKNOWN'}"


def table_row(entry: Entry) -> str:
    layout = entry.layout or "nt"
    fields = [
        quoted(entry.name),
        f"Family::{entry.family.title()}",
        *map(dtype_constant, (entry.a, entry.b, entry.c, entry.sums)),
        "{{{}, {}, {}}}".format(*entry.tile),
        f"{{{layout[0] == 'n'}, {layout[1] == 't'}}}".lower(),
        str(entry.kernel.threads),
        str(entry.kernel.shared_bytes),
        f"twcuda_image_{entry.name}",
    ]
    return f"    {{{', '.join(fields)}}},\n"


def write_depfile(depfile: Path, output: Path) -> None:
    files = [getattr(module, "__file__", None) for module in list(sys.modules.values())]
    ours = sorted(file for file in files if file and Path(file).is_relative_to(PACKAGE))
    target, *inputs = (re.sub(r"([ #])", r"\\\1", str(path)) for path in (output, *ours))
    depfile.write_text(f"{target}: {' '.join(inputs)}\n".replace("$", "$$"), encoding="utf-8")


def build(nvcc: str, folder: Path, output: Path, depfile: Path) -> None:
    # The real tw/__init__.py would load the library.
    package = sys.modules["tw"] = types.ModuleType("tw")
    package.__path__ = [str(PACKAGE)]
    from tw.kernels._gemm.arguments import DTYPE_CODES
    from tw.kernels._gemm.catalog import SHIPPED

    sources = {name: entry.kernel.cuda() for name, entry in SHIPPED.items()}
    cache = Path(os.environ.get("TW_FATBIN_CACHE") or folder / "cache")
    images = bring_into(folder.resolve(), compile_kernels(nvcc, sources, cache))
    text = SOURCE.format(
        images="".join(embedding(name, image) for name, image in images.items()),
        kernels="".join(map(table_row, SHIPPED.values())),
        codes=", ".join(
            f"{{{dtype_constant(name)}, {code}}}" for name, code in DTYPE_CODES.items()
        ),
        major=major_release(run(nvcc, "--version")),
    )
    output.write_text(text, encoding="utf-8")
    write_depfile(depfile, output)


def main() -> None:
    try:
        match sys.argv[1:]:
            case ["find-nvcc"]:
                print(find_nvcc())
            case ["build", nvcc, folder, output, depfile]:
                build(nvcc, Path(folder), Path(output), Path(depfile))
            case _:
                sys.exit(__doc__)
    except BuildError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
