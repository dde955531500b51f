"""THIRD_PARTY.md as a release carries it, with the notices of the packages that went into it."""

import re
from importlib import metadata
from pathlib import Path

from release import ROOT
from release.building import BUILD_MACHINE, TOOLS, target_folder
from release.packages import NOTICES


def _passage(file: Path, pattern: str) -> str:
    found = re.search(pattern, file.read_text(encoding="utf-8"), re.DOTALL)
    if not found:
        raise SystemExit(f"{file} no longer has the notice that a release must carry")
    return re.sub(r"^ \* ?", "", found[0], flags=re.MULTILINE)


def _licence_of(distribution: str, name: str) -> Path:
    files = [file for file in metadata.files(distribution) or [] if file.name == name]
    return Path(min(files, key=lambda file: len(file.parts)).locate())


def notices() -> bytes:
    compilers, target = TOOLS.parent, target_folder(BUILD_MACHINE)
    (vector,) = compilers.glob(f"lib/gcc/{BUILD_MACHINE}-*/*/include/c++/bits/stl_vector.h")
    exception = compilers / "share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION"
    texts = {
        "libstdc++ and libgcc": _passage(exception, r".+"),
        "The STL in libstdc++": _passage(vector, r"Copyright \(c\) 1994.*?(?=\n \*/)"),
        "zlib": _passage(target / "include/zlib.h", r"  Copyright.*?source distribution\."),
        "cffi": _passage(_licence_of("cffi", "LICENSE"), r".+"),
        "NumPy": _passage(_licence_of("numpy", "LICENSE.txt"), r".*?SUCH DAMAGE\."),
        "Python": _passage(
            target / "lib/python3.11/LICENSE.txt", r"PYTHON SOFTWARE F.*?(?=\nBEOPEN)"
        ),
    }
    sections = (f"\n## {name}\n\n```text\n{text.rstrip()}\n```\n" for name, text in texts.items())
    return (ROOT / NOTICES).read_bytes() + "".join(sections).encode()
