"""What a kernel asked of memory."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tw._text import table_lines
from tw_kernels import ir

BANKS = 32
BANK_BYTES = 4
SECTOR_BYTES = 32


@dataclass
class Counts:
    """A request is one instruction of one warp.

    A global transaction moves one sector of 32 bytes. A shared one serves up to 128 bytes, if no
    two different words are in the same bank; each one more that it takes is a bank conflict.
    """

    global_requests: int = 0
    global_transactions: int = 0
    shared_requests: int = 0
    shared_transactions: int = 0
    bank_conflicts: int = 0


def _total(counts: list[Counts]) -> list[int]:
    return [sum(column) for column in zip(*map(astuple, counts), strict=True)]


class Report(Counts):
    """The counts of a whole launch. ``lines`` has them by file and line number."""

    def __init__(self, by_site: dict[ir.Site, Counts]) -> None:
        super().__init__(*_total(list(by_site.values())))
        by_line = defaultdict(list)
        for site, counts in by_site.items():
            by_line[site[0]].append(counts)
        self.lines: dict[tuple[str, int], Counts] = {
            line: Counts(*_total(by_line[line])) for line in sorted(by_line)
        }

    def __str__(self) -> str:
        named = [(f"{Path(file).name}:{line}", each) for (file, line), each in self.lines.items()]
        rows = [["", "global", "transactions", "shared", "transactions", "conflicts"]]
        rows += [[name, *map(str, astuple(each))] for name, each in [*named, ("total", self)]]
        return "\n".join(table_lines(rows, "<>>>>>"))


def sectors(offsets: NDArray[np.int64]) -> int:
    """An aligned access of up to 16 bytes is within one sector."""
    return len(set((offsets // SECTOR_BYTES).tolist()))


def shared_transactions(
    lanes: NDArray[np.int64], offsets: NDArray[np.int64], size: int
) -> tuple[int, int]:
    """The transactions of one request, and how many of those are conflicts."""
    return _shared_transactions(lanes.tobytes(), offsets.tobytes(), size)


@lru_cache(1 << 14)
def _shared_transactions(lanes: bytes, offsets: bytes, size: int) -> tuple[int, int]:
    served = phases(memoryview(lanes).cast("q"), memoryview(offsets).cast("q"), size)
    total = sum(max(map(len, banks.values())) for banks in served)
    return total, total - len(served)


def phases(lanes: Iterable[int], offsets: Iterable[int], size: int) -> list[dict[int, set[int]]]:
    """The words that each bank is asked for, by each part of the warp that is served at once."""
    # A wide access is served for half or a quarter of the warp at a time.
    width = max(size // BANK_BYTES, 1)
    parts: dict[int, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    for lane, offset in zip(lanes, offsets, strict=True):
        for word in range(offset // BANK_BYTES, offset // BANK_BYTES + width):
            parts[lane * width // BANKS][word % BANKS].add(word)
    return list(parts.values())
