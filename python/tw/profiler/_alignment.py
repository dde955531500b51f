"""Line up two ranks' calls of collectives by when they end, with no common clock.

The two sides of a collective run at the same time and end together. So the right offset between
the ranks' clocks is the one under which the most calls find a partner in the same step.
"""

from typing import NamedTuple

import numpy as np

from tw.profiler._trace import Array

_ANCHORS = 5  # calls whose possible partners each suggest an offset
_NEIGHBORS = 8
_JITTER_NS = 5000  # by which the ends of partners may differ on the quietest machine


class Sequence(NamedTuple):
    """Calls of collectives. Only calls of the same ``kind`` can be partners."""

    kind: Array
    step: Array
    end: Array
    duration: Array

    def select(self, positions: Array) -> "Sequence":
        return Sequence(*(column[positions] for column in self))


class Alignment(NamedTuple):
    ours: Array  # the positions of the calls that have a partner
    theirs: Array  # the positions of their partners
    offset: int  # their clock less ours
    spread: float  # the median distance between the ends of partners
    same_clock: bool
    score: int


def _nearest(a: Sequence, b: Sequence, offset: int) -> Array:
    """For each call of ``a``, the call of its kind in ``b`` that ends closest to it, or any."""
    keys = b.kind + 1j * b.end  # complex numbers sort by kind, and then by end
    order = np.argsort(keys)
    after = np.searchsorted(keys[order], a.kind + 1j * (a.end + offset))
    sides = order[np.clip([after - 1, after], 0, len(order) - 1)]
    distance = np.where(b.kind[sides] == a.kind, np.abs(b.end[sides] - a.end - offset), np.inf)
    nearest: Array = np.where(distance[0] <= distance[1], *sides)
    return nearest


def _overlap(a: Sequence, b: Sequence, offset: int) -> Array:
    """How long each call of ``a`` runs beside the one at its position in ``b``."""
    lag = b.end - a.end - offset
    overlap: Array = np.minimum(a.duration - np.maximum(-lag, 0), b.duration - np.maximum(lag, 0))
    return overlap


def _series(a: Sequence, b: Sequence) -> tuple[Array, Array]:
    """For the calls of each rank, a number that those of one kind and one step share."""
    width = max(a.step.max(), b.step.max()) + 1
    return a.kind * width + a.step, b.kind * width + b.step


def _in_order(a: Sequence, b: Sequence, offset: int) -> tuple[Array, Array]:
    """The calls of each series that is as long on both ranks, and in which all pairs overlap.

    Ranks start their collectives in the same order. They may finish them in different orders,
    since Gloo runs several at once.
    """
    series = _series(a, b)
    size = max(each.max() for each in series) + 1
    complete = np.equal(*(np.bincount(each, minlength=size) for each in series))
    orders = (
        np.lexsort((calls.end - calls.duration, each))
        for calls, each in zip((a, b), series, strict=True)
    )
    ours, theirs = (
        order[complete[each[order]]] for order, each in zip(orders, series, strict=True)
    )
    overlap = _overlap(a.select(ours), b.select(theirs), offset)
    apart = overlap <= np.minimum(a.duration[ours], b.duration[theirs]) / 20
    kept = ~np.isin(series[0][ours], series[0][ours[apart]])
    return ours[kept], theirs[kept]


def _by_end(a: Sequence, b: Sequence, offset: int) -> tuple[Array, Array]:
    """The calls that are each other's nearest, and that run at the same time."""
    theirs = _nearest(a, b, offset)
    mutual = _nearest(b, a, -offset)[theirs] == np.arange(len(theirs))
    ours = np.flatnonzero(mutual & (a.kind == b.kind[theirs]))
    theirs = theirs[ours]
    lag = b.end[theirs] - a.end[ours] - offset
    overlap = _overlap(a.select(ours), b.select(theirs), offset)
    # Calls that merely touch are consecutive ones. But partners may miss each other if one is
    # brief, or if a busy host wakes the one that waited a little late.
    longer = np.maximum(a.duration[ours], b.duration[theirs])
    together = np.abs(lag) <= np.maximum(20 * overlap, longer / 10)
    noise = 5 * np.median(np.abs(lag[together])) if together.any() else 0
    together |= np.abs(lag) <= np.clip(noise, _JITTER_NS, 20 * _JITTER_NS)
    return ours[together], theirs[together]


