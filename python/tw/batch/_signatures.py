"""Arguments that torch would refuse before any rule is asked: marked sizes and named dimensions.

The methods that take them are overridden here, and ``tw.batch`` hands out such functions.
"""

import sys
from functools import wraps
from types import ModuleType
from typing import Any

import torch

from tw.batch._compiling import entry_point
from tw.batch._marks import BATCH, NONE, has_marks, is_blank, overlay
from tw.batch._rules import attach, number_dims, tensors_in
from tw.batch._size import parse
from tw.batch._table import TAKING_DIMS
from tw.batch._tensor import Args, Function, Kwargs, Tensor, Unwatched, marks_of


def taking_dims(function: Function) -> Function:
    @wraps(function)
    @entry_point
    def call(*args: Any, **kwargs: Any) -> Any:
        numbered, options = number_dims(args, kwargs)
        return function(*numbered, **options)

    return call


def split_size(
    args: Args, kwargs: Kwargs, start: int, stop: int | None
) -> tuple[Args, Kwargs, str]:
    """Take the marks off the shape that is given by name, or else is ``args[start:stop]``."""
    for name in ("size", "shape"):
        if name in kwargs:
            sizes, marks = parse([kwargs[name]])
            return args, {**kwargs, name: sizes} if has_marks(marks) else kwargs, marks
    given = args[start:stop]
    sizes, marks = parse(given)
    if not has_marks(marks):
        return args, kwargs, marks
    return (*args[:start], sizes, *args[start + len(given) :]), kwargs, marks


def with_marks(result: Any, given: str, out: object = None) -> Any:
    """Make a new result one of ours, with the marks that its caller wrote over any it has."""
    with Unwatched():
        marks = overlay(marks_of(result), given.ljust(result.dim(), NONE))
        if isinstance(result, Tensor):
            result._marks = marks
            return result
        return attach(result, marks, tensors_in([out]), True)


def _has_list_of_one_size(args: Args, kwargs: Kwargs) -> bool:
    return any(type(v) is list and type(v[0]) is not list for v in (*args, *kwargs.values()))


def taking_size(function: Function, stop: int | None) -> Function:
    """For an operation on a tensor, whose shape comes next.

    Code written for plain tensors calls these too, so ``[n]`` alone is torch's list of one size.
    """

    @wraps(function)
    @entry_point
    def call(*args: Any, **kwargs: Any) -> Any:
        plain, options, marks = split_size(args, kwargs, 1, stop)
        result = function(*plain, **options)
        if is_blank(marks) or (marks == BATCH and _has_list_of_one_size(args, kwargs)):
            return result
        return with_marks(result, marks)

    return call


class Namespace(ModuleType):
    """One of torch's modules, in which functions take "batch" and "channel" as a ``dim``."""

    def __init__(self, name: str, source: ModuleType) -> None:
        super().__init__(name, source.__doc__)
        self._source = source
        vars(self).update(published(functions_of(source), name))
        sys.modules[name] = self  # for import statements and pickles

    def __getattr__(self, name: str) -> Any:
        return forward(self.__name__, self._source, name)

    def __dir__(self) -> list[str]:
        return dir(self._source)


def forward(module: str, source: ModuleType, name: str) -> Any:
    """Look in torch for a name that one of our modules lacks, unless it is Python's own."""
    if name != "__version__" and name.startswith("__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return getattr(source, name)


def published(functions: dict[str, Function], module: str) -> dict[str, Function]:
    """Name wrappers for where they are found, and not for what they wrap, so that they pickle."""
    for name, function in functions.items():
        function.__module__, function.__qualname__ = module, name
    return functions


def functions_of(source: object) -> dict[str, Function]:
    return {
        name: taking_dims(function)
        for (owner, name), function in TAKING_DIMS.items()
        if owner is source
    }


def _override_methods() -> None:
    methods = functions_of(torch.Tensor)
    for name in ("broadcast_to", "expand", "new_empty", "new_ones", "new_zeros", "reshape", "view"):
        methods[name] = taking_size(getattr(torch.Tensor, name), None)
    for name in ("new_empty_strided", "new_full"):
        methods[name] = taking_size(getattr(torch.Tensor, name), 2)
    for name, method in methods.items():
        setattr(Tensor, name, method)


_override_methods()
