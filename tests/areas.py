"""Print the test files of an area, for `make check`. usage: areas.py AREA

A folder of tests is an area. A file outside the folders belongs to the first area below that has a
pattern for its name, so every test file is in exactly one area.
"""

import sys
from fnmatch import fnmatch
from pathlib import Path

TESTS = Path(__file__).parent

# The patterns are for what follows "test_".
PATTERNS = {
    "aarch64": "aarch64",
    "core": "conversion tensor",
    "cuda": "kernels_layouts kernels_nvcc kernels_ptx",
    "docs": "areas docs",
    "formats": "*format* distributed* embedded model_folders picklers rank* torchscript unread*",
    "gemm": "gather_scatter gemm* operands quantized threads",
    "go": "languages minilm",
    "gpu": "gpu*",
    "kernels": "kernels*",
    "limits": "*limit* bad_files expansion linked_objects many_values",
    "packaging": "packaging",
    "writer": "convert* sav* writ*",
    "checkpoint": "*",
}


def area_of(file: Path) -> str:
    folder, *rest = file.relative_to(TESTS).parts
    if rest:
        return folder
    topic = file.stem.removeprefix("test_")
    return next(
        area
        for area, patterns in PATTERNS.items()
        if any(fnmatch(topic, pattern) for pattern in patterns.split())
    )


def areas() -> dict[str, list[Path]]:
    """Map each area to its loose files and its folder, in which pytest finds the tests."""
    found: dict[str, set[Path]] = {}
    for file in TESTS.rglob("test_*.py"):
        found.setdefault(area_of(file), set()).add(TESTS / file.relative_to(TESTS).parts[0])
    return {area: sorted(paths) for area, paths in sorted(found.items())}


def main() -> None:
    known = areas()
    match sys.argv[1:]:
        case [area] if area in known:
            print(*(path.relative_to(TESTS.parent) for path in known[area]))
        case _:
            sys.exit(f"usage: make check AREA=NAME\nThe areas are: {', '.join(known)}.")


if __name__ == "__main__":
    main()
