"""What ``torch.compile`` traces in place of a call. Importing this module imports the compiler."""

from typing import Any

import numpy as np
import torch

from tw import _glue, _operators
from tw._operands import ARRAY_KINDS, Kind
from tw._operators import Operation
from tw._tensor import Tensor
from tw._tickets import Ticket


def trace(call: Operation, out: Any, *args: Any) -> Any:
    """Put the call's operator into the graph, or break the graph if the call can't be in one."""
    if not (torch.compiler.is_dynamo_compiling() and _is_traceable(call, out, args)):
        return _result_or_operand_is_not_a_torch_tensor(call, out, args)
    ready = list(map(_argument, call.kinds, args))
    result = _operators.apply(call, out, ready)
    return result.numpy() if out is None and isinstance(args[0], np.ndarray) else result


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _result_or_operand_is_not_a_torch_tensor(call: Operation, out: Any, args: Any) -> Any:
    """Run outside the graph. With ``fullgraph=True``, torch's error quotes this function's name."""
    return call.run(out, *args)


def _is_traceable(call: Operation, out: Any, args: Any) -> bool:
    if isinstance(args[0], Tensor) if out is None else not isinstance(out, torch.Tensor):
        return False
    return all(map(_suits, call.kinds, args))


def _suits(kind: Kind, value: Any) -> bool:
    if kind == "rows" and isinstance(value, (list, tuple, range)):
        return all(map(_is_index, value))
    if kind in ARRAY_KINDS:
        if isinstance(value, np.ndarray):
            return not _is_exporting()  # a strict export would store a fake tensor for the array
        return isinstance(value, (torch.Tensor, Tensor)) or (value is None and kind != "array")
    return kind != "float" or isinstance(value, (int, float))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """Runs untraced, since torch 2.8 traces its own test as always true. torch 2.6 has no test."""
    return hasattr(torch.compiler, "is_exporting") and torch.compiler.is_exporting()


def _is_index(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _argument(kind: Kind, value: Any) -> Any:
    if isinstance(value, (Tensor, Ticket)):
        return value._as_torch  # type: ignore[union-attr]
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    if isinstance(value, (list, tuple, range)):
        return torch.tensor(list(value), dtype=torch.int64)
    return bool(value) if kind == "bool" else value


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _as_torch(tensor: Tensor | Ticket) -> torch.Tensor:
    """As ``tensor.torch()``, but keep the result alive, since guards compare the ids of inputs."""
    shared = tensor.torch()
    if not hasattr(tensor, "_graph_input") or tensor._graph_input.data_ptr() != shared.data_ptr():
        tensor._graph_input = shared
    return tensor._graph_input


# The compiler would trace a getter that is in Python. It evaluates a built-in getter before each
# run instead, and makes the result an input of the graph.
Tensor._as_torch = Ticket._as_torch = property(_glue.as_builtin(_as_torch))  # type: ignore[attr-defined]
