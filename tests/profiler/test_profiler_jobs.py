"""Pairing collectives across ranks, against simulated jobs whose waits are known, and real ones."""

import json
import random
from collections import defaultdict
from itertools import count

import pytest
from profiler_traces import Recording, columns, corpus, kernel

import tw.profiler
from support.programs import python

pytestmark = pytest.mark.pure
SECOND = 10**6


class Job:
    """Ranks that compute and then meet in an all-reduce, which starts when the last arrives.

    `plan` has the members of each collective of a step. All have one size, so only their times
    or their sequence numbers tell them apart.
    """

    def __init__(self, plan, slow, steps=3, jitter=300, seed=0):
        self.size = len(set().union(*plan))
        self.calls, self.steps, self.waits = defaultdict(list), [], defaultdict(list)
        draw, now, numbers = random.Random(seed), [0] * self.size, defaultdict(count)
        for _ in range(steps):
            began = max(now)
            now = [began] * self.size
            for members in plan:
                arrival = {
                    rank: now[rank] + 1000 + 700 * (rank == slow) + draw.randint(0, jitter)
                    for rank in members
                }
                last, number = max(arrival.values()), next(numbers[members])
                for rank in members:
                    now[rank] = last + 200
                    self.calls[rank].append((members, number, arrival[rank], now[rank]))
                    self.waits[rank].append(last - arrival[rank])
            self.steps.append((began, max(now)))

    def trace(self, rank, lost=(), offset=0, style="nccl", **metadata):
        trace = Recording(distributedInfo={"rank": rank, "world_size": self.size}, **metadata)
        for number, (start, end) in enumerate(self.steps):
            trace.step(number, start + offset, end + offset)
        for at, (members, number, start, end) in enumerate(self.calls[rank]):
            start, end = start + offset, end + offset
            said = {"Collective name": "allreduce", "In msg nelems": 8, "dtype": "Float"}
            said |= {"Process Group Name": "1", "Process Group Ranks": str(list(members))}
            said |= {"Seq": number} if "seq" in style else {}
            if at in lost:
                continue
            if style == "gloo":
                trace.annotation("gloo:all_reduce", start, end, shapes=[[8]])
                continue
            trace.add("cpu_op", "record_param_comms", start - 9, start - 1, arguments=said)
            on_kernel = {} if "rocm" in style else said
            work = kernel("ncclDevKernel_Generic", start, end, **on_kernel)
            trace.call("cudaLaunchKernel", start - 8, start - 2, work)
        return trace

    def write(self, folder, lost=None, offsets=None, style="nccl"):
        for rank in range(self.size):
            trace = self.trace(
                rank, (lost or {}).get(rank, ()), (offsets or {}).get(rank, 0), style
            )
            trace.write(folder / f"rank{rank}.json")
        return folder


def jobs_in(folder):
    return tw.profiler.load(folder).summary["jobs"]


def total_waits(job):
    totals = defaultdict(float)
    for row in job["collectives"]:
        totals[row["rank"]] += row["waiting_us"] or 0
    return totals


@pytest.mark.parametrize("style", ["gloo", "nccl", "rocm seq"])
@pytest.mark.parametrize("offset", [0, -1900, 37_123, 5 * SECOND])
@pytest.mark.parametrize(
    "lost",
    [{}, {0: [0]}, {1: [0, 1]}, {0: [5]}, {1: [11]}, {0: [0], 1: [3]}, {0: [4, 9], 1: [5, 8]}],
    ids=str,
)
def test_calls_that_a_rank_lacks_shift_no_others(tmp_path, style, offset, lost):
    truth = Job([(0, 1)] * 4, slow=1)
    (job,) = jobs_in(truth.write(tmp_path, lost, {1: offset}, style))
    gone = set().union(*lost.values())
    expected = sum(wait for at, wait in enumerate(truth.waits[0]) if at not in gone)
    assert total_waits(job) == {0: expected, 1: 0}
    assert job["straggler"]["rank"] == 1


