"""Every table, against answers that were worked out from the times in `worked`."""

import pytest
from profiler_traces import GPU, Recording, columns, kernel, worked, write_job

import tw.profiler

pytestmark = pytest.mark.pure
ENGINE = "autograd::engine::evaluate_function: AddmmBackward0"
PARTS = ("kernel", "memcpy", "memset", "communication", "runtime", "dataloader", "cpu", "other")


def near(value):
    return pytest.approx(value, abs=1e-6)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return tw.profiler.load(worked().write(tmp_path_factory.mktemp("one") / "trace.json"))


def test_steps(report):
    assert columns(report["steps"], "step", "start_us", "total_us") == [
        ("1", 0, 1050),
        ("2", 1050, 450),
    ]
    assert columns(report["steps"], *(f"{part}_us" for part in PARTS)) == [
        (200 + 30 + 200, 40, 10, 1050 - 880, 10 + 10 + 5 + 10, 200, 20 + 30 + 55, 50 + 10),
        (100 + 10, 0, 0, 0, 40 + 30 + 10, 0, 20 + 10 + 10, 50 + 100 + 10 + 60),
    ]


def test_devices(report):
    assert report["devices"] == [
        {
            "trace": "trace.json",
            "device": "GPU 0",
            "name": "Example GPU",
            "memory_bytes": 16 * 10**9,
            "capability": "8.0",
            "sms": 64,
            "busy_us": 710 + 40 + 10,
            "utilization_share": near((200 + 30 + 370 + 100 + 10) / 1500),
            # While the all-reduce runs beside the sgemm, the SMs are full already.
            "sm_efficiency_share": near((200 + 30 / 2 + 200 + 170 / 4 + 100 + 10 / 4) / 1500),
            "occupancy_share": near((100 + 6 + 150 + 25 + 100 + 4) / 790),
            "tensor_core_share": near(200 / 790),
        }
    ]


def test_why_the_gpu_sat_idle(report):
    assert columns(report["idle"], "cause", "idle_us") == [
        ("Python", 50 + 50 + 100 + 60),
        ("data loading", 200),
        ("launch latency", 20 + 20 + 15 + 20 + 50 + 25),
        ("operators", 10 + 20 + 25 + 10 + 10 + 15),
        ("synchronization", 30),
        ("queued", 10),
    ]
    assert report["idle"][1]["idle_share"] == near(200 / (1500 - 760))
    assert columns(report["gaps"], "start_us", "idle_us", "cause", "next_operator")[:2] == [
        (0, 230, "data loading", "aten::copy_"),
        (1260, 170, "Python", "aten::relu"),
    ]
    assert [row["idle_us"] for row in report["gaps"]] == [230, 170, 110, 90, 60, 40, 30, 10]


def test_a_graph_behind_unrecorded_work_is_not_blamed_on_its_launches(load):
    trace = Recording()
    kernels = [kernel("tiny", at, at + 2) for at in range(8000, 8100, 5)]
    trace.call("hipGraphLaunch", 0, 500, *kernels)
    report = load(trace)
    assert columns(report["idle"], "cause", "idle_us") == [
        ("blocked", 7500),
        ("launch latency", 500),
        ("queued", 19 * 3),
    ]
    (advice,) = report["advice"]
    assert advice["topic"] == "Work that the trace doesn't show"
    assert "For 93% of the time" in advice["evidence"]


def test_operators(report):
    names = ("name", "calls", "self_device_us", "device_us", "self_host_us", "host_us")
    assert columns(report["operators"], *names, "launches", "tensor_core_share") == [
        ("record_param_comms", 1, 250, 250, 10, 40, 1, 0),
        ("aten::mm", 1, 210, 210, 65, 80, 2, 0),
        ("aten::addmm", 1, 200, 200, 40, 50, 1, 1),
        ("CompiledFunction", 1, 100, 100, 60, 100, 2, 0),
        ("aten::relu", 2, 40, 40, 60, 80, 2, 0),
        ("aten::copy_", 1, 40, 40, 30, 40, 1, 0),
        ("AddmmBackward0", 1, 0, 210, 50, 130, 0, 0),
        ("aten::stack", 1, 0, 0, 40, 40, 0, None),
        ("aten::item", 1, 0, 0, 20, 80, 0, None),
        ("aten::linear", 1, 0, 200, 20, 70, 0, 1),
        (ENGINE, 1, 0, 210, 20, 150, 0, 0),
        ("aten::to", 1, 0, 40, 10, 50, 0, 0),
    ]


