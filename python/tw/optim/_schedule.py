import math
from collections.abc import Callable
from typing import Literal

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from tw import _checks
from tw._errors import InvalidTypeError, InvalidValueError

# How much of the rate is left, as the decay goes from 0 to 1.
_SHAPES: dict[str, Callable[[float], float]] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "sqrt": lambda progress: 1 - math.sqrt(progress),
}


class WarmupStableDecay(LRScheduler):
    """Raises each group's learning rate, holds it, and lowers it at the end. Step it every batch.

    Of ``total_steps``, the first ``warmup_steps`` rise linearly, from ``lr / warmup_steps`` to
    ``lr``. The last ``decay_steps`` fall towards ``end_factor * lr``, which later steps keep.

    As with torch's schedules, ``load_state_dict`` also restores the lengths. To go on with other
    ones, load only the optimizer's state, and pass the number of steps taken, less one, as
    ``last_epoch``.

    Hu et al., "MiniCPM: Unveiling the Potential of Small Language Models with Scalable Training
    Strategies", arXiv:2404.06395. The shape ``"sqrt"`` is from Hägele et al., "Scaling Laws and
    Compute-Optimal Training Beyond Fixed Training Durations", arXiv:2405.18392.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        *,
        warmup_steps: int,
        decay_steps: int,
        shape: Literal["linear", "cosine", "sqrt"] = "linear",
        end_factor: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise InvalidTypeError(
                f"optimizer must be an Optimizer, not {type(optimizer).__name__}"
            )
        self.total_steps = _checks.integer("total_steps", total_steps, at_least=1)
        self.warmup_steps = _checks.integer("warmup_steps", warmup_steps, at_least=0)
        self.decay_steps = _checks.integer("decay_steps", decay_steps, at_least=0)
        self.shape = _checks.choice("shape", shape, _SHAPES)
        self.end_factor = _checks.real("end_factor", end_factor, at_least=0, at_most=1)
        if warmup_steps + decay_steps > total_steps:
            raise InvalidValueError(
                f"warmup_steps and decay_steps add up to {warmup_steps + decay_steps}, "
                f"but total_steps is {total_steps}"
            )
        last_epoch = _checks.integer("last_epoch", last_epoch, at_least=-1)
        if last_epoch >= 0 and not all("initial_lr" in group for group in optimizer.param_groups):
            raise InvalidValueError(
                f"last_epoch is {last_epoch}, but the optimizer has no 'initial_lr' to go on from; "
                "load its state first"
            )
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float | Tensor]:
        # A group that was added since follows the schedule from the rate that it came with.
        groups = self.optimizer.param_groups
        for group in groups[len(self.base_lrs) :]:
            lr = group["lr"]
            if isinstance(lr, Tensor):
                # Groups share the optimizer's default, which the schedule has changed in place.
                pairs = zip(groups, self.base_lrs, strict=False)
                lr = next((base for other, base in pairs if other["lr"] is lr), lr)
            self.base_lrs.append(group.setdefault("initial_lr", float(lr)))
        return [lr * self._factor(self.last_epoch) for lr in self.base_lrs]

    def _factor(self, step: int) -> float:
        if step < self.warmup_steps:
            return (step + 1) / self.warmup_steps
        decayed = step - (self.total_steps - self.decay_steps)
        if decayed <= 0 or not self.decay_steps:
            return 1.0
        left = _SHAPES[self.shape](min(1, decayed / self.decay_steps))
        return self.end_factor + (1 - self.end_factor) * left
