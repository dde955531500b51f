"""What to try, each with the figures that suggest it."""

import re
from collections.abc import Iterator

import numpy as np

from tw.profiler import _names
from tw.profiler._links import Linked
from tw.profiler._nesting import take
from tw.profiler._tables import Row, Table, rows_of
from tw.profiler._trace import Kind

TINY_KERNEL_US = 10


def duration_text(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if abs(microseconds) >= size:
            return f"{microseconds / size:,.2f} {unit}"
    return f"{microseconds:.{1 if abs(microseconds) >= 10 else 2}f} µs" if microseconds else "0"


def _advice(topic: str, evidence: str, suggestion: str) -> Row:
    return {"topic": topic, "evidence": evidence, "suggestion": suggestion}


def _of_steps(linked: Linked, steps: Table, column: str) -> tuple[float, str]:
    part, total = sum(steps[column]), sum(steps["total_us"])
    share = part / total if total else 0
    whole = "a step" if linked.steps.marked else "the trace"
    return share, f"{duration_text(part / len(steps[column]))}, or {share:.0%} of {whole}"


def _last_step(linked: Linked, tables: dict[str, Table]) -> Iterator[Row]:
    steps = linked.steps
    step = steps.at(linked.trace.start[linked.operators.rows])
    if step.max(initial=-1) == steps.marked - 2 >= 0:
        yield _advice(
            "Empty last step",
            f"Step {steps.names[-1]} has no operators, but counts as one of {steps.marked} steps "
            "in every mean.",
            "The loop ended while the profiler was active. Run more steps, or lower `active`.",
        )


def _waiting(linked: Linked, tables: dict[str, Table]) -> Iterator[Row]:
    share, text = _of_steps(linked, tables["steps"], "dataloader_us")
    if share > 0.05:
        yield _advice(
            "Slow DataLoader",
            f"Waiting for the DataLoader, with the GPU idle or absent, takes {text}.",
            "Raise num_workers, set pin_memory=True, or prepare the data ahead of time.",
        )
    share, text = _of_steps(linked, tables["steps"], "communication_us")
    if share > 0.1:
        yield _advice(
            "Exposed communication",
            f"Communication that no kernel hides takes {text}.",
            "Look for a straggler in the other ranks' traces. If there is none, accumulate "
            "gradients under no_sync(), compress them, or give each rank a larger batch.",
        )


def _idleness(linked: Linked, tables: dict[str, Table]) -> Iterator[Row]:
    idle, devices = rows_of(tables["idle"]), rows_of(tables["devices"])
    durations = linked.duration[linked.is_kernel] / 1000
    if not len(durations):
        return
    window = (linked.steps.end[-1] - linked.steps.start[0]) / 1000 * len(devices)
    between = ("operators", "Python", "launch latency", "queued")
    overhead = sum(row["idle_us"] for row in idle if row["cause"] in between)
    replayed = np.isin(linked.launch, linked.trace.named(linked.calls, _names.GRAPH_LAUNCH))
    tiny = int(np.count_nonzero((durations < TINY_KERNEL_US) & ~replayed[linked.is_kernel]))
    if tiny >= max(len(durations) / 2, 10) and overhead > 0.2 * window > 0:
        yield _advice(
            "Tiny kernels",
            f"{tiny:,} of {len(durations):,} kernels run for under {TINY_KERNEL_US} µs, and the "
            f"GPU waits for the next launch for {overhead / window:.0%} of the time.",
            "Fuse them with torch.compile or a fused optimizer, replay them as a CUDA graph, or "
            "raise the batch size.",
        )
    blocked = sum(row["idle_us"] for row in idle if row["cause"] == "blocked")
    if blocked > 0.1 * window > 0:
        yield _advice(
            "Work that the trace doesn't show",
            f"For {blocked / window:.0%} of the time the GPU seems idle, though its next work was "
            "launched long before.",
            "It may be busier than it looks: with work from before the recording, with kernels of "
            "a CUDA graph that were not recorded, or with another process.",
        )
    for device in devices:
        share = device["utilization_share"]
        cause = next((row for row in idle if row["device"] == device["device"]), None)
        if cause and cause["cause"] != "blocked" and share is not None and share < 0.5:
            yield _advice(
                "Idle GPU",
                f"{device['device']} runs kernels for {share:.0%} of the time. The largest cause "
                f"of idleness is {cause['cause']}, at {duration_text(cause['idle_us'])} in all.",
                "Start with the longest gaps, in the table of that name.",
            )


def _tensor_cores(linked: Linked, tables: dict[str, Table]) -> Iterator[Row]:
    eligible = linked.trace.is_named(linked.operators.rows, _names.PRODUCT_OPERATOR)
    chosen = linked.is_kernel & take(eligible, linked.owner, False)
    products, total = linked.duration[chosen].sum(), linked.duration[linked.is_kernel].sum()
    used = linked.duration[chosen & linked.on_tensor_cores].sum()
    capable = any(float(each or 0) >= 7 for each in tables["devices"].get("capability", []))
    if capable and products > 0.1 * total and used < 0.25 * products:
        yield _advice(
            "Unused tensor cores",
            f"Products and convolutions take {products / total:.0%} of kernel time, and "
            f"{used / products:.0%} of that runs on tensor cores.",
            "Use torch.autocast, or allow TF32, and keep sizes to multiples of 8.",
        )


def _memory(linked: Linked, tables: dict[str, Table]) -> Iterator[Row]:
    remedy = "Checkpoint activations, use torch.autocast, or lower the batch size."
    if failed := len(linked.trace.rows(Kind.OUT_OF_MEMORY)):
        yield _advice("Out of memory", f"Allocations that failed: {failed:,}.", remedy)
    sizes = {row["device"]: row["memory_bytes"] for row in rows_of(tables["devices"])}
    for row in rows_of(tables["memory"]):
        size, peak = sizes.get(row["device"]), row["peak_allocated_bytes"]
        if size and peak > 0.9 * size:
            evidence = f"{row['device']} peaks at {peak / size:.0%} of its {size / 1e9:.1f} GB."
            yield _advice("Memory nearly full", evidence, remedy)


def _set_up(linked: Linked, tables: dict[str, Table]) -> Iterator[Row]:
    trace = linked.trace
    if len(linked.devices) > 1 and len(linked.host_ranges(re.compile(r"^DataParallel\.forward$"))):
        yield _advice(
            "DataParallel",
            f"One process drives {len(linked.devices)} GPUs through nn.DataParallel.",
            "Use DistributedDataParallel, with a process for each GPU.",
        )
    on_host = len(linked.host_ranges(_names.HOST_COLLECTIVE))
    if on_host and linked.is_kernel.any() and not linked.is_communication.any():
        yield _advice(
            "Collectives on the host",
            f"The model runs on a GPU, but its collectives ({on_host:,}) run on the host.",
            'Use backend="nccl".',
        )
    launches = trace.named(linked.calls, _names.LAUNCH)
    lost = int(np.count_nonzero(~np.isin(trace.link[launches], trace.link[linked.work])))
    if lost > 0.05 * len(launches):
        yield _advice(
            "Kernels missing from the trace",
            f"{lost:,} of {len(launches):,} launches have no kernel, so device times may be low.",
            "Unless a graph was being captured, record fewer steps, and call "
            "torch.cuda.synchronize() before the profiler stops.",
        )


def advice(linked: Linked, tables: dict[str, Table]) -> list[Row]:
    rules = (_last_step, _waiting, _idleness, _tensor_cores, _memory, _set_up)
    return [row for rule in rules for row in rule(linked, tables)]
