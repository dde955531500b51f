"""Addresses, and the bytes that one instruction of a warp touches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tw.kernels._errors import Fault
from tw.kernels._simulator.warp import Integers, Warp
from tw_kernels import ir

Bytes: TypeAlias = NDArray[np.uint8]

# Each array has a range of addresses to itself, and lies in the middle of it. So a pointer that has
# left its array still tells which that was, and never reaches another.
REGION_BITS = 44


class Space(Protocol):
    """Bytes, and the rules for touching them."""

    data: Bytes

    def before_read(self, access: Access) -> None: ...
    def before_write(self, access: Access) -> None: ...
    def before_add(self, access: Access) -> None: ...


@dataclass
class Region:
    """An array. The places are indices into its space."""

    name: str
    space: Space
    places: range
    origin: int  # the place of its first element
    base: int = 0  # the address of place 0


@dataclass
class Access:
    """`lanes` and `places` have an item for each byte."""

    warp: Warp
    operation: ir.Operation
    region: Region
    lanes: Integers
    places: Integers
    pointed: Access | None = None  # the same bytes by the lanes that point to them, if others do

    @property
    def threads(self) -> Integers:
        return self.warp.threads[self.lanes]

    def fault(self, kind: str, wrong: NDArray[np.bool_], what: str) -> Fault:
        """The fault for the first byte that is `wrong`, which `what` calls `{place}`."""
        first = int(np.argmax(wrong))
        address = int(self.places[first]) - self.region.origin
        what = what.replace("{place}", f"byte {address} of {self.region.name}", 1)
        return self.warp.fault(kind, self.operation.site, int(self.lanes[first]), what, address)
