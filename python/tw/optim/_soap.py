import math
from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor

from tw import _shards
from tw.optim import _settings, _stacks
from tw.optim._base import Params
from tw.optim._batch import Batch, Group, State, wide_dtype
from tw.optim._matrices import covariance, eigenbasis, full_precision, refuse_complex, rotated
from tw.optim._tensors import Tensors


def _move(param: Tensors, direction: Tensors, step_size: float, decay: float) -> None:
    param.add_(direction, alpha=-step_size).mul_(1 - decay)


def _bases(state: State) -> list[Tensor | None]:
    """The basis of each dimension that has one."""
    return [state.get(f"basis_{dim}") for dim in range(state["exp_avg"].ndim)]


def _slices(state: State, grad: Tensor) -> Iterator[tuple[State, Tensor]]:
    """Views of the state and of the gradient, for each matrix of a stack or for the whole."""
    dims = _stacks.dims_of(state)
    views = {
        name: _stacks.slices(value, dims)
        for name, value in state.items()
        if isinstance(value, Tensor) and name != "residual"
    }
    for index, part in enumerate(_stacks.slices(grad, dims)):
        yield {name: each[index] for name, each in views.items()}, part


class SOAP(_stacks.StackOptimizer):
    """AdamW in the eigenbasis of Shampoo's preconditioner.

    For each dimension of up to ``max_precond_dim``, in a parameter that has two or more, it keeps
    the gradient's covariance and its eigenvectors. They are refreshed every
    ``precondition_frequency`` steps by one power iteration. The first step only measures.

    Each matrix of a stack counts as a tensor of its own. See ``Muon`` for ``stacked``.

    What the paper leaves open follows the authors' code: ``eps`` is added before debiasing, and
    weight decay comes after the step. float64 stays float64, where that code factors in float32.

    Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam", arXiv:2409.11321.
    """

    _USES_MATRICES = True
    _CHECKS: ClassVar = {
        "precondition_frequency": _settings.positive_count,
        "max_precond_dim": _settings.count,
    }

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 3e-3,
        betas: tuple[float, float] = (0.95, 0.95),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        precondition_frequency: int = 10,
        max_precond_dim: int = 10000,
        stacked: bool | None = None,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            precondition_frequency=precondition_frequency,
            max_precond_dim=max_precond_dim,
            stacked=stacked,
            maximize=maximize,
            foreach=foreach,
            fused=fused,
        )

    def _check_group(self, group: Group) -> None:
        for index in range(len(group["params"])):
            refuse_complex("SOAP", group, index)

    def _new_state(self, param: Tensor, group: Group, saved: State) -> State:
        state = super()._new_state(param, group, saved)
        dims = _stacks.dims_of(state)
        # The moments are in the eigenbasis, which mixes shards. So every rank keeps all the state.
        shapes = {"exp_avg": tuple(param.shape), "exp_avg_sq": tuple(param.shape)}
        for dim, size in enumerate(param.shape[dims:]):
            if param.ndim - dims >= 2 and param.numel() and size <= group["max_precond_dim"]:
                squares = (*param.shape[:dims], size, size)
                shapes[f"covariance_{dim}"] = shapes[f"basis_{dim}"] = squares
        return state | {
            name: torch.zeros(shape, dtype=wide_dtype(param), device=param.device)
            for name, shape in shapes.items()
        }

    def _update(self, batch: Batch) -> None:
        group, step, (beta1, beta2) = batch.group, batch.step - 1, batch.group["betas"]
        for single in batch.singles():
            (param,), (grad,) = single.params, map(_shards.whole, single.grads())
            directions = []
            with full_precision(grad):
                for state, part in _slices(single.states[0], grad):
                    if step:
                        directions.append(self._direction(state, part, group))
                    self._precondition(state, part, group, step)
            if step:
                single.run(
                    _move,
                    direction=[_shards.spread_like(_stacks.joined(directions, grad), param)],
                    step_size=batch.lr * math.sqrt(1 - beta2**step) / (1 - beta1**step),
                    decay=batch.decay,
                )

    def _direction(self, state: State, grad: Tensor, group: Group) -> Tensor:
        bases, (beta1, beta2) = _bases(state), group["betas"]
        grad = rotated(grad, bases)
        state["exp_avg_sq"].mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        denominator = state["exp_avg_sq"].sqrt().add_(group["eps"])
        direction = torch.div(state["exp_avg"].lerp_(grad, 1 - beta1), denominator, out=denominator)
        return rotated(direction, bases, back=True)

    def _precondition(self, state: State, grad: Tensor, group: Group, step: int) -> None:
        bases = _bases(state)
        present = {dim: basis for dim, basis in enumerate(bases) if basis is not None}
        for dim in present:
            state[f"covariance_{dim}"].lerp_(covariance(grad, dim), 1 - group["betas"][1])
        if step == 0:
            for dim, basis in present.items():
                basis.copy_(eigenbasis(state[f"covariance_{dim}"]))
        elif step % group["precondition_frequency"] == 0:
            momentum = rotated(state["exp_avg"], bases, back=True)
            for dim, basis in present.items():
                product = state[f"covariance_{dim}"] @ basis
                # QR serves earlier columns first, so sort them by their estimated eigenvalues.
                order = (basis * product).sum(0).argsort(descending=True, stable=True)
                state["exp_avg_sq"].copy_(state["exp_avg_sq"].index_select(dim, order))
                basis.copy_(torch.linalg.qr(product.index_select(1, order)).Q)
            state["exp_avg"].copy_(rotated(momentum, bases))
