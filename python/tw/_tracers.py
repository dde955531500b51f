"""What torch is doing with the current thread's tensors. Callers have already imported torch."""

import sys
from collections.abc import Callable
from typing import Any

from tw._errors import InvalidValueError


def hints() -> tuple[Callable[[], object], ...]:
    """Return cheap tests. If all are false, a call on tensors with memory needs no operator."""
    state = sys.modules["torch"]._C
    return state._is_tracing, state._len_torch_dispatch_stack, state._is_torch_function_mode_enabled


def is_watching() -> bool:
    """Whether a tracer, a dispatch mode or a transform of ``torch.func`` must see each operator."""
    state = sys.modules["torch"]._C
    return bool(
        state._is_tracing()
        or state._len_torch_dispatch_stack()
        or state._are_functorch_transforms_active()
        or (state._is_torch_function_mode_enabled() and _is_before_dispatch(state))
    )


def is_recording() -> bool:
    """Whether torch is building a graph, where a value that leaves torch becomes a constant."""
    state = sys.modules["torch"]._C
    if not is_watching():
        return False
    modes = state._TorchDispatchModeKey.PROXY, state._TorchDispatchModeKey.FAKE
    return (
        state._is_tracing()
        or _is_before_dispatch(state)
        or any(map(state._get_dispatch_mode, modes))
    )


def _is_before_dispatch(state: Any) -> bool:
    """``torch.export`` keeps its modes on a stack of their own, beside a torch function mode."""
    return bool(state._dispatch_tls_is_dispatch_key_included(state.DispatchKey.PreDispatch))


def check_no_gradient(tensor: Any) -> None:
    """Raise if torch expects a gradient through the tensor, since none would be recorded."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise InvalidValueError(
            "an operand requires grad, but tw's products record no gradient; "
            "detach it, or call this under torch.no_grad()"
        )
    forward = torch.autograd.forward_ad
    if forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None:
        raise InvalidValueError("tw's products have no forward gradients; detach the operand")
