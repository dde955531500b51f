"""Against torch's own tables, torch-tb-profiler's, and a corpus of traces with known totals."""

import json
import sys
from collections import Counter

import pytest
import torch
from profiler_traces import columns, corpus
from torch import nn
from torch.profiler import ProfilerActivity, profile, schedule, tensorboard_trace_handler

import tw.profiler
from support.programs import run

pytestmark = [pytest.mark.pure, pytest.mark.newest_torch]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """torch's profile of three steps of training, and our report of the file that it wrote."""
    folder = tmp_path_factory.mktemp("recorded")
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Sequential(nn.Linear(64, 10)))
    optimizer = torch.optim.Adam(model.parameters())
    samples = [(torch.randn(32), at % 10) for at in range(40)]
    with profile(
        activities=[ProfilerActivity.CPU],
        schedule=schedule(wait=1, warmup=1, active=3, repeat=1),
        on_trace_ready=tensorboard_trace_handler(folder, use_gzip=True),
        record_shapes=True,
        profile_memory=True,
        with_stack=True,
        with_flops=True,
    ) as profiler:
        for x, y in torch.utils.data.DataLoader(samples, batch_size=8):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            profiler.step()
    return profiler, tw.profiler.load(folder)


def is_operator(event):
    return event.key.startswith(("aten::", "autograd::", "torch::")) or "Backward" in event.key


def test_operators_agree_with_key_averages(recorded):
    profiler, report = recorded
    theirs = {event.key: event for event in profiler.key_averages() if is_operator(event)}
    ours = {row["name"]: row for row in report["operators"]}
    assert theirs.keys() <= ours.keys()
    assert len(theirs) > 30

    # torch's tables leave out a call whose caller has the same name and calls nothing else.
    raw = Counter(event.name() for event in profiler.profiler.kineto_results.events())
    recursive = {e.name for e in profiler.events() if e.cpu_parent and e.cpu_parent.name == e.name}
    for name, event in theirs.items():
        assert ours[name]["calls"] == raw[name] >= event.count
        assert ours[name]["self_host_us"] == pytest.approx(event.self_cpu_time_total, abs=0.05), (
            name
        )
        if name not in recursive:
            assert ours[name]["host_us"] == pytest.approx(event.cpu_time_total, abs=0.05), name
    assert sum(ours[name]["calls"] == event.count for name, event in theirs.items()) > 30


def test_steps_and_annotations_agree_with_key_averages(recorded):
    profiler, report = recorded
    theirs = {event.key: event for event in profiler.key_averages()}
    assert [row["step"] for row in report["steps"]] == ["2", "3", "4"]
    total = sum(row["total_us"] for row in report["steps"])
    assert total == pytest.approx(theirs["ProfilerStep*"].cpu_time_total, abs=0.05)
    assert len(report["annotations"]) == 3
    for row in report["annotations"]:
        assert row["calls"] == theirs[row["name"]].count
        assert row["host_us"] == pytest.approx(theirs[row["name"]].cpu_time_total, abs=0.05)
    assert all(row["dataloader_us"] > 0 for row in report["steps"])


def test_shapes_and_flops_agree_with_key_averages(recorded):
    profiler, report = recorded
    products = ("aten::addmm", "aten::mm")
    theirs = [e for e in profiler.key_averages(group_by_input_shape=True) if e.key in products]
    ours = [row for row in report["operator_shapes"] if row["name"] in products]
    assert sorted(columns(ours, "name", "input_shapes", "calls")) == sorted(
        (event.key, json.dumps(event.input_shapes), event.count) for event in theirs
    )
    assert sorted(columns(report["products"], "name", "flops")) == sorted(
        (event.key, event.flops) for event in theirs
    )


def test_memory_agrees_with_key_averages(recorded):
    profiler, report = recorded
    theirs = {event.key: event.cpu_memory_usage for event in profiler.key_averages()}
    ours = dict(columns(report["memory_operators"], "operator", "net_bytes"))
    for name in ("aten::linear", "aten::gelu", "aten::stack", "aten::mm", "aten::sqrt"):
        assert ours[name] == theirs[name] > 0
    assert ours["aten::gelu"] == 3 * 8 * 64 * 4