@pytest.mark.parametrize("style", ["nccl", "rocm seq"])
def test_ranks_in_several_process_groups(tmp_path, style):
    truth = Job([(0, 1), (2, 3), (0, 1), (2, 3), (0, 2), (1, 3), (0, 1, 2, 3)], slow=3)
    offsets = {1: 12, 2: -250_000, 3: -250_007}
    (job,) = jobs_in(truth.write(tmp_path, {2: [0]}, offsets, style))
    truth.waits[2][0] = truth.waits[3][0] = 0
    assert total_waits(job) == {rank: sum(waits) for rank, waits in truth.waits.items()}
    assert job["straggler"]["rank"] == 3


def test_no_rank_is_blamed_for_a_call_that_another_lacks(tmp_path):
    truth = Job([(0, 1, 2)] * 6, slow=2, steps=1, jitter=600)
    (job,) = jobs_in(truth.write(tmp_path, {2: range(5)}, style="nccl seq"))
    assert [row["caused_waiting_us"] for row in job["ranks"]][:2] == [0, 0]
    assert job["notes"] == [
        "5 collectives could be matched on only some of the ranks, so waiting may be understated."
    ]


@pytest.mark.parametrize(("style", "straggler"), [("nccl", None), ("nccl seq", 1)])
def test_a_pairing_that_is_unsure_names_no_straggler(tmp_path, style, straggler):
    truth = Job([(0, 1)] * 6, slow=1, steps=1, jitter=0)
    (job,) = jobs_in(truth.write(tmp_path, {0: [0]}, {1: 444}, style))
    assert (job["straggler"] or {}).get("rank") == straggler
    assert any("unsure" in note for note in job["notes"]) == (straggler is None)


def test_one_rank_lacks_the_first_call_of_a_short_trace_and_the_other_the_last(tmp_path):
    truth = Job([(0, 1)] * 5, slow=1, steps=1, jitter=600)
    (job,) = jobs_in(truth.write(tmp_path, {0: [0], 1: [4]}))
    assert total_waits(job) == {0: sum(truth.waits[0][1:4]), 1: 0}


def test_a_rank_that_wakes_late_from_its_wait_keeps_its_partner(tmp_path):
    for rank in range(2):
        trace = Recording(distributedInfo={"rank": rank, "world_size": 2})
        for at, lag in enumerate([10, 8000, 3000, 20, 2500]):
            end = 200_000 * (at + 1)
            span = (end - 300, end) if rank else (end - 100_300, end + lag)
            trace.annotation("gloo:all_reduce", *span)
        trace.write(tmp_path / f"rank{rank}.json")
    (job,) = jobs_in(tmp_path)
    assert (job["straggler"]["rank"], job["notes"]) == (1, [])


def test_calls_that_run_side_by_side_may_end_in_any_order(tmp_path):
    # DDP's buckets on Gloo's two threads, on a busy host. The times are in tenths of a millisecond.
    spans = [
        [(46, 1130), (63, 1157), (1130, 1290), (1157, 1305), (1290, 1446), (1305, 1463)],
        [(1069, 1193), (1113, 1150), (1150, 1217), (1194, 1296), (1217, 1444), (1297, 1456)],
    ]
    for rank, calls in enumerate(spans):
        trace = Recording(distributedInfo={"rank": rank, "world_size": 2})
        for at, (start, end) in enumerate(calls):
            trace.annotation("gloo:all_reduce", 100 * start, 100 * end, thread=20 + at)
        trace.write(tmp_path / f"rank{rank}.json")
    (job,) = jobs_in(tmp_path)
    assert (job["straggler"]["rank"], job["notes"]) == (1, [])


def test_sends_and_receives_are_not_paired(tmp_path):
    truth = Job([(0, 1)] * 2, slow=1)
    for rank in range(2):
        trace = truth.trace(rank, style="gloo")
        trace.annotation("gloo:send", 10, 20 + 900 * rank)
        trace.annotation("gloo:recv", 30, 40 + 900 * rank, thread=13)
        trace.write(tmp_path / f"rank{rank}.json")
    (job,) = jobs_in(tmp_path)
    assert total_waits(job) == {0: sum(truth.waits[0]), 1: 0}
    assert "Sends and receives are not matched." in job["notes"]


