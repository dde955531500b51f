"""What a model's modules show about their parameters, and a bare tensor doesn't."""

import re
from collections.abc import Iterable, Iterator

from torch import Tensor, nn
from torch.nn.utils.parametrize import ParametrizationList

_NORM = re.compile(r"Norm(\d[dD])?$")
# Their subclasses are no norms, even with a name like Conv2dWeightNorm.
_PRODUCTS = (nn.Linear, nn.Embedding, nn.modules.conv._ConvNd)
_BIAS = re.compile(r"(^|_)bias($|_)")
_EXPERTS = re.compile("expert|moe", re.IGNORECASE)


class ModuleParameters(list[Tensor]):
    """Some of a model's parameters. To torch's optimizers it is an ordinary list."""

    def __init__(self, model: nn.Module, params: Iterable[Tensor]) -> None:
        super().__init__(params)
        # How many leading dimensions index a stack, for each parameter where the model shows it.
        self.stack_dims = dict(_stack_dims(model))


def is_norm(module: nn.Module) -> bool:
    named_norm = any(_NORM.search(each.__name__) for each in type(module).__mro__)
    return named_norm and not isinstance(module, _PRODUCTS)


def is_bias(name: str) -> bool:
    return bool(_BIAS.search(name))


def _stack_dims(model: nn.Module) -> Iterator[tuple[Tensor, int]]:
    for path, module in model.named_modules():
        if isinstance(module, ParametrizationList):
            continue  # its parameters count as those of the layer that it belongs to
        params = dict(_own_parameters(module))
        stacks = set()
        for name, param in params.items():
            is_stack = _is_stack(path, module, name, param)
            if is_stack:
                stacks.add(param.shape[:-2])
            if is_stack is not None:
                yield param, param.ndim - 2 if is_stack else 0
        for name, param in params.items():
            if stacks and is_bias(name) and param.shape[:-1] in stacks:
                yield param, param.ndim - 1


def _own_parameters(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from module.named_parameters(recurse=False)
    if nn.utils.parametrize.is_parametrized(module):
        for name, originals in module.get_submodule("parametrizations").named_children():
            for original, param in originals.named_parameters(recurse=False):
                yield f"{name}_{original}", param


def _is_stack(path: str, module: nn.Module, name: str, param: Tensor) -> bool | None:
    """Whether the module's parameter is a stack of matrices, or None if the module doesn't show."""
    if isinstance(module, nn.modules.conv._ConvNd | nn.Bilinear) or is_norm(module):
        return False
    own_names = f"{type(module).__name__} {name}"
    if hasattr(module, "kernel_size") or "conv" in own_names.lower():
        return None if _EXPERTS.search(own_names) else False
    if param.ndim < 3:
        return None
    # A kernel ends in small dimensions, and a projection split by heads starts with a large one.
    if _EXPERTS.search(f"{path} {own_names}") or max(param.shape[:-2]) <= min(param.shape[-2:]):
        return True
    return None
