"""Without the packages of the extra, each way into the profiler says what to install."""

import pytest
from profiler_traces import worked

from support.programs import python

pytestmark = pytest.mark.pure
INSTALL = "pip install msgspec chartkick"


def without(package, code, *arguments):
    return python(f"import sys; sys.modules[{package!r}] = None\n{code}", *arguments)


def test_the_import_says_what_to_install():
    with pytest.raises(AssertionError, match=f"MissingPackageError: .*{INSTALL}"):
        without("msgspec", "import tw.profiler")


@pytest.mark.parametrize("package", ["msgspec", "chartkick"])
def test_the_command_says_what_to_install(tmp_path, package):
    arguments = "profile", worked().write(tmp_path / "a.json"), "--html", tmp_path / "page.html"
    with pytest.raises(AssertionError, match=f"\ntw: .*needs {package}: {INSTALL}"):
        without(package, "from tw._cli import main; sys.exit(main())", *arguments)


@pytest.mark.parametrize("package", ["msgspec", "chartkick"])
def test_tensorboards_plugin_loads_and_says_what_to_install(package):
    code = """
from tw._tensorboard import Plugin
from werkzeug.test import Client
plugin = Plugin(None)
print(plugin.is_active(), Client(plugin.get_plugin_apps()["/entry.js"]).get().text)
"""
    said = without(package, code)
    assert said.startswith("False")
    assert INSTALL in said
