"""Device work whose recorded duration is impossible, which happens when a tracer misses its end."""

import numpy as np

from tw._text import counted
from tw.profiler import _names
from tw.profiler._links import Linked
from tw.profiler._trace import Array
from tw.profiler._views.advice import duration_text

_STREAM_SLACK_NS = 10**4  # for timestamps that were rounded
_CLOCK_SLACK_NS = 10**8  # for a device's clock that has drifted from the host's


def _outlasts_its_stream(linked: Linked) -> Array:
    """Whether each piece of work ends after the work of the next launch on its stream has ended.

    A mere overlap is possible, since a dependent launch may start early. So are kernels of one
    graph that run side by side, which share a launch.
    """
    trace, work = linked.trace, linked.work
    track, link = trace.track[work], trace.link[work]
    firsts = np.flatnonzero((np.diff(track) != 0) | (np.diff(link) != 0) | (link[1:] < 0)) + 1
    following = np.append(firsts, -1)[np.searchsorted(firsts, np.arange(len(work)), "right")]
    late = trace.end[work] > trace.end[work[following]] + _STREAM_SLACK_NS
    found: Array = late & (following >= 0) & (track[following] == track)
    return found


def _outlasts_a_synchronization(linked: Linked) -> Array:
    """Whether each piece of work ends after the host, having launched it, waited for the device."""
    trace = linked.trace
    waits = trace.named(linked.calls, _names.DEVICE_SYNCHRONIZATION)
    waits = waits[np.argsort(trace.start[waits])]
    wait = np.append(waits, -1)[np.searchsorted(trace.start[waits], trace.end[linked.launch])]
    late = trace.end[linked.work] > trace.end[wait] + _CLOCK_SLACK_NS
    # The trace doesn't say which of several devices a call waited for.
    found: Array = late & (wait >= 0) & (linked.launch >= 0) & (len(linked.devices) == 1)
    return found


def impossible_durations(linked: Linked) -> list[str]:
    """A warning that names the longest such work, if there is any."""
    rows = linked.work[_outlasts_its_stream(linked) | _outlasts_a_synchronization(linked)]
    if not len(rows):
        return []
    trace = linked.trace
    longest = rows[[trace.duration(rows).argmax()]]
    return [
        f"found {counted(len(rows), 'event')} on a GPU with an impossible duration, which outlasts "
        "later work on the same stream or a synchronization, so device and step times are too "
        f"high; the longest is {trace.names_of(longest)[0]:.80}, at "
        f"{duration_text(trace.duration(longest)[0] / 1000)}"
    ]
