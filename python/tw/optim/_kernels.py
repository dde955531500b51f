"""Running a rule: in float32 on 16-bit parameters, as foreach operations or compiled."""

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tw.optim import _pieces
from tw.optim._errors import CannotStepError
from tw.optim._pieces import Row
from tw.optim._tensors import Tensors
from tw.optim._traced import Traced

# It changes its operands in place, and may return sums over their elements.
Rule = Callable[..., Sequence[Tensor] | None]

# Below this many elements, a tensor is updated sooner than compiled code is called.
_LEAST_TO_COMPILE = 1 << 14

_OPTIONS: dict[str, Any] = {
    "emulate_precision_casts": True,  # or else rounding to 16 bits and back is optimized away
    "cpp.dynamic_threads": True,
    "size_asserts": False,  # the guards have checked the same
}
_serial = itertools.count()


@functools.cache
def arguments_of(rule: Rule) -> tuple[str, ...]:
    return tuple(inspect.signature(rule).parameters)


@dataclass(frozen=True)
class Kernel:
    """A rule, and how to call it. It holds no sizes or values, so it is compiled only once."""

    rule: Rule
    operands: tuple[str, ...]
    numbers: tuple[str, ...]
    dtype: torch.dtype
    maximize: bool

    def __call__(self, operands: Sequence[Any], numbers: Sequence[Any]) -> Tensor | None:
        given = {name: operands[i] for i, name in enumerate(self.operands)}
        if "grad" in given:
            grad = given["grad"].to(torch.float32) if self.dtype.itemsize < 4 else given["grad"]
            given["grad"] = grad.neg() if self.maximize else grad
        # The residual is what rounding took from a 16-bit parameter. Their sum is exact.
        narrow, residual = given.get("param"), given.pop("residual", None)
        if residual is not None:
            given["param"] = residual.add_(narrow)
        sums = self.rule(**given, **{name: numbers[i] for i, name in enumerate(self.numbers)})
        if residual is not None and narrow is not None:
            residual.add_(narrow.copy_(residual), alpha=-1)
        return None if sums is None else torch.stack(list(sums))


def run(
    kernel: Kernel, rows: Sequence[Row], numbers: Sequence[float], *, foreach: bool, fused: bool
) -> Tensor | None:
    """Run the kernel on each row. If it returns sums, return them with a column for each row."""
    if fused and "residual" in kernel.operands:
        large = any(row[0].numel() >= _LEAST_TO_COMPILE for row in rows)
        fused = large and _keeps_rounding(kernel.dtype, rows[0][0].device)
    flat = {
        index: flattened
        for index, row in enumerate(rows)
        if fused and row[0].numel() >= _LEAST_TO_COMPILE and (flattened := _pieces.flattened(row))
    }
    sums = _Sums(len(rows))
    if flat:
        device = rows[0][0].device
        compiled = _compiled(kernel, device)
        packed = torch.tensor(numbers, dtype=torch.float64, device=device)
        # Detached, since the compiler would specialize on the shape that a view came from.
        results = [compiled([each.detach() for each in row], packed) for row in flat.values()]
        sums.add(list(flat), None if results[0] is None else torch.cat(results, dim=1))
    rest = {index: row for index, row in enumerate(rows) if index not in flat}
    for call in _pieces.calls(rest, foreach):
        indices, pieces = zip(*call, strict=True)
        columns = [Tensors(column) for column in zip(*pieces, strict=True)]
        sums.add(indices, kernel(columns, numbers))
    return sums.total


class _Sums:
    """Adds up what a rule returns as it comes.

    Small results that were kept would stand between the large temporaries on the heap. malloc
    would then take new pages for every piece, whose faults cost as much as the arithmetic.
    """

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self.total: Tensor | None = None

    def add(self, indices: Sequence[int], sums: Tensor | None) -> None:
        if sums is None:
            return
        if self.total is None:
            self.total = sums.new_zeros(len(sums), self._rows)
        self.total.index_add_(1, torch.tensor(indices, device=sums.device), sums)


@functools.cache
def _compiled(kernel: Kernel, device: torch.device) -> Callable[..., Any]:
    def call(operands: Sequence[Tensor], numbers: Tensor) -> Tensor | None:
        traced = [Traced(operand) for operand in operands]
        sums = kernel(traced, numbers.unbind())
        for operand, result in zip(operands, traced, strict=True):
            if result.value is not operand:
                operand.copy_(result.value)
        return sums

    # torch limits how often one code object is compiled, so each kernel gets its own.
    call.__code__ = call.__code__.replace(co_name=f"{kernel.rule.__name__}_{next(_serial)}")
    return torch.compile(call, dynamic=True, options=_OPTIONS)


def _add(param: Tensors, amount: float) -> None:
    param.add_(amount)


@functools.cache
def _keeps_rounding(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether compiled code leaves the right residual. Older compilers drop the cast to 16 bits."""
    param = torch.ones(_LEAST_TO_COMPILE, dtype=dtype, device=device)
    residual = torch.zeros_like(param, dtype=torch.float32)
    amount = torch.tensor([2.0**-14], dtype=torch.float64, device=device)
    kernel = Kernel(_add, ("param", "residual"), ("amount",), dtype, maximize=False)
    _compiled(kernel, device)([param, residual], amount)
    return bool((residual == amount).all())


def _probe(x: Tensor) -> Tensor:
    return x + 1


def check_compiler(device: torch.device) -> None:
    """Compile something small, so that a missing tool shows now and not halfway through a step."""
    try:
        with torch.no_grad():
            torch.compile(_probe, options=_OPTIONS)(torch.zeros(2, device=device))
    except Exception as error:
        needs = "a C++ compiler, such as g++," if device.type == "cpu" else "Triton, a C compiler"
        cause = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
        raise CannotStepError(
            f"fused=True needs {needs} and Python's headers. Install them, or leave fused out. "
            f"torch.compile said: {cause}"
        ) from error
