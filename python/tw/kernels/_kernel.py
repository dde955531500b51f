"""A kernel: its signature, its program, and the ways to run it."""

from __future__ import annotations

import inspect
import operator
import re
import sys
import typing
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from tw._errors import InvalidTypeError, InvalidValueError
from tw.kernels import _cuda
from tw.kernels import _ir as ir
from tw.kernels._errors import LanguageError
from tw.kernels._language.memory import Pointer
from tw.kernels._language.rewrite import rewritten, summary_of
from tw.kernels._language.simplify import simplify
from tw.kernels._language.trace import recording
from tw.kernels._language.values import Scalar, type_named_by, wrap

if TYPE_CHECKING:
    from tw.kernels._simulator.report import Report

Grid: TypeAlias = int | Sequence[int]

_MOST_THREADS = 1024
_MOST_RESIDENT_BLOCKS = 16
_MOST_BLOCKS = (2**31 - 1, 65535, 65535)
_MOST_SHARED_BYTES = 227 * 1024  # Hopper's. Other chips have less, which a launch reports.


class Parameter(NamedTuple):
    name: str
    type: ir.Type


class _Group(NamedTuple):
    """Parameters that Python passes as one tuple."""

    make: Callable[..., object]
    members: dict[str, _Group | Parameter]


def _parameter(name: str, annotation: Any, prefix: str) -> _Group | Parameter:
    if annotation is Pointer or typing.get_origin(annotation) is Pointer:
        target = [type_named_by(each) for each in typing.get_args(annotation) if each is not Any]
        return Parameter(name, ir.pointer_to(target[0] if target else None))
    if isinstance(annotation, type) and issubclass(annotation, Scalar):
        if (scalar := type_named_by(annotation)).kind != "narrow":
            return Parameter(name, scalar)
    elif hasattr(annotation, "_fields"):
        hints = typing.get_type_hints(annotation)
        fields = annotation._fields
        members = {f: _parameter(prefix + f, hints.get(f), f"{prefix}{f}_") for f in fields}
        return _Group(annotation, members)
    raise LanguageError(
        f"the parameter {name} must be annotated as boolean, i32, u32, i64, f32, f64, a Pointer "
        "or a NamedTuple of those"
    )


def _leaves(member: _Group | Parameter) -> Iterator[Parameter]:
    if isinstance(member, Parameter):
        yield member
    else:
        for inner in member.members.values():
            yield from _leaves(inner)


def _nest(member: _Group | Parameter, leaves: Iterator[object]) -> Any:
    if isinstance(member, Parameter):
        return next(leaves)
    return member.make(*(_nest(inner, leaves) for inner in member.members.values()))


def _flatten(member: _Group | Parameter, value: object, name: str) -> Iterator[Any]:
    if isinstance(member, Parameter):
        yield value
        return
    if not isinstance(value, tuple | list) or len(value) != len(member.members):
        raise InvalidTypeError(f"{name} takes ({', '.join(member.members)})")
    for (field, inner), item in zip(member.members.items(), value, strict=True):
        yield from _flatten(inner, item, f"{name}'s {field}")


def grid_of(grid: Grid) -> tuple[int, int, int]:
    try:
        sizes = [operator.index(size) for size in (grid if isinstance(grid, Sequence) else [grid])]
    except TypeError:
        raise InvalidTypeError(f"a grid is one to three integers, not {grid!r}") from None
    x, y, z = [*sizes, 1, 1, 1][:3]
    if not 1 <= len(sizes) <= 3 or min(sizes) < 0 or any(map(operator.gt, sizes, _MOST_BLOCKS)):
        raise InvalidValueError(f"a grid is one to three sizes up to {_MOST_BLOCKS}, not {grid}")
    return x, y, z


