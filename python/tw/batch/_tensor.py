"""The tensor class, and the two steps that every rule shares: reading marks and attaching them."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, cast

import torch
from torch.compiler import is_dynamo_compiling

from tw.batch import _device
from tw.batch._compiling import ByFunction, entry_point, traceable
from tw.batch._marking import Marking
from tw.batch._marks import BY_NAME, LOOSE, NONE, assign, find, has_marks, put
from tw.batch._per_sample import PerSample
from tw.batch._queries import Queries
from tw.batch._reshaping import Reshaping
from tw.batch._size import Size, for_torch, marked_size, parse

Unwatched = torch._C.DisableTorchFunctionSubclass  # a context in which no rule runs

Args = Sequence[Any]
Kwargs = dict[str, Any]
Function = Callable[..., Any]
Apply = Callable[[Function, Args, Kwargs], Any]

# What runs each operation, filled in from the table.
RULES: ByFunction[Apply] = ByFunction()


def marks_of(tensor: torch.Tensor) -> str:
    """The marks of any tensor. Those of one that was resized behind our back no longer count."""
    rank = tensor.dim()
    if not isinstance(tensor, Tensor):
        return NONE * rank
    marks = tensor._marks if len(tensor._marks) == rank else NONE * rank
    return _with_assignments(tensor, marks) if is_dynamo_compiling() else marks


def _with_assignments(tensor: "Tensor", stored: str) -> str:
    """The tracer puts off a property's setter until the graph has run, but reads the new value."""
    marks = stored
    for name, dim in (
        ("batch", tensor.batch_dimension),
        ("batch", tensor.batch_dim),
        ("channel", tensor.channel_dimension),
        ("channel", tensor.channel_dim),
    ):
        if dim != find(stored, BY_NAME[name]):
            marks = marks.replace(BY_NAME[name], NONE)
            marks = marks if dim is None else put(marks, dim, BY_NAME[name])
    return marks


def sizes_of(tensor: torch.Tensor) -> tuple[int, ...]:
    """The sizes as numbers, even under ``torch.jit.trace``, which would record each use of them."""
    if is_dynamo_compiling() or (state := torch._C._get_tracing_state()) is None:
        return tuple(tensor.shape)
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        return tuple(tensor.shape)
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def shape_of(tensor: torch.Tensor) -> Size:
    with Unwatched():
        return marked_size(tensor.shape, marks_of(tensor))


def adopt(tensor: torch.Tensor, marks: str) -> "Tensor":
    """Turn a plain tensor that nobody else holds into one of ours.

    ``as_subclass`` would make a view, which is no leaf, and whose gradient autograd has to copy
    after each operation in place. A compiled graph pays neither price.
    """
    if is_dynamo_compiling():
        tensor = tensor.as_subclass(Tensor)
    else:
        tensor.__class__ = Tensor
    tensor._marks = marks  # type: ignore[attr-defined]
    return tensor  # type: ignore[return-value]


def _plain_view(tensor: torch.Tensor) -> torch.Tensor:
    with Unwatched():
        if tensor.layout != torch.strided or tensor.is_nested:  # these have no such views
            return tensor.clone() if tensor.requires_grad else tensor.detach()
        return tensor[...] if is_dynamo_compiling() else tensor.as_subclass(torch.Tensor)


def alias(tensor: torch.Tensor, marks: str) -> "Tensor":
    """A marked view of a tensor that must itself stay as it is."""
    return adopt(_plain_view(tensor), marks)


def _mark_property(name: str) -> Any:
    @entry_point
    def read(self: "Tensor") -> int | None:
        with Unwatched():
            return find(self._marks, BY_NAME[name]) if len(self._marks) == self.dim() else None

    @entry_point
    def write(self: "Tensor", dim: int | None) -> None:
        with Unwatched():
            self._marks = assign(marks_of(self), name, dim)

    return property(read, write, doc=f"The number of the {name} dimension, or None.")


