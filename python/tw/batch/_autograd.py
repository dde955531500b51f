"""Rules for gradients, which have the marks of what they are gradients of, and for properties."""

from types import FunctionType
from typing import Any

import torch

from tw.batch._marks import NONE, overlay
from tw.batch._rules import Rule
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


def _like(gradient: Any, marks: str) -> Any:
    """Mark a gradient, which may be the caller's own tensor, or a stack of gradients."""
    if type(gradient) not in (torch.Tensor, Tensor):
        return gradient
    with Unwatched():
        return alias(gradient, marks.rjust(gradient.dim(), NONE))


_NO_DISPATCH = dict.fromkeys(("has_torch_function", "has_torch_function_unary"), lambda _: False)


class Backward(Rule):
    """Hooks and checkpointed code run within the call, so the rules must stay on during it.

    A copy of torch's function is called, which doesn't hand the call back to this class.
    ``torch.overrides.redispatch_function`` does the same, but only from torch 2.13 on.
    """

    def apply(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        names = {**func.__globals__, **_NO_DISPATCH}
        copy = FunctionType(func.__code__, names, None, func.__defaults__, func.__closure__)
        copy.__kwdefaults__ = func.__kwdefaults__
        return copy(*args, **kwargs)


class Gradients(Backward):
    """``torch.autograd.grad``, which has made a tuple of its inputs by now."""

    def apply(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        gradients = super().apply(func, args, kwargs)
        return tuple(
            _like(gradient, shape_of(given)._marks) if isinstance(given, Tensor) else gradient
            for gradient, given in zip(gradients, args[1], strict=True)
        )


class Hook(Rule):
    def apply(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        tensor, hook = args
        marks = shape_of(tensor)._marks
        return super().apply(func, (tensor, lambda gradient: hook(_like(gradient, marks))), kwargs)


class GetGrad(Rule):
    """The stored gradient itself is marked, so that assigning to its ``data`` has effect."""

    def apply(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        with Unwatched():
            gradient = func(*args)
            is_ours = type(gradient) in (torch.Tensor, Tensor)
            return adopt(gradient, marks_of(args[0])) if is_ours else gradient


class SetGrad(Rule):
    """Store a view of a tensor that reading it back would otherwise change."""

    def apply(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        tensor, value = args
        with Unwatched():
            marks = marks_of(tensor)
            if type(value) is torch.Tensor or (type(value) is Tensor and marks_of(value) != marks):
                value = alias(value, marks) if value.requires_grad else value.detach()
            return func(tensor, value)


class SetData(Rule):
    """The new data's marks win. The old ones last as long as the shape does."""

    def apply(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        tensor, value = args
        with Unwatched():
            before = shape_of(tensor)
            func(tensor, value)
            given = marks_of(value)
            tensor._marks = overlay(before._marks, given) if before == value.shape else given


class GetShape(Rule):
    def apply(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        return shape_of(args[0])
