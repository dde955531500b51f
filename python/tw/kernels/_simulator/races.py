"""Finds data races, whatever order the simulator ran the blocks and warps in.

Two accesses to a byte race if different threads make them, at least one of them writes, and nothing
orders them. A barrier orders the threads of one block, and `sync_warp` those of one warp. Nothing
orders two blocks. Two atomic additions never race with each other.

Each byte keeps the *stamps* of its latest accesses. A stamp is ``time * 1024 + thread``, where the
time counts the accesses of the whole launch, and the stamp 0 means that there was no access.

A stamp needs no field for its block or warp, because the simulator runs them in a fixed order. It
runs one block after another. Within a block, each warp takes a *turn* that lasts until the next
barrier. So four moments divide all earlier stamps into five ranges:

    before the block began      by another block               unordered
    until the last barrier      by this block                  ordered
    until this warp's turn      by another warp of the block   unordered
    until the last sync_warp    by this warp                   ordered
    since then                  by this warp                   unordered, unless by the same thread
"""

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from tw.kernels._simulator.access import Access
from tw.kernels._simulator.warp import Integers
from tw_kernels import ir

_THREADS = 1024  # the most that a block can have


class Clock:
    """Hands out stamps, and says which earlier ones are ordered before the running warp."""

    def __init__(self) -> None:
        self._sites: list[ir.Site] = [()]  # the source lines of the access at each time
        self._blocks: list[tuple[int, tuple[int, int, int]]] = []  # each first stamp and index
        # The four moments of the table above, each as the first stamp that follows it.
        self._block = self._barrier = self._turn = self._sync = self._now()

    def _now(self) -> int:
        return len(self._sites) * _THREADS

    def begin_block(self, block: tuple[int, int, int]) -> None:
        self._block = self._barrier = self._now()
        self._blocks.append((self._block, block))

    def pass_barrier(self) -> None:
        self._barrier = self._now()

    def begin_turn(self) -> None:
        self._turn = self._sync = self._now()

    def sync_warp(self) -> None:
        self._sync = self._now()

    def stamps(self, access: Access) -> Integers:
        """Return a stamp for each byte of the access, and advance the time."""
        stamps = self._now() + access.threads
        self._sites.append(access.operation.site)
        return stamps

    def _of_other_blocks(self, stamps: Integers) -> NDArray[np.bool_]:
        return (stamps > 0) & (stamps < self._block)

    def unordered(self, stamps: Integers) -> NDArray[np.bool_]:
        """Which stamps no barrier or `sync_warp` orders before the running warp's next access."""
        of_other_warps = (stamps >= self._barrier) & (stamps < self._turn)
        return (stamps >= self._sync) | of_other_warps | self._of_other_blocks(stamps)

    def check(self, access: Access, verb: str, did: str, stamps: Integers) -> None:
        """Raise a fault if `access` races with the earlier accesses that left `stamps`.

        There is one stamp for each byte of the access. For the message, `verb` says what this
        access does, such as "writes", and `did` says what the earlier ones did, such as "read".
        """
        if not stamps.any():
            return
        foreign = self._of_other_blocks(stamps)
        if stamps.max() < self._barrier and not foreign.any():
            return
        # A thread never races with itself, but another block's thread may have the same number.
        racing = foreign | (self.unordered(stamps) & (stamps % _THREADS != access.threads))
        if racing.any():
            other = self.describe(stamps[np.argmax(racing)], did, "with no barrier between")
            raise access.fault("race", racing, f"{verb} {{place}}, {other}")

    def describe(self, stamp: int, verb: str, ending: str) -> str:
        """The end of a fault's message, which names the thread and the line that left a stamp."""
        time, thread = divmod(int(stamp), _THREADS)
        who = f"thread {thread}"
        if stamp < self._block:
            _, block = self._blocks[bisect_right(self._blocks, stamp, key=lambda x: x[0]) - 1]
            who, ending = f"{who} of block {block}", "too, and blocks run in any order"
        return f"which {who} {verb} {ending}\n{who}:{ir.describe(self._sites[time])}"


class History:
    """The stamps of a range of memory. Each method checks an access for races, and records it."""

    def __init__(self, clock: Clock, size: int) -> None:
        self._clock, self._size = clock, size
        self.writer = np.zeros(size, np.int64)  # the stamp of each byte's last write
        # Any number of threads may read a byte, but the stamps of two different readers are enough:
        # whichever thread writes next, at least one of those readers is another thread. The same
        # holds for atomic additions. The keys are "read" and "added to".
        self._pairs: dict[str, Integers] = {}

    def _check(self, access: Access, verb: str, harmless: str | None = None) -> None:
        """Check against the last write, and against each pair but the one that is `harmless`."""
        self._clock.check(access, verb, "wrote", self.writer[access.places])
        for did, pair in self._pairs.items():
            for record in () if did == harmless else pair:
                self._clock.check(access, verb, did, record[access.places])

    def _share(self, access: Access, verb: str, did: str) -> None:
        """Check and record a read or an atomic addition, which races with none of its own kind."""
        self._check(access, verb, harmless=did)
        if did not in self._pairs:
            self._pairs[did] = np.zeros((2, self._size), np.int64)
        first, second = self._pairs[did]
        stamps, places = self._clock.stamps(access), access.places
        # The first stamp stays for as long as it is unordered, since it can still cause a race.
        free = ~self._clock.unordered(first[places])
        first[places[free]] = stamps[free]
        # The second stamp is the latest by a different thread from the first.
        others = first[places] % _THREADS != access.threads
        second[places[others]] = stamps[others]

    def read(self, access: Access) -> None:
        self._share(access, "reads", "read")

    def add(self, access: Access) -> None:
        self._share(access, "adds to", "added to")

    def write(self, access: Access) -> None:
        self._check(access, "writes")
        self.writer[access.places] = stamps = self._clock.stamps(access)
        # If two lanes of this access wrote one byte, only one lane's stamp was stored, and a second
        # check reports the other lane as racing with it.
        if (self.writer[access.places] != stamps).any():
            self._check(access, "writes")

    def check_written(self, access: Access, verb: str) -> None:
        """Raise a fault if the access touches a byte that no thread has written."""
        if not (stamps := self.writer[access.places]).all():
            raise access.fault("never written", stamps == 0, verb + " {place}, which nothing wrote")
