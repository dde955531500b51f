"""Which calls, on different ranks, are the same collective."""

import re
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from tw.profiler._alignment import Sequence, align
from tw.profiler._analysis import Analysis
from tw.profiler._tables import numbered
from tw.profiler._trace import Array
from tw.profiler._views.communication import Collective

# Only two ranks take part in these, and the trace need not say which.
POINT_TO_POINT = re.compile(r"^i?(send|recv)|^coalesced$|SendRecv")
# In these, each rank may pass a different size.
_UNEVEN = re.compile(r"all_?to_?all|^(all_?)?gather$|^(reduce_)?scatter$")


class Pairing(NamedTuple):
    numbers: list[Array]  # for each rank's calls, a number that partners share, or -1
    unsure: list[Analysis]  # the ranks whose calls could not be lined up with the others'


def lacks_group(collective: Collective, ranks: list[Analysis]) -> bool:
    """Whether a call may be of any of several process groups that have different members."""
    return not collective.group and any(each.origin.has_subgroups for each in ranks)


def _sequences(ranks: list[Analysis]) -> list[Sequence]:
    """Each rank's calls on one clock's scale, with kind -1 for those that can't be paired."""
    active = [each for each in ranks if each.calls.collectives]
    by_size = all(any(each.nbytes for each in rank.calls.collectives) for rank in active)
    by_step = all(rank.steps for rank in active)
    epoch = min(rank.origin.start_ns for rank in ranks)
    kinds: dict[Hashable, int] = {}
    steps: dict[str, int] = {}

    def kind(call: Collective) -> int:
        if POINT_TO_POINT.search(call.name) or lacks_group(call, ranks):
            return -1
        size = call.nbytes if by_size and not _UNEVEN.search(call.name) else None
        return kinds.setdefault((call.name, call.group, size), len(kinds))

    found = []
    for rank in ranks:
        calls, names = rank.calls, [*rank.tables["steps"]["step"], "outside"]
        step = np.array([steps.setdefault(name, len(steps)) * by_step for name in names])
        end = calls.start + calls.duration + (rank.origin.start_ns - epoch)
        own = np.array([kind(each) for each in calls.collectives], np.int64)
        found.append(Sequence(own[calls.which], step[calls.step], end, calls.duration))
    return found


def _by_sequence_number(ranks: list[Analysis], sequences: list[Sequence]) -> list[Array]:
    """Number the calls by their group's own count, if every rank that calls has recorded it."""
    numbers = [np.full(len(each.kind), -1) for each in sequences]
    counted = [(r.calls.number >= 0) & (s.kind >= 0) for r, s in zip(ranks, sequences, strict=True)]
    if any(np.any(s.kind >= 0) and not c.any() for s, c in zip(sequences, counted, strict=True)):
        return numbers
    known: dict[Hashable, int] = {}
    for rank, chosen, own in zip(ranks, counted, numbers, strict=True):
        calls = rank.calls
        pairs = zip(calls.which[chosen].tolist(), calls.number[chosen].tolist(), strict=True)
        local, keys = numbered((*calls.collectives[which][:2], number) for which, number in pairs)
        shared = np.array([known.setdefault(key, len(known)) for key in keys], np.int64)
        # Several kernels under one number are left to be aligned.
        own[chosen] = np.where(np.bincount(local)[local] == 1, shared[local], -1)
    return numbers


def pair(ranks: list[Analysis]) -> Pairing:
    """Pair calls by sequence number, and align the rest, rank by rank, with all seen so far."""
    sequences = _sequences(ranks)
    numbers = _by_sequence_number(ranks, sequences)
    first = max(int(each.max(initial=-1)) for each in numbers) + 1
    left = [
        (rank, own, positions, sequence.select(positions))
        for rank, own, sequence in zip(ranks, numbers, sequences, strict=True)
        if len(positions := np.flatnonzero((own < 0) & (sequence.kind >= 0)))
    ]
    left.sort(key=lambda each: -len(each[2]))
    seen, unsure = sequences[0].select(np.arange(0)), []
    while left:
        # With subgroups, a rank may share no calls with the first, but only with a later one.
        linked = (at for at, each in enumerate(left) if np.isin(each[3].kind, seen.kind).any())
        at = next(linked, None)
        rank, own, positions, calls = left.pop(at or 0)
        if at is not None:
            if (found := align(calls, seen)) is None:
                unsure.append(rank)
                continue
            own[positions[found.ours]] = first + found.theirs
            calls = calls._replace(end=calls.end + found.offset)
        new = np.flatnonzero(own[positions] < 0)
        own[positions[new]] = first + len(seen.kind) + np.arange(len(new))
        seen = Sequence(*map(np.append, seen, calls.select(new)))
    return Pairing(numbers, unsure)
