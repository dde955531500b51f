"""What assignments, branches and loops do in a rewritten function.

Each does as Python would where it is given Python's own values. Given a `Value`, it records a
statement, and has the bodies run once.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tw_kernels import ir
from tw_kernels.language.memory import Pointer, Registers
from tw_kernels.language.trace import Block, current, current_block, emit, error, inside, site
from tw_kernels.language.values import (
    Operand,
    Scalar,
    Value,
    boolean,
    coerce,
    common_type,
    compute,
    declare,
    unwrap,
    wrap,
)

_MOST_TURNS = 10_000  # of a `while` that Python runs


@dataclass(eq=False)
class Binding:
    """What a local name holds in place of its value."""

    name: str
    value: Any
    block: Block
    variable: ir.Variable | None = None  # where the name can be given another value


def _copy(value: Value) -> Value:
    result = copy.copy(value)
    result._expression, result._block = unwrap(declare(unwrap(value))), current_block()
    return result


def read(held: object) -> Any:
    if not isinstance(held, Binding):
        return held
    if not held.block.open:
        raise error(f"{held.name} was first set inside a branch or loop; set it before that")
    for block in current().blocks:
        block.reads.add(held)
    return _copy(held.value) if held.variable else held.value


def name_parameter(name: str, value: object, reassigned: bool) -> Binding:
    variable = None
    if isinstance(value, Scalar | Pointer) and reassigned:
        value = _copy(value)
    if isinstance(value, Value) and isinstance(named := value._expression, ir.Variable):
        named.name = named.name or name
        if reassigned and not isinstance(value, Registers):
            variable, named.kept = named, True
    return Binding(name, value, current_block(), variable)


def _outer_binding(previous: Callable[[], object]) -> Binding | None:
    """What a name holds, if that was set outside the branch or loop that is being recorded."""
    try:
        old = previous()
    except NameError:
        return None
    if isinstance(old, Binding) and old.block.open and old.block is not current_block():
        return old
    return None


def _check_rows(one: object, other: object) -> None:
    """Indices are worked out in Python, so they can't depend on which array the GPU picks."""
    if (
        isinstance(one, Pointer)
        and isinstance(other, Pointer)
        and one._shape[1:] != other._shape[1:]
    ):
        shapes = " and ".join(str(each._shape or "none") for each in (one, other))
        raise error(f"the GPU can't choose between pointers whose shapes are {shapes}")


def hide(name: str, previous: Callable[[], object]) -> None:
    """A `for` or a `def` is to take a name. An outer one keeps its value, unlike in Python."""
    if old := _outer_binding(previous):
        blocks = current().blocks
        inner = blocks[blocks.index(old.block) + 1 :]
        if any(block.repeats and old in block.reads for block in inner):
            raise error(f"the loop around this has read {name}, so this needs another name")


def assign(name: str, value: object, reassigned: bool, previous: Callable[[], object]) -> Binding:
    if old := _outer_binding(previous):
        _check_rows(old.value, value)
        if not old.variable:
            raise error(
                f"{name} holds a {type(old.value).__name__}, which can't change in a branch or "
                f"loop that runs on the GPU; for a number, start with {name} = i32(...) or f32(...)"
            )
        old.variable.mutable = True
        emit(ir.Assign(old.variable, operands=[coerce(value, old.variable.type)]))
        return old
    binding = name_parameter(name, value, reassigned)
    named = getattr(binding.value, "_expression", None)
    if isinstance(named, ir.Variable) and not named.kept:
        named.name, named.kept = name, True
    return binding


def indexable(target: object) -> object:
    if not isinstance(target, Pointer | Registers):
        raise error(f"a kernel can't change a {type(target).__name__}; use registers()")
    return target


def truth(value: object) -> boolean | bool:
    if isinstance(value, Pointer):
        present: boolean = compute(ir.BOOLEAN, "not_null", unwrap(value))
        return present
    return boolean(value) if isinstance(value, Scalar) else bool(value)


def negate(value: object) -> Any:
    test = truth(value)
    return not test if isinstance(test, bool) else compute(ir.BOOLEAN, "not", unwrap(test))


def identical(left: object, right: object) -> Any:
    """`pointer is None` is a test for null, as None is how a null pointer is passed."""
    value, other = (left, right) if isinstance(left, Value) else (right, left)
    if isinstance(value, Scalar | Pointer) and isinstance(other, Value | int | float):
        raise error("`is` can't tell what a typed value holds; write ==")
    return negate(value) if isinstance(value, Pointer) and other is None else value is other


