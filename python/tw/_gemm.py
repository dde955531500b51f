"""Matrix products."""

from __future__ import annotations

import sys
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar

from tw import _arrays, _glue
from tw._dtypes import BY_CODE
from tw._errors import InvalidTypeError, InvalidValueError, OutOfMemoryError
from tw._ffi import ffi, lib
from tw._glue import Handle
from tw._native import CData, call, create, integer, options, strings
from tw._tensor import Tensor, empty

Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid"]
Array = TypeVar("Array")

_ACTIVATIONS: dict[str | None, int] = {
    None: lib.TW_ACTIVATION_NONE,
    "relu": lib.TW_RELU,
    "gelu": lib.TW_GELU,
    "gelu_tanh": lib.TW_GELU_TANH,
    "silu": lib.TW_SILU,
    "tanh": lib.TW_TANH,
    "sigmoid": lib.TW_SIGMOID,
}


def matmul(
    a: Array,
    b: object,
    out: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    bias: object = None,
    activation: Activation | None = None,
    kernel: str | None = None,
) -> Array:
    """Return ``activation(alpha * a @ b + beta * out + bias)``, in float32 or float64.

    The operands are tw, NumPy, torch or DLPack arrays of one dtype and any strides. Shapes follow
    ``numpy.matmul``, and ``bias`` broadcasts to the result. That is of the same kind as ``a``, or
    is written to ``out``, which may overlap them. ``kernel`` is one of ``tw.cpu_kernels()``.
    """
    left, right = _operand(a), _operand(b)
    addend = None if bias is None else _operand(bias)
    if not (hasattr(alpha, "__float__") and hasattr(beta, "__float__")):
        raise InvalidTypeError(f"alpha and beta must be numbers, not {alpha!r} and {beta!r}")
    if out is None and beta != 0:
        raise InvalidValueError("beta scales what `out` holds, and there is no `out`")
    result, target = _output(out, a, left, _product_shape(left, right) if out is None else ())
    call(
        lib.twpy_gemm,
        alpha,
        left._address,
        right._address,
        beta,
        target._address,
        0 if addend is None else addend._address,
        _activation_code(activation),
        _kernel_name(kernel),
    )
    return result  # type: ignore[no-any-return]


class Linear:
    """A layer that computes ``activation(x @ weight.T + bias)``.

    It copies ``weight``, of shape (outputs, inputs), once, into the order that the kernel reads.
    Weights are float64, float32, float16 or bfloat16. Sums are in float64 for the first, and else
    in float32. ``kernel`` is one of ``tw.cpu_kernels()``. Threads may share a layer.
    """

    __slots__ = ("__weakref__", "_activation", "_dtype", "_handle", "_has_bias", "_shape")

    def __init__(
        self,
        weight: object,
        bias: object = None,
        activation: Activation | None = None,
        *,
        kernel: str | None = None,
    ) -> None:
        weights = Tensor(weight)
        biases = None if bias is None else Tensor(bias)
        for copied in (weights,) if biases is None else (weights, biases):
            _arrays.check_readable(copied)
        name = _kernel_name(kernel)
        settings = options(
            "tw_linear_options", kernel=name, activation=_activation_code(activation)
        )
        bias_view = ffi.NULL if biases is None else _arrays.view(biases)
        handle = create("tw_linear", lib.tw_linear_new, _arrays.view(weights), bias_view, settings)
        self._handle = ffi.gc(handle, lib.tw_linear_free)
        self._shape, self._dtype = weights.shape, weights.dtype
        self._has_bias, self._activation = biases is not None, activation

    @property
    def in_features(self) -> int:
        """The size of the input's last dimension."""
        return self._shape[1]

    @property
    def out_features(self) -> int:
        """The size of the result's last dimension."""
        return self._shape[0]

    def __call__(self, x: Array, out: Array | None = None) -> Array:
        """Apply the layer along the last dimension. The result has the kind and the dtype of ``x``.

        ``x`` is float64 for float64 weights, and else float32, float16 or bfloat16.
        """
        source = _operand(x)
        result, target = _output(out, x, source, (*source.shape[:-1], self._shape[0]))
        call(lib.twpy_linear_apply, self._handle, source._address, target._address)
        return result  # type: ignore[no-any-return]

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("a Linear is packed for this CPU, so pickle its weights instead")

    def __deepcopy__(self, memo: object) -> Linear:
        return self  # it never changes

    def __repr__(self) -> str:
        return (
            f"tw.Linear(in_features={self.in_features}, out_features={self.out_features}, "
            f"dtype={self._dtype}, bias={self._has_bias}, activation={self._activation!r})"
        )


