"""The tarball and the Go module serve a machine that has no Python.

By default the packaging code wraps the library that is under test. The long tests take dist/
instead, and also check glibc 2.28 and aarch64. `make test-dist` runs them.
"""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import tw
from release import packages
from release.archives import read_zip
from support import cuda
from support.installing import (
    C_TOOLS,
    MACHINE,
    User,
    build_with_cmake,
    build_with_pkg_check_modules,
    repackage,
    unpack,
)
from support.programs import DIGITS, ROOT, assert_demo_is_right, need, run

pytestmark = pytest.mark.builds
VERSION = tw.__version__
COMPILERS = ROOT / "build" / "release" / "compilers"
DEMO = DIGITS / "c" / "demo.c"

# The program has a C++ runtime and a zlib of its own, and both it and libtw throw.
OWN_RUNTIME = """
#include <cstdio>
#include <stdexcept>
#include <tw.h>
#include <zlib.h>

int main() {
  tw_checkpoint *checkpoint;
  tw_error err;
  try {
    if (tw_checkpoint_open("/nowhere", nullptr, &checkpoint, &err)) throw std::runtime_error("own");
  } catch (const std::exception &error) {
    std::printf("%s %d %lu %s %s", error.what(), err.status == TW_ERR_IO,
                crc32_z(0, (const Bytef *)"123456789", 9), TW_VERSION_STRING, tw_version());
  }
}
"""


@pytest.fixture(scope="module")
def dist():
    if not (ROOT / "dist" / f"libtw-{VERSION}.tar.gz").exists():
        pytest.skip("there is no release; make dist writes it")
    return ROOT / "dist"


@pytest.fixture(scope="module", params=["installed", pytest.param("dist", marks=pytest.mark.long)])
def release(request, tmp_path_factory):
    if request.param == "dist":
        return request.getfixturevalue("dist")
    folder, package = tmp_path_factory.mktemp("release"), Path(tw.__file__).parent
    paths = [path for part in ("include", "lib") for path in (package / part).rglob("*.*")]
    build = repackage({f"tw/{path.relative_to(package)}": path.read_bytes() for path in paths})
    packages.write_c_package(folder, build, b"")
    packages.write_go_proxy(folder / "go", [build], b"")
    return folder


def prefix_of(release, folder, architecture=MACHINE):
    return unpack(release / f"libtw-{VERSION}-linux-{architecture}.tar.gz", folder)


def go_project(release, folder, **env):
    """Fetch the module for the Go example. Return a function that runs `go` in that project."""
    user = User(folder, (*C_TOOLS, "go"))
    shutil.copy(DIGITS / "go" / "main.go", folder)
    fixed = {"GOMODCACHE": str(folder / "_modules"), "GOFLAGS": "-modcacherw -buildvcs=false"}
    go = functools.partial(user.run, "go", CGO_ENABLED="1", GOTOOLCHAIN="local", **fixed, **env)
    go("mod", "init", "demo")
    said = go("get", "libtw.invalid/tw", GOPROXY=f"file://{release}/go", GONOSUMDB="libtw.invalid")
    assert f"libtw.invalid/tw v{VERSION}" in said
    return functools.partial(go, GOPROXY="off")


def libraries_of(program):
    lines = run("readelf", "-d", program, LC_ALL="C").splitlines()
    assert not any(str(ROOT / "build") in line for line in lines)
    return {line.split("[")[1].split(".")[0] for line in lines if "(NEEDED)" in line}


def assert_needs_only_glibc(program):
    """The unwinder comes with glibc too, which can't cancel a thread without it."""
    found = {name for name in libraries_of(program) if not name.startswith("ld-")}
    assert found <= {"libc", "libm", "libdl", "libpthread", "libresolv", "libgcc_s"}


def test_cmake_and_pkg_config(release, tmp_path):
    prefix = prefix_of(release, tmp_path)
    shared, static = zip(
        build_with_cmake(tmp_path / "cmake", prefix),
        build_with_pkg_check_modules(tmp_path / "pkg-config", prefix),
        strict=True,
    )
    for program in shared:
        assert "libtw" in libraries_of(program)
        assert_demo_is_right(program)
    shutil.rmtree(prefix)
    for program in static:
        assert_needs_only_glibc(program)
        assert_demo_is_right(program)