class Tensor(torch.Tensor, Queries, Marking, Reshaping):
    """A ``torch.Tensor`` with at most one batch and one channel dimension.

    It takes the arguments of ``torch.Tensor``: data, a tensor to share, or sizes, with marks.
    """

    __module__ = "tw.batch"
    _marks: str = ""

    batch_dimension: int | None = _mark_property("batch")
    channel_dimension: int | None = _mark_property("channel")
    batch_dim: ClassVar[Any] = batch_dimension
    channel_dim: ClassVar[Any] = channel_dimension

    @entry_point
    def __new__(cls, *args: Any, device: Any = None, requires_grad: bool = False) -> Self:
        with Unwatched():
            if len(args) == 1 and isinstance(args[0], torch.Tensor):
                made, marks = _plain_view(args[0]), marks_of(args[0])
            else:
                marks = ""
                if len(args) > 1 or any(isinstance(item, (Size, set)) for item in args):
                    sizes, marks = parse(args)
                    args = (torch.Size(sizes),)
                made = torch.Tensor(*args)
                device = _device.automatic() if device is None else device
            made = made.to(device=device)
            if requires_grad and not made.requires_grad:
                made = made.detach().requires_grad_()
        result = adopt(made, marks)
        if cls is not Tensor:
            result.__class__ = cls
        return cast(Self, result)

    @classmethod
    @entry_point
    def __torch_function__(
        cls, func: Function, types: Sequence[type], args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        if len(types) > 1 and not all(t is torch.Tensor or issubclass(t, Tensor) for t in types):
            return NotImplemented
        apply = RULES[func]
        if is_dynamo_compiling():
            func = traceable(func)
            args = [for_torch(value) for value in args]
            kwargs = {name: for_torch(value) for name, value in (kwargs or {}).items()}
        return apply(func, args, kwargs or {})

    def _marked_shape(self) -> Size:
        return shape_of(self)

    @property
    def per_sample(self) -> PerSample:
        """Reductions that give a value for each sample, as in ``x.per_sample.mean()``."""
        return PerSample(self)

    @entry_point
    def plain(self) -> torch.Tensor:
        """Return a ``torch.Tensor`` that shares this one's memory and passes gradients back."""
        if is_dynamo_compiling():
            self.numel()  # a graph that met no rule while it was traced would meet them as it runs
        return _plain_view(self)

    def __repr__(self, **options: Any) -> str:  # type: ignore[override]
        with Unwatched():
            text: str = super().__repr__(**options)  # type: ignore[no-untyped-call]
            return text if self.is_nested else f"{text[:-1]}, shape={shape_of(self)})"

    def __format__(self, format_spec: str) -> str:
        return format(self.plain() if self.dim() == 0 else repr(self), format_spec)

    def _attributes(self) -> Kwargs:
        return {k: v for k, v in vars(self).items() if k != "_marks"}

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """torch's record of a subclass, whose state holds the marks. Files hold this for ever."""
        marks = shape_of(self)._marks
        state: Kwargs = {
            f"{name}_dimension": marks.index(mark)
            for name, mark in BY_NAME.items()
            if mark in marks
        }
        if has_marks(marks) and LOOSE in marks:
            state["loose_dimensions"] = [dim for dim, mark in enumerate(marks) if mark == LOOSE]
        with Unwatched():
            plain: Any = self.detach().requires_grad_(self.requires_grad)
            rebuild, args = plain.__reduce_ex__(protocol)
            if self.layout != torch.strided:  # torch can't give a sparse tensor a subclass
                return rebuild, args
        state |= self._attributes()
        return torch._tensor._rebuild_from_type_v2, (rebuild, type(self), args, state)

    def __setstate__(self, state: Kwargs) -> None:
        """torch has made this tensor as a view of the stored one, and a view is no leaf."""
        with Unwatched():
            if self.requires_grad:
                leaf = self.detach().requires_grad_()
                leaf.__class__ = type(self)
                torch.utils.swap_tensors(self, leaf)  # type: ignore[no-untyped-call]
        for name, value in state.items():
            if name == "loose_dimensions":
                for dim in value:
                    self._marks = put(self._marks, dim, LOOSE)
            else:
                setattr(self, name, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        with Unwatched():
            source = self.detach() if self.is_leaf else _plain_view(self)  # which torch refuses
            result = memo[id(self)] = adopt(copy.deepcopy(source, memo), self._marks)
        result.__class__ = type(self)
        result.requires_grad = self.requires_grad
        result.grad = copy.deepcopy(self.grad, memo)
        vars(result).update(copy.deepcopy(self._attributes(), memo))
        return cast(Self, result)