def _partners(a: Sequence, b: Sequence, offset: int) -> tuple[Array, Array]:
    """Pair calls in order where neither rank lacks any, and the others by their ends."""
    ours, theirs = _in_order(a, b, offset)
    here, there = _by_end(a, b, offset)
    free = ~(np.isin(here, ours) | np.isin(there, theirs))
    return np.append(ours, here[free]), np.append(theirs, there[free])


def _attempt(a: Sequence, b: Sequence, offset: int) -> Alignment | None:
    """The alignment that a first guess at the offset settles on."""
    for _ in range(2):
        ours, theirs = _partners(a, b, offset)
        if not len(ours):
            return None
        lags = b.end[theirs] - a.end[ours]
        offset = int(np.median(lags))
    spread = float(np.median(np.abs(lags - offset)))
    shorter = np.median(np.minimum(a.duration[ours], b.duration[theirs]))
    same_clock = bool(abs(offset) <= _JITTER_NS + shorter / 10)
    score = len(ours) if same_clock else int(np.count_nonzero(a.step[ours] == b.step[theirs]))
    return Alignment(ours, theirs, offset, spread, same_clock, score)


def _guesses(a: Sequence, b: Sequence, anchors: Array) -> set[int]:
    """Offsets that pair an anchor with a call near it: in order, from either end, or in time."""
    found = set()
    for anchor in anchors[np.linspace(0, len(anchors) - 1, _ANCHORS).astype(int)].tolist():
        own, other = (
            np.sort(each.end[(each.kind == a.kind[anchor]) & (each.step == a.step[anchor])])
            for each in (a, b)
        )
        end, lags = a.end[anchor], other - a.end[anchor]
        place = np.arange(len(other)) - np.searchsorted(own, end)
        for distance in (place, place + len(own) - len(other), lags):
            found.update(lags[np.argsort(np.abs(distance))[:_NEIGHBORS]].tolist())
    return found


def _is_rival(other: Alignment, best: Alignment) -> bool:
    """Whether ``other`` pairs the calls differently, and is as likely."""
    _, here, there = np.intersect1d(other.ours, best.ours, return_indices=True)
    agreed = np.count_nonzero(other.theirs[here] == best.theirs[there])
    return bool(2 * agreed < len(other.ours) and other.score + other.same_clock >= best.score)


def align(a: Sequence, b: Sequence) -> Alignment | None:
    """The partners of ``a`` in ``b``, or None if it is unsure which they are."""
    series = _series(a, b)
    (ours, our_counts), (theirs, their_counts) = (
        np.unique(each, return_counts=True) for each in series
    )
    shared, here, there = np.intersect1d(ours, theirs, return_indices=True)
    possible = int(np.minimum(our_counts[here], their_counts[there]).sum())

    unshifted = _attempt(a, b, 0)
    agreed = unshifted if unshifted and unshifted.same_clock else None
    if not possible or (agreed and agreed.score >= possible and agreed.spread <= _JITTER_NS):
        return agreed
    anchors = np.flatnonzero(np.isin(series[0], shared))
    attempts = [unshifted, *(_attempt(a, b, guess) for guess in sorted(_guesses(a, b, anchors)))]
    found = [each for each in attempts if each and 2 * each.score >= possible]
    # Under some offset, any one call has a partner.
    found = [each for each in found if each.same_clock or each.score >= min(possible, 2)]
    # In a regular workload, a shift by whole calls also finds partners, but they end further apart.
    proven = (each for each in found if each.score + each.same_clock >= 4)
    tightest = min((each.spread for each in proven), default=np.inf)
    found = [each for each in found if each.spread <= 10 * (tightest + _JITTER_NS)]
    if not found:
        return None
    best = max(found, key=lambda each: (each.score, each.same_clock, -each.spread))
    if best.same_clock or not any(_is_rival(each, best) for each in found):
        return best
    return None
