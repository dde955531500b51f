"""The ranks of a job side by side: their overlap, their waiting and the straggler."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from tw._text import counted
from tw.profiler._analysis import Analysis
from tw.profiler._jobs import recorded_together
from tw.profiler._pairing import POINT_TO_POINT, lacks_group, pair
from tw.profiler._spans import without_overlap
from tw.profiler._tables import Groups, Row, Table, joined, ranked, rows_of, table_of, us
from tw.profiler._trace import Array
from tw.profiler._views.advice import duration_text

TABLES = ("ranks", "rank_steps", "collectives")
NO_JOB = (
    "No communication was recorded. Profile each rank of a job of torch.distributed into one "
    "folder, with ProfilerActivity.CPU and ProfilerActivity.CUDA among the activities."
)
_STRAGGLER_SHARE = 0.02  # of a step


class Job(NamedTuple):
    traces: list[str]
    tables: dict[str, Table]
    straggler: Row | None
    notes: list[str]

    def summary(self) -> dict[str, Any]:
        tables = {name: rows_of(self.tables[name]) for name in ("ranks", "collectives")}
        return {"traces": self.traces, "straggler": self.straggler, "notes": self.notes} | tables


class Waits(NamedTuple):
    of_calls: list[Array]  # how long each call of each rank waited for other ranks, or NaN
    caused: Array  # by each rank
    incomplete: int  # the collectives that several members recorded, but not all


def jobs(analyses: Iterable[Analysis]) -> list[Job]:
    found = recorded_together(analyses)
    runs = Counter(ranks[0].file.run for ranks in found)
    return [_job(ranks, is_alone=runs[ranks[0].file.run] == 1) for ranks in found]


def _group_sizes(ranks: list[Analysis]) -> list[Array]:
    """For each rank's calls, how many of the ranks make calls in that process group."""
    members = Counter(g for rank in ranks for g in {each.group for each in rank.calls.collectives})
    return [
        np.array([members[each.group] for each in rank.calls.collectives], int)[rank.calls.which]
        for rank in ranks
    ]


def _waits(ranks: list[Analysis], numbers: list[Array]) -> Waits:
    """Measure the waiting in the calls that share a number.

    A collective ends on all ranks together, so the rank on which it is shortest came last, and
    the others waited for the difference. That needs no common clock.
    """
    lengths = [len(each) for each in numbers]
    number, duration = np.concatenate(numbers), np.concatenate([a.calls.duration for a in ranks])
    partners = Groups(number)
    waited = duration - partners.extreme(np.minimum, duration)[partners.of]
    others = np.where(number >= 0, partners.sizes[partners.of] - 1, 0)
    last = np.zeros(len(partners.sizes), np.int64)
    last[partners.of[waited == 0]] = np.repeat(np.arange(len(ranks)), lengths)[waited == 0]
    # A rank that lacks the call may be the one that came last, so then no rank is blamed.
    is_whole = others + 1 == np.concatenate(_group_sizes(ranks))

    waits, caused = [], np.zeros(len(ranks))
    for analysis, at in zip(
        ranks, np.split(np.arange(len(number)), np.cumsum(lengths)[:-1]), strict=True
    ):
        known = (others[at] > 0) & (analysis.calls.step >= 0)
        # Collectives may run side by side.
        own = without_overlap(analysis.calls.start, waited[at] * known)
        waits.append(np.where(known, own, np.nan))
        np.add.at(caused, last[partners.of[at]], own * is_whole[at] / np.maximum(others[at], 1))
    return Waits(waits, caused, len(np.unique(number[(others > 0) & ~is_whole])))


def _known_sums(groups: Array, waits: Array, count: int) -> Array:
    known = ~np.isnan(waits)
    sums = np.bincount(groups[known], waits[known], count)
    return np.where(np.bincount(groups[known], minlength=count) > 0, sums, np.nan)


def _labels(analysis: Analysis, count: int) -> Table:
    return {"trace": [analysis.file.name] * count, "rank": [analysis.rank] * count}


def _collectives(analysis: Analysis, waits: Array) -> Table:
    calls, groups = analysis.calls, Groups(analysis.calls.which)
    count, total = len(calls.collectives), groups.sum(calls.duration)
    table: Table = {
        "name": [each.name for each in calls.collectives],
        "group": [each.group for each in calls.collectives],
        "size_bytes": [each.nbytes for each in calls.collectives],
        "calls": groups.sizes.tolist(),
        "total_us": us(total),
        "mean_us": us(total / groups.sizes),
        "waiting_us": us(_known_sums(groups.of, waits, count)),
    }
    return _labels(analysis, count) | ranked(table, "total_us")


