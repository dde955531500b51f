"""Loading a checkpoint's whole value."""

from __future__ import annotations

import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

from tw import _arrays, _checkpoint, _glue, _streams, _torch_values
from tw._callbacks import Callbacks
from tw._checkpoint import Checkpoint, Limits, Source
from tw._dtypes import BY_CODE
from tw._errors import Error, FormatError, InvalidValueError
from tw._ffi import ffi, lib
from tw._native import address, integer, options
from tw._records import Global, Record
from tw._tensor import Tensor
from tw._text import counted, listed

if TYPE_CHECKING:
    from torch import device as TorchDevice

_DTYPES = {f"torch.{dtype}": dtype for dtype in BY_CODE[1:]}
_FACTORIES = {
    Global(f"builtins.{kind.__name__}"): kind for kind in (list, dict, set, int, float, str)
}


def load(
    source: Source | Checkpoint,
    *,
    framework: Literal["tw", "numpy", "torch"] = "tw",
    device: str | int | TorchDevice | None = "cpu",
    skip_unreadable: bool = False,
    **limits: Unpack[Limits],
) -> Any:
    """Return the saved value, structured as ``torch.load`` gives it, without running any code.

    ``source`` is an open checkpoint, or whatever ``tw.open`` takes. Tensors are returned as the
    type of ``framework``, in memory of their own. An instance of an unknown class becomes a
    ``tw.Record``. A wrapper subclass, which computes its values from inner tensors, also becomes a
    ``tw.Record``, with a warning. A quantized weight stays in its stored parts.

    ``device`` is ``"cpu"``, ``"cuda"``, a name such as ``"cuda:1"``, a GPU's index or a
    ``torch.device``. ``"cuda"`` is torch's current GPU for torch's tensors, and otherwise the first
    GPU. As in ``torch.load``, NumPy's arrays stay on the CPU.

    Python attributes that were set on a tensor are restored on torch tensors. The tensors of the
    other frameworks can't hold attributes, so a warning names those that are left out.

    A tensor that can't be read is an error. With ``skip_unreadable`` it gives a warning instead,
    and is left out of its dict, or replaced by None in any other container. ``skip_unreadable``
    skips wrapper subclasses too.
    """
    if framework not in ("tw", "numpy", "torch"):
        raise InvalidValueError(f"the framework is {framework!r}, not 'tw', 'numpy' or 'torch'")
    if framework == "torch":
        _arrays.require_torch()
    gpu = _gpu_named(device, framework)
    if not isinstance(source, Checkpoint):
        with _checkpoint.open_quietly(source, raw=True, **limits) as checkpoint:
            return load(
                checkpoint, framework=framework, device=gpu, skip_unreadable=skip_unreadable
            )

    builder = _Builder(framework, gpu)
    try:
        value = builder.build(source, skip_unreadable)
    except Error:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise FormatError(
            f"{source._name!r}: it holds a value that can't be built: {error}"
        ) from None
    source._warn(source._warnings_of(lib.TW_WARNING_REMARK, lib.TW_WARNING_LOSS) + builder.warnings)
    return value


def _gpu_named(device: Any, framework: str) -> int | None:
    """Return the index of the GPU that ``device`` names, or None for the CPU."""
    is_torch_device = _streams.is_array_of("torch", "device", device)
    index = None
    if isinstance(device, str | bool) or is_torch_device:
        if not (name := re.fullmatch(r"(cpu|cuda)(?::([0-9]{1,9}))?", str(device))):
            raise InvalidValueError(
                f"the device is {device!r}, not 'cpu', 'cuda' or a name such as 'cuda:1'"
            )
        if name[1] == "cpu":
            return None
        index = None if name[2] is None else int(name[2])
    elif device is None:
        return None
    else:
        index = integer(device, "a device that is not a name or a torch.device", bits=32)
    if framework == "numpy":
        raise InvalidValueError(
            "NumPy's arrays can't be on a GPU; use the framework 'tw' or 'torch'"
        )
    if framework == "torch":
        _torch_values.start_cuda()
    if index is None:
        return _torch_values.current_gpu() if framework == "torch" or is_torch_device else 0
    return index


def _default_dict(args: tuple[Any, ...]) -> defaultdict[Any, Any]:
    return defaultdict(_FACTORIES.get(args[0]) if args and isinstance(args[0], Global) else None)


def _complex(args: tuple[Any, ...]) -> complex | None:
    return complex(*args) if len(args) == 2 and type(args[0]) is type(args[1]) is float else None


