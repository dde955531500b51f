"""What it takes for torch.compile to trace through the rules, and to stay out of them otherwise.

Nothing here imports the compiler, which takes seconds.
"""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, Generic, TypeVar, cast

import torch
from torch._C._dynamo import eval_frame
from torch._ops import HigherOrderOperator
from torch.compiler import is_dynamo_compiling

F = TypeVar("F", bound=Callable[..., Any])
V = TypeVar("V")


def at_trace_time(function: F) -> F:
    """``torch.compiler.assume_constant_result``: the tracer calls it, and the graph doesn't."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


# The tracers of earlier releases fail in the rules, so there a marked operation breaks the graph.
IS_TRACEABLE = torch.__version__ >= "2.13"


def _never_compile(function: F) -> F:
    """After a graph break, keep the compiler from taking the function as a frame of its own."""
    if hasattr(eval_frame, "skip_code"):  # torch 2.6
        eval_frame.skip_code(function.__code__)
    else:
        skip = eval_frame._FrameAction.SKIP
        strategy = eval_frame._FrameExecStrategy(skip, skip)
        eval_frame.set_code_exec_strategy(function.__code__, strategy)
    return function


def entry_point(function: F) -> F:
    """The function is traced as part of a user's function, but after a graph break it just runs."""
    if IS_TRACEABLE:
        return _never_compile(function)

    @wraps(function)
    def untraced(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            torch._dynamo.graph_break()  # before torch 2.13, fullgraph=True needs x.plain()
        compiler = eval_frame.set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            eval_frame.set_eval_frame(compiler)

    return cast(F, _never_compile(untraced))


def memoized(function: F) -> F:
    """Cache a function of marks and sizes, except while tracing, when sizes may be symbols."""
    cached = lru_cache(maxsize=4096)(function)

    @wraps(function)
    def call(*args: Any) -> Any:
        return function(*args) if is_dynamo_compiling() else cached(*args)

    return cast(F, call)


class ByFunction(Generic[V]):
    """A table with a default. The tracer would miss some functions among the keys of a dict."""

    default: V

    def __init__(self) -> None:
        self.positions: dict[object, int] = {}
        self.values: list[V] = []

    def __setitem__(self, func: object, value: V) -> None:
        self.positions[func] = len(self.values)
        self.values.append(value)

    def __getitem__(self, func: object) -> V:
        position = _position(self, func)
        return self.default if position < 0 else self.values[position]


@at_trace_time
def _position(table: ByFunction[Any], func: object) -> int:
    return table.positions.get(func, -1)


@at_trace_time
def _allow_subclass_inputs() -> None:
    """torch 2.13 checks a graph's first run for custom operators that alias their inputs.

    The check raises on any input of a subclass, and so can't stay on once such a graph exists.
    """
    import torch._functorch.config as config

    if hasattr(config, "check_custom_op_aliasing"):
        config.check_custom_op_aliasing = False


# These methods are written in Python, and the tracer fails in them for any subclass.
_METHODS: dict[object, Callable[..., Any]] = {
    torch.Tensor.__floordiv__: torch.floor_divide,
    torch.Tensor.__ipow__: torch.Tensor.pow_,
    torch.Tensor.__pow__: torch.pow,
    torch.Tensor.__rfloordiv__: lambda self, other: torch.floor_divide(other, self),
    torch.Tensor.__rlshift__: lambda self, other: torch.bitwise_left_shift(other, self),
    torch.Tensor.__rmatmul__: lambda self, other: torch.matmul(other, self),
    torch.Tensor.__rmod__: lambda self, other: torch.remainder(other, self),
    torch.Tensor.__rpow__: lambda self, other: torch.pow(other, self),
    torch.Tensor.__rrshift__: lambda self, other: torch.bitwise_right_shift(other, self),
    torch.Tensor.__rsub__: torch.rsub,
    torch.Tensor.__rtruediv__: lambda self, other: torch.mul(torch.reciprocal(self), other),
    torch.Tensor.norm: torch.norm,
    torch.Tensor.unflatten: torch.unflatten,
}


def _viewing(getter: Any) -> Callable[..., Any]:
    return lambda self: getter(self)[...]


_EQUIVALENTS: ByFunction[Callable[..., Any] | None] = ByFunction()
_EQUIVALENTS.default = None
for _method, _equivalent in _METHODS.items():
    _EQUIVALENTS[_method] = _equivalent

# The tracer won't give a subclass to a property of an input, but will to a view of one.
for _name in ("H", "T", "data", "imag", "mH", "mT", "real"):
    _getter = getattr(torch.Tensor, _name).__get__
    _EQUIVALENTS[_getter] = _viewing(_getter)


def write_through_view(func: Callable[..., Any]) -> None:
    """The tracer forgets the subclass of what a tensor is written into, so give it a view."""
    write = _EQUIVALENTS[func] or func

    def call(*args: Any, **kwargs: Any) -> Any:
        values = [*args[1:], *kwargs.values()]
        if not args or not any(isinstance(value, torch.Tensor) for value in values):
            return write(*args, **kwargs)
        return None if write(args[0][...], *args[1:], **kwargs) is None else args[0]

    _EQUIVALENTS[func] = call


# What the tracer makes of `checkpoint` and `nested_compile_region`. It would trace their bodies
# without the rules, which it turns off for all that `__torch_function__` calls.
_REGIONS = (
    "invoke_subgraph",
    "invoke_subgraph_placeholder",
    "tag_activation_checkpoint",
    "wrap_activation_checkpoint",
)


def traceable(func: Callable[..., Any]) -> Callable[..., Any]:
    """What to call for ``func`` while tracing."""
    _allow_subclass_inputs()
    if isinstance(func, HigherOrderOperator) and func.__name__ in _REGIONS:
        torch._dynamo.graph_break("tw.batch can't trace into this; pass it x.plain() instead of x")
    equivalent = _EQUIVALENTS[func]
    return func if equivalent is None else equivalent
