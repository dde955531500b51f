"""Each way of installing works outside the checkout, for Python, C and Go."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import tw
from support.programs import DIGITS, ROOT, Toolchain, assert_demo_is_right, need, run

pytestmark = pytest.mark.builds
LIBRARY = Path(tw.__file__).parent / "lib" / "libtw.so.0"
# The wheel has the GPU kernels where there is nvcc. The other ways of installing go without.
CPU_ONLY = "-Dcuda=disabled"
PIP_CPU_ONLY = f"--config-settings=setup-args={CPU_ONLY}"
# A folder as deep as the Makefile's gives the same compiler commands, whose results ccache has.
PIP_BUILD_FOLDER = "--config-settings=build-dir=build/wheel"

ASK_FOR_A_GPU = """
import tw
print(tw.cuda.kernels())
try:
    tw.Tensor(b"bytes").cuda()
except tw.UnsupportedError as error:
    print(error)
"""


@pytest.fixture
def sources(tmp_path):
    """A copy of the project, with nothing built."""
    return shutil.copytree(ROOT, tmp_path / "sources", ignore=shutil.ignore_patterns(".*", "build"))


def assert_c_and_go_link(toolchain):
    for program in (toolchain.c(DIGITS / "c" / "demo.c"), toolchain.go(DIGITS / "go")):
        found = re.search(r"libtw\.so\.0 => (\S+)", run("ldd", program))[1]
        assert Path(found).resolve().parent == toolchain.pkgconfig.resolve().parent
        assert_demo_is_right(program)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_install(tmp_path, sources, source):
    if source == "wheel":
        options = ["--no-deps", PIP_BUILD_FOLDER, "-w", tmp_path]
        run(sys.executable, "-m", "pip", "wheel", *options, sources)
        (requirement,) = tmp_path.glob("libtw-*-cp311-abi3-*.whl")
    elif (ROOT / ".git").exists():
        requirement = f"git+file://{ROOT}"
    else:
        pytest.skip("this is no git checkout")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv" / "bin"
    options = ["--no-compile", PIP_CPU_ONLY, PIP_BUILD_FOLDER]
    run(programs / "pip", "install", *options, requirement, cwd=tmp_path)
    shutil.rmtree(sources)
    assert "torch" not in run(programs / "pip", "list")
    assert "hidden.weight" in run(programs / "tw", "inspect", DIGITS / "model.pt", cwd=tmp_path)
    assert_demo_is_right(programs / "python", DIGITS / "demo.py")
    (tmp_path / "trace.json").write_text('[{"ph": "X", "cat": "cpu_op", "ts": 1, "dur": 1}]')
    assert "msgspec" not in run(programs / "pip", "list")
    run(programs / "pip", "install", "libtw[profiler]", cwd=tmp_path)
    run(programs / "tw", "profile", "trace.json", "--html", "page.html", cwd=tmp_path)
    assert "Chart.js" in (tmp_path / "page.html").read_text()
    kernels, *refusal = run(programs / "python", "-c", ASK_FOR_A_GPU, cwd=tmp_path).splitlines()
    assert kernels == str(tw.cuda.kernels() if source == "wheel" else ())
    assert ("a CPU-only build" in str(refusal)) == (kernels == "()")
    assert_c_and_go_link(Toolchain.of_wheel(programs / "python", tmp_path))


def test_meson_install_and_a_go_program_that_needs_no_libtw(tmp_path, sources):
    need("meson", "pkg-config")
    shutil.rmtree(sources / "python")
    build, prefix = sources / "build" / "release", tmp_path / "prefix"
    said = run("meson", "setup", build, sources, f"--prefix={prefix}", CPU_ONLY)
    assert "this build is CPU-only" in said
    # ccache repeats the compiler's warnings, whereas with -Werror it would share no object.
    said = run("meson", "install", "-C", build)
    assert "Compiling C++ object" in said
    assert "warning:" not in said
    assert not list(prefix.rglob("*.py"))
    (pkgconfig,) = prefix.rglob("pkgconfig")
    flags = run("pkg-config", "--cflags", "--libs", "tw", PKG_CONFIG_PATH=str(pkgconfig))
    toolchain = Toolchain(pkgconfig, shlex.split(flags), tmp_path)
    assert_c_and_go_link(toolchain)

    program = toolchain.go(DIGITS / "go", "-tags", "tw_static")
    shutil.rmtree(prefix)
    assert "libtw" not in run("ldd", program)
    assert_demo_is_right(program)


def test_without_a_working_nvcc_the_build_is_cpu_only_and_says_why(tmp_path):
    need("meson")
    (tmp_path / "nvcc").write_text("#!/bin/sh\necho release 11.8\n")
    (tmp_path / "nvcc").chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    said = run("meson", "setup", tmp_path / "build", ROOT, PATH=path)
    assert re.search("this build is CPU-only: .*nvcc is older than CUDA 12", said)
    with pytest.raises(AssertionError, match="The GPU kernels can't be built"):
        run("meson", "setup", tmp_path / "required", ROOT, "-Dcuda=enabled", PATH=path)


def test_the_library_exports_exactly_its_header():
    declared = re.findall(
        r"^TW_API .*?\b(tw_\w+)\(", (ROOT / "include" / "tw.h").read_text(), re.MULTILINE
    )
    assert sorted(run("nm", "-D", "--defined-only", "-j", LIBRARY).split()) == sorted(declared)


def test_the_library_needs_only_the_system_and_zlib():
    needed = re.findall(r"\(NEEDED\).*\[(?:lib)?([^.]+)", run("readelf", "-d", LIBRARY, LC_ALL="C"))
    assert {name for name in needed if not name.startswith("ld-")} <= {
        "z",
        "stdc++",
        "m",
        "gcc_s",
        "c",
        "dl",
        "pthread",
    }


def imported_symbols():
    return {line.partition("@")[0] for line in run("nm", "-D", "-u", "-j", LIBRARY).split()}


def test_the_library_initializes_nothing_under_a_lock():
    # A child that is forked while another thread holds such a lock waits on it for ever.
    assert not imported_symbols() & {"__cxa_guard_acquire", "pthread_once"}


def test_the_library_never_prints_or_exits():
    assert not imported_symbols() & {
        "abort",
        "exit",
        "_exit",
        "printf",
        "fprintf",
        "puts",
        "write",
        "sigaction",
    }
