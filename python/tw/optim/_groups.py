from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from tw import _checks
from tw._errors import InvalidTypeError, InvalidValueError
from tw.optim._modules import ModuleParameters, is_bias, is_norm


def weight_decay_groups(
    model: nn.Module, weight_decay: float, *, exclude: str | Iterable[str] = ()
) -> list[dict[str, Any]]:
    """Return two groups for any optimizer: the weights that decay, and the rest.

    The rest are parameters of fewer than two dimensions, those with the word ``bias`` in their own
    name, those of a class named like ``LayerNorm`` or ``BatchNorm2d``, and those whose full name
    fits a pattern in ``exclude``, such as ``"*.pos_embed"``. A tied parameter is listed once, and
    decays only if it would under each of its names.

    Like the model itself, the groups tell tw's optimizers which parameters are stacks of matrices.
    """
    if not isinstance(model, nn.Module):
        raise InvalidTypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    weight_decay = _checks.real("weight_decay", weight_decay, at_least=0)
    named = list(model.named_parameters(remove_duplicate=False))
    spared = {param for name, param in named if _is_norm_or_bias(model, name, param)}
    for pattern in (
        exclude if isinstance(exclude, Iterable) and not isinstance(exclude, str) else [exclude]
    ):
        if not isinstance(pattern, str):
            raise InvalidTypeError(f"exclude must hold patterns, not {type(pattern).__name__}")
        if not (matches := {param for name, param in named if fnmatchcase(name, pattern)}):
            raise InvalidValueError(f"exclude has {pattern!r}, which fits no parameter's name")
        spared |= matches
    decayed = ModuleParameters(model, (p for p in model.parameters() if p not in spared))
    rest = ModuleParameters(model, (p for p in model.parameters() if p in spared))
    return [
        {"params": decayed, "weight_decay": weight_decay},
        {"params": rest, "weight_decay": 0.0},
    ]


def _is_norm_or_bias(model: nn.Module, name: str, param: nn.Parameter) -> bool:
    if isinstance(param, nn.UninitializedParameter):
        raise InvalidValueError(f"model's {name!r} has no shape yet; run the model once first")
    path, _, own_name = name.rpartition(".")
    return param.ndim < 2 or is_norm(model.get_submodule(path)) or is_bias(own_name)