def test_operators_by_shape_and_by_stack(report):
    def relu(table):
        return [row for row in report[table] if row["name"] == "aten::relu"]

    assert columns(relu("operator_shapes"), "input_shapes", "input_dtypes", "device_us") == [
        ("[[200, 500]]", "float", 30),
        ("[[8]]", "float", 10),
    ]
    assert columns(relu("operator_stacks"), "stack", "host_us") == [
        ("nn.Module: ReLU_0\nnn.Module: Net_0\ntrain.py(10): main", 60),
        ("train.py(10): main", 20),
    ]


def test_annotations(report):
    assert columns(report["annotations"], "calls", "host_us", "device_us") == [
        (1, 200, 0),
        (1, 30, 250),
    ]


def test_an_operator_that_calls_itself_counts_its_time_once(load):
    trace = Recording()
    trace.operator("aten::sum", 0, 100)
    trace.operator("aten::sum", 10, 60)
    trace.call("cudaLaunchKernel", 20, 30, kernel("reduce", 40, 47))
    names = ("calls", "host_us", "self_host_us", "device_us")
    assert columns(load(trace)["operators"], *names) == [(2, 100, 90, 7)]


def test_kernels(report):
    names = ("name", "calls", "total_us", "min_us", "mean_us", "max_us")
    assert columns(report["kernels"], *names, "tensor_cores", "communication") == [
        ("ncclDevKernel_AllReduce", 1, 250, 250, 250, 250, False, True),
        ("ampere_s16816gemm", 1, 200, 200, 200, 200, True, False),
        ("ampere_sgemm", 1, 200, 200, 200, 200, False, False),
        ("triton_red_1", 1, 60, 60, 60, 60, False, False),
        ("relu_kernel", 2, 40, 10, 20, 30, False, False),
        ("triton_poi_0", 1, 40, 40, 40, 40, False, False),
    ]
    relu = report["kernels"][4]
    assert relu["time_share"] == near(40 / 790)
    assert relu["blocks_per_sm"] == near((30 * 0.5 + 10 * 0.25) / 40)
    assert relu["occupancy_share"] == near((30 * 0.2 + 10 * 0.4) / 40)


def test_kernels_by_launch(report):
    launches = report["kernel_launches"]
    assert columns(launches, "operator", "launched_by", "grid", "total_us") == [
        ("record_param_comms", "cudaLaunchKernel", "[16, 1, 1]", 250),
        ("aten::addmm", "cudaLaunchKernel", "[128, 1, 1]", 200),
        ("aten::mm", "cuLaunchKernel", "[256, 1, 1]", 200),
        ("CompiledFunction", "cudaGraphLaunch", "[64, 1, 1]", 60),
        ("CompiledFunction", "cudaGraphLaunch", "[64, 1, 1]", 40),
        ("aten::relu", "cudaLaunchKernel", "[32, 1, 1]", 30),
        ("aten::relu", "cudaLaunchKernel", "[16, 1, 1]", 10),
    ]
    assert set(columns(launches, "block", "registers", "shared_bytes")) == {
        ("[128, 1, 1]", 32, 1024)
    }
    assert columns(report["copies"], "name", "total_us", "total_bytes", "bytes_per_s") == [
        ("Memcpy HtoD", 40, 4000, 100e6),
        ("Memset", 10, 500, 50e6),
    ]


