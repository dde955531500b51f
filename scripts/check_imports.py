"""Check that the Python package has no cycle of imports, and that its core imports no subpackage.

Imports inside functions and under TYPE_CHECKING count too.
"""

import ast
import graphlib
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1] / "python"


def modules() -> dict[str, Path]:
    return {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in sorted([*ROOT.glob("tw/**/*.py"), *ROOT.glob("tw/**/*.pyi")])
    }


def imports_of(file: Path, known: dict[str, Path]) -> Iterator[str]:
    package = ".".join(file.parent.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{base}.{alias.name}" for alias in node.names)
            yield from (name if name in known else base for name in names)


def main() -> None:
    known = modules()
    graph = {name: set(imports_of(file, known)) & known.keys() for name, file in known.items()}
    core = {name for name, file in known.items() if file.parent.name == "tw"} - {"tw.__main__"}
    for name in sorted(core):
        if above := graph[name] - core:
            sys.exit(f"{name} is in the core, but imports {', '.join(sorted(above))}")
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        sys.exit(f"These modules import each other: {' <- '.join(error.args[1])}")


if __name__ == "__main__":
    main()
