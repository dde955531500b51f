"""Every event, laid out in lanes and packed for the page."""

import gzip
import json
import struct

import numpy as np

from tw.profiler._links import Linked
from tw.profiler._nesting import depths, parents, take
from tw.profiler._spans import spans_of
from tw.profiler._tables import Groups, plain, ratio
from tw.profiler._trace import Array, Kind, Work
from tw.profiler._views.operators import dtypes_text, shapes_text

BUSY_BUCKETS = 600
COMMUNICATION = len(Kind)  # a kind that only the page knows

# Each part of a track nests by itself, since Python's frames straddle the steps and annotations.
_PARTS = {
    "": (Kind.STEP, Kind.ANNOTATION, Kind.OPERATOR, Kind.RUNTIME),
    "work": (Kind.KERNEL, Kind.MEMCPY, Kind.MEMSET),
    "annotations": (Kind.GPU_ANNOTATION,),
    "other": (Kind.OTHER, Kind.OUT_OF_MEMORY),
    "Python": (Kind.MODULE, Kind.PYTHON),
}


def _title(linked: Linked, row: int, part: str) -> str:
    trace = linked.trace
    track = trace.tracks[trace.track[row]]
    if part == "work":
        return f"GPU {trace.work[trace.detail[row]].device}, stream {track.thread}"
    if part in ("annotations", "other") and track.process in linked.devices:
        return f"GPU {track.process}, stream {track.thread}: {part}"
    title = track.title or f"thread {track.thread}"
    return f"{title}: {part}" if part else title


def _busy(linked: Linked) -> list[float]:
    """The share of each stretch of the trace in which a GPU works, or else an operator runs."""
    edges = np.linspace(0, linked.trace.end.max(), BUSY_BUCKETS + 1).astype(np.int64)
    busy = spans_of(linked.trace, linked.work if len(linked.work) else linked.operators.rows)
    return plain(np.nan_to_num(ratio(busy.within(edges[:-1], edges[1:]), np.diff(edges))), 2)


def _lanes(linked: Linked) -> tuple[Array, list[dict[str, object]]]:
    """The rows lane by lane, and the tracks, each with the bounds of its lanes among them."""
    trace, blocks = linked.trace, []
    computes = set(trace.track[trace.rows(Kind.OPERATOR, Kind.ANNOTATION)].tolist())
    for part, kinds in _PARTS.items():
        rows = trace.rows(*kinds)
        depth = depths(parents(trace.track[rows], trace.end[rows]))
        if part == "work":  # kernels of a stream follow each other, even those that take no time
            depth[trace.duration(rows) == 0] = 0
        runs = Groups(trace.track[rows])
        for first, size in zip(runs.first, runs.sizes, strict=True):
            own, levels = rows[first : first + size], depth[first : first + size]
            track = int(trace.track[own[0]])
            # First torch's own threads, then the streams, those threads' Python, and the rest.
            if part in ("work", "annotations"):
                place = 1, track, part != "work"
            else:
                rank = {"": 0, "Python": 2}.get(part, 3) if track in computes else 3
                place = rank, int(trace.start[own[0]]), False
            blocks.append((place, part, own, levels))

    ordered, tracks, count = [], [], 0
    for _, part, rows, levels in sorted(blocks, key=lambda block: block[0]):
        ordered.append(rows[np.argsort(levels, kind="stable")])
        tracks.append(
            {
                "title": _title(linked, rows[0], part),
                "thread": int(trace.track[rows[0]]),
                "bounds": (count + np.append(0, np.cumsum(np.bincount(levels)))).tolist(),
            }
        )
        count += len(rows)
    return np.concatenate(ordered), tracks


def _facts(work: Work) -> dict[str, object]:
    facts = work._asdict()
    name, group, size, number = facts.pop("exchange")
    return facts | {
        "nbytes": size or work.nbytes,
        "collective": name,
        "group": group,
        "sequence_number": number,
    }


def timeline(linked: Linked) -> bytes:
    """In gzip: the length of a JSON header, the header, and the arrays that timeline.js lists."""
    trace = linked.trace
    rows, tracks = _lanes(linked)
    position = np.full(len(trace.kind), -1, np.int32)
    position[rows] = np.arange(len(rows))
    cause = np.full(len(trace.kind), -1)  # of work its launch, and of a launch its operator
    cause[linked.work] = linked.launch
    cause[linked.calls] = linked.operators.row_holding(linked.calls)
    kind = trace.kind.copy()
    kind[linked.work[linked.is_communication]] = COMMUNICATION

    header = json.dumps(
        {
            "count": len(rows),
            "end": int(trace.end.max()) / 1000,
            "names": trace.names,
            "tracks": tracks,
            "busy": _busy(linked),
            "busyWith": "GPU" if len(linked.work) else "CPU",
            "inputs": [
                {"input_shapes": shapes_text(each), "input_dtypes": dtypes_text(each)}
                for each in trace.inputs
            ],
            "work": [_facts(work) for work in trace.work],
        }
    ).encode()
    header += b" " * (-len(header) % 8)
    arrays = [
        np.diff(trace.start[rows], prepend=0).astype("<f8"),  # whole numbers, which deflate well
        trace.duration(rows).astype("<f8"),
        trace.name[rows].astype("<i4"),
        trace.detail[rows].astype("<i4"),
        take(position, cause[rows]).astype("<i4"),
        kind[rows],
    ]
    parts = [struct.pack("<Q", len(header)), header, *(array.tobytes() for array in arrays)]
    return gzip.compress(b"".join(parts), 3, mtime=0)
