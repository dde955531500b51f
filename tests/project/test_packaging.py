"""Each way of installing works outside the checkout. See test_release.py for the release."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import tw
from release import packages
from release.archives import read_zip
from support.installing import MACHINE, build_with_cmake, build_with_pkg_check_modules, repackage
from support.programs import DIGITS, ROOT, Toolchain, assert_demo_is_right, need, python, run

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
    return shutil.copytree(
        ROOT, tmp_path / "sources", ignore=shutil.ignore_patterns(".*", "build", "dist")
    )


def assert_links_from(toolchain, program):
    found = re.search(r"libtw\.so\.0 => (\S+)", run("ldd", program))[1]
    assert Path(found).resolve().parent == toolchain.pkgconfig.resolve().parent
    assert_demo_is_right(program)


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_pip_install(tmp_path, sources, source):
    if source == "wheel":
        options = ["--no-deps", PIP_BUILD_FOLDER, "-w", tmp_path]
        run(sys.executable, "-m", "pip", "wheel", *options, sources)
        (built,) = tmp_path.glob(f"libtw-{tw.__version__}-cp311-abi3-*.whl")
        (folder := tmp_path / "release").mkdir()
        requirement = packages.write_wheel(
            folder, repackage(read_zip(built)), f"linux_{MACHINE}", b""
        )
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
    kernels = run(programs / "python", "-c", ASK_FOR_A_GPU, cwd=tmp_path).splitlines()[0]
    assert kernels == str(tw.cuda.kernels() if source == "wheel" else ())
    assert run(programs / "tw", "--version") == f"libtw {tw.__version__}\n"
    toolchain = Toolchain.of_wheel(programs / "python", tmp_path)
    assert_links_from(toolchain, toolchain.c(DIGITS / "c" / "demo.c"))
    if source == "wheel":
        with pytest.raises(AssertionError, match=r"has no libtw\.a; use the release's tarball"):
            run(programs / "tw", "config", "--libs", "--static")


def test_cmake_finds_the_files_of_the_wheel(tmp_path):
    prefix = run(sys.executable, "-m", "tw", "config", "--cmakedir").strip()
    assert_demo_is_right(build_with_cmake(tmp_path / "cmake", prefix)[0])
    for program in build_with_pkg_check_modules(tmp_path / "pkg-config", LIBRARY.parents[1]):
        assert_demo_is_right(program)


def test_meson_install(tmp_path, sources):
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
    assert_links_from(toolchain, toolchain.c(DIGITS / "c" / "demo.c"))
    assert_links_from(toolchain, build_with_cmake(tmp_path / "cmake", prefix)[0])
    refusal = python(ASK_FOR_A_GPU, LD_LIBRARY_PATH=str(pkgconfig.parent))
    assert refusal.startswith("()\n")
    assert "a CPU-only build" in refusal


def test_go_s_cache_notices_a_new_header(toolchain):
    listed = run(
        "go", "list", "-f", "{{.HFiles}}", cwd=ROOT / "bindings" / "go", **toolchain.go_env
    )
    assert listed == "[tw.h]\n"
    assert (ROOT / "bindings/go/tw.h").read_bytes() == (ROOT / "include/tw.h").read_bytes()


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