def branches(condition: object) -> Iterator[bool]:
    """Yield which of an `if`'s two bodies to run."""
    test = truth(condition)
    if isinstance(test, bool):
        yield test
        return
    statement = ir.If(operands=[unwrap(test)])
    for taken in (True, False):
        with inside(Block()) as block:
            yield taken
        statement.blocks.append(block.statements)
    emit(statement)


def choose(condition: object, *arms: Callable[[], object]) -> Any:
    """`a if condition else b`. Only the chosen arm is evaluated, on the GPU too."""
    test = truth(condition)
    if isinstance(test, bool):
        return arms[not test]()
    blocks, values = [Block(), Block()], []
    for block, arm in zip(blocks, arms, strict=True):
        with inside(block):
            values.append(arm())
    if any(isinstance(value, Registers) for value in values):
        raise error("a condition on the GPU can't choose between arrays of registers")
    _check_rows(*values)
    result = ir.Variable(common_type(*values), mutable=True)
    for block, value in zip(blocks, values, strict=True):
        with inside(block):
            emit(ir.Assign(result, operands=[coerce(value, result.type)]))
    emit(ir.Let(result))
    emit(ir.If(operands=[unwrap(test)], blocks=[block.statements for block in blocks]))
    chosen = wrap(result)
    if isinstance(chosen, Pointer):
        chosen._shape = max(getattr(value, "_shape", ()) for value in values)
    return chosen


def _as_boolean(value: object) -> boolean | bool:
    """Python's `and` and `or` give an operand, which is only the same for booleans."""
    if not isinstance(value, boolean | bool):
        raise error("`and` and `or` give a boolean here, not an operand; compare that first")
    return value


def both(left: object, right: Callable[[], object]) -> Any:
    if not isinstance(left, Scalar | Pointer):
        return left and right()
    return choose(_as_boolean(left), lambda: _as_boolean(right()), lambda: False)


def either(left: object, right: Callable[[], object]) -> Any:
    if not isinstance(left, Scalar | Pointer):
        return left or right()
    return choose(_as_boolean(left), lambda: True, lambda: _as_boolean(right()))


@dataclass
class Range:
    bounds: tuple[Operand, ...]
    unrolled: bool = False

    def __iter__(self) -> Iterator[Any]:
        # Only a `for` statement in a kernel makes a loop of it; elsewhere it is Python's.
        return iter(range(*self.bounds))  # type: ignore[arg-type]


def unrolled(*bounds: int) -> Iterable[Any]:
    """Like ``range``, for a loop that the CUDA compiler is to unroll. Its bounds are Python's."""
    range(*bounds)
    return Range(bounds, unrolled=True)


def call_range(function: Callable[..., object], *bounds: Operand) -> object:
    return Range(bounds) if function is range else function(*bounds)


def iterate(iterable: Iterable[object]) -> Iterator[object]:
    if not isinstance(iterable, Range):
        yield from iterable
        return
    if not 1 <= len(iterable.bounds) <= 3:
        raise error("range takes one to three numbers")
    bounds = iterable.bounds if len(iterable.bounds) > 1 else (0, *iterable.bounds)
    counter = ir.Variable(common_type(*bounds), kept=True)
    if counter.type not in (ir.I32, ir.I64):
        raise error(f"range takes i32 or i64, not {counter.type}")
    operands = [coerce(bound, counter.type) for bound in (*bounds, 1)[:3]]
    with inside(Block(repeats=True)) as body:
        yield wrap(counter)
    emit(ir.For(counter, iterable.unrolled, site(), operands=operands, blocks=[body.statements]))


def repeat(condition: Callable[[], object]) -> Iterator[None]:
    """Yield for each time that a `while`'s body is to run."""
    for _ in range(_MOST_TURNS):
        with inside(Block()) as head:
            test = truth(condition())
            holds = None if isinstance(test, bool) else unwrap(declare(unwrap(test)))
        if isinstance(holds, ir.Variable):
            holds.kept = True
            break
        current_block().statements.extend(head.statements)
        if not test:
            return
        yield
    else:
        raise error("this loop doesn't end; its condition has to be one that the GPU tests")
    with inside(Block(repeats=True, reads=head.reads)) as body:
        yield
    emit(ir.While(holds, site(), blocks=[head.statements, body.statements]))


def leave_kernel(value: object) -> bool:
    """Whether Python is to return too."""
    if value is not None:
        raise error("a kernel can't return a value; store it through a pointer")
    if current_block() is current().blocks[0]:
        return True
    emit(ir.Return())
    return False


def enter() -> Block:
    return current_block()


def leave(value: object, entered: Block) -> object:
    if current_block() is not entered:
        raise error("only a kernel itself can return from a branch or loop that runs on the GPU")
    return value


def comment(text: str) -> None:
    emit(ir.Comment(text))
