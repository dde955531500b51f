"""The one page that shows every view, and the parts of data that it asks for.

A part has a key, and is in gzip. A file holds all of its parts, and a server sends each on request.
"""

import base64
import gzip
import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from string import Template
from typing import TextIO

from tw._errors import Error
from tw._optional import require
from tw.profiler._analysis import Analysis
from tw.profiler._diff import compare, is_per_step
from tw.profiler._distributed import NO_JOB, jobs
from tw.profiler._files import TraceFile, identity, version

MAX_BASELINES = 8
_SCRIPTS = ("text", "address", "table", "charts", "lanes", "timeline", "overview", "views", "main")


def _text(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


@cache
def shell() -> tuple[str, str]:
    """The page without data, and its security policy, under which nothing else can run."""
    package = files(require("chartkick", "The profiler's page"))
    charts = package.joinpath("django/static/chartkick/Chart.bundle.js").read_text("utf-8")
    script = '"use strict";\n' + "\n".join(_text(f"{name}.js") for name in _SCRIPTS)
    style = _text("page.css")
    policy = (
        "default-src 'none'; base-uri 'none'; form-action 'none'; connect-src 'self'; "
        f"img-src data:; style-src {_digest(style)}; script-src {_digest(charts)} {_digest(script)}"
    )
    page = Template(_text("page.html"))
    return page.substitute(policy=policy, style=style, charts=charts, script=script), policy


def _key(*names: object) -> str:
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:16]


def trace_key(file: TraceFile) -> str:
    """The same for a file however its folder was named, so that links outlast the server."""
    return _key(str(identity(file.path)))


def job_key(file: TraceFile) -> str:
    return _key(file.run)


def _packed(value: object) -> bytes:
    return gzip.compress(json.dumps(value, separators=(",", ":")).encode(), 5, mtime=0)


def index_part(traces: Sequence[TraceFile], baselines: Sequence[TraceFile]) -> bytes:
    compared = set(baselines)
    return _packed(
        [
            {
                "key": trace_key(file),
                "job": job_key(file),
                "run": file.run,
                "worker": file.worker,
                "span": file.span,
                "name": file.name,
                "version": _key(version(file.path)),
                "baseline": file in compared,
            }
            for file in traces
        ]
    )


def error_part(error: Error) -> bytes:
    return _packed({"error": str(error)})


def trace_part(result: Analysis | Error) -> bytes:
    if isinstance(result, Error):
        return error_part(result)
    fields = ("rank", "world_size", "events", "steps", "tables", "missing", "warnings")
    return _packed({field: getattr(result, field) for field in fields})


def jobs_part(results: Sequence[Analysis | Error]) -> bytes:
    found = jobs(each for each in results if isinstance(each, Analysis))
    failures = [str(each) for each in results if isinstance(each, Error)]
    return _packed({"jobs": [job._asdict() for job in found], "failures": failures, "none": NO_JOB})


def diff_part(before: Analysis | Error, after: Analysis | Error) -> bytes:
    if isinstance(before, Error):
        return error_part(before)
    if isinstance(after, Error):
        return error_part(after)
    per_step, sides = is_per_step([before, after]), (before, after)
    lengths = [side.step_us * (1 if per_step else max(side.steps, 1)) for side in sides]
    return _packed({"perStep": per_step, "lengths": lengths, "tables": compare([before], [after])})


def _baselines(traces: Sequence[TraceFile]) -> Sequence[TraceFile]:
    """A file holds the diff of every trace against each of these, so they must be few."""
    if len(traces) <= MAX_BASELINES:
        return traces
    firsts: dict[str, TraceFile] = {}
    for file in traces:
        firsts.setdefault(file.run, file)
    return list(firsts.values())[:MAX_BASELINES]


def write_page(
    out: TextIO, traces: Sequence[TraceFile], results: Iterable[Analysis | Error]
) -> list[Analysis | Error]:
    """Write each result as it comes, and return them all, without their timelines."""

    def embed(key: str, part: bytes) -> None:
        out.write(
            f'<script type="text/plain" id="{key}">{base64.b64encode(part).decode()}</script>\n'
        )

    out.write(shell()[0])
    kept = {}
    for file, result in zip(traces, results, strict=True):
        kept[file] = result
        embed(f"trace/{trace_key(file)}", trace_part(result))
        if isinstance(result, Analysis) and result.timeline:
            embed(f"timeline/{trace_key(file)}", result.timeline)
            result.timeline = None
    for key in dict.fromkeys(map(job_key, traces)):
        embed(f"jobs/{key}", jobs_part([kept[file] for file in traces if job_key(file) == key]))
    baselines = _baselines(traces)
    for before in baselines:
        for after in (file for file in traces if file != before):
            key = f"diff/{trace_key(before)}/{trace_key(after)}"
            embed(key, diff_part(kept[before], kept[after]))
    embed("index", index_part(traces, baselines))
    return list(kept.values())