class Kernel:
    """What ``@kernel`` makes of a function. Its Python runs once, when it is first needed."""

    def __init__(
        self, function: Callable[..., None], threads: int, min_blocks: int, name: str | None
    ) -> None:
        if name is None:
            name = function.__name__ + "_kernel" * _cuda.is_taken(function.__name__)
        self.name = name
        self.threads = threads
        self.__doc__ = function.__doc__
        self._function = function
        self._min_blocks = min_blocks
        if not isinstance(threads, int) or not 1 <= threads <= _MOST_THREADS:
            raise InvalidValueError(f"threads must be from 1 to {_MOST_THREADS}, not {threads!r}")
        if not isinstance(min_blocks, int) or not 1 <= min_blocks <= _MOST_RESIDENT_BLOCKS:
            raise InvalidValueError(
                f"min_blocks must be from 1 to {_MOST_RESIDENT_BLOCKS}, not {min_blocks!r}"
            )
        if not re.fullmatch(r"[A-Za-z_]\w*", self.name, re.ASCII) or _cuda.is_taken(self.name):
            raise InvalidValueError(f"CUDA can't call a kernel {self.name!r}; give it a name=")

    def __repr__(self) -> str:
        return f"<kernel {self.name}, {self.threads} threads>"

    @cached_property
    def _signature(self) -> _Group:
        names = inspect.getclosurevars(self._function).nonlocals
        try:
            found = inspect.signature(self._function, locals=names, eval_str=True).parameters
        except NameError as error:
            raise LanguageError(f"the annotations of {self.name} can't be read: {error}") from None
        members = {}
        for name, each in found.items():
            if each.kind > each.POSITIONAL_OR_KEYWORD or each.default is not each.empty:
                raise LanguageError(f"the parameter {name} must be positional, with no default")
            members[name] = _parameter(name, each.annotation, f"{name}_" * (len(found) > 1))
        return _Group(lambda *arguments: arguments, members)

    @cached_property
    def _program(self) -> ir.Program:
        function = rewritten(self._function, is_kernel=True)
        variables = tuple(ir.Variable(each.type, each.name, kept=True) for each in self._parameters)
        with recording(sys._getframe()) as trace:
            function(*_nest(self._signature, map(wrap, variables)))
        if trace.shared_bytes > _MOST_SHARED_BYTES:
            raise LanguageError(
                f"{self.name} needs {trace.shared_bytes} bytes of shared memory, and no GPU has "
                f"more than {_MOST_SHARED_BYTES}"
            )
        summary, body = summary_of(self.__doc__), simplify(trace.blocks[0].statements)
        return ir.Program(
            self.name, summary, self.threads, self._min_blocks, trace.shared_bytes, variables, body
        )

    @property
    def _parameters(self) -> list[Parameter]:
        """The parameters of the CUDA function, where each field of a NamedTuple is one."""
        return list(_leaves(self._signature))

    @property
    def shared_bytes(self) -> int:
        """The dynamic shared memory that a launch has to ask for."""
        return self._program.shared_bytes

    def _flatten(self, arguments: Sequence[object]) -> list[Any]:
        """One value for each of ``_parameters``."""
        return list(_flatten(self._signature, arguments, self.name))

    def cuda(self) -> str:
        """The kernel as a CUDA file that includes no header."""
        return _cuda.print_module([self])

    def simulate(self, grid: Grid, *arguments: object, unwritten: Sequence[object] = ()) -> Report:
        """Run on the CPU, with an array, a tensor or None for each pointer, and count traffic.

        Raises Fault at the first bug. Arrays in ``unwritten`` must be written before they are read.
        """
        from tw.kernels._simulator import simulate

        return simulate(self._program, grid_of(grid), self._flatten(arguments), unwritten)

    def launch(self, grid: Grid, *arguments: object, stream: Any = None) -> None:
        """Queue the kernel on a GPU, with a CUDA tensor or None for each pointer."""
        from tw.kernels._launch import launch

        launch(self, grid_of(grid), self._flatten(arguments), stream)


def kernel(
    *, threads: int, min_blocks: int = 1, name: str | None = None
) -> Callable[[Callable[..., None]], Kernel]:
    """Make a kernel of a function, to run in blocks of ``threads``.

    The compiler uses few enough registers for ``min_blocks`` of them to share a multiprocessor.
    Its ``name`` is the function's, with ``_kernel`` added to one that CUDA has taken.
    """
    return lambda function: Kernel(function, threads, min_blocks, name)
