"""The areas of `make check` cover all the tests."""

import re
import subprocess

import pytest

from areas import TESTS, area_of, areas
from support.programs import ROOT, need

pytestmark = pytest.mark.pure


def test_each_test_file_is_in_one_area():
    paths = [path for paths in areas().values() for path in paths]
    for file in TESTS.rglob("test_*.py"):
        assert sum(map(file.is_relative_to, paths)) == 1, file


def test_a_new_file_or_folder_needs_no_entry():
    assert area_of(TESTS / "test_something_new.py") == "checkpoint"
    assert area_of(TESTS / "audio" / "test_resampling.py") == "audio"


def test_the_suites_of_the_native_tests_are_areas():
    text = (TESTS / "native" / "meson.build").read_text()
    suites = set(re.findall(r"(?:suite|\.c'|\.cpp'): '(\w+)'", text))
    assert suites
    assert suites <= set(areas())


@pytest.mark.parametrize("area", ["", "nothing"])
def test_an_unknown_area_lists_the_known_ones(area):
    need("make")
    command = ["make", "-C", ROOT, "check", f"AREA={area}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    assert ", ".join(areas()) in done.stderr
