"""All that is kept of a trace once it has been read: its tables, but not its events."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from tw.profiler._files import TraceFile
from tw.profiler._links import Linked
from tw.profiler._reader import read
from tw.profiler._reader.details import count, text
from tw.profiler._tables import Row, Table, ranked, rows_of, table_of
from tw.profiler._views import communication, overview
from tw.profiler._views.advice import advice
from tw.profiler._views.durations import impossible_durations
from tw.profiler._views.idle import idle
from tw.profiler._views.kernels import kernels
from tw.profiler._views.memory import memory
from tw.profiler._views.missing import missing
from tw.profiler._views.modules import modules
from tw.profiler._views.operators import operators
from tw.profiler._views.products import products
from tw.profiler._views.timeline import timeline

TOP = 100


class Origin(NamedTuple):
    """Where and when a trace was recorded. The times are by the clock of its host."""

    host: str | None
    start_ns: int
    end_ns: int
    has_subgroups: bool


@dataclass
class Analysis:
    file: TraceFile
    rank: int | None
    world_size: int | None
    origin: Origin
    events: int
    steps: int
    tables: dict[str, Table]
    calls: communication.Calls
    missing: dict[str, str]
    warnings: list[str]
    timeline: bytes | None

    @property
    def step_us(self) -> float:
        return round(fmean(self.tables["steps"]["total_us"]), 3)

    def summary(self) -> dict[str, Any]:
        """What ``tw profile --json`` prints."""
        tables, steps = self.tables, self.tables["steps"]
        every = rows_of(tables["kernels"])
        by_device_time = rows_of(ranked(tables["operators"], "self_device_us"))
        by_calls = ranked(tables["operators"], "calls")
        return {
            "trace": self.file.name,
            "file": str(self.file.path),
            "rank": self.rank,
            "world_size": self.world_size,
            "events": self.events,
            "steps": self.steps,
            "step_us": self.step_us,
            "breakdown_us": {
                category: round(fmean(steps[column]), 3)
                for category, column in overview.CATEGORIES.items()
            },
            "kernels": _totals(every),
            "communication": _totals([row for row in every if row["communication"]]),
            "gpu_busy_us": round(sum(tables["devices"].get("busy_us", [])), 3),
            "top_kernels": every[:TOP],
            "top_operators": [row for row in by_device_time if row["launches"]][:TOP],
            "operator_calls": dict(zip(by_calls["name"], by_calls["calls"], strict=True)),
            **{name: rows_of(tables[name]) for name in ("devices", "idle", "memory", "advice")},
            "top_products": rows_of(tables["products"])[:TOP],
            "missing": self.missing,
            "warnings": self.warnings,
        }


def _totals(rows: list[Row]) -> Row:
    total = round(sum(row["total_us"] for row in rows), 3)
    return {"calls": sum(row["calls"] for row in rows), "total_us": total}


def _has_subgroups(job: dict[str, Any]) -> bool:
    """Whether the rank is in a process group of some of the others, but not of all."""
    groups, size = job.get("pg_config"), count(job.get("world_size")) or 0
    return isinstance(groups, list) and any(
        isinstance(group, dict) and 1 < (count(group.get("pg_size")) or 0) < size
        for group in groups
    )


def analyze(
    file: TraceFile, limit: int | None, with_timeline: bool, advance: Callable[[int], object]
) -> Analysis:
    trace = read(file.path, limit, advance)
    linked = Linked(trace)
    tables = {
        "steps": overview.steps(linked),
        "devices": overview.devices(linked),
        **idle(linked),
        **operators(linked),
        **kernels(linked),
        "products": products(linked),
        **memory(linked),
        "modules": modules(linked),
        "overlap": communication.overlap(linked),
    }
    tables["advice"] = table_of(advice(linked, tables))
    job = trace.metadata.get("distributedInfo")
    job = job if isinstance(job, dict) else {}
    return Analysis(
        file=file,
        rank=count(job.get("rank")),
        world_size=count(job.get("world_size")),
        origin=Origin(
            host=text(trace.metadata.get("host_name")),
            start_ns=trace.epoch_ns,
            end_ns=trace.epoch_ns + int(trace.end.max()),
            has_subgroups=_has_subgroups(job),
        ),
        events=len(trace.kind),
        steps=linked.steps.marked,
        tables=tables,
        calls=communication.calls(linked),
        missing=missing(linked, tables),
        warnings=trace.warnings + impossible_durations(linked),
        timeline=timeline(linked) if with_timeline else None,
    )