def test_products(report):
    names = ("name", "m", "n", "k", "dtype", "total_us", "flops", "flops_per_s")
    assert columns(report["products"], *names) == [
        ("aten::addmm", 200, 500, 1000, "c10::Half", 200, 2e8, 1e12),
        ("aten::mm", 500, 400, 200, "float", 200, 8e7, 4e11),  # without its fill
    ]


def test_products_on_a_cpu_are_timed_on_the_host_and_counted_once(load):
    trace = Recording()
    trace.operator("aten::baddbmm", 0, 100, shapes=[[2, 10, 30], [2, 10, 20], [2, 20, 30]])
    trace.operator("aten::addmm", 10, 40, shapes=[[10, 30], [10, 20], [20, 30]])
    trace.operator("aten::mv", 200, 204, shapes=[[10, 20], [20]])
    names = ("batch", "m", "n", "k", "timed_on", "flops_per_s")
    assert columns(load(trace)["products"], *names) == [
        (2, 10, 30, 20, "host", 24_000 / 100e-6),
        (1, 10, 1, 20, "host", 1e8),
    ]


def test_memory(report):
    def on_gpu(table, *names):
        return columns([row for row in report[table] if row["device"] == "GPU 0"], *names)

    names = ("device", "peak_allocated_bytes", "peak_reserved_bytes", "peak_at_us", "allocations")
    assert columns(report["memory"], *names) == [
        ("CPU", 4000, None, 160, 1),
        ("GPU 0", 10000, 16384, 622, 4),
    ]
    assert on_gpu("memory_curve", "time_us", "allocated_bytes", "reserved_bytes") == [
        (207, 5000, 8192),
        (335, 7500, 8192),
        (425, 9500, 16384),
        (495, 7000, 16384),
        (622, 10000, 16384),
        (745, 8000, 16384),
    ]
    assert on_gpu("memory_at_peak", "operator", "size_bytes") == [
        ("aten::to", 4000),
        (ENGINE, 3000),
        ("aten::relu", 2000),
        ("(unrecorded)", 1000),
    ]
    assert on_gpu("allocations", "allocated_by", "size_bytes", "lifetime_us", "alive_at_peak") == [
        ("aten::copy_", 4000, None, True),
        ("aten::mm", 3000, None, True),
        ("aten::addmm", 2500, 495 - 335, False),
        ("aten::relu", 2000, 745 - 425, True),
    ]
    names = ("self_allocated_bytes", "allocated_bytes", "self_net_bytes", "net_bytes")
    assert on_gpu("memory_operators", "operator", *names) == [
        ("aten::copy_", 4000, 4000, 4000, 4000),
        ("aten::mm", 3000, 3000, 3000, 3000),
        ("aten::addmm", 2500, 2500, 2500, 2500),
        ("aten::relu", 2000, 2000, 2000, 2000),
        ("aten::to", 0, 4000, 0, 4000),
        ("AddmmBackward0", 0, 3000, 0, 3000),
        (ENGINE, 0, 3000, -2000, 1000),
        ("aten::linear", 0, 2500, 0, 2500),
        ("(outside any operator)", 0, 0, -2500, -2500),
    ]


def test_a_long_memory_curve_is_thinned_but_keeps_its_extremes(load):
    trace, level = Recording(), 1000
    trace.operator("aten::empty", 0, 1)
    for at in range(30_000):
        change = {12_346: 9000, 12_347: -9000}.get(at, -8 if at % 2 else 8)
        level += change
        trace.memory(at, change, 1, level, 0)
    curve = [row["allocated_bytes"] for row in load(trace)["memory_curve"]]
    assert len(curve) < 15_000
    assert (min(curve), max(curve), curve[-1]) == (1000, 10_000, 1000)


def test_modules(report):
    names = ("path", "depth", "operators", "host_us", "self_host_us", "device_us", "self_device_us")
    assert columns(report["modules"], *names, "backward_host_us", "backward_device_us") == [
        ("Net_0", 0, 2, 200, 30, 230, 0, 150, 210),
        ("Net_0/Linear_0", 1, 1, 90, 90, 200, 200, 150, 210),
        ("Net_0/ReLU_0", 1, 1, 80, 80, 30, 30, 0, 0),
    ]


