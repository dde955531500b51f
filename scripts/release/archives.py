"""Archives whose bytes depend only on their files, and on SOURCE_DATE_EPOCH."""

import gzip
import io
import os
import tarfile
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path

_FIRST_TIME_IN_A_ZIP = 315532800


def timestamp() -> int:
    return max(int(os.environ.get("SOURCE_DATE_EPOCH", 0)), _FIRST_TIME_IN_A_ZIP)


def _mode(content: bytes, name: str) -> int:
    return 0o755 if content.startswith(b"\x7fELF") and ".so" in name else 0o644


def read_zip(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}


def write_zip(path: Path, files: Mapping[str, bytes]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name, time.gmtime(timestamp())[:6])
            entry.external_attr = (0o100000 | _mode(content, name)) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)


def write_tarball(path: Path, files: Mapping[str, bytes], links: Mapping[str, str]) -> None:
    """Write regular files, and symbolic links to their targets, into one top folder."""
    top = path.name.removesuffix(".tar.gz")
    with (
        gzip.GzipFile(path, "wb", compresslevel=6, mtime=timestamp()) as stream,
        tarfile.open(fileobj=stream, mode="w") as archive,
    ):
        for name in sorted({*files, *links}):
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.mtime = timestamp()
            if name in links:
                entry.type, entry.linkname, entry.mode = tarfile.SYMTYPE, links[name], 0o777
                archive.addfile(entry)
            else:
                entry.size, entry.mode = len(files[name]), _mode(files[name], name)
                archive.addfile(entry, io.BytesIO(files[name]))