def test_go_from_a_vendor_folder_and_in_an_empty_root(release, tmp_path):
    go = go_project(release, tmp_path)
    go("mod", "vendor")
    shutil.rmtree(tmp_path / "_modules")
    assert go("build", "-o", "app") == ""
    assert_needs_only_glibc(tmp_path / "app")
    assert_demo_is_right(tmp_path / "app")
    with pytest.raises(AssertionError, match="libtw needs cgo") as failure:
        go("build", CGO_ENABLED="0")
    assert "undefined" not in str(failure.value)

    assert go("build", "-ldflags", "-extldflags -static", "-o", "root/app") == ""
    assert_demo_is_right(tmp_path / "root" / "app")
    need("chroot", "unshare")
    enter = [*([] if os.geteuid() == 0 else ["unshare", "--map-root-user"]), "chroot"]
    if subprocess.run([*enter, "/", "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not change the root folder")
    files = [
        Path(shutil.copy(DIGITS / name, tmp_path / "root")) for name in ("model.pt2", "held_out.pt")
    ]
    inside = run(*enter, tmp_path / "root", "/app", *(file.name for file in files))
    assert inside.splitlines()[0] == run(tmp_path / "app", *files).splitlines()[0]


def test_the_archive_keeps_its_runtime_to_itself_and_can_use_a_gpu(release, tmp_path):
    prefix = prefix_of(release, tmp_path)
    archive, program = prefix / "lib" / "libtw.a", tmp_path / "program"
    flags = [f"-I{prefix}/include", archive, "-lm", "-ldl", "-pthread", "-o", program]
    exported = run("nm", "-D", "--defined-only", "-j", prefix / "lib" / "libtw.so.0")
    assert sorted(run("nm", "-g", "--defined-only", "-j", archive).split()) == sorted(
        exported.split()
    )

    (tmp_path / "own.cpp").write_text(OWN_RUNTIME)
    run("c++", "-static", "-Wl,--fatal-warnings", tmp_path / "own.cpp", *flags, "-lz")
    assert run(program) == f"own 1 {0xCBF43926} {VERSION} {VERSION}"

    run("cc", ROOT / "tests" / "programs" / "gpu.c", *flags)
    assert run(program, DIGITS / "model.pt", **cuda.environment()).startswith("passed")


@pytest.mark.long
def test_go_from_the_module_cache(dist, tmp_path):
    go = go_project(dist, tmp_path)
    assert go("mod", "verify").strip() == "all modules verified"
    assert go("build", "-tags", "tw_static", "-o", "app") == ""
    assert_demo_is_right(tmp_path / "app")


@pytest.mark.long
@pytest.mark.parametrize("architecture", packages.GO_ARCHITECTURES)
def test_on_glibc_2_28(dist, tmp_path, architecture):
    """Programs are linked with that glibc, and its own loader runs them."""
    compiler = COMPILERS / "bin" / f"{architecture}-conda-linux-gnu-gcc"
    libraries = COMPILERS / f"{architecture}-conda-linux-gnu" / "sysroot" / "lib64"
    emulator = [] if architecture == MACHINE else [f"qemu-{architecture}"]
    need(compiler, *emulator)
    prefix = prefix_of(dist, tmp_path, architecture)
    assert_needs_only_glibc(prefix / "lib" / "libtw.so.0")
    unwinder = Path(run(compiler, "-print-file-name=libgcc_s.so.1").strip()).parent
    search = f"{libraries}:{unwinder}:{prefix}/lib"
    loader = [*emulator, libraries / "ld-2.28.so", "--library-path", search]

    def assert_runs(*command):
        assert_demo_is_right(*command)
        failed = subprocess.run([*command, DEMO, DEMO], capture_output=True, text=True)
        assert (failed.returncode, "demo.c" in failed.stderr) == (1, True), failed.stderr

    program, static = tmp_path / "demo", ["-ltw-static", "-lm", "-ldl", "-pthread"]
    flags = [DEMO, f"-I{prefix}/include", f"-L{prefix}/lib", "-Wl,--fatal-warnings", "-o", program]
    for start, linking in [(loader, ["-ltw"]), (loader, static), (emulator, ["-static", *static])]:
        run(compiler, *flags, *linking)
        assert_runs(*start, program)

    target = {"CC": str(compiler), "GOARCH": packages.GO_ARCHITECTURES[architecture]}
    go = go_project(dist, tmp_path / "go", **target)
    for start, linking in [(loader, []), (emulator, ["-ldflags", "-extldflags -static"])]:
        assert go("build", *linking, "-o", program) == ""
        assert_runs(*start, program)


@pytest.mark.long
def test_the_files_and_their_checksums(dist):
    checked = run("sha256sum", "--check", "SHA256SUMS", cwd=dist, LC_ALL="C").splitlines()
    files = [path for path in dist.rglob("*") if path.is_file() and path.name != "SHA256SUMS"]
    assert sorted(checked) == sorted(f"{path.relative_to(dist)}: OK" for path in files)
    for architecture in packages.GO_ARCHITECTURES:
        wheel = dist / f"libtw-{VERSION}-cp311-abi3-manylinux_2_28_{architecture}.whl"
        assert wheel.stat().st_size < 10_000_000
        notices = read_zip(wheel)[f"libtw-{VERSION}.dist-info/THIRD_PARTY.md"]
        assert b"Jean-loup Gailly" in notices
