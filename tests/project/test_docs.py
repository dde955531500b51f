"""The examples in the docs run, and print what the docs say.

On each page, in order, in one folder that holds the demo's files: `python` blocks continue one
program; `c` and `go` blocks are saved as example.c and main.go, built and run; `sh` blocks are run;
and an `output` block is what the last of those printed. Other blocks are only shown.
"""

import contextlib
import io
import linecache
import re
import shutil

import pytest

from support.programs import DIGITS, ROOT, run
from support.snippets import C_PROGRAM, GO_MODULE, GO_PROGRAM

pytestmark = pytest.mark.builds
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.name
)
def test_examples(page, tmp_path, toolchain, monkeypatch):
    for data in DIGITS.glob("*.pt"):
        shutil.copy(data, tmp_path)
    monkeypatch.chdir(tmp_path)
    names, printed = {}, None
    program = tmp_path / "example.py"  # kernels are read from their source
    program.touch()
    monkeypatch.setattr(linecache, "cache", {})
    for language, code in blocks_of(page):
        if language == "python":
            earlier = program.read_text()
            program.write_text(earlier + code)
            in_place = "\n" * earlier.count("\n") + code
            with contextlib.redirect_stdout(io.StringIO()) as stream:
                exec(compile(in_place, program.name, "exec"), names)
            printed = stream.getvalue()
        elif language == "c":
            (tmp_path / "example.c").write_text(code if "main(" in code else C_PROGRAM % code)
            printed = run(toolchain.c(tmp_path / "example.c"))
        elif language == "go":
            (tmp_path / "main.go").write_text(
                code if code.startswith("package") else GO_PROGRAM % code
            )
            (tmp_path / "example.c").unlink(missing_ok=True)
            if not (tmp_path / "go.mod").exists():
                (tmp_path / "go.mod").write_text(GO_MODULE)
            printed = run(toolchain.go(tmp_path))
        elif language == "sh":
            printed = run("bash", "-euc", code, LIBTW=str(ROOT), **toolchain.go_env)
        elif language == "output":
            assert printed == code


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([\w./-]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
