"""Arrays of registers, which know what has been written."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tw.kernels._simulator.warp import ALL, Lanes, Warp, spread
from tw_kernels import ir


class RegisterArray:
    def __init__(self, variable: ir.Variable) -> None:
        self._name = variable.name or "registers"
        self._shape = variable.type.shape
        count = int(np.prod(self._shape))
        element = variable.type.target
        held = ir.DTYPE_NAMES[element] if element.kind in ("float", "boolean") else "int64"
        self._values: list[NDArray[Any]] = [np.zeros(ir.WARP, held)] * count
        self._written = [0] * count  # sets of lanes

    def _spelled(self, indices: Sequence[Lanes], lane: int) -> str:
        return f"{self._name}[{', '.join(str(spread(index)[lane]) for index in indices)}]"

    def locate(self, warp: Warp, site: ir.Site, indices: Sequence[Lanes], length: int) -> Lanes:
        """The place of the first of `length` registers in a row."""
        place = 0
        for axis, size in enumerate(self._shape):
            index = indices[axis]
            last = size - length if axis == len(indices) - 1 else size - 1
            inside = type(index) is int and 0 <= index <= last
            if not inside and (lane := warp.first((index < 0) | (index > last))) is not None:
                what = f"{length} registers from " * (length > 1) + self._spelled(indices, lane)
                problem = f"asks for {what}, of an array of shape {self._shape}"
                raise warp.fault("out of bounds", site, lane, problem)
            place = place * size + index
        return place

    def _each(self, warp: Warp, places: NDArray[np.int64]) -> Iterator[int]:
        """Go through the places that lanes name, with only those lanes active."""
        for place in set(places[warp.mask].tolist()):
            with warp.only(places == place):
                yield place

    def read(self, warp: Warp, site: ir.Site, place: Lanes) -> NDArray[Any]:
        if isinstance(place, np.ndarray):
            result = self._values[0]
            for each in self._each(warp, place):
                result = warp.merge(self.read(warp, site, each), result)
            return result
        if missing := warp.bits & ~self._written[place]:
            lane = ((missing & -missing).bit_length() - 1) // 8
            name = self._spelled(np.unravel_index(place, self._shape), lane)
            raise warp.fault("never written", site, lane, f"reads {name}, which it never wrote")
        return self._values[place]

    def write(self, warp: Warp, place: Lanes, value: Lanes) -> None:
        if isinstance(place, np.ndarray):
            for each in self._each(warp, place):
                self.write(warp, each, value)
            return
        self._values[place] = spread(warp.merge(value, self._values[place]))
        self._written[place] |= warp.bits

    def fill(self, value: Lanes) -> None:
        self._values = [spread(value)] * len(self._values)
        self._written = [ALL] * len(self._written)


class Fragment:
    """Some registers in a row, read and written as an array by lane and then by register."""

    def __init__(self, array: RegisterArray, place: Lanes, operation: ir.Operation) -> None:
        self._array = array
        self._places = [place + offset for offset in range(operation.type.shape[0])]
        self._site = operation.site

    def __len__(self) -> int:
        return len(self._places)

    def read(self, warp: Warp) -> NDArray[Any]:
        return np.array([self._array.read(warp, self._site, place) for place in self._places]).T

    def write(self, warp: Warp, values: NDArray[Any]) -> None:
        for place, column in zip(self._places, np.ascontiguousarray(values.T), strict=True):
            self._array.write(warp, place, column)
