"""The tarball, the Go module and the wheel, each made from the wheel that meson-python built."""

import base64
import hashlib
import json
import re
import tempfile
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from release import ROOT
from release.archives import timestamp, write_tarball, write_zip
from release.sealing import Toolchain, seal

NOTICES = "THIRD_PARTY.md"
GO_MODULE = "libtw.invalid/tw"
GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

_GO_LINK = b"""\
package tw

// The target's .syso file holds all of libtw. Go links that file, and its build cache tracks it.

/*
#cgo LDFLAGS: -lm -ldl -pthread
#if !defined(__linux__) || !(defined(__x86_64__) || defined(__aarch64__))
#error "this module holds libtw only for Linux on amd64 and arm64"
#endif
*/
import "C"
"""
_STATIC_FILES = ("tw/lib/libtw.a", "tw/lib/libtw-static.a", "tw/lib/pkgconfig/tw-static.pc")
_SEALED_LIBRARIES = b"-lstdc++ -lz "


@dataclass(frozen=True)
class Build:
    """libtw for one architecture: the files of its wheel, and the library as one sealed object."""

    architecture: str
    version: str
    wheel: Mapping[str, bytes]
    sealed_object: bytes
    sealed_archive: bytes

    @classmethod
    def of_wheel(
        cls, wheel: Mapping[str, bytes], version: str, architecture: str, tools: Toolchain
    ) -> "Build":
        with tempfile.TemporaryDirectory() as folder:
            built, sealed, archive = (Path(folder, name) for name in ("in.a", "libtw.o", "out.a"))
            built.write_bytes(wheel["tw/lib/libtw.a"])
            seal(tools, built, sealed)
            tools.run("ar", "rcsD", archive, sealed)
            return cls(architecture, version, wheel, sealed.read_bytes(), archive.read_bytes())


def write_c_package(folder: Path, build: Build, notices: bytes) -> Path:
    files = {NOTICES: notices}
    for name, content in build.wheel.items():
        if name.startswith(("tw/include/", "tw/lib/")):
            if name.endswith((".pc", ".cmake")):
                content = content.replace(_SEALED_LIBRARIES, b"").replace(b"-ltw-shared", b"-ltw")
            files[name.removeprefix("tw/")] = content
    files["lib/libtw.a"] = build.sealed_archive
    # A tarball can hold links, in place of the wheel's linker scripts.
    del files["lib/libtw-shared.a"], files["lib/libtw-static.a"]
    links = {"lib/libtw.so": "libtw.so.0", "lib/libtw-static.a": "libtw.a"}
    path = folder / f"libtw-{build.version}-linux-{build.architecture}.tar.gz"
    write_tarball(path, files, links)
    return path


def write_go_proxy(folder: Path, builds: Iterable[Build], notices: bytes) -> None:
    """Write one version of the module, as https://go.dev/ref/mod#goproxy-protocol lays it out."""
    source = ROOT / "bindings" / "go"
    paths = [source / "go.mod", *source.glob("*.go")]
    files = {path.name: path.read_bytes() for path in paths if not path.stem.endswith("_test")}
    files |= {"link.go": _GO_LINK, NOTICES: notices}
    for build in builds:
        version = f"v{build.version}"
        files["tw.h"] = build.wheel["tw/include/tw.h"]
        files[f"libtw_linux_{GO_ARCHITECTURES[build.architecture]}.syso"] = build.sealed_object

    versions = folder / GO_MODULE / "@v"
    versions.mkdir(parents=True)
    made = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp()))
    (versions / "list").write_text(f"{version}\n")
    (versions / f"{version}.info").write_text(json.dumps({"Version": version, "Time": made}))
    (versions / f"{version}.mod").write_bytes(files["go.mod"])
    members = {f"{GO_MODULE}@{version}/{name}": files[name] for name in sorted(files)}
    write_zip(versions / f"{version}.zip", members)


def _record_of(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def write_wheel(folder: Path, build: Build, platform: str, notices: bytes) -> Path:
    """Write the wheel for a platform tag. It goes without libtw.a, which would double its size."""
    info, tag = f"libtw-{build.version}.dist-info", f"cp311-abi3-{platform}"
    left_out = (*_STATIC_FILES, f"{info}/RECORD")
    files = {name: content for name, content in build.wheel.items() if name not in left_out}
    files[f"{info}/{NOTICES}"] = notices
    files[f"{info}/WHEEL"] = re.sub(rb"Tag: \S+", f"Tag: {tag}".encode(), files[f"{info}/WHEEL"])
    files = dict(sorted(files.items(), key=lambda item: (item[0].startswith(info), item[0])))
    record = "".join(_record_of(*item) for item in files.items()) + f"{info}/RECORD,,\n"
    path = folder / f"libtw-{build.version}-{tag}.whl"
    write_zip(path, files | {f"{info}/RECORD": record.encode()})
    return path


def write_checksums(folder: Path) -> None:
    """Write the file that ``sha256sum --check`` reads."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    lines = (
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(folder)}\n"
        for path in paths
    )
    (folder / "SHA256SUMS").write_text("".join(lines))
