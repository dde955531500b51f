"""Turns addresses into checked accesses, and counts them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from tw.kernels._simulator.access import REGION_BITS, Access, Bytes, Region
from tw.kernels._simulator.races import Clock
from tw.kernels._simulator.report import Counts, sectors, shared_transactions
from tw.kernels._simulator.shared_memory import SharedMemory
from tw.kernels._simulator.warp import LANES, Integers, Lanes, Warp, spread
from tw_kernels import ir

# An observer is called for each access to memory, and with no access for each fma, mma, shuffle,
# commit, wait and barrier.
Observer: TypeAlias = Callable[["Memory", Warp, ir.Operation, Access | None], None]


class Memory:
    """The global arrays of one launch, and the shared memory of the block that is running."""

    def __init__(self, observer: Observer | None) -> None:
        self.counts: dict[ir.Site, Counts] = defaultdict(Counts)
        self._observer = observer
        self.clock = Clock()
        self.shared = SharedMemory(self.clock, 0)
        self._regions: dict[int, Region] = {}
        self._shared_regions: dict[int, Region] = {}

    def observe(self, warp: Warp, operation: ir.Operation, access: Access | None = None) -> None:
        if self._observer:
            self._observer(self, warp, operation, access)

    def add(self, region: Region) -> int:
        """Give an array its addresses, and return that of its first element."""
        number = len(self._regions) + 1
        region.base += (number << REGION_BITS) + (1 << REGION_BITS - 1)
        self._regions[number] = region
        return region.base + region.origin

    def begin_block(self, block: tuple[int, int, int], shared_bytes: int) -> None:
        self.clock.begin_block(block)
        self.shared = SharedMemory(self.clock, shared_bytes)
        for region in self._shared_regions.values():
            region.space = self.shared

    def shared_array(self, name: str, start: int, size: int) -> int:
        if start not in self._shared_regions:
            region = Region(name, self.shared, range(start, start + size), start)
            self._shared_regions[start] = region
            self.add(region)
        return self._shared_regions[start].base + start

    def _count(
        self, site: ir.Site, region: Region, lanes: Integers, at: Integers, size: int
    ) -> None:
        counts = self.counts[site]
        if region.space is self.shared:
            transactions, conflicts = shared_transactions(lanes, at - region.base, size)
            counts.shared_requests += 1
            counts.shared_transactions += transactions
            counts.bank_conflicts += conflicts
        else:
            counts.global_requests += 1
            counts.global_transactions += sectors(at)

    def locate(
        self,
        warp: Warp,
        operation: ir.Operation,
        pointer: Lanes,
        size: int,
        present: Integers | None = None,
    ) -> Iterator[Access]:
        """An access for each array that the active lanes point into.

        Of the `size` bytes, a lane touches only as many as are `present`, if that is given.
        """
        lanes = LANES[warp.mask if present is None else warp.mask & (present > 0)]
        addresses = spread(pointer)[lanes]
        numbers = addresses >> REGION_BITS
        for number in sorted(set(numbers.tolist())):
            mine, starts = lanes[numbers == number], addresses[numbers == number]
            if not (region := self._regions.get(number)):
                what = "follows a null pointer" if number in (-1, 0) else "follows a wild pointer"
                raise warp.fault("out of bounds", operation.site, mine[0], what, int(starts[0]))
            places = (starts - region.base)[:, None] + LANES[:size]
            access = Access(warp, operation, region, mine.repeat(size), places.ravel())
            if (odd := starts % size).any():
                what = f"takes {size} bytes at {{place}}, whose address is no multiple of {size}"
                raise access.fault("misaligned", (odd > 0).repeat(size), what)
            if present is not None:
                touched = (LANES[:size] < present[mine, None]).ravel()
                access.lanes, access.places = access.lanes[touched], access.places[touched]
            _check_bounds(access)
            self._count(operation.site, region, mine, starts, size)
            yield access

    def read(
        self,
        warp: Warp,
        operation: ir.Operation,
        pointer: Lanes,
        size: int,
        present: Integers | None = None,
    ) -> Bytes:
        """`size` bytes for each lane, which are zeros where nothing was read."""
        data = np.zeros((ir.WARP, size), np.uint8)
        for access in self.locate(warp, operation, pointer, size, present):
            data[access.lanes, _parts(access, size)] = self.fetch(access)
        return data

    def fetch(self, access: Access) -> Bytes:
        access.region.space.before_read(access)
        self.observe(access.warp, access.operation, access)
        return access.region.space.data[access.places]

    def write(self, warp: Warp, operation: ir.Operation, pointer: Lanes, data: Bytes) -> None:
        size = data.shape[1]
        for access in self.locate(warp, operation, pointer, size):
            access.region.space.before_write(access)
            self.observe(warp, operation, access)
            access.region.space.data[access.places] = data[access.lanes, _parts(access, size)]


def _parts(access: Access, size: int) -> Integers:
    """Which of its lane's bytes each byte is."""
    return (access.places + access.region.base) % size


def _check_bounds(access: Access) -> None:
    valid, origin = access.region.places, access.region.origin
    if access.places.min() < valid.start or access.places.max() >= valid.stop:
        outside = (access.places < valid.start) | (access.places >= valid.stop)
        span = f"bytes {valid.start - origin} to {valid.stop - origin - 1}" if valid else "no bytes"
        raise access.fault("out of bounds", outside, f"touches {{place}}, which has {span}")
