"""Builds each architecture once, and writes dist/ only after every file has passed its audit."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from release import ROOT, building, output_of, packages
from release.archives import read_zip
from release.notices import notices
from release.sealing import Toolchain

GLIBC = (2, 28)


def audit(wheel: Path) -> None:
    """Stop unless the wheel keeps the promises of its name: the stable ABI, and glibc's version."""
    output_of(building.TOOLS / "abi3audit", "--strict", wheel)
    tag = json.loads(output_of(building.TOOLS / "auditwheel", "show", "--json", wheel))[
        "overall_tag"
    ]
    kind, *glibc = tag.split("_")[:3]
    if kind != "manylinux" or tuple(map(int, glibc)) > GLIBC:
        sys.exit(f"auditwheel finds that {wheel.name} is only fit for {tag}")


def main() -> None:
    os.chdir(ROOT)
    if not (ROOT / ".git").exists():
        sys.exit("A release is made from a git checkout, since the sdist holds its last commit.")
    os.environ.setdefault("SOURCE_DATE_EPOCH", output_of("git", "log", "-1", "--format=%ct"))
    staging = building.FOLDER / "staging"
    shutil.rmtree(staging, ignore_errors=True)
    (folder := staging / "dist").mkdir(parents=True)

    builds, texts = [], notices()
    for architecture in packages.GO_ARCHITECTURES:
        zlib = building.target_folder(architecture) / "lib" / "libz.a"
        tools = Toolchain(building.tool_prefix(architecture), zlib)
        wheel = building.build_wheel(architecture, staging)
        version = wheel.name.split("-")[1]
        build = packages.Build.of_wheel(read_zip(wheel), version, architecture, tools)
        platform = "manylinux_{}_{}_{}".format(*GLIBC, architecture)
        audit(packages.write_wheel(folder, build, platform, texts))
        packages.write_c_package(folder, build, texts)
        builds.append(build)
    packages.write_go_proxy(folder / "go", builds, texts)
    building.build_sdist(folder)
    packages.write_checksums(folder)

    shutil.rmtree(ROOT / "dist", ignore_errors=True)
    shutil.move(folder, ROOT / "dist")
    for path in sorted([*ROOT.glob("dist/libtw-*"), *ROOT.glob("dist/go/**/*.zip")]):
        print(f"{path.stat().st_size / 1e6:5.1f} MB  {path.relative_to(ROOT)}")
    if output_of("git", "status", "--porcelain", "--untracked-files=no"):
        print("The checkout has changes that are not committed. The sdist lacks them.")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[0]} failed, so there is no new release")