def test_modules_of_a_recorded_trace(recorded):
    modules = recorded[1]["modules"]
    assert columns(modules, "path", "calls") == [
        ("Sequential_0", 3),
        ("Sequential_0/Linear_0", 3),
        ("Sequential_0/GELU_0", 3),
        ("Sequential_0/Sequential_1", 3),
        ("Sequential_0/Sequential_1/Linear_1", 3),
    ]
    assert all(row["backward_host_us"] > 0 for row in modules)


def test_the_corpus_of_known_traces():
    folder = corpus()
    said = run(sys.executable, folder / "check.py", folder / "public", folder / "tricky")
    assert "traces right" in said


@pytest.fixture(scope="module", params=["workers0", "workers4"])
def v100(request, tmp_path_factory):
    """torch-tb-profiler's reading of a trace from its own time, and ours."""
    path = corpus() / "public" / f"v100_resnet50_{request.param}.json.gz"
    data = pytest.importorskip("torch_tb_profiler.profiler.data")
    cache = str(tmp_path_factory.mktemp("cache"))
    return data.RunProfileData.parse("worker", None, str(path), cache), tw.profiler.load(path)


def test_steps_agree_with_the_plugin(v100):
    theirs, ours = v100
    parts = ("kernel", "memcpy", "memset", "communication", "runtime", "dataloader", "cpu", "other")
    found = columns(ours["steps"], *(f"{part}_us" for part in parts), "total_us")
    assert [row["step"] for row in ours["steps"]] == theirs.steps_names
    assert found == [tuple(step.costs) for step in theirs.steps_costs]


def test_the_device_agrees_with_the_plugin(v100):
    theirs, ours = v100
    metrics, (device,) = theirs.gpu_metrics_parser, ours["devices"]
    expected = {
        "utilization_share": metrics.gpu_utilization[0],
        "sm_efficiency_share": metrics.avg_approximated_sm_efficiency_per_device[0],
        "occupancy_share": metrics.avg_occupancy_per_device[0] / 100,
        "tensor_core_share": theirs.tc_ratio[0],
    }
    assert {name: device[name] for name in expected} == pytest.approx(expected, abs=1e-5)


def test_operators_agree_with_the_plugin(v100):
    theirs, ours = v100
    names = ("calls", "self_device_us", "device_us", "self_host_us", "host_us")
    found = {row["name"]: tuple(row[name] for name in names) for row in ours["operators"]}
    expected = {
        op.name: (
            op.calls,
            op.self_device_duration,
            op.device_duration,
            op.self_host_duration,
            op.host_duration,
        )
        for op in theirs.op_list_groupby_name
    }
    # It leaves out the ranges of the optimizer and the DataLoader, and aten::div within aten::div.
    assert all(name.startswith(("Optimizer.", "enumerate(")) for name in found.keys() - expected)
    expected["aten::div"] = (expected["aten::div"][0] + 6, *expected["aten::div"][1:])
    assert {name: found[name] for name in expected} == expected


def test_kernels_agree_with_the_plugin(v100):
    theirs, ours = v100
    assert len(ours["kernels"]) == len(theirs.kernel_stat)
    for row in ours["kernels"]:
        their = theirs.kernel_stat.loc[row["name"]]
        assert columns([row], "calls", "total_us", "min_us", "max_us", "tensor_cores") == columns(
            [their], "count", "sum", "min", "max", "tc_used"
        )
        assert row["blocks_per_sm"] == pytest.approx(their["blocks_per_sm"], abs=1e-5)
        assert row["occupancy_share"] == pytest.approx(their["occupancy"] / 100, abs=1e-5)
    names = ("name", "operator", "grid", "block", "registers", "calls", "total_us")
    assert sorted(columns(ours["kernel_launches"], *names)) == sorted(
        (k.name, k.op_name, str(k.grid), str(k.block), k.regs_per_thread, k.calls, k.total_duration)
        for k in theirs.kernel_list_groupby_name_op
    )


def test_memory_agrees_with_the_plugin(v100):
    theirs, ours = v100
    statistics = theirs.memory_snapshot.get_memory_statistics(theirs.tid2tree)["GPU0"]
    found = {row["operator"]: row for row in ours["memory_operators"] if row["device"] == "GPU 0"}
    names = ("self_net_bytes", "self_allocated_bytes", "self_allocations")
    names += ("net_bytes", "allocated_bytes", "allocations")
    for name, figures in statistics.items():
        assert columns([found[name]], *names) == [tuple(figures[:6])], name