def test_ranks(tmp_path):
    job = tw.profiler.load(write_job(tmp_path))
    names = ("compute_only_us", "overlap_us", "exposed_us", "other_us", "collectives_us")
    assert columns(job["rank_steps"], "rank", "step", *names, "waiting_us") == [
        (0, "1", 350, 80, 170, 450, 250, 150),
        (0, "2", 110, 0, 0, 340, 0, 0),
        (1, "1", 430, 0, 100, 520, 100, 0),
        (1, "2", 110, 0, 0, 340, 0, 0),
    ]
    assert columns(job["ranks"], *names, "waiting_us", "caused_waiting_us") == [
        (230, 40, 85, 395, 125, 75, 0),
        (270, 0, 50, 430, 50, 0, 75),
    ]
    assert columns(job["collectives"], "rank", "name", "size_bytes", "total_us", "waiting_us") == [
        (0, "all_reduce", 4 * 1000 * 500, 250, 150),
        (1, "all_reduce", 4 * 1000 * 500, 100, 0),
    ]
    (summary,) = job.summary["jobs"]
    assert summary["straggler"]["rank"] == 1
    assert "75.0 µs a step for rank 1" in summary["straggler"]["evidence"]


def test_ranks_that_take_turns_to_be_late_have_no_straggler(tmp_path):
    for rank in range(2):
        trace = Recording(distributedInfo={"rank": rank, "world_size": 4})
        for step in range(2):
            trace.step(step, 1000 * step, 1000 * step + 1000)
            start = 1000 * step + (800 if step == rank else 100)
            trace.annotation("gloo:all_reduce", start, 1000 * step + 900)
        trace.write(tmp_path / f"rank{rank}.json")
    (job,) = tw.profiler.load(tmp_path).summary["jobs"]
    assert columns(job["ranks"], "waiting_us", "caused_waiting_us") == [(350, 350)] * 2
    assert job["straggler"] is None
    assert "Only 2 of 4 ranks" in job["notes"][0]


def test_waits_that_overlap_count_once(tmp_path):
    for rank, starts in enumerate([(100, 200), (600, 650)]):
        trace = Recording(distributedInfo={"rank": rank, "world_size": 2})
        for thread, start, end in zip((21, 22), starts, (700, 800), strict=True):
            trace.annotation("gloo:all_reduce", start, end, thread)
        trace.write(tmp_path / f"rank{rank}.json")
    names = ("collectives_us", "waiting_us", "caused_waiting_us")
    assert columns(tw.profiler.load(tmp_path)["ranks"], *names) == [(700, 550, 0), (200, 0, 550)]


def test_diff(report, load):
    changes = tw.profiler.diff(report, load(worked(relu="fused", sgemm_end=780)))
    names = ("name", "change_device_us", "before_device_us", "after_device_us", "change_calls")
    assert columns(changes["kernels"], *names)[:4] == [  # for each of two steps
        ("ampere_sgemm", -50, 100, 50, 0),
        ("fused", 20, 0, 20, 1),
        ("relu_kernel", -20, 20, 0, -1),
        ("ampere_s16816gemm", 0, 100, 100, 0),
    ]
    assert columns(changes["operators"], *names)[0] == ("aten::mm", -50, 105, 55, 0)


def test_a_diff_without_steps_is_of_whole_traces(load):
    sides = []
    for length in (100, 130):
        trace = Recording()
        trace.annotation("fetch", 0, length)
        trace.operator("aten::stack", 10, 20)
        sides.append(load(trace))
    changes = tw.profiler.diff(*sides)
    assert columns(changes["annotations"], "name", "change_host_us") == [("fetch", 30)]
    assert columns(changes["operators"], "before_host_us", "change_host_us") == [(10, 0)]