def cpu_kernels() -> tuple[str, ...]:
    """Return the kernels that this machine can run, fastest first.

    The default is the one that the environment variable ``TW_CPU_KERNEL`` names, or else the first.
    """
    return tuple(strings(lib.tw_cpu_kernel))


def set_num_threads(count: int) -> None:
    """Set how many threads share a large product or copy.

    0 restores the default: ``TW_NUM_THREADS``, or what the affinity mask and the CPU quota allow.
    """
    call(lib.tw_set_num_threads, integer(count, "the number of threads", bits=32))


def get_num_threads() -> int:
    """Return how many threads share a large product or copy."""
    return int(lib.tw_get_num_threads())


def _activation_code(activation: str | None) -> int:
    try:
        return _ACTIVATIONS[activation]
    except (KeyError, TypeError):
        known = ", ".join(map(repr, _ACTIVATIONS))
        raise InvalidValueError(f"the activation is {activation!r}, not one of {known}") from None


def _kernel_name(kernel: str | None) -> CData:
    if kernel is None:
        return ffi.NULL
    if not isinstance(kernel, str):
        raise InvalidTypeError(f"the kernel must be a str, not {type(kernel).__name__}")
    return ffi.new("char[]", kernel.encode(errors="replace"))


def _operand(array: Any, *, may_copy: bool = True) -> Handle:
    if isinstance(array, Handle):
        return array
    if (wrapped := _glue.wrap_buffer(Handle, array)) is not None:
        return wrapped
    if _arrays.is_torch(array):
        _check_untracked(array)
    return _arrays.wrap(Handle, array, may_copy=may_copy)


def _check_untracked(tensor: Any) -> None:
    """torch can't see a product, so whatever it tracks through one would be silently lost."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise InvalidValueError(
            "an operand requires grad, but tw's products record no gradient; "
            "detach it, or call this under torch.no_grad()"
        )
    if torch.jit.is_tracing() or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise InvalidValueError("torch can't trace tw's products, nor take their forward gradients")


def _product_shape(a: Handle, b: Handle) -> tuple[int, ...]:
    left, right = a.shape, b.shape
    if len(left) == len(right) == 2 and left[1] == right[0] and a._dtype_code == b._dtype_code != 0:
        return left[0], right[1]  # the common case saves a call
    ndim, shape = ffi.new("int32_t *"), ffi.new("int64_t[]", lib.TW_MAX_DIMS)
    call(lib.tw_gemm_shape, _arrays.view(a), _arrays.view(b), ndim, shape)
    return tuple(shape[0 : ndim[0]])


def _output(out: Any, like: Any, source: Handle, shape: tuple[int, ...]) -> tuple[Any, Handle]:
    """Return ``out`` or else a new array of the kind of ``like``, and a handle to write it by."""
    if out is not None:
        target = _operand(out, may_copy=False)
        if _arrays.is_torch(out) and not out.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(out)
        return out, target
    if _arrays.is_numpy(like):
        try:
            array = sys.modules["numpy"].empty(shape, like.dtype.type)
        except (MemoryError, ValueError):
            dtype = BY_CODE[source._dtype_code]
            raise OutOfMemoryError(f"out of memory for a result of {dtype} {shape}") from None
        return array, _operand(array)
    if source._dtype_code == lib.TW_DTYPE_UNKNOWN:
        _arrays.view(source)  # raises with the reason
    tensor = empty(source._dtype_code, shape)
    if _arrays.is_torch(like):
        return _arrays.to_torch(tensor), tensor
    if hasattr(like, "__array_namespace__"):
        return like.__array_namespace__().from_dlpack(tensor), tensor
    return tensor, tensor
