"""One rank's side of a distributed job: its overlap in each step, and its collectives."""

import math
import re
from typing import NamedTuple

import numpy as np

from tw.profiler import _names
from tw.profiler._links import Linked
from tw.profiler._nesting import Forest, take
from tw.profiler._reader.details import count
from tw.profiler._spans import spans_of, union
from tw.profiler._tables import Groups, Table, numbered, us
from tw.profiler._trace import Array, Exchange, Inputs, Kind, Trace


class Collective(NamedTuple):
    name: str
    group: str | None
    nbytes: int | None


class Calls(NamedTuple):
    """A rank's calls of collectives, in the order in which it made them."""

    collectives: list[Collective]
    which: Array  # into ``collectives``
    step: Array  # into the table of steps, or -1
    number: Array  # in the sequence of its process group, or -1
    start: Array
    duration: Array


def overlap(linked: Linked) -> Table:
    """Four parts that add up to each step."""
    trace, (_, names, start, end, _) = linked.trace, linked.steps
    rows = linked.work[linked.is_kernel & ~linked.is_communication]
    if not linked.is_kernel.any():
        rows = linked.operators.rows
        rows = rows[~trace.is_named(rows, _names.HOST_COLLECTIVE)]
    computing, communicating = spans_of(trace, rows), linked.communication()
    compute, talk = computing.within(start, end), communicating.within(start, end)
    either = union(computing, communicating).within(start, end)
    return {
        "step": names,
        "total_us": us(end - start),
        "compute_only_us": us(either - talk),
        "overlap_us": us(compute + talk - either),
        "exposed_us": us(either - compute),
        "other_us": us(end - start - either),
    }


def _size(inputs: Inputs) -> int | None:
    total = 0
    for shape, dtype in zip(inputs.shapes, inputs.dtypes, strict=False):
        size = _names.dtype_bytes(dtype)
        if size is None or not isinstance(shape, list) or None in map(count, shape):
            return None
        total += size * math.prod(map(int, map(float, shape)))
    return count(total) if inputs.shapes and inputs.dtypes else None


def _describe(trace: Trace, row: int, annotation: int, record: int) -> Exchange:
    """Take each fact from the kernel, else from ``record_param_comms``, else from the annotation.

    CUDA's kernels say what they are for since torch 2.2, and ROCm's may not.
    """
    sources = [trace.work[trace.detail[row]].exchange] if trace.kind[row] == Kind.KERNEL else []
    sources += [trace.inputs[trace.detail[at]].exchange for at in (record, annotation) if at >= 0]
    if annotation >= 0:
        name = trace.names[trace.name[annotation]].partition(":")[2]
        sources.append(Exchange(name, None, _size(trace.inputs[trace.detail[annotation]]), None))
    sources.append(Exchange(trace.names[trace.name[row]].partition("(")[0], None, None, None))
    facts = zip(*sources, strict=True)
    return Exchange._make(next((each for each in fact if each is not None), None) for fact in facts)


def calls(linked: Linked) -> Calls:
    trace, chosen = linked.trace, linked.is_communication
    on_host = linked.host_ranges(_names.HOST_COLLECTIVE)
    rows = np.append(linked.work[chosen], on_host)
    issued = np.append(linked.launched_at[chosen], trace.start[on_host])
    order = np.lexsort((trace.start[rows], issued))
    rows = rows[order]

    def around(pattern: re.Pattern[str]) -> Array:
        ranges = Forest(trace, linked.host_ranges(pattern))
        return np.append(ranges.row_holding(linked.launch[chosen]), on_host)[order]

    sources = rows, around(_names.COLLECTIVE_LAUNCH), around(_names.COLLECTIVE_RECORD)
    alike = Groups(*(take(column, at) for at in sources for column in (trace.name, trace.detail)))
    said = [_describe(trace, *(at[first] for at in sources)) for first in alike.first]
    which, collectives = numbered(Collective(e.name or "", e.group, e.nbytes) for e in said)
    number = np.array([-1 if each.number is None else each.number for each in said], np.int64)
    return Calls(
        collectives=collectives,
        which=which[alike.of],
        step=linked.steps.at(issued[order]),
        number=number[alike.of],
        start=trace.start[rows],
        duration=trace.duration(rows),
    )
