"""A plugin for `make test-free-threaded`, whose Python has neither a GIL nor torch.

A test is skipped if it fails only because torch, or another oracle, is not installed. The run fails
if anything that it imports turns the GIL on.
"""

import re
import sys

import pytest

MISSING = re.compile(r"No module named '(?!tw\b|tw_kernels|support)\w+|needs torch\b")


def _skip_if_a_package_is_missing(report):
    if report.failed and (found := MISSING.search(str(report.longrepr))):
        report.outcome, report.longrepr = "skipped", (__file__, 0, f"Skipped: {found[0]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skip_if_a_package_is_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skip_if_a_package_is_missing((yield))


def pytest_runtest_teardown():
    assert not sys._is_gil_enabled()