@pytest.mark.parametrize("style", ["gloo", "nccl seq"])
@pytest.mark.parametrize(
    ("later", "seed", "metadata"),
    [(3600 * SECOND, 0, {}), (SECOND // 2, 1, {}), (SECOND // 2, 0, {"host_name": "one"})],
    ids=["an hour later", "with other timings", "on the same host"],
)
def test_ranks_of_different_runs_are_not_paired(tmp_path, style, later, seed, metadata):
    Job([(0, 1)] * 4, 1, jitter=900).trace(0, style=style, **metadata).write(tmp_path / "a.json")
    second = Job([(0, 1)] * 4, 1, jitter=900, seed=seed)
    second.trace(1, (), later, style, **metadata).write(tmp_path / "b.json")
    jobs = jobs_in(tmp_path)
    assert columns(jobs, "traces", "straggler") == [(["a.json"], None), (["b.json"], None)]
    assert "different runs" in jobs[0]["notes"][-1]


@pytest.mark.parametrize("style", ["gloo", "nccl seq"])
@pytest.mark.parametrize("order", ["a0 b1 a1 b0", "a0 b0 b1 a1", "b1 a0 a1"])
def test_two_runs_at_the_same_time_keep_their_own_ranks(tmp_path, style, order):
    runs = {name: Job([(0, 1)] * 4, slow, seed=slow) for slow, name in enumerate("ab")}
    for stamp, name in enumerate(order.split(), 1):
        trace = runs[name[0]].trace(int(name[1]), style=style)
        trace.write(tmp_path / f"{name}.{stamp}.pt.trace.json")
    jobs = {" ".join(name[:2] for name in job["traces"]): job for job in jobs_in(tmp_path)}
    assert set(jobs) == {"a0 a1", "b0 b1" if "b0" in order else "b1"}
    assert total_waits(jobs["a0 a1"]) == {0: 0, 1: sum(runs["a"].waits[1])}


def test_a_rank_that_the_first_run_lacks_joins_its_own(tmp_path):
    truth = Job([(0, 1)] * 2, slow=1)
    for rank, stamp in [(0, 1), (0, 9), (1, 9)]:
        trace = truth.trace(rank, offset=stamp * SECOND - 40 * rank)
        trace.write(tmp_path / f"rank{rank}.{stamp}.pt.trace.json")
    assert [[name[:7] for name in job["traces"]] for job in jobs_in(tmp_path)] == [
        ["rank0.1"],
        ["rank0.9", "rank1.9"],
    ]


def test_each_trace_has_its_own_base_time(tmp_path):
    truth = Job([(0, 1)] * 2, slow=1)
    for rank in range(2):
        trace = truth.trace(rank, (), -rank * 9000 * SECOND, baseTimeNanoseconds=rank * 9 * 10**12)
        trace.write(tmp_path / f"rank{rank}.json")
    (job,) = jobs_in(tmp_path)
    assert job["straggler"]["rank"] == 1


@pytest.mark.long
@pytest.mark.parametrize("seed", range(300))
def test_random_losses_never_give_a_wrong_wait(tmp_path, seed):
    draw = random.Random(seed)
    size, length, steps = draw.randint(2, 5), draw.randint(3, 20), draw.randint(1, 4)
    truth = Job([tuple(range(size))] * length, size - 1, steps, seed=seed)
    every = range(length * steps)
    lost = {rank: draw.sample(every, draw.randint(0, len(every) // 4)) for rank in range(size)}
    offsets = {rank: draw.choice([0, draw.randint(-9000, 9000)]) for rank in range(size)}
    (job,) = jobs_in(truth.write(tmp_path, lost, offsets, draw.choice(["gloo", "nccl"])))
    if any("unsure" in note for note in job["notes"]):
        assert job["straggler"] is None
        return
    expected = dict.fromkeys(range(size), 0)
    for at in every:
        waits = {rank: truth.waits[rank][at] for rank in range(size) if at not in lost[rank]}
        for rank, wait in waits.items():
            expected[rank] += wait - min(waits.values())
    assert total_waits(job) == expected
    assert (job["straggler"] or {"rank": size - 1})["rank"] == size - 1


def test_a_public_job_whose_ranks_each_lack_calls():
    (job,) = tw.profiler.load(*sorted(corpus().glob("public/nccl_job_*.gz"))).summary["jobs"]
    # The excess of each kernel over the one on the other rank that ends with it, for two steps.
    first = (62783 - 57924) + (11727 - 8370) + (36158 - 13838) + (63644 - 62163)
    assert columns(job["ranks"], "waiting_us") == [(first / 2,), ((42744 - 42496) / 2,)]
    assert job["straggler"]["rank"] == 1


TWO_RUNS = """
import os, sys, time, torch, torch.distributed as dist
from torch.profiler import profile, schedule, tensorboard_trace_handler

def train(rank, folder, slow):
    dist.init_process_group("gloo", f"file://{folder}/store{slow}", rank=rank, world_size=2)
    steps = schedule(wait=0, warmup=1, active=2, repeat=1)
    handler = tensorboard_trace_handler(folder, f"slow{slow}_rank{rank}")
    with profile(schedule=steps, on_trace_ready=handler, record_shapes=True) as profiler:
        for call in range(9):
            asked = f"{folder}/asked{slow}_{call}"
            while rank == slow and not os.path.exists(asked):
                time.sleep(0.01)
            time.sleep((0.1 + call * (1 + slow) / 100) * (rank == slow))
            work = dist.all_reduce(torch.ones(1000), async_op=True)
            open(asked, "w").close()
            work.wait()
            if call % 3 == 2:
                profiler.step()
    dist.destroy_process_group()

for slow in (1, 0):
    torch.multiprocessing.start_processes(train, (sys.argv[1], slow), 2, start_method="fork")
"""


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    """Two real jobs on loopback, one after the other. Rank 1 is slow, and then rank 0."""
    folder = tmp_path_factory.mktemp("gloo")
    python(TWO_RUNS, folder, GLOO_SOCKET_IFNAME="lo")
    return folder


def test_the_late_rank_of_a_real_job_is_the_straggler(two_runs):
    jobs = jobs_in(two_runs)
    assert [job["straggler"]["rank"] for job in jobs] == [1, 0]
    assert columns(jobs[0]["collectives"], "rank", "name", "size_bytes", "calls") == [
        (0, "all_reduce", 4000, 6),
        (1, "all_reduce", 4000, 6),
    ]


def test_a_real_job_in_which_one_rank_lacks_its_first_call(two_runs, tmp_path):
    durations = []
    for rank, path in enumerate(sorted(two_runs.glob("slow1_*.json"))):
        trace = json.loads(path.read_text())
        calls = [each for each in trace["traceEvents"] if each["name"] == "gloo:all_reduce"]
        calls.sort(key=lambda call: call["ts"])
        durations.append([call["dur"] for call in calls[1:]])
        if rank == 1:
            trace["traceEvents"].remove(calls[0])
        (tmp_path / path.name).write_text(json.dumps(trace))
    (job,) = jobs_in(tmp_path)
    expected = sum(max(early - late, 0) for early, late in zip(*durations, strict=True))
    assert total_waits(job)[0] == pytest.approx(expected)
    assert job["straggler"]["rank"] == 1


def test_one_rank_from_each_of_two_real_runs_is_no_job(two_runs):
    paths = [*two_runs.glob("slow1_rank0*"), *two_runs.glob("slow0_rank1*")]
    jobs = tw.profiler.load(*paths).summary["jobs"]
    assert [job["straggler"] for job in jobs] == [None, None]
