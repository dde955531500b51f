"""Parameters that take a step together."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from tw import _shards
from tw.optim import _kernels

Group = dict[str, Any]
State = dict[str, Any]
Argument = float | Iterable[Tensor]


def wide_dtype(param: Tensor) -> torch.dtype:
    """The dtype of a parameter's state, and of the arithmetic on it."""
    return torch.promote_types(param.dtype, torch.float32)


class Batch:
    """Parameters of one group with the same dtype, device, sharding and numbers in their state."""

    def __init__(self, group: Group, params: list[Tensor], states: list[State]) -> None:
        self.group = group  # a copy, only to be read
        self.params = params
        self.states = states
        self.lr = float(group["lr"])
        self.decay: float = self.lr * group["weight_decay"]
        self.step: int = states[0]["step"] + 1  # the step being taken, counted from 1
        self._columns: dict[str, list[Tensor]] = {}

    def record(self, **numbers: float) -> None:
        for state in self.states:
            state.update(numbers)

    def singles(self) -> list["Batch"]:
        """A batch for each parameter."""
        pairs = zip(self.params, self.states, strict=True)
        return [Batch(self.group, [param], [state]) for param, state in pairs]

    def parts(self, most: int) -> Iterator["Batch"]:
        """Batches of up to ``most`` elements, or of one larger parameter. Ranks cut alike."""
        start = elements = 0
        for end, param in enumerate(self.params):
            if end > start and elements + param.numel() > most:
                yield Batch(self.group, self.params[start:end], self.states[start:end])
                start, elements = end, 0
            elements += param.numel()
        yield Batch(self.group, self.params[start:], self.states[start:])

    def grads(self) -> list[Tensor]:
        """The gradients with the dtype and sign that a rule would see, but not taken apart."""
        grads = [_grad_of(param).to(wide_dtype(param)) for param in self.params]
        return [-grad for grad in grads] if self.group["maximize"] else grads

    def weights(self) -> Iterator[Tensor]:
        """The parameters as a rule would see them, with the residual of each 16-bit one added."""
        for param, state in zip(self.params, self.states, strict=True):
            yield param if param.dtype == wide_dtype(param) else state["residual"] + param

    def run(self, rule: _kernels.Rule, /, **given: Argument) -> Tensor:
        """Call ``rule``, whose arguments are found by their names.

        Those not given are ``param``, ``grad`` or keys of the state. Those given are numbers, or
        have a tensor for each parameter, either shaped like it or with no dimensions.

        If the rule returns sums, the result has a row for each, and a column for each parameter,
        added up over its shards.
        """
        return self._run(rule, given, fused=bool(self.group["fused"]))

    def run_uncompiled(self, rule: _kernels.Rule, /, **given: Argument) -> Tensor:
        """The same, for a rule that runs too seldom to be worth compiling."""
        return self._run(rule, given, fused=False)

    def _run(self, rule: _kernels.Rule, given: dict[str, Argument], fused: bool) -> Tensor:
        numbers = {name: value for name, value in given.items() if isinstance(value, int | float)}
        columns = {
            name: real_parts(value)
            for name, value in given.items()
            if not isinstance(value, int | float)
        }
        names = [name for name in _kernels.arguments_of(rule) if name not in given]
        first = self.params[0]
        if "param" in names and first.dtype != wide_dtype(first):
            names.append("residual")
        columns = {name: self._column(name) for name in names} | columns
        kernel = _kernels.Kernel(
            rule, tuple(columns), tuple(numbers), first.dtype, self.group["maximize"]
        )
        sums = _kernels.run(
            kernel,
            list(zip(*columns.values(), strict=True)),
            list(numbers.values()),
            foreach=self.group["foreach"] is not False,
            fused=fused,
        )
        return torch.empty(0) if sums is None else _shards.total(sums, first)

    def _column(self, name: str) -> list[Tensor]:
        if name not in self._columns:
            if name == "param":
                tensors = self.params
            elif name == "grad":
                tensors = [_grad_of(param) for param in self.params]
            else:
                tensors = [state[name] for state in self.states]
            self._columns[name] = real_parts(tensors)
        return self._columns[name]


def _grad_of(param: Tensor) -> Tensor:
    assert param.grad is not None
    grad = _shards.spread_like(param.grad, param).resolve_conj()
    return grad if grad.dtype == param.dtype else grad.to(wide_dtype(param))


def real_parts(tensors: Iterable[Tensor]) -> list[Tensor]:
    """This rank's part of each. As in torch, a complex number counts as two real ones."""
    parts = map(_shards.local, tensors)
    return [torch.view_as_real(part) if part.is_complex() else part for part in parts]