# Each maker takes the arguments of a pickled call. It returns the call's result, or None to keep
# the call as a Record.
_MAKERS: dict[str, Callable[[tuple[Any, ...]], Any]] = {
    "collections.OrderedDict": lambda args: OrderedDict(),
    "collections.Counter": lambda args: Counter(),
    "collections.defaultdict": _default_dict,
    "collections.deque": lambda args: deque(maxlen=args[1] if len(args) > 1 else None),
    "builtins.complex": _complex,
    "torch.Size": lambda args: args[0] if len(args) == 1 and type(args[0]) is tuple else None,
}


class _Builder:
    """Runs ``_glue.build_value``, and supplies the values that only Python code can make."""

    def __init__(self, framework: str, gpu: int | None) -> None:
        self._framework = framework
        self._device = (lib.TW_DEVICE_CPU, 0) if gpu is None else (lib.TW_DEVICE_CUDA, gpu)
        # Attributes are set at the end of the walk, since their dicts may be incomplete until then.
        self._states: list[tuple[Any, dict[Any, Any]]] = []
        self.warnings: list[str] = []

    def build(self, checkpoint: Checkpoint, skip_unreadable: bool) -> Any:
        flags, makers = lib.TW_TREE_ATTRIBUTES, _MAKERS
        if self._framework == "torch":
            flags |= lib.TW_TREE_PARTS | lib.TW_TREE_NUMPY_ON_CPU
            makers = makers | {n: partial(_torch_values.instance, n) for n in _torch_values.CALLS}
        if not skip_unreadable:
            flags |= lib.TW_TREE_WRAPPERS

        handle, walk = checkpoint._handle, ffi.new("tw_walk **")
        callbacks = Callbacks(skip=checkpoint._warn_of_skipped if skip_unreadable else None)
        settings = options("tw_tree_options", flags=flags, device=self._device, **callbacks.fields)
        try:
            callbacks.call(lib.tw_checkpoint_walk, handle, settings, walk)
            value = _glue.build_value(address(walk[0]), self, makers, Tensor, Global, Record)
        finally:
            lib.tw_walk_free(walk[0])
        self._set_attributes()
        if not skip_unreadable:
            self._warn_of_wrappers(checkpoint)
        return value

    def named(self, name: str) -> Any:
        known = _torch_values.constant(name) if self._framework == "torch" else _DTYPES.get(name)
        return Global(name) if known is None else known

    def tensor(self, source: Tensor | str, items: tuple[Any, ...], flags: int) -> Any:
        if isinstance(source, str):
            return _torch_values.from_parts(source, items, flags)
        if self._framework == "tw":
            return source
        if self._framework == "numpy" or flags & lib.TW_TENSOR_NUMPY:
            return source.numpy()
        if not items:  # a storage
            return source.torch()
        return _torch_values.dense(source, items[0], flags)

    def indirect_call(self, maker: Any, args: tuple[Any, ...]) -> Record:
        if maker is None or isinstance(maker, str):
            return Record(str(maker or "?"), args)
        return Record("operator.call", (maker, *args))

    def fill(self, target: Any, part: int, items: tuple[Any, ...]) -> None:
        if part == lib.TW_OBJECT_APPENDED and isinstance(target, deque):
            target.extend(items)
        elif part == lib.TW_OBJECT_STATE and isinstance(items[0], dict):
            self._states.append((target, items[0]))

    def _set_attributes(self) -> None:
        """Set the saved attributes, except any that could shadow a method or a property."""
        left_out: dict[str, None] = {}
        for target, state in self._states:
            if isinstance(target, OrderedDict):
                for key, value in state.items():  # such as _metadata, for load_state_dict
                    if isinstance(key, str) and key[:2] != "__" and not hasattr(OrderedDict, key):
                        vars(target)[key] = value
                    else:
                        self.warnings.append(f"an OrderedDict's attribute {key!r} was left out")
            elif _arrays.is_torch(target):
                left_out |= dict.fromkeys(_torch_values.set_attributes(target, state))
            elif isinstance(target, Tensor) or _arrays.is_numpy(target):
                left_out |= dict.fromkeys(key if isinstance(key, str) else "?" for key in state)
        if left_out:
            why = (
                "they could hide what torch's tensors have under those names"
                if self._framework == "torch"
                else 'framework="torch" keeps them'
            )
            names = listed(list(left_out), most=10)
            self.warnings.append(f"attributes of its tensors were left out: {names}; {why}")

    def _warn_of_wrappers(self, checkpoint: Checkpoint) -> None:
        """Warn of wrapper subclasses. After a load, they are the unreadable tensors of no form."""
        if not checkpoint._warnings_of(lib.TW_WARNING_UNREADABLE):
            return
        forms = checkpoint._forms()
        if names := [name for name in checkpoint.unreadable if name not in forms]:
            self.warnings.append(
                f"for {counted(len(names), 'tensor')}, only a subclass's code could compute the "
                f"values, so each is a tw.Record whose state has the inner tensors: {listed(names)}"
            )
