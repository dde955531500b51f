"""The profiler's page in a browser, and the servers that send it."""

import contextlib
import os
import re
import signal
import subprocess
import sys

from selenium.webdriver.support.ui import Select, WebDriverWait

from support.programs import run

# TensorBoard's frame may lie within shadow roots.
FIND_FRAME = """
    const find = (root) => root.querySelector("iframe") ?? [...root.querySelectorAll("*")]
        .map((each) => each.shadowRoot && find(each.shadowRoot)).find(Boolean);
    return find(document);"""


class Page:
    def __init__(self, driver, view="Overview", framed=False):
        self.driver, self.framed = driver, framed
        self.enter(view)

    def enter(self, view):
        if self.framed:
            self.driver.switch_to.frame(self.until(lambda: self.driver.execute_script(FIND_FRAME)))
        self.wait_for_view(view)

    def reload(self, view):
        self.driver.refresh()
        self.enter(view)

    def back(self, view):
        self.driver.execute_script("history.back()")
        self.wait_for_view(view)

    def chosen(self, label):
        return self.text(f'select[name="{label}"] option:checked')

    def scrolled(self):
        return self.driver.execute_script("return scrollY")

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def one(self, selector):
        return self.driver.find_element("css selector", selector)

    def until(self, condition):
        return WebDriverWait(self.driver, 60, 0.05).until(lambda _: condition())

    def wait_for_view(self, view):
        self.until(lambda: self.all(f'main[data-view="{view}"][aria-busy="false"]'))

    def open(self, view):
        self.driver.find_element("link text", view).click()
        self.wait_for_view(view)

    def text(self, selector="main"):
        script = "return document.querySelector(arguments[0])?.innerText ?? ''"
        return " ".join(self.driver.execute_script(script, selector).split())

    def press(self, label):
        self.driver.find_element("xpath", f'//main//button[starts-with(., "{label}")]').click()

    def choose(self, label, option):
        Select(self.one(f'select[name="{label}"]')).select_by_visible_text(option)

    def names(self):
        return [cell.text for cell in self.all("tbody td:first-child")]

    def picture(self, selector):
        script = "requestAnimationFrame(() => arguments[1](arguments[0].toDataURL()))"
        return self.driver.execute_async_script(script, self.one(selector))


@contextlib.contextmanager
def serving(*command, stream, **env):
    """Start a server of ours, and yield the address that it prints."""
    arguments = [sys.executable, "-m", *map(str, command)]
    options = {stream: subprocess.PIPE, "env": os.environ | env, "process_group": 0}
    with subprocess.Popen(arguments, text=True, **options) as process:
        try:
            said = ""
            while not (address := re.search(r"http://127\.0\.0\.1:\d+/", said)):
                line = getattr(process, stream).readline()
                assert line, said
                said += line
            yield address[0]
        finally:
            os.killpg(process.pid, signal.SIGKILL)  # with the workers that it started


def server(folder):
    return serving("tw", "profile", folder, "--serve", stream="stdout")


def page_of(*paths):
    page = paths[0].parent / "page.html"
    run(sys.executable, "-m", "tw", "profile", *paths, "--html", page)
    return page
