"""Links, history and the details that a user meets in moving about the page."""

import pytest
from profiler_pages import Page, page_of, server
from profiler_traces import Recording, worked

from support.browser import browse, chromium  # noqa: F401

pytestmark = [pytest.mark.pure, pytest.mark.newest_torch]
FRAME = "a/very/long/path/" * 6 + "model.py(120): forward_with_a_long_name"


@pytest.fixture
def visit(browse):  # noqa: F811
    return lambda target, view="Overview": Page(browse(target), view)


def write_three(folder):
    for name, end in {"a": 880, "b": 780, "c": 700}.items():
        worked(sgemm_end=end).write(folder / f"{name}.json")
    return folder


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    return page_of(write_three(tmp_path_factory.mktemp("three") / "log"))


def test_a_link_opens_its_own_trace_or_says_that_it_is_gone(visit, tmp_path):
    folder = write_three(tmp_path / "log")
    (tmp_path / "alias").symlink_to(folder)
    with server(folder) as url:
        page = visit(url)
        first = page.driver.current_url.removeprefix(url)
        page.choose("Worker", "b")
        page.until(lambda: page.driver.title.startswith("b.json"))
        page.open("Kernels")
        second = page.driver.current_url.removeprefix(url)
        page.driver.get("about:blank")

    worked().write(folder / "0.json")  # which comes first
    with server(tmp_path / "log" / ".." / "alias") as url:
        assert visit(url + first).chosen("Worker") == "a"
        assert "ampere_sgemm 1 100 µs" in visit(url + second, "Kernels").text()
        (folder / "b.json").unlink()
        page.until(lambda: "is gone" in page.text())
        page.reload("Kernels")
        assert "is gone" in page.text()
        assert "ampere_sgemm" not in page.text()
        page.driver.find_element("link text", "c.json").click()
        page.until(lambda: "ampere_sgemm 1 20 µs" in page.text())
        page.driver.get("about:blank")


def test_diff_keeps_its_pair(visit, three):
    def choose(label, option, text):
        page.choose(label, option)
        page.until(lambda: text in page.text())

    def pair():
        return page.chosen("Before"), page.chosen("After")

    page = visit(three)
    page.open("Diff")
    assert pair() == ("a.json", "b.json")
    choose("Before", "b.json", "the same trace")
    assert pair() == ("b.json", "b.json")
    choose("After", "c.json", "aten::mm -40 µs")
    page.open("Kernels")
    page.choose("Worker", "b")
    page.until(lambda: "ampere_sgemm 1 100 µs" in page.text())
    page.open("Diff")
    page.reload("Diff")
    assert pair() == ("b.json", "c.json")
    page.press("Swap")
    page.until(lambda: "aten::mm +40 µs" in page.text())

    page.driver.execute_script("location.hash = location.hash.replace('after=', 'after=0')")
    page.until(lambda: "is gone" in page.text())
    assert pair() == ("c.json", "(gone)")


def test_a_new_view_starts_at_its_top_and_back_returns_to_the_place(visit, three):
    page = visit(three)
    page.driver.execute_script("document.body.style.minHeight = '3000px'; scrollTo(0, 250)")
    page.open("Operators")
    assert page.scrolled() == 0
    page.back("Overview")
    assert page.scrolled() == 250
    page.reload("Overview")
    assert page.scrolled() == 250


@pytest.fixture
def opened(visit, tmp_path):
    """The operators' view, with the row of aten::add opened."""
    trace = Recording()
    trace.add("python_function", FRAME, 0, 1000)
    trace.operator("aten::add", 10, 500)
    trace.operator("aten::addmm", 510, 520)
    trace.operator("aten::add_", 530, 540)
    page = visit(page_of(trace.write(tmp_path / "trace.json")))
    page.open("Operators")
    page.one("tr.opens").click()
    return page


def test_show_in_the_timeline_finds_the_whole_name(opened):
    opened.driver.find_element("link text", "Show in the timeline").click()
    opened.wait_for_view("Timeline")
    assert opened.text(".count") == "1 found"
    opened.one("input[type=checkbox]").click()
    assert opened.text(".count") == "3 found"


def test_called_from_is_shown_whole(opened):
    cell = opened.one("tr.details td.text")
    assert cell.text == FRAME
    assert cell.get_property("scrollWidth") <= cell.get_property("clientWidth")


def test_unrecorded_memory_is_explained(visit, three):
    page = visit(three)
    page.open("Memory")
    assert "(unrecorded) is memory that was in use at the peak" in page.text()
