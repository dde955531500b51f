"""The kinds of rule that leave an operation's values to torch, and what all kinds share."""

import ast
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType, MethodDescriptorType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from tw.batch._marks import BY_NAME, SPACE, derived, has_marks
from tw.batch._size import for_torch
from tw.batch._tensor import (
    Args,
    Function,
    Kwargs,
    Tensor,
    Unwatched,
    adopt,
    alias,
    marks_of,
    shape_of,
)

# torch also takes NumPy's names for these parameters.
_SPELLINGS = {
    "input": ("self", "x", "a", "x1", "A"),
    "other": ("x2",),
    "dim": ("axis",),
    "keepdim": ("keepdims",),
}
_WRITTEN_IN_C = (BuiltinFunctionType, MethodDescriptorType)


class _Switch(threading.local):
    def __init__(self) -> None:
        self.on = True  # torch.compile wouldn't notice a thread's own value over the class's


switch = _Switch()


@contextmanager
def rules_off() -> Iterator[None]:
    """Broadcast as torch does in this thread, and line nothing up. Marks still follow."""
    before, switch.on = switch.on, False
    try:
        yield
    finally:
        switch.on = before


def tensors_in(values: Any) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += [item for item in value if isinstance(item, torch.Tensor)]
    return found


def _is_name(value: object) -> bool:
    return isinstance(value, str) and (value in BY_NAME or value == SPACE)


def _has_name(value: object) -> bool:
    return any(map(_is_name, value)) if type(value) in (list, tuple) else _is_name(value)  # type: ignore[call-overload]


