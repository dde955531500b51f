"""Running exported programs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple, NoReturn, Self

from tw import _arrays, _checks, _operands
from tw._checkpoint import Checkpoint, Source, open_quietly
from tw._errors import Error, InvalidTypeError, InvalidValueError, LackError, UnsupportedError
from tw._ffi import ffi, lib
from tw._gemm import Quantization, _quantized_code
from tw._glue import Handle, run_model
from tw._native import CData, Text, address, call, create, integer, options
from tw._nesting import Nesting
from tw._save import save
from tw._signature import Port, Signature
from tw._tensor import Tensor
from tw._text import listed


class Timing(NamedTuple):
    """One kernel call of a run. The times are nanoseconds since the start of the run."""

    primitive: str
    name: str
    operator: str
    module: str
    line: str
    start: int
    end: int


class Model:
    """A program that ``torch.export.save`` wrote, which runs on the CPU without torch.

    ``source`` is a path, bytes or a binary file. Nothing in it is executed. ``weights`` replaces
    the file's weights by name, and is a checkpoint, anything that ``tw.open`` takes, or a dict of
    arrays. ``quantize`` applies to the linear layers and the embeddings, as in ``tw.Linear``.

    ``optimize=False`` turns fusion and the other rewrites off. ``kernel`` is one of
    ``tw.cpu_kernels()``. ``max_bytes`` limits the memory for the values of one run, and for the
    constants that loading computes. Its default is the size of the machine's memory.

    Buffers that the program changes keep their values between calls, and calls of such a model take
    turns. Other models run in any number of threads at once.
    """

    __slots__ = ("__weakref__", "_name", "_nest", "_nesting", "_open_handle", "_signature")
    # The handle, and its address for _glue.
    _open_handle: tuple[CData, int] | None

    def __init__(
        self,
        source: Source | Checkpoint,
        weights: Source | Mapping[str, Any] | None = None,
        quantize: Quantization | None = None,
        *,
        optimize: bool = True,
        kernel: str | None = None,
        max_bytes: int | None = None,
        _extra_outputs: Sequence[str] = (),
    ) -> None:
        self._open_handle = None
        kernel = _operands.setting("text", "kernel", kernel)
        if max_bytes is not None:
            max_bytes = integer(_checks.integer("max_bytes", max_bytes, at_least=1), "max_bytes")
        names = list(map(Text, _extra_outputs))
        fields = {
            "quantize": _quantized_code(quantize),
            "kernel": ffi.NULL if kernel is None else ffi.new("char[]", kernel.encode()),
            "flags": 0 if optimize else lib.TW_MODEL_NO_REWRITES,
            "max_bytes": max_bytes or 0,
            "extra_outputs": (ffi.new("tw_str[]", [name.value for name in names]), len(names)),
        }
        file = _opened(source)
        replacements = None if weights is None else _opened_weights(weights)
        try:
            handle = _load(file, replacements, **fields)
        except UnsupportedError as error:
            raise _with_all_lacks(error, file, replacements) from None
        self._adopt(handle, file._name)

    def _adopt(self, handle: CData, name: str) -> None:
        self._open_handle, self._name = (handle, address(handle)), name
        self._signature = Signature(handle)
        try:
            self._nesting = Nesting(self._signature.nesting, [each.name for each in self.inputs])
        except RecursionError:
            raise UnsupportedError(f"{name!r} nests its inputs or outputs too deeply") from None
        self._nest = self._nesting.nest
        if any(each.dtype.startswith(("bfloat", "float8")) for each in self.outputs):
            import_module("ml_dtypes")  # NumPy then knows these dtypes by name

    @property
    def _handle(self) -> tuple[CData, int]:
        """The C handle, which stays valid while it is held, even if another thread calls close."""
        handle = self._open_handle
        if handle is None:
            raise InvalidValueError(f"the model {self._name!r} is closed")
        return handle

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the program on inputs that are given by position or by name, nested as exported.

        The results are of the kind of the first input, and nested as exported, with a dict for a
        dataclass or a class of transformers. The call releases the GIL, and Ctrl-C cancels it.
        """
        handle = self._open_handle
        outputs = None if kwargs or handle is None else run_model(handle[1], args, Tensor)
        if outputs is None:
            return self._nest(self._run(self._nesting.flatten(args, kwargs)))
        return self._nest(outputs)

    def _run(self, inputs: Sequence[Any], timings: list[Any] | None = None) -> Sequence[Any]:
        """Return the flat outputs for flat inputs of any kind."""
        handle = self._handle
        outputs = None if timings is not None else run_model(handle[1], tuple(inputs), Tensor)
        if outputs is not None:
            return outputs
        described = zip(inputs, self.inputs, self._signature.is_changed, strict=True)
        handles = tuple(_handle_of(*each) for each in described)
        first = next((each for each in inputs if not isinstance(each, (int, float))), None)
        if first is None:
            first = import_module("numpy").empty(0)
        outputs = run_model(handle[1], handles, Tensor, _operands.result_type(first), timings)
        assert outputs is not None
        return [_operands.of_the_kind(first, each) for each in outputs]

    def profile(self, /, *args: Any, **kwargs: Any) -> list[Timing]:
        """Run the program as a call does, and return the timing of each kernel call."""
        timings: list[Any] = []
        self._run(self._nesting.flatten(args, kwargs), timings)
        return list(map(Timing._make, timings))

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The name, dtype and shape of each input, in flat order. A dynamic size is a name."""
        return self._signature.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The name, dtype and shape of each output, in flat order."""
        return self._signature.outputs

    @property
    def sizes(self) -> Mapping[str, tuple[int, int | None]]:
        """The least and the greatest value of each dynamic size. None means no bound."""
        return dict(self._signature.sizes)

    @property
    def graph(self) -> str:
        """The primitives that each run computes, one a line. The text may change in any release."""
        handle, size = self._handle[0], ffi.new("size_t *")
        call(lib.tw_model_graph, handle, ffi.NULL, 0, size)
        text = ffi.new("char[]", size[0] + 1)
        call(lib.tw_model_graph, handle, text, len(text), size)
        return bytes(ffi.string(text)).decode()

    def clone(self) -> Self:
        """Return a model that shares the weights, and has a copy of the state."""
        other = object.__new__(type(self))
        other._adopt(_owned(create("tw_model", lib.tw_model_clone, self._handle[0])), self._name)
        return other

    def reset(self) -> None:
        """Give the buffers that the program changes the values that they had at loading."""
        call(lib.tw_model_reset, self._handle[0])

    def close(self) -> None:
        """Free the model's memory, as soon as the calls that are running have ended."""
        self._open_handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("a Model is packed for this machine, so pickle its path instead")

    def __deepcopy__(self, memo: object) -> Self:
        return self.clone()

    def __repr__(self) -> str:
        if self._open_handle is None:
            return f"<tw.Model {self._name!r}: closed>"
        inputs = listed([each.name for each in self.inputs], 6)
        outputs = listed([each.name for each in self.outputs], 6)
        return f"<tw.Model {self._name!r}: ({inputs}) -> ({outputs})>"


