"""When device work was launched, where the trace lacks the call that launched it."""

import numpy as np

from tw.profiler import _names
from tw.profiler._nesting import Forest, subtree_sums, sums_by, take
from tw.profiler._spans import spans_of
from tw.profiler._trace import Array, Kind, Trace

BEFORE_THE_TRACE = -1
_NEVER = np.iinfo(np.int64).max
_QUEUED_NS = 10**4  # work that follows other work this closely was waiting for it
_LATENCY_NS = 10**5  # an idle GPU starts work within this time of its launch


def _operator_start(trace: Trace, lost: Array) -> Array:
    """The start of the operator that each piece of work names as its origin, or -1."""
    rows = trace.rows(Kind.OPERATOR, Kind.ANNOTATION)
    rows = rows[np.argsort(trace.link[rows], kind="stable")]
    origin = trace.origin[lost]
    row = np.append(rows, -1)[np.searchsorted(trace.link[rows], origin)]
    # Around torch 2.0, the External id of work only repeats its correlation.
    named = (row >= 0) & (origin > 0) & (trace.link[row] == origin) & (origin != trace.link[lost])
    return np.where(named & (trace.start[row] <= trace.start[lost]), trace.start[row], -1)


def _bounds(trace: Trace, lost: Array, calls: Array) -> tuple[Array, Array]:
    """The earliest moment of each launch, or -1, and the latest. Correlations count up in time."""
    calls = calls[trace.link[calls] > 0]
    calls = calls[np.argsort(trace.link[calls], kind="stable")]
    at, starts = np.searchsorted(trace.link[calls], trace.link[lost]), trace.start[calls]
    following = np.where(trace.link[lost] > 0, np.append(starts, _NEVER)[at], _NEVER)
    latest = np.minimum(following, trace.start[lost])
    return np.minimum(take(starts, at - 1), latest), latest


def _suspects(trace: Trace, calls: Array, operators: Forest) -> Array:
    """The starts, in order, of the operators in which the trace has no launch."""
    holders = operators.holding(trace.named(calls, _names.LAUNCH))
    launches = subtree_sums(operators.parent, sums_by(holders, None, len(operators.rows)))
    return np.sort(trace.start[operators.rows[launches == 0]])


def launch_times(trace: Trace, work: Array, launch: Array, operators: Forest) -> Array:
    """For each row of ``work``, the start of its ``launch``, or where that is -1, an estimate."""
    times, is_lost = take(trace.start, launch), launch < 0
    if not is_lost.any():
        return times
    lost, calls = work[is_lost], trace.rows(Kind.RUNTIME)
    earliest, latest = _bounds(trace, lost, calls)
    suspects = _suspects(trace, calls, operators)
    passed = np.searchsorted(suspects, latest, "right")

    # Work starts soon after its launch, unless it has to queue.
    ahead = np.roll(work, 1)[is_lost]
    gap = trace.start[lost] - trace.end[ahead]
    queued = (trace.track[ahead] == trace.track[lost]) & (np.abs(gap) < _QUEUED_NS)
    estimate = np.where(queued, np.maximum(take(suspects, passed - 1), earliest), latest)

    # Work that precedes every recorded call is a backlog from before the recording, unless its
    # launches can be put down to operators: to one that was running then, or else to a suspect.
    first_launched = trace.start[work[~is_lost]].min(initial=_NEVER)
    leading = (earliest < 0) & ((trace.link[lost] > 0) | (trace.start[lost] < first_launched))
    running = spans_of(trace, operators.rows).within(latest - _LATENCY_NS, latest) > 0
    delayed = leading & ~(running & (latest == trace.start[lost]))
    _, firsts = np.unique(trace.link[lost[delayed]], return_index=True)
    if np.any(np.sort(passed[delayed][firsts]) <= np.arange(len(firsts))):
        estimate[leading] = BEFORE_THE_TRACE

    named = _operator_start(trace, lost)
    times[is_lost] = np.where(named >= 0, named, estimate)
    return times
