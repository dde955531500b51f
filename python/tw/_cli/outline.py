"""Tensors as a tree of their names, in which repeated layers fold into one."""

import re
from collections.abc import Hashable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

import tw

MAX_LEVELS = 16  # the rest of a longer name stays in one piece


class Row(NamedTuple):
    depth: int
    label: str
    name: str | None  # the tensor's name (the first, if several are folded), or None for a branch
    repeats: int  # how many siblings are folded into this row
    nbytes: int  # the size of each folded sibling


class _Node:
    def __init__(self) -> None:
        self.children: dict[str, _Node] = {}
        self.name: str | None = None
        self.own_bytes = self.nbytes = self.pattern = 0


def outline(
    tensors: Mapping[str, tw.Tensor], sizes: Mapping[str, int], notes: Mapping[str, str]
) -> Iterator[Row]:
    """Yield the rows of the tree. ``sizes`` has the bytes of each tensor.

    Layers are folded if their numbers are consecutive and their names, dtypes, shapes and notes
    match.
    """
    root = _Node()
    for name in tensors:
        node = root
        for part in name.split(".", MAX_LEVELS):
            node = node.children.get(part) or node.children.setdefault(part, _Node())
        node.name = name
    patterns: dict[Hashable, int] = {}

    def describe(node: _Node) -> int:
        own = None
        if node.name is not None:
            tensor = tensors[node.name]
            node.own_bytes = sizes[node.name]
            own = tensor.dtype, tensor.shape, node.own_bytes, notes.get(node.name)
        below = frozenset((part, describe(child)) for part, child in node.children.items())
        node.nbytes = node.own_bytes + sum(child.nbytes for child in node.children.values())
        node.pattern = patterns.setdefault((own, below), len(patterns))
        return node.pattern

    describe(root)
    return _rows(root, "", 0)


def _runs(node: _Node) -> Iterator[tuple[str, _Node, int]]:
    """Yield (label, child, repeats): named children in file order, then numbered ones in order."""
    numbered = {}
    for part, child in node.children.items():
        if re.fullmatch(r"0|[1-9][0-9]{0,18}", part):
            numbered[int(part)] = child
        else:
            yield part, child, 1
    in_order = enumerate(sorted(numbered))
    for _, group in groupby(in_order, lambda item: (item[1] - item[0], numbered[item[1]].pattern)):
        run = [number for _, number in group]
        yield str(run[0]) if len(run) == 1 else f"[{run[0]}-{run[-1]}]", numbered[run[0]], len(run)


def _rows(node: _Node, prefix: str, depth: int) -> Iterator[Row]:
    for part, child, repeats in _runs(node):
        label = prefix + part
        if child.name is not None:
            yield Row(depth, label, child.name, repeats, child.own_bytes)
        if not child.children:
            continue
        # A level is worth a row only if it folds, or if it groups more than a layer's own tensors.
        runs = [grandchild for _, grandchild, _ in _runs(child)]
        if repeats == 1 and (len(runs) == 1 or not any(run.children for run in runs)):
            yield from _rows(child, label + ".", depth)
        else:
            yield Row(depth, label, None, repeats, child.nbytes - child.own_bytes)
            yield from _rows(child, "", depth + 1)
