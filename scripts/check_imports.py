"""Check that Python's imports point one way.

No modules import each other, the core of tw imports none of its subpackages, and tw_kernels, which
libtw's build runs, imports nothing of tw. Imports in functions and under TYPE_CHECKING count too.
"""

import ast
import graphlib
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = [ROOT / "python" / "tw", ROOT / "libtw" / "kernels" / "tw_kernels"]
ENTRY_POINTS = {"tw.__main__", "tw._tensorboard"}


def modules() -> Iterator[tuple[str, Path]]:
    for package in PACKAGES:
        for file in sorted([*package.rglob("*.py"), *package.rglob("*.pyi")]):
            parts = file.relative_to(package.parent).with_suffix("").parts
            yield ".".join(parts).removesuffix(".__init__"), file


def imports_of(module: str, known: dict[str, Path]) -> Iterator[str]:
    file = known[module]
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{base}.{alias.name}" for alias in node.names)
            yield from (name if name in known else base for name in names)


def main() -> None:
    known = dict(modules())
    graph = {name: set(imports_of(name, known)) & known.keys() for name in known}
    kernels = {name for name in known if name.startswith("tw_kernels")}
    core = {name for name, file in known.items() if file.parent.name == "tw"} - ENTRY_POINTS
    for layer in (kernels, kernels | core):
        for name in sorted(layer):
            if above := graph[name] - layer:
                sys.exit(f"{name} imports what is above it: {', '.join(sorted(above))}")
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        sys.exit(f"These modules import each other: {' <- '.join(error.args[1])}")


if __name__ == "__main__":
    main()
