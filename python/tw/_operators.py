"""tw's operations as operators of torch, in ``torch.ops.tw``.

Every operator is functional. Its first argument is None, or holds the values that ``out`` starts
with, and the caller copies the result into ``out``. Tracers and transforms then need to know
nothing about mutation, nor about an ``out`` that overlaps an operand.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, cast

import torch
from torch.fx import Proxy

from tw import _operands, _tickets, _tracers
from tw._dtypes import BY_CODE, code_of
from tw._errors import InvalidValueError
from tw._operands import ARRAY_KINDS, Kind
from tw._tensor import Tensor, empty


class Operation(Protocol):
    """What this module uses of a ``tw._calls.Call``."""

    name: str
    names: tuple[str, ...]
    kinds: tuple[Kind, ...]
    symbolic_shape: Callable[..., Sequence[int]]
    run: Callable[..., Any]
    describe: Callable[..., tuple[int, tuple[int, ...]]]

    def run_on_memory(self, out: Any, *args: Any) -> Any: ...


_SCHEMA_TYPES: dict[Kind, str] = {
    "array": "Tensor",
    "optional": "Tensor?",
    "rows": "Tensor?",
    "layer": "Tensor",
    "float": "Scalar",
    "int": "SymInt",
    "bool": "bool",
    "text": "str?",
}

_library = cast(Any, torch.library).Library("tw", "FRAGMENT")
_defining = threading.Lock()


def define(call: Operation) -> None:
    """Define the call's operator, unless it exists."""
    with _defining:
        if hasattr(torch.ops.tw, call.name):
            return
        types = map(_SCHEMA_TYPES.get, call.kinds)
        parameters = ", ".join(map("{} {}".format, types, call.names))
        schema = f"{call.name}(Tensor? initial, {parameters}) -> Tensor"
        _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        operator = getattr(torch.ops.tw, call.name).default
        _library.impl(operator, partial(_compute, call), "CompositeExplicitAutograd")
        _library.impl(operator, partial(_refuse_gradients, operator), "Autograd")
        torch.library.register_fake(operator, partial(_fake, call), lib=_library)
        torch.library.register_vmap(operator, partial(_map_over_batch, operator), lib=_library)


def apply(call: Operation, out: Any, args: Sequence[Any]) -> Any:
    """Call the operator on arguments that are of its schema's types."""
    result = getattr(torch.ops.tw, call.name).default(out, *args)
    return result if out is None else out.copy_(result)


def dispatch(call: Operation, out: Any, args: Sequence[Any]) -> Any:
    """Run a call that a tracer, a mode or a tensor without memory has to see."""
    has_proxy = any(isinstance(arg, Proxy) for arg in args)
    if not isinstance(args[0] if out is None else out, torch.Tensor | Proxy):
        if has_proxy or _tracers.is_recording():
            raise _untraceable(call.names[0] if out is None else "out", "a torch tensor")
        return call.run_on_memory(out, *args)
    if has_proxy and isinstance(out, torch.Tensor):
        raise _untraceable("out", "made from a traced tensor, as by x.new_zeros()")
    mode = torch._guards.detect_fake_mode([out, *args])
    return apply(call, out, [*map(partial(_argument, mode), call.kinds, call.names, args)])


def _untraceable(name: str, wanted: str) -> InvalidValueError:
    return InvalidValueError(
        f"torch is tracing, and would record a constant here; `{name}` must be {wanted}"
    )


def _argument(fake_mode: Any, kind: Kind, name: str, value: Any) -> Any:
    if isinstance(value, Proxy | torch.SymInt | torch.SymFloat):
        return value
    if kind not in (*ARRAY_KINDS, "layer"):
        if isinstance(value, torch.Tensor) and _tracers.is_recording():
            raise _untraceable(name, "a Python number")
        return bool(value) if kind == "bool" else _operands.setting(kind, name, value)
    if isinstance(value, torch.Tensor) or (value is None and kind != "array"):
        return value
    if kind == "rows":
        traced = torch.Tensor | Proxy | torch.SymInt
        holds_traced = isinstance(value, list | tuple) and any(isinstance(i, traced) for i in value)
        if holds_traced and _tracers.is_recording():
            raise _untraceable(name, "one tensor, or a list of Python's integers")
        value = _operands.indices(name, value)
    constant = (value if kind == "layer" else Tensor(value)).torch()
    if fake_mode is None:
        return constant
    with fake_mode:  # which admits a real tensor only by way of this operator
        return torch.ops.aten.lift_fresh.default(constant)


def _compute(call: Operation, initial: torch.Tensor | None, *args: Any) -> Any:
    out = None if initial is None else initial.clone(memory_format=torch.contiguous_format)
    pairs = zip(call.kinds, args, strict=True)
    ready = [_tickets.redeem(arg) if kind == "layer" else arg for kind, arg in pairs]
    return (call.run_on_memory if _tracers.is_watching() else call.run)(out, *ready)


def _refuse_gradients(operator: Callable[..., Any], *args: Any) -> Any:
    for arg in args:
        if isinstance(arg, torch.Tensor):
            _tracers.check_no_gradient(arg)
    with torch._C._AutoDispatchBelowAutograd():
        return operator(*args)


def _fake(call: Operation, initial: torch.Tensor | None, *args: Any) -> torch.Tensor:
    arrays = [arg for kind, arg in zip(call.kinds, args, strict=True) if kind in ARRAY_KINDS]
    if len(devices := {str(each.device) for each in (initial, *arrays) if each is not None}) > 1:
        raise InvalidValueError(f"the operands are on {' and '.join(sorted(devices))}")
    first: torch.Tensor = args[0]
    # A fake ticket names no layer that libtw could be asked about. A layer keeps its input's dtype.
    dtype = first.dtype if "layer" in call.kinds else _result_dtype(call, arrays)
    shape = call.symbolic_shape(*args)
    return (
        first.new_empty(shape, dtype=dtype) if initial is None else initial.new_empty(initial.shape)
    )


def _result_dtype(call: Operation, arrays: Sequence[torch.Tensor | None]) -> Any:
    """Ask libtw, which also checks the sizes. If any size is a symbol, all are given as 1."""
    sizes = [size for each in arrays if each is not None for size in each.shape]
    is_concrete = all(isinstance(size, int) for size in sizes)

    def stand_in(array: torch.Tensor) -> Tensor:
        shape = array.shape if is_concrete else [1] * array.ndim
        return empty(code_of(array.dtype), ()).expand(shape)

    code, _ = call.describe(*(None if each is None else stand_in(each) for each in arrays))
    return getattr(torch, BY_CODE[code])


def _map_over_batch(
    operator: Callable[..., Any], info: Any, dims: Sequence[int | None], *args: Any
) -> tuple[torch.Tensor, int]:
    def sample(index: int) -> list[Any]:
        pairs = zip(args, dims, strict=True)
        return [arg if dim is None else arg.select(dim, index) for arg, dim in pairs]

    return torch.stack([operator(*sample(index)) for index in range(info.batch_size)]), 0
