"""Why a table is empty, and which option of the profiler would fill it, if any would."""

from tw.profiler._links import Linked
from tw.profiler._reader.details import count
from tw.profiler._tables import Table
from tw.profiler._trace import Kind
from tw.profiler._views.products import PRODUCT


def missing(linked: Linked, tables: dict[str, Table]) -> dict[str, str]:
    """A note for each table that the trace can't fill."""
    trace = linked.trace

    def lacks(table: str) -> bool:
        return not any(tables[table].values())

    def was_on(option: str) -> bool:
        return bool(count(trace.metadata.get(option)))

    gpu = "No GPU work was recorded. Add ProfilerActivity.CUDA to the profiler's activities."
    if trace.metadata.get("deviceProperties") == []:
        gpu = "No GPU was seen. Where there is one, ProfilerActivity.CUDA records its work."
    notes = {
        "kernels": gpu,
        "idle": gpu,
        "devices": gpu,
        "operators": "No operators were recorded. Add ProfilerActivity.CPU to the activities.",
        "operator_shapes": "Input shapes were not recorded. Pass record_shapes=True to the "
        "profiler.",
        "operator_stacks": "Call stacks were not recorded. Pass with_stack=True to the profiler.",
        "memory": "Allocations were not recorded. Pass profile_memory=True to the profiler.",
        "modules": "No calls of modules were recorded. Pass with_stack=True to the profiler; "
        "modules within torch.compile's regions leave none.",
        "products": "No product has both a shape and a time. Those that a CUDA graph replays or "
        "a custom kernel computes have no operator to give their shape.",
    }
    has_frames = len(trace.rows(Kind.PYTHON, Kind.MODULE))
    if has_frames or was_on("with_stack") or not lacks("operator_stacks"):
        notes["operator_stacks"] = "No operator was called from Python that the profiler followed."
        notes["modules"] = (
            "No calls of modules were recorded. The profiler sees a call of an nn.Module from "
            "Python, but none within torch.compile's regions, TorchScript or a CUDA graph."
        )
    if was_on("record_shapes"):
        notes["operator_shapes"] = "No operator has inputs whose shapes could be recorded."
    if was_on("profile_memory"):
        notes["memory"] = "Nothing was allocated or freed while the profiler was recording."
    if not len(trace.named(linked.operators.rows, PRODUCT)):
        notes["products"] = "No matrix product was recorded as an operator, such as aten::mm."
    elif lacks("operator_shapes"):
        notes["products"] = notes["operator_shapes"]
    if lacks("operators"):
        if has_frames or len(trace.rows(Kind.STEP, Kind.ANNOTATION)):
            notes["operators"] = "No operator ran on the threads that the profiler recorded."
        else:  # without the host's activity, no other option has any effect
            notes["modules"] = notes["operators"]
        notes |= dict.fromkeys(
            ("operator_shapes", "operator_stacks", "products"), notes["operators"]
        )
    old = "Before torch 1.10, traces lack addresses, and count only what changed while recording."
    notes["memory_at_peak"] = notes["memory"] if lacks("memory") else old
    found = {table: note for table, note in notes.items() if lacks(table)}
    if not linked.steps.marked:
        found["steps"] = (
            "No steps are marked, so the whole trace counts as one. Pass a schedule to the "
            "profiler, and call its step() after each."
        )
    return found
