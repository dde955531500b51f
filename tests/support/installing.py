"""Builds programs against a release as its users do, with no Python on the PATH."""

import os
import platform
import shutil
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

import tw
from release import packages
from release.sealing import Toolchain
from support.programs import DIGITS, need, run

MACHINE = platform.machine()
C_TOOLS = ("cc", "gcc", "as", "ld")
CMAKE_TOOLS = (*C_TOOLS, "cmake", "make", "sh", "uname")

PKG_CONFIG_PROJECT = f"""
cmake_minimum_required(VERSION 3.15)
project(demo C)
find_package(PkgConfig REQUIRED)
foreach(name tw tw-static)
  pkg_check_modules(${{name}} REQUIRED IMPORTED_TARGET ${{name}}={tw.__version__})
  add_executable(demo-${{name}} {DIGITS}/c/demo.c)
  target_link_libraries(demo-${{name}} PkgConfig::${{name}})
endforeach()
find_package(tw {tw.__version__} EXACT REQUIRED)
find_package(tw 99 QUIET)
if(tw_FOUND)
  message(FATAL_ERROR "an older release was taken for a newer one")
endif()
"""


def repackage(files):
    """Return a release's Build for the files of a wheel that this machine's compiler has built."""
    need("g++", "ld", "objcopy", "nm", "ar")
    archives = [
        Path(run("g++", f"-print-file-name=lib{name}.a").strip()) for name in ("z", "stdc++")
    ]
    if not all(path.is_absolute() for path in archives):
        pytest.skip("libz.a or libstdc++.a is not installed")
    return packages.Build.of_wheel(files, tw.__version__, MACHINE, Toolchain("", archives[0]))


def unpack(tarball, folder):
    with tarfile.open(tarball) as archive:
        archive.extractall(folder, filter="data")
    return (folder / tarball.name.removesuffix(".tar.gz")).rename(folder / "moved")


@dataclass
class User:
    """A folder to work in, whose commands find only the named programs."""

    folder: Path
    programs: tuple[str, ...]

    def __post_init__(self):
        need(*self.programs)
        (self.folder / "bin").mkdir(parents=True)
        for program in self.programs:
            (self.folder / "bin" / program).symlink_to(shutil.which(program))

    def run(self, *command, **env):
        """Return all that a command prints, so that a test sees its warnings."""
        kept = {name: os.environ[name] for name in ("HOME", "GOCACHE") if name in os.environ}
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=kept | {"PATH": str(self.folder / "bin"), "CC": "cc"} | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, f"{command} failed:\n{done.stdout[-4000:]}"
        return done.stdout


def build_with_cmake(folder, prefix):
    """Return the C example, as it is linked with tw::tw and with tw::static."""
    user = User(folder, CMAKE_TOOLS)
    said = user.run("cmake", "-S", DIGITS / "c", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    said += user.run("cmake", "--build", "build")
    assert "warning" not in said.lower()
    return folder / "build" / "demo", folder / "build" / "demo-static"


def build_with_pkg_check_modules(folder, prefix):
    """As build_with_cmake, through CMake's module for pkg-config."""
    user = User(folder, (*CMAKE_TOOLS, "pkg-config"))
    (folder / "CMakeLists.txt").write_text(PKG_CONFIG_PROJECT)
    user.run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    user.run("cmake", "--build", "build")
    return folder / "build" / "demo-tw", folder / "build" / "demo-tw-static"
