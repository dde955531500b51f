"""Traces in which the obvious reading is the wrong one."""

import inspect

import pytest
import torch
from profiler_traces import Recording, columns, kernel, transfer
from torch.profiler import profile, schedule, tensorboard_trace_handler

import tw.profiler

pytestmark = pytest.mark.pure


@pytest.fixture
def record(tmp_path):
    def run(function, **options):
        with profile(record_shapes=True, **options) as profiler:
            function()
        profiler.export_chrome_trace(str(tmp_path / "trace.json"))
        return tw.profiler.load(tmp_path / "trace.json")

    return run


def under_autocast(a, b):
    with torch.autocast("cpu", torch.bfloat16):
        return torch.bmm(a, b)


@pytest.mark.parametrize(
    ("product", "expected"),
    [
        (under_autocast, [(8, "c10::BFloat16", 1)]),
        (torch.vmap(torch.mm), [(8, "float", 1)]),
        (lambda a, b: torch.addbmm(torch.zeros(20, 40), a, b), [(8, "float", 1)]),
        # A product and the two terms of its derivative.
        (lambda a, b: torch.func.jvp(torch.mm, (a[0], b[0]), (a[1], b[1])), [(1, "float", 3)]),
        (lambda a, b: a[0].to_sparse() @ b[0], []),
        (lambda a, b: a[0].to_sparse_csr() @ b[0], []),
    ],
    ids=["autocast", "vmap", "addbmm", "jvp", "coo", "csr"],
)
@pytest.mark.filterwarnings("ignore:Sparse CSR", "ignore:.*torch.jit")
def test_products_are_those_that_ran(record, product, expected):
    a, b = torch.ones(8, 20, 30), torch.ones(8, 30, 40)
    rows = record(lambda: product(a, b))["products"]
    assert columns(rows, "batch", "dtype", "calls") == expected
    assert set(columns(rows, "m", "n", "k")) <= {(20, 40, 30)}


def test_a_sharded_product_has_its_own_shape_and_only_its_own_kernels(load):
    trace = Recording()
    for at, length in [(0, 10), (100, 0)]:
        trace.operator("aten::mm", at, at + 50, shapes=[[10, 20], [20, 240]])
        trace.call("cudaLaunchKernel", at + 1, at + 2, kernel("cast", at + 10, at + 40))
        trace.operator("aten::mm", at + 20, at + 40, shapes=[[10, 20], [20, 30]])
        trace.call("cudaLaunchKernel", at + 21, at + 22, kernel("gemm", at + 40, at + 40 + length))
    assert columns(load(trace)["products"], "n", "calls", "total_us") == [(30, 2, 10)]


def test_a_copy_to_a_gpu_does_not_hide_the_hosts_products(load):
    trace = Recording()
    trace.operator("aten::mm", 0, 100, shapes=[[20, 30], [30, 40]])
    trace.call("cudaMemcpyAsync", 200, 210, transfer("gpu_memcpy", "Memcpy HtoD", 220, 230, 8))
    assert columns(load(trace)["products"], "timed_on", "total_us") == [("host", 100)]


@pytest.mark.parametrize(("correlation", "start"), [(5, 810), (15, 0)])
def test_work_without_a_launch_is_left_over_only_if_it_precedes_the_step(load, correlation, start):
    trace = Recording()
    trace.step(1, 0, 1000)
    trace.add("cuda_runtime", "cudaMalloc", 10, 20, arguments={"correlation": 10})
    trace.add("kernel", "lost", 510, 810, 7, 0, {"correlation": correlation})
    trace.add("cuda_runtime", "cudaLaunchKernel", 850, 855, arguments={"correlation": 20})
    trace.add("kernel", "found", 860, 900, 7, 0, {"correlation": 20})
    assert columns(load(trace)["steps"], "start_us", "total_us") == [(start, 1000 - start)]


