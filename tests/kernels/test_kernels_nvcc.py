"""What nvcc makes of the shipped kernels: no warning, no spill, and the right machine code."""

import functools
import re
from collections import Counter

import pytest

from support import cuda
from support.compiled import fat_binaries
from support.programs import run
from tw_kernels.shipped.catalog import SHIPPED

pytestmark = pytest.mark.builds

CHIPS = ["sm_80", "sm_89", "sm_90"]
# The instruction for each dtype, and the depth of its 16 x 8 product.
TENSOR_CORES = {
    "float16": ("HMMA.16816.F32", 16),
    "bfloat16": ("HMMA.16816.F32.BF16", 16),
    "float32": ("HMMA.1688.F32.TF32", 8),
    "int8": ("IMMA.16832.S8.S8", 32),
}
SIZES = {"int8": 1, "float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]+)\*/\s+(?:@!?U?P\w+\s+)?([\w.]+)(.*?);", re.MULTILINE)


def named(*families):
    return [name for name, entry in SHIPPED.items() if entry.family in families]


@functools.cache
def listings():
    dump = cuda.from_wheel("nvidia-cuda-cuobjdump", "bin/cuobjdump")
    disassembler = cuda.from_wheel("nvidia-cuda-nvdisasm", "bin/nvdisasm")

    def listing(image):
        def make(folder):
            text = run(dump, "-sass", image, NVDISASM_PATH=str(disassembler.parent))
            (folder / "sass").write_text(text)

        return cuda.cached("sass", [image, run(disassembler, "--version")], make) / "sass"

    return dict(zip(SHIPPED, cuda.in_parallel(listing, fat_binaries().values()), strict=True))


def loops(name, chip):
    """Yield the opcodes between each backward branch and its target."""
    _, *parts = re.split(r"code for (sm_\d+)", listings()[name].read_text())
    text = dict(zip(parts[::2], parts[1::2], strict=True))[chip]
    code = {int(address, 16): rest for address, *rest in INSTRUCTION.findall(text)}
    for end, (opcode, operands) in code.items():
        if opcode.startswith("BRA") and (start := int(operands.split()[-1], 16)) < end:
            yield Counter(each for at, (each, _) in code.items() if start <= at <= end)


def count(loop, pattern):
    return sum(times for opcode, times in loop.items() if re.match(pattern, opcode))


def main_loop(name, chip, load):
    """The shortest loop that has such a load."""
    return min((loop for loop in loops(name, chip) if count(loop, load)), key=Counter.total)


@pytest.mark.parametrize("name", SHIPPED)
def test_there_is_no_warning_spill_or_stack_frame(name):
    log = fat_binaries()[name].with_suffix(".log").read_text()
    assert "warning" not in log.lower()
    assert sorted(re.findall(rf"Compiling entry function '{name}' for '(\w+)'", log)) == CHIPS
    memory = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", log)
    assert len(memory) >= 3 * len(CHIPS)
    assert set(memory) == {"0"}, log


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("name", named("tensor"))
def test_a_tensor_kernel_s_loop_is_one_tile_on_the_tensor_cores(name, chip):
    entry, loop = SHIPPED[name], main_loop(name, chip, "LDGSTS")
    (m, n, k), threads = entry.tile, entry.kernel.threads
    opcode, depth = TENSOR_CORES[entry.a]
    assert loop[opcode] == count(loop, r"[HI]MMA") == m * n * k // (16 * 8 * depth * threads // 32)
    copies = (m + n) * k * SIZES[entry.a] // (16 * threads)
    assert count(loop, r"LDGSTS.*BYPASS.*\.128") == count(loop, "LDGSTS") == copies
    # K is contiguous in an A of layout n and a B of layout t. The others are loaded transposed.
    assert bool(loop["LDSM.16.M88.4"]) == (entry.layout != "tn")
    assert bool(loop["LDSM.16.MT88.4"]) == (entry.layout != "nt")
    assert count(loop, "BAR") == 1
    assert count(loop, r"(LDG|STS|LDL|STL)\b") == 0


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("name", named("plain"))
def test_a_plain_kernel_s_loop_is_one_tile_of_fused_operations(name, chip):
    entry, loop = SHIPPED[name], main_loop(name, chip, "LDGSTS")
    m, n, k = entry.tile
    assert loop["DFMA" if entry.a == "float64" else "FFMA"] == m * n * k // entry.kernel.threads
    assert loop["LDS.128"] > 0
    assert count(loop, "BAR") == 1
    assert count(loop, r"(LDG|STS|LDL|STL|[HID]MMA)\b") == 0


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("name", named("rows"))
def test_a_kernel_for_few_rows_loads_only_whole_vectors(name, chip):
    loop = main_loop(name, chip, r"LDG.*\.128")
    assert count(loop, "LDG") == count(loop, r"LDG.*\.128")
    assert count(loop, "[FD]FMA") > 0
