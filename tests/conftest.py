import os
import sys
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import tw
from support.programs import Toolchain
from tw._cli import main

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_sessionstart():
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        assert "sanitized/libtw/libtw.so" in Path("/proc/self/maps").read_text()


@pytest.fixture(params=["zip", "legacy"])
def container(request):
    return request.param


@pytest.fixture
def save(tmp_path):
    """Save a value with torch, each time to a new file, and return its path."""
    import torch  # here, since the process that directs xdist's workers has no use for it

    numbers = count()

    def save(value, container="zip", **options):
        path = tmp_path / f"saved{next(numbers)}.pt"
        torch.save(value, path, _use_new_zipfile_serialization=container == "zip", **options)
        return path

    return save


@pytest.fixture(params=tw.cpu_kernels())
def kernel(request):
    return request.param


@pytest.fixture(scope="session")
def toolchain(tmp_path_factory):
    """Builds C and Go programs against the tw under test."""
    return Toolchain.of_wheel(sys.executable, tmp_path_factory.mktemp("programs"))


@pytest.fixture
def command(capsys):
    """Run the tw command, check its exit status, and return what it printed."""

    def command(*args, status=0):
        assert main(list(map(str, args))) == status
        return "".join(capsys.readouterr())

    return command


@pytest.fixture(scope="session")
def nvrtc():
    from tw import _nvrtc

    try:
        _nvrtc._library()
    except tw.UnsupportedError as error:
        pytest.skip(str(error))


def pytest_make_parametrize_id(val):
    """Bytes may hold the time, as gzip's do, but all processes must name the same tests."""
    return f"{len(val)} bytes" if isinstance(val, bytes) else None
