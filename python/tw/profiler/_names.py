"""What the names in a trace mean, across releases of torch and makers of GPUs."""

import re

from tw.profiler._trace import Kind

STEP = re.compile(r"ProfilerStep#\d+\Z")
MODULE = re.compile(r"^(nn\.Module: |\[pl\]\[module\])")  # the second is Lightning's
DATA_LOADER = re.compile(r"^enumerate\(Data(Loader|Pipe)\)#")
BACKWARD_NODE = re.compile(r"^autograd::engine::evaluate_function: ")
COMPILATION = re.compile(r"\(dynamo_timed\)$")

COMMUNICATION_KERNEL = re.compile(r"\b[nr]ccl", re.IGNORECASE)
# The first spans the whole exchange. The second spans only the launch of a kernel.
HOST_COLLECTIVE = re.compile(r"^(gloo|mpi):(?!:)")
COLLECTIVE_LAUNCH = re.compile(r"^[nrx]ccl:(?!:)")
COLLECTIVE_RECORD = re.compile(r"^record_param_comms$")

LAUNCH = re.compile(r"Launch(Cooperative)?Kernel|GraphLaunch")
GRAPH_LAUNCH = re.compile(r"GraphLaunch")
SYNCHRONIZATION = re.compile(r"Synchronize|^(cuda|hip)Memcpy(WithStream)?$")
DEVICE_SYNCHRONIZATION = re.compile(r"(Device|Ctx)Synchronize")
ALLOCATION = re.compile(r"Malloc|Free|HostAlloc|HostRegister|Mem(Alloc|Create|Map|Unmap|Release)")

PRODUCT_OPERATOR = re.compile(r"^aten::(\w*convolution\w*|(add|b|badd|addb)?mm|_addmm_activation)$")
TENSOR_CORE_KERNEL = re.compile(
    r"""
    ^(?!.*(?:ffma|simt))  # cuBLAS and CUTLASS say so when a kernel runs on plain cores
    (?!triton_(?:poi|red|per|for)_)  # Inductor names these for the operators that they fuse
    # These prepare or sum up the results of a kernel on tensor cores, whose name they repeat.
    (?!.*(?:split_k_kernel|FlashAttn(?:FwdCombine|Bwd(?:Pre|Post)process)))
    .*(?:
        (?<![a-z\d])[hsicdz](?:884|1688|8816|16816|16832|16864|161616)(?!\d)  # an instruction
      | (?<![a-z])(?-i:tensorop)(?![a-z]) | (?:Mma|OpClass)TensorOp  # not MIOpen's SubTensorOp
      | [hiwg]mma(?![px]) | (?<![a-z])umma  # not cummax
      | tensor\d+x\d+x\d+ | xmma_\w*(?:gemm|conv) | nvjet
      | (?:flash_(?:fwd|bwd)_|fmha)(?!\w*(?:combine|dot_do_o|OGradDotO|convert|clear))
      | FlashAttn(?:Fwd|Bwd)Sm | _sdpa_ | triton_tem_
      | _MI\d+x\d+ | (?<![a-z])xdl | (?-i:Xdl) | mfma | igemm_\w+_gtcx  # AMD's matrix cores
    )
    """,
    re.VERBOSE | re.IGNORECASE,
)

# Before torch 1.12, some categories were capitalized and had no prefix.
_KINDS = {
    "cpu_op": Kind.OPERATOR,
    "operator": Kind.OPERATOR,
    "user_annotation": Kind.ANNOTATION,
    "python_function": Kind.PYTHON,
    "python": Kind.PYTHON,
    "runtime": Kind.RUNTIME,
    "kernel": Kind.KERNEL,
    "gpu_memcpy": Kind.MEMCPY,
    "memcpy": Kind.MEMCPY,
    "gpu_memset": Kind.MEMSET,
    "memset": Kind.MEMSET,
    "gpu_user_annotation": Kind.GPU_ANNOTATION,
}
_INSTANTS = {"[memory]": Kind.MEMORY, "[OutOfMemory]": Kind.OUT_OF_MEMORY}


def kind_of(phase: str, category: str, name: str) -> Kind | None:
    """The kind of an event, or None if no view has a use for it."""
    category = category.lower()
    # torch's exporter in Python gives instants the phase "X".
    if phase in ("i", "I", "X") and name in _INSTANTS:
        return _INSTANTS[name]
    if category in ("fwdbwd", "forward_backward"):
        return {"s": Kind.FORWARD, "f": Kind.BACKWARD}.get(phase)
    if phase != "X" or category in ("trace", "cpu_instant_event"):
        return None
    if category.endswith(("_runtime", "_driver")):  # of cuda, which ROCm also writes, or xpu, ...
        return Kind.RUNTIME
    kind = _KINDS.get(category, Kind.OTHER)
    if kind in (Kind.OPERATOR, Kind.ANNOTATION) and STEP.match(name):
        return Kind.STEP
    if kind in (Kind.PYTHON, Kind.ANNOTATION) and MODULE.match(name):
        return Kind.MODULE
    return kind


_DTYPE_BYTES = {
    name: size
    for size, names in {
        1: "bool, byte, char, signed char, unsigned char",
        2: "half, bfloat16, short, short int",
        4: "float, int, unsigned int",
        8: "double, long, long int, long long, complexfloat, complex<float>",
        16: "complexdouble, complex<double>",
    }.items()
    for name in names.split(", ")
}


def dtype_bytes(name: object) -> int | None:
    """The size of a dtype, by its name in C++ or in ``ScalarType``."""
    plain = str(name).lower().removeprefix("c10::")
    return 1 if plain.startswith("float8") else _DTYPE_BYTES.get(plain)
