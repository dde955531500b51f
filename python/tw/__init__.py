"""PyTorch models, checkpoints and fast matrix products, without PyTorch."""

import sys

from tw import cuda as cuda
from tw._attention import attention
from tw._calls import register_torch_operators
from tw._checkpoint import Checkpoint, Scheme, open
from tw._dtypes import DType
from tw._errors import DeviceError, Error, FormatError, LimitError, UnsupportedError
from tw._gemm import Linear, cpu_kernels, get_num_threads, matmul, set_num_threads
from tw._load import load
from tw._model import Model
from tw._native import VERSION
from tw._params import ParamsProvider
from tw._records import Global, Record
from tw._save import save
from tw._tensor import Tensor, from_dlpack

__version__: str = VERSION
del VERSION

__all__ = [
    "Checkpoint",
    "DType",
    "DeviceError",
    "Error",
    "FormatError",
    "Global",
    "LimitError",
    "Linear",
    "Model",
    "ParamsProvider",
    "Record",
    "Scheme",
    "Tensor",
    "UnsupportedError",
    "attention",
    "cpu_kernels",
    "from_dlpack",
    "get_num_threads",
    "load",
    "matmul",
    "open",
    "register_torch_operators",
    "save",
    "set_num_threads",
]

# Tracebacks and pickles then use the public names, and the private modules are free to change.
for _name in __all__:
    globals()[_name].__module__ = __name__

# A program that only reads checkpoints may have imported a torch too old for the operators.
if hasattr(sys.modules.get("torch.library"), "register_vmap"):
    register_torch_operators()
del sys
