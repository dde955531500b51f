"""The rules that line up the operands of elementwise operations and of assignment."""

from typing import Any

import torch

from tw.batch._alignment import Shape, Slots, by_marks, check, from_the_right, plan
from tw.batch._formulas import reduced
from tw.batch._indexing import index_marks
from tw.batch._rules import Follow, Rule, attach, switch
from tw.batch._tensor import Args, Function, Kwargs, Unwatched, marks_of, sizes_of


def _shape(tensor: torch.Tensor, marks: str) -> Shape:
    return marks, (1,) * len(marks) if tensor.is_nested else sizes_of(tensor)


def _move(tensor: torch.Tensor, slots: Slots, rank: int) -> torch.Tensor:
    """View an operand so that torch's broadcasting puts it in its slots."""
    if not slots:
        return tensor
    ordered = sorted(slots)
    if list(slots) != ordered:
        tensor = tensor.permute([slots.index(slot) for slot in ordered])
    for dim in range(ordered[0], rank):
        if dim not in slots:
            tensor = tensor.unsqueeze(dim - ordered[0])
    return tensor


class Elementwise(Rule):
    """Every tensor among the arguments is an operand, but for ``out``."""

    def apply(self, func: Function, args: Args, kwargs: Kwargs, in_place: bool = False) -> Any:
        # A small operation spends most of its time here, so the usual case makes few calls.
        operands, keys = [], []
        out: Any = None
        with Unwatched():
            values = args
            if kwargs:
                out = kwargs.get("out")
                values = (*args, *[value for name, value in kwargs.items() if name != "out"])
            for value in values:
                if isinstance(value, torch.Tensor):
                    operands.append(value)
                    keys.append(marks_of(value))
            marks, slots = keys[0] if keys else "", None
            if keys.count(marks) != len(keys):
                marks, slots = plan(tuple(map(_shape, operands, keys)), switch.on, in_place)
                if slots is not None:
                    args, kwargs = self._line_up(args, kwargs, slots, len(marks), in_place)
            try:
                result = func(*args, **kwargs)
            except RuntimeError:
                if len(operands) > 1 and not any(operand.is_nested for operand in operands):
                    check(list(map(_shape, operands, keys)), slots, in_place)
                raise
            if not isinstance(result, torch.Tensor):
                return result
            if in_place or out is not None:
                return attach(result, marks, [operands[0] if in_place else out], True)
            return attach(result, marks, operands, False)

    def apply_in_place(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        return self.apply(func, args, kwargs, True)

    def _line_up(
        self, args: Args, kwargs: Kwargs, slots: list[Slots], rank: int, in_place: bool
    ) -> tuple[Args, Kwargs]:
        # A target is never moved: one of too low a rank is an error, even if a view of it fits.
        waiting = [(), *slots[1:]] if in_place else list(slots)

        def moved(value: Any) -> Any:
            return _move(value, waiting.pop(0), rank) if isinstance(value, torch.Tensor) else value

        return [moved(v) for v in args], {
            k: v if k == "out" else moved(v) for k, v in kwargs.items()
        }


class Extreme(Follow):
    """``max`` and ``min``, which are reductions unless they are given two tensors."""

    pairwise = Elementwise()

    def __init__(self) -> None:
        super().__init__(reduced, "input dim")

    def apply(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        if "other" in kwargs or "x2" in kwargs or (args[1:] and isinstance(args[1], torch.Tensor)):
            return self.pairwise.apply(func, args, kwargs)
        return super().apply(func, args, kwargs)


class Assign(Rule):
    """``x[index] = value`` lines the value up with ``x[index]``, as ``copy_`` would."""

    def apply(self, func: Function, args: Args, kwargs: Kwargs) -> Any:
        target, index, value = args
        with Unwatched():
            if not isinstance(value, torch.Tensor) or value.dim() == 0:
                return func(target, index, value)
            frame, marks = index_marks(marks_of(target), index), marks_of(value)
            if len(marks) > len(frame):  # torch drops leading dimensions of size 1
                return func(target, index, value)
            slots, rank = None, len(frame)
            if len(marks) < rank and by_marks(marks, frame) != from_the_right(marks, rank):
                _, slots = plan(
                    (_shape(target[index], frame), _shape(value, marks)), switch.on, True
                )
            try:
                return func(target, index, _move(value, slots[1] if slots else (), rank))
            except RuntimeError:
                check((_shape(target[index], frame), _shape(value, marks)), slots, True)
                raise
