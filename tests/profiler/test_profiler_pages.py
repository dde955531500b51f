"""The pages in Chromium: from a file, from the server and in TensorBoard."""

import contextlib
import http.client
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from profiler_pages import Page, page_of, server, serving
from profiler_traces import Recording, kernel, worked, write_job
from selenium.webdriver import ActionChains, Keys

from support.browser import browse, chromium, console_errors  # noqa: F401
from support.programs import run

pytestmark = [pytest.mark.pure, pytest.mark.newest_torch]
MARKUP = '</script><img src=x onerror="document.title=1"><b>'


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages") / "runs"
    write_job(folder / "first")
    for stamp, end in {1: 780, 2: 700}.items():
        worked(relu=MARKUP, sgemm_end=end).write(
            folder / "second" / f"solo.{stamp}.pt.trace.json.gz"
        )
    return folder


@pytest.fixture(scope="module", params=["file", "server", "tensorboard"])
def address(request, runs):
    if request.param == "file":
        yield page_of(runs)
    elif request.param == "server":
        with server(runs) as url:
            yield url
    else:
        options = ("--logdir", runs, "--host=127.0.0.1", "--port=0", "--load_fast=false")
        with serving("tensorboard.main", *options, stream="stderr", TMPDIR=str(runs.parent)) as url:
            yield f"{url}#tw_profiler"


@pytest.fixture
def page(address, browse):  # noqa: F811
    page = Page(browse(address), framed="#" in str(address))
    yield page
    if page.framed:  # so that the next test starts afresh
        page.driver.execute_script("Storage.prototype.setItem = () => {}; sessionStorage.clear()")


def test_every_view_shows_its_figures(page):
    for view, (charts, *texts) in {
        "Overview": (1, "750 µs A step", "47.3%", "Slow DataLoader", "data loading 200 µs"),
        "Operators": (2, "aten::mm 1 210 µs 210 µs 65 µs 80 µs"),
        "Kernels": (1, "relu_kernel 2 40 µs 5.1% 20 µs 10 µs 30 µs"),
        "Products": (2, "aten::addmm 1 200 500 1,000", "1.00 T"),
        "Timeline": (2, "1.50 ms of 1.50 ms"),
        "Memory": (1, "10.0 kB Peak allocated", "aten::to 1 4.00 kB"),
        "Distributed": (2, "75.0 µs a step for rank 1", "all_reduce 2.00 MB"),
        "Modules": (0, "Linear_0 1 1 200 µs"),
        "Diff": (1, "aten::mm -50 µs 105 µs 55 µs"),
    }.items():
        page.open(view)
        assert len(page.all("main canvas")) == charts, view
        for text in texts:
            assert text in page.text()
        assert console_errors(page.driver) == [], view


def test_tables_sort_filter_and_open(page):
    page.open("Operators")
    assert page.names()[0] == "record_param_comms"
    page.press("Calls")
    assert page.names()[0] == "aten::relu"
    page.press("Host")
    assert page.names()[0].startswith("autograd::engine")
    page.one("input[type=search]").send_keys("ATEN mm")
    assert page.names() == ["aten::mm", "aten::addmm"]
    page.press("Host")
    assert page.names() == ["aten::addmm", "aten::mm"]
    page.one("tr.opens").click()
    assert "ampere_s16816gemm" in page.text("tr.details")
    assert "Linear_0 ← Net_0 ← train.py(10)" in page.text("tr.details")
    page.press("By input shape")
    assert "[[500, 200], [200, 400]]" in page.text("table")

    page.open("Modules")
    assert len(page.names()) == 3
    page.one(".twisty").click()
    assert len(page.names()) == 1


def test_the_timeline_zooms_searches_and_links(page):
    page.open("Timeline")
    whole = page.picture(".lanes")
    page.press("+")
    assert page.text(".range") == "750 µs of 1.50 ms"
    assert page.picture(".lanes") != whole
    page.one(".lanes").send_keys("w")
    assert page.text(".range") == "525 µs of 1.50 ms"
    page.press("All")
    assert page.picture(".lanes") == whole

    # The middle of the first track's second lane, at 100 µs.
    size = page.one(".lanes").size
    x, y = size["width"] * (100 / 1500 - 0.5), 20 + 20 + 1.5 * 17 - size["height"] / 2
    ActionChains(page.driver).move_to_element_with_offset(
        page.one(".lanes"), x, y
    ).click().perform()
    assert page.text(".selection").startswith("enumerate(DataLoader)")

    page.one("input[type=search]").send_keys("relu_k")
    assert page.text(".count") == "2 found"
    page.one("input[type=search]").clear()
    page.one("input[type=search]").send_keys("compiledf", Keys.ENTER)
    assert "Launched 2, for 100 µs on the device" in page.text(".selection")
    page.press("60 µs · triton_red_1")
    assert page.text(".selection").startswith("triton_red_1")
    links = [button.text for button in page.all(".selection button")]
    assert links == ["40 µs · cudaGraphLaunch", "100 µs · CompiledFunction"]


def test_reload_and_back_keep_a_tables_state(page):
    page.open("Operators")
    page.press("By input shape")
    page.press("Host")
    page.one("input[type=search]").send_keys("mm")
    page.one("tr.opens").click()
    before = page.text()
    assert "Show in the timeline" in before
    page.reload("Operators")
    assert page.text() == before
    page.open("Kernels")
    page.back("Operators")
    assert page.text() == before
    assert page.one("input[type=search]").get_attribute("value") == "mm"


