"""Traces that are damaged, odd, huge or no traces at all."""

import gzip
import json
import random
import warnings

import pytest
from profiler_traces import EPOCH_US, Recording, columns, kernel, worked, write_job

import tw
import tw.profiler
from support.programs import python
from tw.profiler._reader import source

pytestmark = pytest.mark.pure
FRAME = b"nn.Module: ReLU_0"


@pytest.fixture
def read(tmp_path):
    """Load bytes. What they warn of is in the report."""

    def read(data, **options):
        (tmp_path / "trace.json").write_bytes(data)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return tw.profiler.load(tmp_path / "trace.json", **options)

    return read


@pytest.fixture(params=[1 << 20, 97], ids=["one block", "many blocks"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", request.param)


def respelled(change):
    def respell(text):
        trace = json.loads(text)
        for event in trace["traceEvents"]:
            event |= change(event)
        return json.dumps(trace).encode()

    return respell


def metadata_last(text):
    trace = json.loads(text)
    trace["deviceProperties"].append({"id": 1, "name": "Another"})
    return json.dumps(dict(reversed(trace.items()))).encode()


SPELLINGS = {
    "gzip": gzip.compress,
    "two gzip members": lambda text: gzip.compress(text[:999]) + gzip.compress(text[999:]),
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "byte order mark": lambda text: text.decode().encode("utf-8-sig"),
    "UTF-16": lambda text: text.decode().encode("utf-16"),
    "sorted and indented": lambda text: json.dumps(
        json.loads(text), indent=2, sort_keys=True
    ).encode(),
    "metadata last": metadata_last,
    "trailing comma": lambda text: text.replace(b"\n]", b",\n]"),
    "quoted numbers": lambda text: json.dumps(json.loads(text, parse_int=str)).encode(),
    "floats": lambda text: json.dumps(json.loads(text, parse_int=float)).encode(),
    "ids of both types": respelled(lambda e: {"tid": str(e["tid"])} if e["ts"] % 20 else {}),
    "arguments like events": respelled(
        lambda event: {"args": event.get("args", {}) | {"x": [{"ph": "X"}, {"name": "]"}]}}
    ),
}


@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_spelling_gives_the_same_tables(read, spelling):
    expected, found = read(worked().text()), read(SPELLINGS[spelling](worked().text()))
    assert dict(found) == dict(expected)
    assert found.warnings == []


def test_the_order_of_events_does_not_matter(read):
    shuffled = worked()
    random.Random(0).shuffle(shuffled.events)
    assert dict(read(shuffled.text())) == dict(read(worked().text()))


@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize(
    ("written", "name"),
    [
        (rb"C:\users\x\torch\nn.py(3): f", r"C:\users\x\torch\nn.py(3): f"),
        (b"ends in a backslash\\", "ends in a backslash\\"),
        (b'say "hello", twice', 'say "hello", twice'),
        (b'{"a": [1], "b": "}"}', '{"a": [1], "b": "}"}'),
        (b"two\nlines\x01", "two\nlines\x01"),
        (b"caf\xe9 \xff", "caf\ufffd \ufffd"),
    ],
)
def test_a_name_that_breaks_json_is_repaired(read, written, name):
    report = read(worked().text().replace(FRAME, b"nn.Module: " + written))
    assert report["modules"][2]["name"] == name
    assert report["steps"] == read(worked().text())["steps"]
    (warning,) = report.warnings
    assert "trace.json: repaired 1 event " in warning


def test_a_windows_path_that_happens_to_be_valid_json(read):
    report = read(worked().text().replace(b"train.py", rb"torch\nn\train.py"))
    assert r"torch\nn\train.py(10): main" in [row["stack"] for row in report["operator_stacks"]]


@pytest.mark.parametrize("value", [b"N/A", b"inf", b"nan", b""])
def test_a_value_that_breaks_json_costs_only_itself(read, value):
    report = read(worked().text().replace(b'"blocks per SM": 4,', b'"blocks per SM": %s,' % value))
    names = ("name", "total_us", "blocks_per_sm", "occupancy_share")
    assert columns(report["kernels"], *names)[2] == ("ampere_sgemm", 200, None, 0.75)


@pytest.mark.usefixtures("blocks")
def test_a_file_cut_at_any_point_gives_its_whole_events(read):
    text = worked().text()
    events = [json.dumps(event).encode() for event in worked().events]
    ends = [text.index(event) + len(event) for event in events]
    for size in [*range(ends[0], ends[-1], 149), *range(ends[-1], text.rindex(b"}"), 4)]:
        report, whole = read(text[:size]), sum(end <= size for end in ends)
        assert report.summary["events"] == whole, size
        assert "cut short" in report.warnings[0], size


def test_a_gzip_stream_that_is_cut_or_damaged(read):
    packed = gzip.compress(worked().text())
    assert "cut short" in read(packed[:-300]).warnings[0]
    report = read(packed[:-8] + bytes(8))
    assert "gzip stream is damaged" in report.warnings[0]
    assert report.summary["kernels"] == {"calls": 7, "total_us": 790}


@pytest.mark.parametrize(
    ("old", "new", "warning", "kernels"),
    [
        (b'"dur": 250', b'"dur": -250', "1 event with a negative duration", (7, 540)),
        (b'"dur": 250', b'"dur": null', "left out 1 event without a usable time", (6, 540)),
        (b'"dur": 250', b'"dur": 1e300', "left out 1 event without a usable time", (6, 540)),
        (b'"dur": 250', b'"dur": [250', "left out 1 event that could not be parsed", (6, 540)),
        (b'"ts": %d' % (EPOCH_US + 800), b'"ts": 0', "1 event with a timestamp of 0", (7, 790)),
        (b'"example"}', b'"example"}{"traceEvents": []}', "a second trace follows", (7, 790)),
    ],
)
def test_one_bad_event_costs_no_other(read, old, new, warning, kernels):
    report = read(worked().text().replace(old, new))
    assert tuple(report.summary["kernels"].values()) == kernels
    assert [warning in each for each in report.warnings] == [True]


def test_times_keep_their_nanoseconds_at_todays_epoch(read):
    trace = Recording()
    trace.call("cudaLaunchKernel", 0, 1, kernel("a", 7, 8), kernel("b", 9, 10, stream=8))
    text = trace.text()
    for start, fraction in {7: b"011", 9: b"250"}.items():
        old = b'"ts": %d, "dur": 1' % (EPOCH_US + start)
        text = text.replace(old, b'"ts": %d.%s, "dur": 0.301' % (EPOCH_US + 7, fraction))
    summary = read(text).summary
    assert summary["gpu_busy_us"] == 0.540  # from .011 to .551
    assert summary["kernels"]["total_us"] == 0.602


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b" \n", "empty"),
        (gzip.compress(b"", mtime=0), "empty"),
        (b"\x1f\x8b\x08", "gzip stream is cut short"),
        (b"PK\x03\x04" + bytes(99), "not a profiler trace"),
        (b"<html>", "not a profiler trace"),
        (b'{"hidden_size": 768}', "not a profiler trace"),
        (b"[1, 2, 3]", "not a usable trace"),
        (b"[" * 100_000, "not a usable trace"),
        (b'{"traceEvents": []}', "no events"),
        (b'[{"ph": "X", "cat": "v8", "name": "gc", "ts": 1, "dur": 1}]', "no events of torch"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_what_is_no_trace_is_refused(read, data, cause):
    with pytest.raises(tw.FormatError, match=rf"trace\.json: .*{cause}"):
        read(data)


def test_a_bomb_is_refused_before_much_of_it_is_parsed(read, monkeypatch):
    parsed = []
    monkeypatch.setattr("tw.profiler._reader.Columns.add", lambda _, text: parsed.append(len(text)))
    bomb = gzip.compress(b"[") + gzip.compress(b'{"ph": "X"},' * 10**6) * 1000
    with pytest.raises(tw.LimitError, match=r"200 times its size.*max_expanded_bytes"):
        read(bomb)
    assert sum(parsed) < source.FREE_BYTES / 3


def test_the_limit_can_be_set(read):
    text = worked().text()
    assert read(gzip.compress(text), max_expanded_bytes=len(text)).summary["steps"] == 2
    with pytest.raises(tw.LimitError, match=f"{len(text) - 1:,}"):
        read(gzip.compress(text), max_expanded_bytes=len(text) - 1)


def test_a_small_file_may_inflate_further_than_the_ratio(read):
    event = b'{"ph": "X", "cat": "cpu_op", "name": "a", "ts": 1, "dur": 1}' + b" " * 4000
    assert read(gzip.compress(b"[%s]" % b",".join([event] * 10_000))).summary["events"] == 10_000


def test_one_event_without_end_is_refused(read):
    with pytest.raises(tw.LimitError, match="in one event"):
        read(b'[{"name": "' + b"x" * 34 * 10**6)


def test_random_damage_gives_a_report_or_a_clear_error(read):
    rng, text, reports = random.Random(0), worked().text(), 0
    for _ in range(150):
        damaged = bytearray(text)
        for _ in range(rng.choice([1, 5, 40])):
            at = rng.randrange(len(damaged))
            piece = rng.choice(
                [b"", b'"', b"\\", b"}", b"{", b"]", b"[", b",", b"\xff", b"-", b"e9"]
            )
            damaged[at : at + rng.choice([0, 1, 30])] = piece
        try:
            report = read(bytes(damaged))
        except tw.FormatError:
            continue
        json.dumps([report.summary, dict(report)], allow_nan=False)
        reports += 1
    assert reports > 100


@pytest.mark.parametrize(
    "odd", [None, True, -1, 1e308, 10**30, "", "x", [], [[]], [[["a"]], 1], {"a": 1}], ids=repr
)
def test_odd_arguments_leave_the_times_alone(read, odd):
    trace = worked()
    trace.metadata["deviceProperties"] = [dict.fromkeys(trace.metadata["deviceProperties"][0], odd)]
    trace.metadata["deviceProperties"][0]["id"] = 0
    trace.metadata["distributedInfo"] = {"rank": odd, "world_size": odd}
    for event in trace.events:
        if "args" in event:
            kept = {key: event["args"].get(key) for key in ("correlation", "device", "Bytes")}
            event["args"] = dict.fromkeys(event["args"], odd) | kept
    report = read(trace.text())
    assert report["steps"] == read(worked().text())["steps"]
    json.dumps([report.summary, dict(report)], allow_nan=False)


def test_one_bad_rank_does_not_stop_the_others(tmp_path):
    (write_job(tmp_path) / "rank2.1750000000.pt.trace.json").write_bytes(b"oops" * 100_000)
    with pytest.warns(UserWarning, match=r"left out .*rank2.*not a profiler trace"):
        report = tw.profiler.load(tmp_path)
    assert columns(report["ranks"], "rank", "waiting_us") == [(0, 75), (1, 0)]
    assert len(report.summary["failures"]) == 1


def test_large_ranks_are_read_by_other_processes_to_the_same_tables(tmp_path):
    expected = dict(tw.profiler.load(write_job(tmp_path)))
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes() + b" " * 10**6)
    assert dict(tw.profiler.load(tmp_path)) == expected


def test_bad_arguments(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        tw.profiler.load(tmp_path / "absent")
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(FileNotFoundError, match="there is no trace"):
        tw.profiler.load(tmp_path)
    with pytest.raises(TypeError, match="path must be"):
        tw.profiler.load(3)
    with pytest.raises(ValueError, match="max_expanded_bytes"):
        tw.profiler.load(tmp_path, max_expanded_bytes=0)
    report = tw.profiler.load(write_job(tmp_path))
    with pytest.raises(KeyError, match="there are steps, devices"):
        report["kernel"]
    with pytest.raises(TypeError, match="after must be a Report"):
        tw.profiler.diff(report, tmp_path)


def test_reading_needs_no_torch(tmp_path):
    code = "import sys, tw.profiler; tw.profiler.load(sys.argv[1]); print(*sys.modules)"
    assert not {"torch", "tensorboard"} & set(python(code, write_job(tmp_path)).split())