def number_dims(args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """Replace "batch", "channel" and "space" by their numbers in the first marked tensor."""
    values = (*args, *kwargs.values())
    if not any(map(_has_name, values)) or not (tensors := tensors_in(values)):
        return args, kwargs
    with Unwatched():
        marked = [tensor for tensor in tensors if has_marks(marks_of(tensor))]
        # An index or a lower-ranked operand says nothing of the first one's dimensions.
        source = marked[0] if marked and marked[0].dim() == tensors[0].dim() else tensors[0]

    def numbered(value: Any) -> Any:
        if not _has_name(value):
            return value
        shape = shape_of(source)
        items = [value] if _is_name(value) else value
        dims = [dim for item in items for dim in (shape._named(item) if _is_name(item) else [item])]
        return dims[0] if _is_name(value) and len(dims) == 1 else dims

    return [numbered(value) for value in args], {k: numbered(v) for k, v in kwargs.items()}


def _unknown(rank: int, inputs: list[torch.Tensor]) -> str:
    """The marks of a result whose dimensions can't be traced to those of its inputs."""
    return derived("".join([marks_of(given) for given in inputs])) * rank if rank else ""


def attach(result: Any, marks: str, inputs: list[torch.Tensor], written: bool) -> Any:
    """Give ``result`` its marks. If it is one of the inputs, only a write may change its own."""
    for given in inputs:
        if result is given:
            if marks_of(given) == marks:
                return given
            if not written:
                return alias(given, marks)
            if isinstance(given, Tensor):
                given._marks = marks
            return given
    return adopt(result, marks) if type(result) is torch.Tensor else result


def map_results(result: Any, function: Callable[[torch.Tensor, int], Any]) -> Any:
    """Call ``function`` on each tensor that an operation returned, with its position."""
    if isinstance(result, torch.Tensor):
        return function(result, 0)
    if isinstance(result, (tuple, list)) and any(isinstance(r, torch.Tensor) for r in result):
        items = [
            function(item, i) if isinstance(item, torch.Tensor) else item
            for i, item in enumerate(result)
        ]
        kind: Any = type(result)
        return kind._make(items) if hasattr(kind, "_make") else kind(items)
    return result


class Rule:
    """How marks pass through a family of operations. This one runs them and looks no further."""

    takes_dims = False

    def apply(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        with Unwatched():
            return func(*args, **kwargs)

    def apply_in_place(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        return self.apply(func, args, kwargs)


class Measure(Rule):
    """A question about one dimension."""

    takes_dims = True


class Unknown(Rule):
    """Results have no marks. Those of Python code may be tensors that others hold."""

    def apply(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        with Unwatched():
            result = func(*args, **kwargs)
            inputs, outs = tensors_in((*args, *kwargs.values())), tensors_in([kwargs.get("out")])
            for out in outs:
                attach(out, _unknown(out.dim(), inputs), outs, True)

            def unmarked(tensor: torch.Tensor, _: int) -> Any:
                for given in inputs:
                    if tensor is given:
                        return given
                is_dense = tensor.layout == torch.strided and not tensor.is_nested
                if type(tensor) is not torch.Tensor or not is_dense:
                    return tensor
                is_fresh = not is_dynamo_compiling() and isinstance(func, _WRITTEN_IN_C)
                return (adopt if is_fresh else alias)(tensor, _unknown(tensor.dim(), inputs))

            return map_results(result, unmarked)


class Follow(Rule):
    """Values are torch's, and a formula says where the marks go.

    ``signature`` lists torch's leading parameters, as in "input _k dim=-1". The formula gets a
    result and then their values, but for those with an underscore; one with a star takes all the
    rest. It returns the result's marks, or a list with those of each result. It runs after torch
    has accepted the arguments, and marks of the wrong rank count as none.
    """

    def __init__(self, formula: Function, signature: str = "input", *constants: object) -> None:
        self.formula, self.constants = formula, constants
        self.parameters: list[tuple[str, str, Any]] = []
        for word in signature.split():
            spelled, _, default = word.partition("=")
            name = spelled.lstrip("_*")
            prefix = spelled.removesuffix(name)
            self.parameters.append((prefix, name, ast.literal_eval(default or "None")))
        self.takes_dims = any(
            "dim" in name or "axis" in name or name == "source" for _, name, _ in self.parameters
        )

    def _bind(self, args: Args, kwargs: Kwargs) -> list[Any]:
        values = []
        for position, (prefix, name, default) in enumerate(self.parameters):
            if position < len(args):
                value = args[position]
                if prefix == "*" and not isinstance(value, (list, tuple)):
                    value, args = args[position:], ()  # what follows can only be a keyword
            else:
                given = [key for key in (name, *_SPELLINGS.get(name, ())) if key in kwargs]
                value = kwargs[given[0]] if given else default
            if prefix != "_":
                values.append(value)
        return [*values, *self.constants]

    def _finish(self, result: Any, values: Args, inputs: list[torch.Tensor], written: bool) -> Any:
        def marked(tensor: torch.Tensor, position: int) -> Any:
            marks = "" if tensor.is_nested else self.formula(tensor, *values)
            if isinstance(marks, list):
                marks = marks[position]
            if len(marks) != tensor.dim():
                marks = _unknown(tensor.dim(), inputs)
            return attach(tensor, marks, inputs, written)

        return map_results(result, marked)

    def apply(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        if self.takes_dims:  # those of torch's functions that are in Python let names through
            args, kwargs = number_dims(args, kwargs)
        with Unwatched():
            result = func(*args, **kwargs)
            inputs = tensors_in((*args, *kwargs.values()))
            written = kwargs.get("out") is not None
            return self._finish(result, self._bind(args, kwargs), inputs, written)

    def apply_in_place(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        with Unwatched():
            target, *values = self._bind(args, kwargs)
            before = adopt(target.detach(), marks_of(target))  # the call may change its shape
            marks = self.formula(func(*args, **kwargs), before, *values)
            if isinstance(target, Tensor):
                target._marks = marks
            return target


class Construct(Follow):
    """``Tensor.new``, which takes a tuple for data unless it is torch's own kind of size."""

    def apply(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        return super().apply(func, [for_torch(value) for value in args], kwargs)


class Recover(Follow):
    """For a function of torch's that forgets to pass one of its arguments on to a subclass.

    Its call is still under way, so the argument is read from there. The tracer passes them all.
    """

    def __init__(self, forgotten: str, formula: Function, signature: str = "input") -> None:
        super().__init__(formula, signature)
        self.forgotten = forgotten

    def apply(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        frame = None if is_dynamo_compiling() else inspect.currentframe()
        while frame is not None and frame.f_code is not func.__code__:
            frame = frame.f_back
        if frame is not None:
            kwargs = {self.forgotten: frame.f_locals[self.forgotten], **kwargs}
        return super().apply(func, args, kwargs)
