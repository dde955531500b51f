"""What ties a trace's events together: launches, operators and steps. Every view starts here."""

import re
from typing import NamedTuple

import numpy as np

from tw.profiler import _names
from tw.profiler._lost import launch_times
from tw.profiler._nesting import Forest, subtree_sums, sums_by, take
from tw.profiler._spans import Spans, spans_of
from tw.profiler._tables import Groups, numbered
from tw.profiler._trace import DEVICE_WORK, Array, Kind, Trace


class Steps(NamedTuple):
    """The windows of the steps. A trace that marks none has one, over all of it."""

    marked: int
    names: list[str]
    start: Array
    end: Array
    host: Spans

    def at(self, moments: Array) -> Array:
        """The step whose span on the host holds each moment, or -1."""
        step = np.searchsorted(self.host.start, moments, "right") - 1
        return np.where(moments <= self.host.end[step], step, -1)


class Linked:
    """``work`` is the rows of kernels, copies and fills, and most arrays here run beside it."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.work = trace.rows(*DEVICE_WORK)
        self.duration = trace.duration(self.work)
        self.is_kernel = trace.kind[self.work] == Kind.KERNEL
        self.is_communication = self._kernel_named(_names.COMMUNICATION_KERNEL)
        self.on_tensor_cores = self._kernel_named(_names.TENSOR_CORE_KERNEL)
        numbers, self.devices = numbered(work.device for work in trace.work)
        self.device = numbers[trace.detail[self.work]]

        self.calls = trace.rows(Kind.RUNTIME)
        self.launch = matching(trace, self.work, self.calls)  # a row, or -1
        self.operators = Forest(trace, trace.rows(Kind.OPERATOR))
        self.owner = self.operators.holding(self.launch)  # a node of ``operators``, or -1
        self.launched_at = launch_times(trace, self.work, self.launch, self.operators)
        self.steps = self._steps()

    def _kernel_named(self, pattern: re.Pattern[str]) -> Array:
        found: Array = self.is_kernel & self.trace.is_named(self.work, pattern)
        return found

    def device_times(self, forest: Forest, chosen: Array | bool = True) -> tuple[Array, Array]:
        """The time of the chosen work that each node launched itself, and with its descendants."""
        own = sums_by(forest.holding(self.launch), self.duration * chosen, len(forest.rows))
        return own, subtree_sums(forest.parent, own)

    def host_ranges(self, pattern: re.Pattern[str]) -> Array:
        """Ranges of ``record_function`` by name. Old traces record them as operators."""
        return self.trace.named(self.trace.rows(Kind.ANNOTATION, Kind.OPERATOR), pattern)

    def communication(self) -> Spans:
        rows = [self.work[self.is_communication], self.host_ranges(_names.HOST_COLLECTIVE)]
        return spans_of(self.trace, np.concatenate(rows))

    def _steps(self) -> Steps:
        trace, marks = self.trace, self.trace.rows(Kind.STEP)
        if not len(marks):
            rows = np.flatnonzero(trace.kind < Kind.OTHER)
            whole = Spans(trace.start[rows].min(keepdims=True), trace.end[rows].max(keepdims=True))
            return Steps(0, ["all"], *whole, whole)

        groups = Groups(trace.name[marks])
        start = groups.extreme(np.minimum, trace.start[marks])
        order = np.argsort(start, kind="stable")
        host = Spans(start[order], groups.extreme(np.maximum, trace.end[marks])[order])
        names = [name.partition("#")[2] for name in trace.names_of(marks[groups.first[order]])]
        steps = Steps(len(names), names, *host, host)

        step = steps.at(self.launched_at)
        end, work_end = host.end.copy(), trace.end[self.work]
        np.maximum.at(end, step[step >= 0], work_end[step >= 0])
        # The step before the first was not recorded, but the last of its work may have been.
        own = trace.start[self.work[step == 0]]
        left_over = work_end[(step < 0) & (work_end < own.min())] if len(own) else own
        end = np.maximum.accumulate(np.append(left_over.max(initial=0), end))
        return steps._replace(start=np.maximum(host.start, end[:-1]), end=end[1:])


def matching(trace: Trace, effects: Array, causes: Array) -> Array:
    """For each effect, the row of the cause with its link, or -1.

    Where links repeat, as in merged files, it is the last cause to start before the effect.
    """
    links = trace.link[causes]
    # Some releases of ROCm write 0 for "none".
    causes = causes[links >= (np.count_nonzero(links == 0) > 1)]
    rows = np.concatenate([causes, effects])
    order = np.lexsort((trace.start[rows], trace.link[rows]))
    is_cause = order < len(causes)
    causes, seen = rows[order[is_cause]], np.cumsum(is_cause)[~is_cause]
    effects, positions = rows[order[~is_cause]], order[~is_cause] - len(causes)
    found = np.full(len(effects), -1)
    for cause in (take(causes, seen), take(causes, seen - 1)):  # clocks can disagree: try both
        fits = (cause >= 0) & (trace.link[cause] == trace.link[effects])
        found[positions[fits]] = cause[fits]
    return found
