"""Compiles libtw and the Python package for glibc 2.28, with the tools of ``scripts/require``."""

import os
import shutil
from pathlib import Path
from unittest import mock

import mesonpy

from release import ROOT

FOLDER = ROOT / "build" / "release"
TOOLS = FOLDER / "compilers" / "bin"
BUILD_MACHINE = "x86_64"

# libtw.so.0 holds its own C++ runtime and zlib, and exports neither. meson passes -lstdc++
# itself, which overrides -static-libstdc++, so the archive is named.
_MACHINE_FILE = """\
[binaries]
c = {c}
cpp = {cpp}
ar = '{prefix}ar'
strip = '{prefix}strip'
pkg-config = '{tools}/pkg-config.bin'

[properties]
pkg_config_libdir = '{target}/lib/pkgconfig'

[built-in options]
prefer_static = true
c_link_args = ['-s']
cpp_link_args = ['-s', '-l:libstdc++.a', '-Wl,--gc-sections']

[host_machine]
system = 'linux'
cpu_family = '{architecture}'
cpu = '{architecture}'
endian = 'little'
"""


def tool_prefix(architecture: str) -> str:
    return str(TOOLS / f"{architecture}-conda-linux-gnu-")


def target_folder(architecture: str) -> Path:
    """Return the folder that has zlib and Python's headers for an architecture."""
    return FOLDER / f"target-{architecture}"


def _settings(architecture: str) -> dict[str, str | list[str]]:
    prefix, file = tool_prefix(architecture), FOLDER / f"{architecture}.ini"
    cache = ["ccache"] if shutil.which("ccache") else []
    text = _MACHINE_FILE.format(
        c=[*cache, f"{prefix}gcc"],
        cpp=[*cache, f"{prefix}g++"],
        prefix=prefix,
        tools=TOOLS,
        target=target_folder(architecture),
        architecture=architecture,
    )
    if not file.exists() or file.read_text() != text:
        shutil.rmtree(
            FOLDER / architecture, ignore_errors=True
        )  # meson reads its options only once
        file.write_text(text)
    if architecture == BUILD_MACHINE:
        setup = [f"--native-file={file}", "-Dcuda=enabled"]
    else:
        setup = [f"--cross-file={file}", "-Dcuda=disabled"]
    return {"build-dir": str(FOLDER / architecture), "setup-args": setup}


def _environment(architecture: str) -> dict[str, str]:
    """Nothing of this machine's own compilers, flags or libraries may reach a release."""
    local = (
        "CFLAGS",
        "CXXFLAGS",
        "CPPFLAGS",
        "LDFLAGS",
        "PKG_CONFIG_PATH",
        "CPATH",
        "LIBRARY_PATH",
    )
    return {name: value for name, value in os.environ.items() if name not in local} | {
        "PATH": f"{TOOLS}:{os.environ['PATH']}",
        "NVCC_CCBIN": f"{tool_prefix(BUILD_MACHINE)}g++",
        "_PYTHON_HOST_PLATFORM": f"linux-{architecture}",
    }


def build_wheel(architecture: str, folder: Path) -> Path:
    """Build the wheel that holds every installed file, and from which the others are made."""
    with mock.patch.dict(os.environ, _environment(architecture), clear=True):
        return Path(folder, mesonpy.build_wheel(str(folder), _settings(architecture)))


def build_sdist(folder: Path) -> Path:
    with mock.patch.dict(os.environ, _environment(BUILD_MACHINE), clear=True):
        return Path(folder, mesonpy.build_sdist(str(folder), _settings(BUILD_MACHINE)))