def signature_of(file: Checkpoint, weights: Checkpoint | None = None) -> Signature:
    """Describe a program without preparing its weights. It may use operators that libtw lacks."""
    return Signature(_load(file, weights, flags=lib.TW_MODEL_INSPECT))


def _opened(source: Source | Checkpoint) -> Checkpoint:
    return source if isinstance(source, Checkpoint) else open_quietly(source)


def _opened_weights(weights: Source | Mapping[str, Any]) -> Checkpoint:
    if isinstance(weights, Checkpoint) or not isinstance(weights, Mapping):
        return _opened(weights)
    # libtw takes weights only as a checkpoint, which stays readable after its file is removed.
    with import_module("tempfile").TemporaryDirectory() as folder:
        save(f"{folder}/weights.pt", dict(weights))
        return open_quietly(f"{folder}/weights.pt")


def _owned(model: CData) -> CData:
    return ffi.gc(model, lib.tw_model_free)


def _load(file: Checkpoint, weights: Checkpoint | None, **fields: object) -> CData:
    replacements = ffi.NULL if weights is None else weights._handle
    settings = options("tw_model_options", weights=replacements, **fields)
    return _owned(create("tw_model", lib.tw_model_from_checkpoint, file._handle, settings))


def _with_all_lacks(error: Error, file: Checkpoint, weights: Checkpoint | None) -> Error:
    """A ``tw_error`` has room for only a few of the operators that libtw lacks."""
    try:
        lacks = signature_of(file, weights).lacks
    except Error:
        return error
    if not lacks:
        return error
    lines = "".join(f"\n  {lack.text}" for lack in lacks)
    return LackError(f"{file._name!r} uses operators that libtw lacks:{lines}")


def _handle_of(value: Any, port: Port, is_changed: bool) -> Handle:
    try:
        if isinstance(value, (int, float)):
            value = _number(value, port)
        _arrays.check_not_traced(value)
        handle = _operands.handle_of(value, may_copy=not is_changed)
    except Error as error:
        raise type(error)(f"the input {port.name!r}: {error}") from None
    if is_changed and _arrays.is_torch(value):
        import_module("torch").autograd.graph.increment_version(value)
    return handle


def _number(value: float, port: Port) -> Any:
    numpy = import_module("numpy")
    if port.shape or not numpy.can_cast(type(value), str(port.dtype), "same_kind"):
        raise InvalidTypeError(f"expected {port.type}, not {value!r}")
    try:
        return numpy.array(value, str(port.dtype))
    except OverflowError:
        raise InvalidValueError(f"{value} doesn't fit in {port.dtype}") from None
