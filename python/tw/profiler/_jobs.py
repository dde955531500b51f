"""Which traces were recorded together, as the ranks of one job."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tw.profiler._analysis import Analysis
from tw.profiler._pairing import pair

# How far apart the clocks of two hosts are taken to be without proof, and at the most.
_USUAL_SKEW_NS = 10**9
_MAX_SKEW_NS = 60 * 10**9
# The ends of partners prove it if they agree to a hundredth of their duration, within these bounds.
_AGREEMENT_NS = (5000, 100_000)


def _gap(a: Analysis, b: Analysis) -> int:
    """The time between two recordings, which is negative if they overlap."""
    return max(a.origin.start_ns, b.origin.start_ns) - min(a.origin.end_ns, b.origin.end_ns)


def _may_join(a: Analysis, b: Analysis, skew: int) -> bool:
    """Whether two traces are of different ranks, and of the same steps at the same time."""
    if (a.rank, b.rank) == (None, None):
        if a.file.worker == b.file.worker:
            return False
    elif a.rank == b.rank:
        return False
    if a.steps and b.steps and set(a.tables["steps"]["step"]).isdisjoint(b.tables["steps"]["step"]):
        return False
    gap = _gap(a, b)
    if a.origin.host and b.origin.host:
        return gap <= (0 if a.origin.host == b.origin.host else skew)
    return gap <= (skew if skew > _USUAL_SKEW_NS else 0)  # they may well share a clock


def _disagreement(a: Analysis, b: Analysis) -> float:
    """How much the time between the ends of partners varies. In one run, it is usually under 1."""
    ours, theirs = pair([a, b]).numbers
    numbers, here, there = np.intersect1d(ours, theirs, return_indices=True)
    here, there = here[numbers >= 0], there[numbers >= 0]
    if len(here) < 2:
        return np.inf
    lags = (a.calls.start + a.calls.duration)[here] - (b.calls.start + b.calls.duration)[there]
    spread = np.median(np.abs(lags - np.median(lags)))
    shorter = np.median(np.minimum(a.calls.duration[here], b.calls.duration[there]))
    return float(spread / np.clip(shorter / 100, *_AGREEMENT_NS))


def _has_better(a: Analysis, b: Analysis, traces: list[Analysis], skew: int) -> bool:
    """Whether another run recorded the rank of ``b`` at the same time, and fits ``a`` better."""
    rivals = [
        other
        for other in traces
        if b.rank is not None and other is not b and other.rank == b.rank
        if _gap(other, b) <= 0 and _may_join(a, other, skew)
    ]
    if not rivals:
        return False
    own = _disagreement(a, b)
    return any(_disagreement(a, other) < own for other in rivals)


def _merged(parts: list[list[Analysis]], skew: int) -> list[list[Analysis]]:
    """Add each part to the job that it fits, and of several to the one that started nearest it."""
    jobs: list[list[Analysis]] = []
    traces = [each for part in parts for each in part]
    for part in parts:
        fits = [job for job in jobs if all(_may_join(a, b, skew) for a in job for b in part)]
        fits = [
            job
            for job in fits
            if not _has_better(job[0], part[0], traces, skew)
            and not _has_better(part[0], job[0], traces, skew)
        ]
        if skew > _USUAL_SKEW_NS:
            fits = [job for job in fits if any(_disagreement(a, part[0]) <= 1 for a in job)]
        start = part[0].origin.start_ns
        if nearest := min(fits, key=lambda job: abs(job[0].origin.start_ns - start), default=None):
            nearest.extend(part)
        else:
            jobs.append(part)
    return jobs


def recorded_together(analyses: Iterable[Analysis]) -> list[list[Analysis]]:
    """The traces that communicate, job by job and in order of rank."""
    alike = defaultdict(list)
    for each in sorted(analyses, key=lambda each: (each.file.stamp, each.origin.start_ns)):
        if len(each.calls.which) or (each.world_size or 0) > 1:
            alike[each.file.run, each.world_size].append([each])
    jobs = []
    for parts in alike.values():
        for skew in (0, _USUAL_SKEW_NS, _MAX_SKEW_NS):
            parts = _merged(parts, skew)
        jobs += parts
    return [sorted(job, key=lambda each: each.rank or 0) for job in jobs]
