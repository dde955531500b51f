"""Matrix products."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar, get_args

from tw import _arrays, _gpu, _operands
from tw._calls import Call, entry
from tw._dtypes import BY_CODE
from tw._errors import InvalidTypeError, InvalidValueError
from tw._ffi import ffi, lib
from tw._native import call, create, integer, options, strings
from tw._tickets import Ticket

Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid"]
Quantization: TypeAlias = Literal["int4", "int8"]
Array = TypeVar("Array")

_ACTIVATIONS: dict[str | None, int] = {None: lib.TW_ACTIVATION_NONE} | {
    name: getattr(lib, f"TW_{name.upper()}") for name in get_args(Activation)
}
_SCATTER_NEEDS_OUT = "scatter adds to the rows of `out`, and there is no `out`"


def _product_shape(a: Any, b: Any, bias: Any, gather: Any, *_: object) -> Sequence[int]:
    rows = a.shape[-2:-1] if gather is None else gather.shape
    batch = sys.modules["torch"].broadcast_shapes(a.shape[:-2], b.shape[:-2])
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return *batch, *rows, *columns


def _layer_shape(
    x: Any, gather: Any, scatter: Any, layer: Any, inputs: int, outputs: int
) -> Sequence[int]:
    if x.shape[-1:] != (inputs,):
        raise InvalidValueError(f"the input is {x.shape}, but its last dimension must be {inputs}")
    return *(x.shape[:-1] if gather is None else gather.shape), outputs


MATMUL = Call(
    "matmul",
    _product_shape,
    a="array",
    b="array",
    bias="optional",
    gather="rows",
    scatter="rows",
    alpha="float",
    beta="float",
    activation="int",
    kernel="text",
    tf32="bool",
)
_LINEAR = Call(
    "linear",
    _layer_shape,
    x="array",
    gather="rows",
    scatter="rows",
    layer="layer",
    inputs="int",
    outputs="int",
)


def matmul(
    a: Array,
    b: object,
    out: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float | None = None,
    bias: object = None,
    activation: Activation | None = None,
    kernel: str | None = None,
    gather: object = None,
    scatter: object = None,
    tf32: bool = False,
) -> Array:
    """Return ``activation(alpha * a @ b + beta * out + bias)``.

    The operands are tw, NumPy, torch or DLPack arrays of any strides. ``a`` and ``b`` are both
    float64, float32, float16 or bfloat16, or are float32 and a 16-bit float, and the result has the
    dtype of ``a``. Two int8 operands give their exact product in int32.

    Shapes follow ``numpy.matmul``, and ``bias`` broadcasts to the result. The result is of the same
    kind as ``a``, or is written to ``out``, which may overlap the operands. ``kernel`` is one of
    ``tw.cpu_kernels()``.

    ``gather`` and ``scatter`` are arrays or lists of integers. ``gather`` multiplies ``a[gather]``
    in place of ``a``. ``scatter`` scales ``out`` by ``beta``, and then adds row i of
    ``activation(alpha * a @ b + bias)`` to ``out[scatter[i]]``. ``beta`` defaults to 1 with
    ``scatter``, and else to 0.

    With all arrays on one GPU, the product is queued on the current stream of the result's library,
    and ``kernel`` is one of ``tw.cuda.kernels()``. There, ``tf32`` lets tensor cores multiply
    float32 with 11 significant bits.
    """
    if beta is None:
        beta = 0.0 if scatter is None else 1.0
    if out is None:
        if scatter is not None:
            raise InvalidValueError(_SCATTER_NEEDS_OUT)
        if beta != 0.0:
            raise InvalidValueError("beta scales what `out` holds, and there is no `out`")
    code = 0 if activation is None else _activation_code(activation)
    result: Array = entry(MATMUL)(out, a, b, bias, gather, scatter, alpha, beta, code, kernel, tf32)
    return result


class Linear:
    """A layer that computes ``activation(x @ weight.T + bias)``.

    It copies ``weight``, of shape (outputs, inputs), once, into the order that the kernel reads.
    Weights are float64, float32, float16 or bfloat16, and stay that wide. Sums are in float64 for
    float64 weights, and else in float32. ``kernel`` is one of ``tw.cpu_kernels()``. Threads may
    share a layer.

    On the CPU, ``quantize="int8"`` and ``"int4"`` round the weight to that many bits, with a scale
    for each 32 weights of a row. Each call rounds ``x`` to int8 in such blocks too.

    A quantized weight from a checkpoint, or consecutive rows of one, keeps its codes. It is rounded
    again only if ``quantize`` asks for fewer bits, or for int8 where the codes are 8-bit floats.

    A weight on a GPU makes a layer there. ``kernel`` and ``tf32`` are then as for ``tw.matmul``.
    ``quantize="int4"`` and ``"int8"`` keep a code of that many bits for each weight, and a scale
    and an offset for each 32 weights of a row. They don't round ``x``.
    """

    __slots__ = ("__weakref__", "_description", "_inputs", "_outputs", "_ticket")

    def __init__(
        self,
        weight: object,
        bias: object = None,
        activation: Activation | None = None,
        *,
        kernel: str | None = None,
        quantize: Quantization | None = None,
        tf32: bool = False,
    ) -> None:
        kernel = _operands.setting("text", "kernel", kernel)
        name = ffi.NULL if kernel is None else ffi.new("char[]", kernel.encode())
        settings = options(
            "tw_linear_options",
            kernel=name,
            activation=_activation_code(activation),
            quantize=_quantized_code(quantize),
            flags=_gpu.flags_of(tf32),
        )
        with _gpu.borrow([weight, bias], kernel) as borrowed:
            tensor = _arrays.pointer(borrowed.parameter(weight))
            biases = ffi.NULL
            if bias is not None:
                _arrays.check_readable(handle := borrowed.parameter(bias))
                biases = _arrays.view(handle)
            settings.stream = borrowed.stream
            layer = create("tw_linear", lib.tw_linear_from_tensor, tensor, biases, settings)
            self._ticket = Ticket(ffi.gc(layer, lib.tw_linear_free))
        weights = lib.tw_tensor_describe(tensor)
        self._outputs: int = weights.shape[0]
        self._inputs: int = weights.shape[1]
        self._description = (
            f"dtype={BY_CODE[weights.dtype]}, bias={bias is not None}, activation={activation!r}"
            + ("" if quantize is None else f", quantize={quantize!r}")
            + ("" if borrowed.device is None else f", device='cuda:{borrowed.device}'")
        )

    @property
    def in_features(self) -> int:
        """The size of the input's last dimension."""
        return self._inputs

    @property
    def out_features(self) -> int:
        """The size of the result's last dimension."""
        return self._outputs

    def __call__(
        self, x: Array, out: Array | None = None, *, gather: object = None, scatter: object = None
    ) -> Array:
        """Apply the layer along the last dimension. The result has the kind and the dtype of ``x``.

        ``x`` is float64 for float64 weights, and else float32, float16 or bfloat16. ``gather``
        applies it to ``x[gather]``, and ``scatter`` adds row i of the result to
        ``out[scatter[i]]``.
        """
        if scatter is not None and out is None:
            raise InvalidValueError(_SCATTER_NEEDS_OUT)
        result: Array = entry(_LINEAR)(
            out, x, gather, scatter, self._ticket, self._inputs, self._outputs
        )
        return result

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("a Linear is packed for this machine, so pickle its weights instead")

    def __deepcopy__(self, memo: object) -> Linear:
        return self  # it never changes

    def __repr__(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"tw.Linear({sizes}, {self._description})"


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


def _quantized_code(quantize: str | None) -> int:
    if quantize is None:
        return 0
    if not (isinstance(quantize, str) and quantize in get_args(Quantization)):
        known = " or ".join(map(repr, get_args(Quantization)))
        raise InvalidValueError(f"quantize is {quantize!r}, not None or {known}")
    return int(getattr(lib, f"TW_{quantize.upper()}"))
