"""The generator, which libtw's build runs before there is a tw to import."""

import re
import shutil
import subprocess
import sys

import pytest

import tw
from support.programs import ROOT, run
from tw.kernels import Pointer, i32, kernel

pytestmark = pytest.mark.pure


@pytest.fixture
def copy(tmp_path):
    """A folder with the generator and the header that it writes, and nothing else of libtw."""
    for part in ("kernels", "ops/cuda"):
        shutil.copytree(ROOT / "libtw" / part, tmp_path / part)
    return tmp_path


def generate(copy, *arguments):
    """The command that runs the generator with only the standard library."""
    return [sys.executable, "-ESB", copy / "kernels" / "generate.py", *arguments]


def test_the_committed_parameters_are_those_of_the_kernels(copy):
    header = copy / "ops/cuda/parameters.h"
    committed = header.read_text()
    header.unlink()
    run(*generate(copy, "parameters"))
    assert header.read_text() == committed


def test_a_changed_parameter_stops_the_build_until_the_header_is_written_again(copy):
    source = copy / "kernels/tw_kernels/shipped/gemm/product.py"
    source.write_text(source.read_text().replace("wide_bias: i32", "wide_bias: f32"))
    command = generate(copy, "build", "nvcc", copy, copy / "table.cpp", copy / "table.d")
    assert (
        "generate.py parameters" in subprocess.run(command, capture_output=True, text=True).stderr
    )
    run(*generate(copy, "parameters"))
    assert "  float wide_bias;" in (copy / "ops/cuda/parameters.h").read_text()


def test_the_package_imports_only_itself_and_the_standard_library():
    imported = {
        name
        for source in (ROOT / "libtw/kernels").rglob("*.py")
        for name in re.findall(
            r"^\s*(?:from|import) (\w+)(?:$|\.| import)", source.read_text(), re.M
        )
    }
    assert imported - sys.stdlib_module_names == {"tw_kernels"}


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80a", "90a", "hopper", 90, None])
def test_a_bad_architecture(architecture):
    def nothing(out: Pointer[i32]) -> None:
        pass

    with pytest.raises(ValueError, match="architecture must be sm_80 or later") as caught:
        kernel(threads=1, architecture=architecture)(nothing)
    assert isinstance(caught.value, tw.Error)
