"""Undoing a load that fails halfway."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import nn

from tw import _shards

_LOADING_METHODS = ("load_state_dict", "_load_from_state_dict", "set_extra_state")


@contextmanager
def restored_on_error(model: nn.Module, tensors: Iterable[torch.Tensor]) -> Iterator[None]:
    """Give the model's ``tensors`` their values back if the block raises.

    That takes a copy of them on the CPU. So it is done only for a model that runs code of its own
    in loading, since all that can stop torch's own copying is checked beforehand.
    """
    copies = {}
    if any(map(_has_own_loading, model.modules())):
        filled = (tensor for tensor in tensors if not nn.parameter.is_lazy(tensor))
        copies = {tensor: _shards.local(tensor.detach()).to("cpu", copy=True) for tensor in filled}
    try:
        yield
    except BaseException:
        with torch.no_grad():
            for tensor, copy in copies.items():
                _shards.local(tensor).copy_(copy)
        raise


def _has_own_loading(module: nn.Module) -> bool:
    if module._load_state_dict_pre_hooks or module._load_state_dict_post_hooks:
        return True
    methods = (getattr(type(module), name) for name in _LOADING_METHODS)
    return not all(getattr(each, "__module__", "").startswith("torch.nn.") for each in methods)
