"""The areas of `make check` cover all the tests."""

import re
import subprocess

import pytest

from support.programs import ROOT, need

pytestmark = pytest.mark.pure
TESTS = ROOT / "tests"


def listed_areas(area=""):
    need("make")
    command = ["make", "-C", ROOT, "check", f"AREA={area}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    return set(re.search(r"one of: ([\w ]+)", done.stderr)[1].split())


@pytest.mark.parametrize("area", ["", "nothing"])
def test_an_unknown_area_lists_an_area_for_each_test_file(area):
    assert {file.parent.name for file in TESTS.rglob("test_*.py")} <= listed_areas(area)


def test_the_suites_of_the_native_tests_are_areas():
    text = (TESTS / "native" / "meson.build").read_text()
    suites = set(re.findall(r"(?:suite|\.c'|\.cpp'): '(\w+)'", text))
    assert suites
    assert suites <= listed_areas()