def test_advice_quotes_its_evidence(report):
    advice = dict(columns(report["advice"], "topic", "evidence"))
    assert list(advice) == ["Slow DataLoader", "Exposed communication", "Idle GPU"]
    assert "100.0 µs, or 13% of a step" in advice["Slow DataLoader"]
    assert "85.0 µs, or 11% of a step" in advice["Exposed communication"]
    assert "47% of the time" in advice["Idle GPU"]


@pytest.mark.parametrize(
    ("name", "length", "expected"),
    [
        ("volta_h884gemm", 98, {}),
        ("volta_sgemm", 98, {"Unused tensor cores": "100% of kernel time, and 0% of that"}),
        ("volta_h884gemm", 2, {"Tiny kernels": "20 of 20 kernels", "Idle GPU": "2% of the time"}),
    ],
)
def test_advice_on_kernels(load, name, length, expected):
    trace = Recording(deviceProperties=[GPU])
    trace.step(0, 0, 2000)
    for at in range(0, 2000, 100):
        trace.operator("aten::mm", at, at + 2)
        trace.call("cudaLaunchKernel", at, at + 1, kernel(name, at + 2, at + 2 + length))
    advice = dict(columns(load(trace)["advice"], "topic", "evidence"))
    assert advice.keys() == expected.keys()
    assert all(expected[topic] in advice[topic] for topic in advice)


@pytest.mark.parametrize(
    ("name", "tensor_cores", "communication"),
    [
        ("sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64", True, False),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize32x32x8_stage3_ffma", False, False),
        ("cutlass_80_simt_sgemm_128x64_8x5_nn_align1", False, False),
        ("nvjet_tst_128x64_64x8_2x1_v_bz_TNT", True, False),
        ("triton_tem_fused_mm_0", True, False),
        ("Cijk_Alik_Bljk_BBS_BH_MT128x128x64_MI16x16x1_SN", True, False),
        ("cutlass_80_tensorop_s1688gemm_64x64_16x6_nn_align4", True, False),
        ("_ZN2ck16tensor_operation6device37kernel_batched_gemm_xdlops_bwd_weight", True, False),
        ("SubTensorOpWithScalar1d", False, False),
        ("SubTensorOpWithCastTensor1d", False, False),
        ("cummax_helper_kernel", False, False),
        ("_GLOBAL__N__2c884ab1_13_SummaryOps_cu_kernelHistogram1D", False, False),
        ("triton_poi_fused__sdpa_mask_0", False, False),
        ("fmha_bwd_convert_dq_kernel", False, False),
        ("flash_bwd_clear_dkvaccum_kernel", False, False),
        ("ck_tile::FmhaBwdOGradDotOKernel", False, False),
        ("flash::FlashAttnBwdPostprocessConvertdQ<cute::SM90::GMMA::MMA_64x64x16>", False, False),
        ("sm80_xmma_wgrad_implicit_gemm_tensor16x8x8_execute_split_k_kernel_cudnn", False, False),
        ("kernelPointwiseApply2<TensorOp<float>>", False, False),
        ("void rccl_main_kernel<1>(ncclDevComm*)", False, True),
        ("my_funccleaner", False, False),
    ],
)
def test_what_a_kernels_name_tells(load, name, tensor_cores, communication):
    trace = Recording()
    trace.call("hipLaunchKernel", 0, 1, kernel(name, 2, 3))
    assert columns(load(trace)["kernels"], "tensor_cores", "communication") == [
        (tensor_cores, communication)
    ]


def test_an_empty_view_names_the_option_that_fills_it(report, load):
    trace = Recording()
    trace.operator("aten::mm", 0, 10)
    bare = load(trace)
    for table, option in {
        "kernels": "ProfilerActivity.CUDA",
        "operator_shapes": "record_shapes=True",
        "products": "record_shapes=True",
        "operator_stacks": "with_stack=True",
        "modules": "with_stack=True",
        "memory": "profile_memory=True",
    }.items():
        assert bare[table] == []
        assert option in bare.summary["missing"][table]
    assert "schedule" in bare.summary["missing"]["steps"]
    assert report.summary["missing"] == {}