def backlogged(lost, names_operator):
    """Three steps of three kernels, whose GPU falls behind. Launch number `lost` is missing."""
    trace = Recording()
    for at in range(9):
        start = 1000 * (at // 3) + 100 * (at % 3) + 10
        if at % 3 == 0:
            trace.step(at // 3, start - 10, start + 990)
        trace.operator("aten::mm", start, start + 50)
        origin = {"External id": trace.events[-1]["args"]["External id"]} if names_operator else {}
        work = kernel("gemm", 50 + 450 * at, 498 + 450 * at, **origin)
        trace.call("cudaLaunchKernel", start + 10, start + 20, work)
        if at == lost:
            del trace.events[-2]
    return trace


@pytest.mark.parametrize("names_operator", [False, True])
@pytest.mark.parametrize("lost", range(9))
def test_work_whose_launch_was_lost_stays_in_its_step(load, lost, names_operator):
    steps = load(backlogged(lost, names_operator))["steps"]
    assert columns(steps, "start_us", "kernel_us") == [(0, 1344), (1398, 1344), (2748, 1344)]


def test_the_first_operator_may_have_lost_several_launches(load):
    trace = Recording()
    trace.step(1, 0, 1000)
    trace.operator("aten::sort", 100, 400)
    for at in (110, 210, 310):
        trace.call("cudaLaunchKernel", at, at + 5, kernel("pass", at + 10, at + 60))
    trace.events = [e for at, e in enumerate(trace.events) if at not in (2, 4)]
    assert columns(load(trace)["steps"], "start_us", "kernel_us") == [(0, 150)]


def test_the_last_work_of_a_step_is_placed_by_the_operator_that_it_names(load):
    trace = backlogged(2, names_operator=True)
    trace.operator("aten::view", 1001, 1002)
    assert [row["start_us"] for row in load(trace)["steps"]] == [0, 1398, 2748]


def test_the_exporter_in_python_gives_the_same_memory(tmp_path):
    if "use_python_export" not in inspect.signature(profile.export_chrome_trace).parameters:
        pytest.skip("this release of torch has one exporter")
    with profile(profile_memory=True) as profiler:
        torch.ones(1000).exp().sum()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"), use_python_export=True)
    ours = columns(tw.profiler.load(tmp_path)["memory_operators"], "operator", "net_bytes")
    theirs = {event.key: event.cpu_memory_usage for event in profiler.key_averages()}
    assert dict(ours)["aten::exp"] == theirs["aten::exp"] == 4000


def test_no_option_is_advised_that_would_not_help(record, load):
    report = record(lambda: torch.ones(4).exp(), with_stack=True, profile_memory=True)
    assert "modules" in report.summary["missing"]
    assert "=True" not in str(report.summary["missing"])
    only_kernels = Recording()
    only_kernels.call("cudaLaunchKernel", 0, 5, kernel("gemm", 10, 20))
    notes = load(only_kernels, "kernels.json").summary["missing"]
    for table in ("modules", "operator_stacks", "operator_shapes", "products"):
        assert "ProfilerActivity.CPU" in notes[table]


@pytest.mark.parametrize("witness", ["cudaLaunchKernel", "cudaDeviceSynchronize"])
def test_an_impossible_duration_gets_a_warning(load, witness):
    trace = Recording()
    trace.call("cudaLaunchKernel", 0, 5, kernel("endless", 10, 3_000_010))
    trace.call(witness, 20, 25, *[kernel("next", 100, 110)] * (witness == "cudaLaunchKernel"))
    with pytest.warns(UserWarning, match="1 event .* impossible duration.* endless, at 3.00 s"):
        load(trace)


@pytest.mark.filterwarnings("error")
def test_work_that_may_overlap_gets_no_warning(load):
    trace = Recording()
    trace.call("cudaGraphLaunch", 0, 5, kernel("branch", 10, 900), kernel("beside", 20, 30))
    trace.call("cudaLaunchKernelExC", 10, 15, kernel("dependent", 800, 1000))
    trace.call("cudaLaunchKernel", 20, 25, kernel("other stream", 850, 860, stream=8))
    trace.call("cudaDeviceSynchronize", 30, 990)
    assert load(trace).warnings == []


def test_waiting_for_another_gpu_is_not_blamed_on_unrecorded_work(load):
    trace = Recording()
    trace.call("cudaLaunchKernel", 0, 5, kernel("first", 5, 5005))
    trace.call("cudaLaunchKernel", 10, 15, kernel("second", 5010, 5020, device=1))
    report = load(trace)
    second = [row for row in report["idle"] if row["device"] == "GPU 1"]
    assert dict(columns(second, "cause", "idle_us")) == {
        "other GPUs": 5005 - 15,
        "Python": 10,
        "launch latency": 5,
        "blocked": 5,
    }
    assert "Work that the trace doesn't show" not in [row["topic"] for row in report["advice"]]


def test_every_pass_over_a_graph_counts_for_its_modules(record):
    layer, x = torch.nn.Linear(8, 8), torch.ones(4, 8)

    def twice():
        loss = layer(x).sum()
        loss.backward(retain_graph=True)
        loss.backward()

    report = record(twice, with_stack=True)
    nodes = [
        row
        for row in report["operators"]
        if row["name"].endswith((": AddmmBackward0", ": TBackward0"))
    ]
    assert [row["calls"] for row in nodes] == [2, 2]
    (module,) = report["modules"]
    assert module["backward_host_us"] == pytest.approx(sum(row["host_us"] for row in nodes))


@pytest.mark.parametrize(("iterations", "topics"), [(3, ["Empty last step"]), (6, [])])
def test_a_loop_that_ends_early_is_pointed_out(tmp_path, iterations, topics):
    plan = schedule(wait=0, warmup=1, active=5, repeat=1)
    with profile(schedule=plan, on_trace_ready=tensorboard_trace_handler(tmp_path)) as profiler:
        for _ in range(iterations):
            torch.ones(4)
            profiler.step()
    assert [row["topic"] for row in tw.profiler.load(tmp_path)["advice"]] == topics


@pytest.mark.parametrize(("size", "waiting"), [(4, [500, 500, 0, 0]), (2, [None] * 4)])
def test_calls_that_may_be_of_different_groups_are_not_matched(tmp_path, size, waiting):
    job = {"world_size": 4, "pg_config": [{"pg_size": 4}, {"pg_size": size}]}
    for rank in range(4):
        trace = Recording(distributedInfo=job | {"rank": rank})
        trace.step(1, 0, 1000)
        trace.annotation("gloo:all_reduce", 100, (700, 200)[rank // 2])
        trace.write(tmp_path / f"rank{rank}.json")
    (job,) = tw.profiler.load(tmp_path).summary["jobs"]
    assert [row["waiting_us"] for row in job["ranks"]] == waiting
    assert any("several process groups" in note for note in job["notes"]) == (size == 2)
