"""Check that the includes of libtw point one way, down the table of layers."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1] / "libtw"

# The parts of each folder, from highest to lowest. A part may include the parts on later lines.
# Parts on one line may not include each other. "*" stands for the folder's own files.
LAYERS = {
    ".": [
        "api kernels",
        "model",
        "params writer",
        "checkpoint ops",
        "tensor",
        "backend",
        "core pch",
    ],
    "backend": ["cuda", "cpu"],
    "checkpoint": [
        "walk",
        "*",
        "formats",
        "quantized",
        "rules index containers",
        "tensors",
        "document",
        "pickle",
        "input",
    ],
    "model": ["*", "cpu", "run", "import passes plan", "graph"],
    "ops": [
        "attention convolution recurrent",
        "gemm",
        "normalization resampling sorting",
        "reduction",
        "elementwise",
        "copy",
        "indexing",
        "cuda *",
    ],
}

# A pickle can hold a whole file of torch.save, so one rule calls back into the formats.
EXCEPTIONS = {("checkpoint/rules/torch.cpp", "checkpoint/formats/formats.h")}


def may_include(source: Path, header: Path) -> bool:
    folder = next(each for each in source.parents if header.is_relative_to(each))
    if str(folder) not in LAYERS:
        return True
    ranks = {part: rank for rank, line in enumerate(LAYERS[str(folder)]) for part in line.split()}
    above, below = (_part_within(folder, file) for file in (source, header))
    return above == below or ranks.get(above, len(ranks)) < ranks.get(below, -1)


def _part_within(folder: Path, file: Path) -> str:
    part, *rest = file.relative_to(folder).parts
    return part if rest else "*"


def main() -> None:
    faults = []
    for file in sorted([*ROOT.rglob("*.h"), *ROOT.rglob("*.cpp")]):
        source = file.relative_to(ROOT)
        for header in re.findall(r'^#include "(\w+/.*)"', file.read_text(), re.MULTILINE):
            if (str(source), header) not in EXCEPTIONS and not may_include(source, Path(header)):
                faults.append(f"libtw/{source} includes {header}, which is not below it in LAYERS")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