def test_reload_and_back_keep_the_timelines_state(page):
    def shown():
        texts = [page.text(part) for part in (".range", ".count", ".selection")]
        return *texts, page.one("input[type=search]").get_attribute("value")

    page.open("Timeline")
    page.one("input[type=search]").send_keys("relu_k", Keys.ENTER, Keys.ENTER)
    page.press("\N{MINUS SIGN}")
    before, address = shown(), page.driver.execute_script("return location.hash")
    assert before[:2] == ("117 µs of 1.50 ms", "2 of 2")
    page.reload("Timeline")
    assert shown() == before
    page.open("Memory")
    page.back("Timeline")
    assert shown() == before
    assert page.driver.execute_script("return location.hash") == address


def test_the_memory_chart_zooms(page):
    page.open("Memory")
    canvas = page.one("canvas")
    script = "const { min, max } = Chart.getChart(arguments[0]).scales.x; return [min, max]"
    assert page.driver.execute_script(script, canvas) == [207, 745]
    ActionChains(page.driver).drag_and_drop_by_offset(canvas, 200, 0).perform()
    low, high = page.driver.execute_script(script, canvas)
    assert 400 < low < high < 700
    page.reload("Memory")
    canvas = page.one("canvas")
    assert page.driver.execute_script(script, canvas) == [low, high]
    ActionChains(page.driver).double_click(canvas).perform()
    assert page.driver.execute_script(script, canvas) == [207, 745]
    page.choose("Device", "CPU")
    page.until(lambda: "4.00 kB Peak allocated" in page.text())


def test_runs_workers_and_spans_and_names_that_are_markup(page):
    page.open("Kernels")
    page.choose("Worker", "rank1")
    page.until(lambda: "ncclDevKernel_AllReduce 1 100 µs" in page.text())
    page.choose("Run", "second")
    page.until(lambda: "ampere_sgemm 1 100 µs" in page.text())
    page.choose("Span", "2")
    page.until(lambda: "ampere_sgemm 1 20 µs" in page.text())
    assert MARKUP in page.names()
    page.open("Timeline")
    page.one("input[type=search]").send_keys("onerror", Keys.ENTER)
    assert MARKUP in page.text(".selection")
    assert page.all("img") == []


def test_empty_views_warnings_and_a_bad_file(browse, tmp_path):  # noqa: F811
    trace = Recording()
    trace.operator("aten::mm", 0, 10)
    (tmp_path / "a.json").write_bytes(trace.text()[:-9])
    (tmp_path / "b.json").write_text("oops")
    page = Page(browse(page_of(tmp_path / "a.json", tmp_path / "b.json")))
    assert "cut short" in page.text(".warning")
    for view, text in {
        "Kernels": "ProfilerActivity.CUDA",
        "Products": "record_shapes=True",
        "Memory": "profile_memory=True",
        "Distributed": "Profile each rank",
        "Modules": "with_stack=True",
        "Diff": "not a profiler trace",
    }.items():
        page.open(view)
        assert text in page.text()


def test_a_frame_of_the_timeline_draws_by_the_pixel_not_the_event(browse, tmp_path):  # noqa: F811
    trace = Recording()
    for at in range(0, 300_000, 10):
        trace.operator(f"op{at % 7}", at, at + 8)
        trace.call("cudaLaunchKernel", at + 1, at + 2, kernel("k", at + 3, at + 6))
    page = Page(browse(page_of(trace.write(tmp_path / "long.json"))))
    page.open("Timeline")
    page.picture(".lanes")
    page.driver.execute_script(
        """const search = Events.prototype.endingAfter;
        window.visits = 0;
        Events.prototype.endingAfter = function (...all) {
            visits++;
            return search.apply(this, all);
        };"""
    )
    page.press("All")
    page.picture(".lanes")
    assert 0 < page.driver.execute_script("return visits") <= 3 * 1440


def test_the_server_picks_up_new_and_changed_traces(browse, tmp_path):  # noqa: F811
    with server(tmp_path) as url:
        page = Page(browse(url))
        assert "No traces yet" in page.text()
        path = tmp_path / "run" / "w.1.pt.trace.json"
        path.parent.mkdir()
        path.write_bytes(worked().text()[:3000])
        page.until(lambda: "cut short" in page.text())
        worked().write(path)
        page.until(lambda: "750 µs A step" in page.text() and "cut short" not in page.text())
        page.driver.get("about:blank")


def test_the_server_serves_only_the_report_and_only_on_loopback(runs):
    with server(runs) as url:
        port = urlsplit(url).port

        def status(path, method="GET", **headers):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request(method, path, headers=headers)
                return connection.getresponse().status

        assert status("/") == status("/part?key=index", Host=f"localhost:{port}") == 200
        assert status("/", Host="example.invalid") == 403
        trace = "first/rank0.1750000000.pt.trace.json"
        for path in (f"/{trace}", "/../page.html", f"/part?key=trace/{trace}", "/part"):
            assert status(path) == 404
        assert status("/", "POST") == 404

        sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        listening = [s[1] for s in sockets if s[1].endswith(f":{port:04X}") and s[3] == "0A"]
        assert listening == [f"0100007F:{port:04X}"]
        with pytest.raises(AssertionError, match=f"tw: .*port {port}: Address already in use"):
            run(sys.executable, "-m", "tw", "profile", runs, "--serve", "--port", port)