def _job(ranks: list[Analysis], is_alone: bool) -> Job:
    """``is_alone`` says that the run's folder holds no other job."""
    numbers, unsure = pair(ranks)
    waits, caused, incomplete = _waits(ranks, numbers)
    means, steps = [], []
    for analysis, waited, blame in zip(ranks, waits, caused.tolist(), strict=True):
        calls, table = analysis.calls, dict(analysis.tables["overlap"])
        count, inside = len(table["step"]), calls.step >= 0
        running = without_overlap(calls.start, calls.duration)
        table["collectives_us"] = us(np.bincount(calls.step[inside], running[inside], count))
        waiting = _known_sums(calls.step, waited, count)
        if not np.isnan(waiting).all():  # then a step without collectives is known not to wait
            waiting[np.bincount(calls.step[inside], minlength=count) == 0] = 0
        table["waiting_us"] = us(waiting)
        steps.append(_labels(analysis, count) | table)
        row: Row = {"trace": analysis.file.name, "rank": analysis.rank, "steps": count}
        for column, values in list(table.items())[1:]:
            known = [value for value in values if value is not None]
            row[column] = round(fmean(known), 3) if known else None
        matched = sum(value is not None for value in table["waiting_us"])
        means.append(
            row | {"caused_waiting_us": round(blame / matched / 1e3, 3) if matched else None}
        )
    tables = [table_of(means), joined(steps), joined(map(_collectives, ranks, waits))]
    names = [analysis.file.name for analysis in ranks]
    notes = _notes(ranks, waits, is_alone)
    if incomplete:
        notes.append(
            f"{counted(incomplete, 'collective')} could be matched on only some of the ranks, "
            "so waiting may be understated."
        )
    if unsure:
        notes.append(
            f"No straggler is named, because it is unsure which calls of "
            f"{', '.join(map(_who, unsure))} go with which of the other ranks: their ends line up "
            "in several ways, or in none. Record more steps, and all ranks in the same run."
        )
    straggler = None if unsure else _straggler(ranks, means)
    return Job(names, dict(zip(TABLES, tables, strict=True)), straggler, notes)


def _who(analysis: Analysis) -> str:
    return analysis.file.name if analysis.rank is None else f"rank {analysis.rank}"


def _straggler(ranks: list[Analysis], means: list[Row]) -> Row | None:
    """The rank that others wait for, if that takes time and is not just each rank's turn."""
    *others, worst = sorted(means, key=lambda row: row["caused_waiting_us"] or 0)
    caused = worst["caused_waiting_us"] or 0
    usual = fmean(row["caused_waiting_us"] or 0 for row in others) if others else 0
    if caused <= max(_STRAGGLER_SHARE * worst["total_us"], 1.5 * usual):
        return None
    who = _who(ranks[means.index(worst)])
    evidence = (
        f"The others wait {duration_text(caused)} a step for {who}, "
        f"whose own wait is {duration_text(worst['waiting_us'])}."
    )
    return {"trace": worst["trace"], "rank": worst["rank"], "evidence": evidence}


def _notes(ranks: list[Analysis], waits: list[Array], is_alone: bool) -> list[str]:
    every, size = np.concatenate(waits), ranks[0].world_size or 0
    if not len(every):
        return [NO_JOB]
    notes = []
    if len(ranks) == 1:
        notes.append(
            "Waiting and the straggler need the traces of at least two ranks, in one folder."
        )
    elif len(ranks) < size:
        notes.append(f"Only {len(ranks)} of {size} ranks are here, so waiting may be understated.")
    if len(ranks) < max(size, 2) and not is_alone:
        notes.append(
            "The folder's other traces are of other steps, another time or another world size, "
            "so they count as different runs. If they are of this run, set the hosts' clocks right."
        )
    if len(ranks) == 1:
        return notes
    if unmatched := int(np.isnan(every).sum()):
        notes.append(
            f"{unmatched:,} of {len(every):,} calls could not be matched across ranks, "
            "and their waiting is not counted."
        )
    collectives = {each for rank in ranks for each in rank.calls.collectives}
    if any(POINT_TO_POINT.search(each.name) for each in collectives):
        notes.append("Sends and receives are not matched.")
    if any(lacks_group(each, ranks) for each in collectives):
        notes.append("The job has several process groups, and some calls don't name theirs.")
    return notes
