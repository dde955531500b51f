"""The native tests pass on aarch64, under qemu."""

import platform
import re

import pytest

from support.programs import ROOT, need, run

pytestmark = pytest.mark.builds


def test_aarch64_under_qemu():
    if platform.machine() == "aarch64":
        pytest.skip("the other tests already run on aarch64")
    need("meson", "aarch64-linux-gnu-g++", "qemu-aarch64")
    zlib = ROOT / "build" / "aarch64-zlib" / "usr"
    if not zlib.is_dir():
        pytest.skip("there is no zlib for aarch64; scripts/require aarch64 fetches it")
    build = ROOT / "build" / "aarch64"
    if not (build / "build.ninja").exists():
        options = [f"-D{language}_args=-I{zlib}/include" for language in ("c", "cpp")]
        options += [
            f"-D{language}_link_args=-L{zlib}/lib/aarch64-linux-gnu" for language in ("c", "cpp")
        ]
        run(
            "meson",
            "setup",
            build,
            ROOT,
            "--cross-file",
            ROOT / "tests" / "native" / "aarch64.ini",
            "-Dcuda=disabled",
            *options,
        )
    output = run("meson", "test", "-C", build, "--verbose")
    for kernel in ("neon_bf16", "neon_dot", "neon", "portable"):
        for suite in ("edges", "shapes", "values", "indices", "determinism", "allocations"):
            assert f"{kernel} passed {suite}" in output

    # An older CPU is offered only what it can run, and no newer instruction gets into that.
    qemu = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu")
    test_gemm = (build / "tests" / "native" / "test_gemm", "--rounds=1", "edges")
    for cpu, kernels in {"cortex-a53": ["neon"], "neoverse-n1": ["neon_dot", "neon"]}.items():
        ran = re.findall(r"(\w+) passed", run(*qemu, cpu, *test_gemm))
        assert ran == [*kernels, "portable"]
