"""Loading a checkpoint's whole value."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any, Literal, Unpack

from tw import _arrays, _checkpoint, _torch_values
from tw._callbacks import Callbacks
from tw._checkpoint import Checkpoint, Limits, Source, scalar_of
from tw._dtypes import BY_CODE
from tw._errors import Error, FormatError, InvalidValueError, LimitError, warn
from tw._ffi import ffi, lib
from tw._native import CData, address, decode, options
from tw._records import Global, Record
from tw._tensor import Tensor

_DTYPES = {f"torch.{dtype}": dtype for dtype in BY_CODE[1:]}
_FACTORIES = {
    Global(f"builtins.{kind.__name__}"): kind for kind in (list, dict, set, int, float, str)
}


def load(
    source: Source | Checkpoint,
    *,
    framework: Literal["tw", "numpy", "torch"] = "tw",
    skip_unreadable: bool = False,
    **limits: Unpack[Limits],
) -> Any:
    """Return the value that was saved, shaped as by ``torch.load``, without running anything.

    ``source`` is an open checkpoint, or whatever ``tw.open`` takes. Tensors come in ``framework``,
    on the CPU and in memory of their own. An instance of an unknown class is a ``tw.Record``.

    A tensor that can't be read is an error. With ``skip_unreadable`` it is a warning, and the
    tensor is left out of its dict, or is None elsewhere.
    """
    if framework not in ("tw", "numpy", "torch"):
        raise InvalidValueError(f"the framework is {framework!r}, not 'tw', 'numpy' or 'torch'")
    if framework == "torch":
        _arrays.require_torch()
    if not isinstance(source, Checkpoint):
        with _checkpoint.open(source, **limits) as checkpoint:
            return load(checkpoint, framework=framework, skip_unreadable=skip_unreadable)

    flags = lib.TW_TREE_PARTS if framework == "torch" else 0
    tree = read_tree(source, flags, source._warn_of_skipped if skip_unreadable else None)
    for warning in source._file_warnings():
        warn(f"{source._name!r}: {warning}")
    try:
        return _Builder(framework).build(lib.tw_tree_root(tree))
    except RecursionError:
        raise LimitError(
            f"{source._name!r}: the nesting of its tuples is too deep for Python"
        ) from None
    except Error:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise FormatError(
            f"{source._name!r}: it holds a value that can't be built: {error}"
        ) from None


def read_tree(checkpoint: Checkpoint, flags: int, skip: Callable[..., object] | None) -> CData:
    """Return a ``tw_tree *`` that frees itself."""
    callbacks, out = Callbacks(skip=skip), ffi.new("tw_tree **")
    settings = options("tw_tree_options", flags=flags, **callbacks.fields)
    callbacks.call(lib.tw_checkpoint_tree, checkpoint._handle, settings, out)
    return ffi.gc(out[0], lib.tw_tree_free)


class _Builder:
    """Makes each mutable value empty at first and fills it later, so that cycles can close."""

    def __init__(self, framework: str) -> None:
        self._framework = framework
        self._made: dict[int, Any] = {}
        self._unfilled: list[Callable[[], object]] = []

    def build(self, root: CData) -> Any:
        result = self._value(root)
        while self._unfilled:
            self._unfilled.pop()()
        return result

    def _value(self, node: CData) -> Any:
        if node.kind < lib.TW_VALUE_STRING:
            return scalar_of(node)
        key = address(node)
        if key not in self._made:
            self._made[key] = self._make(node)
        return self._made[key]

    def _items(self, node: CData) -> list[Any]:
        return [self._value(node.items[i]) for i in range(node.count)]

    def _fill(self, container: Any, node: CData) -> Any:
        def fill() -> None:
            items = self._items(node)
            if isinstance(container, dict):
                for key, value in zip(items[::2], items[1::2], strict=True):
                    container[key] = value
            else:
                (container.update if isinstance(container, set) else container.extend)(items)

        self._unfilled.append(fill)
        return container

    def _make(self, node: CData) -> Any:
        match node.kind:
            case lib.TW_VALUE_TENSOR:
                return self._tensor(node)
            case lib.TW_VALUE_BYTES:
                return ffi.unpack(node.text.data, node.text.size)
            case lib.TW_VALUE_BYTE_ARRAY:
                return bytearray(ffi.buffer(node.text.data, node.text.size))
            case lib.TW_VALUE_TUPLE:
                return tuple(self._items(node))
            case lib.TW_VALUE_FROZEN_SET:
                return frozenset(self._items(node))
            case lib.TW_VALUE_LIST:
                return self._fill([], node)
            case lib.TW_VALUE_DICT:
                return self._fill({}, node)
            case lib.TW_VALUE_SET:
                return self._fill(set(), node)
            case lib.TW_VALUE_GLOBAL:
                return self._global(decode(node.text))
            case lib.TW_VALUE_OBJECT:
                return self._object(node.items)
        return scalar_of(node)

    def _tensor(self, node: CData) -> Any:
        if not node.tensor:
            already = len(self._unfilled)
            parts = self._items(node)
            while len(self._unfilled) > already:  # a quantizer's scales may be a list
                self._unfilled.pop()()
            return _torch_values.from_parts(decode(node.text), parts, node.integer)
        tensor = _arrays.share(Tensor, node.tensor)
        if self._framework == "tw":
            return tensor
        if self._framework == "numpy" or node.integer & lib.TW_TENSOR_NUMPY:
            return tensor.numpy()
        if node.count == 0:  # a storage
            return tensor.torch()
        return _torch_values.dense(tensor, self._value(node.items[0]), node.integer)

    def _global(self, name: str) -> Any:
        known = _torch_values.constant(name) if self._framework == "torch" else _DTYPES.get(name)
        return Global(name) if known is None else known

    def _object(self, parts: CData) -> Any:
        maker = parts[lib.TW_OBJECT_CALLABLE]
        name = (
            decode(maker.text) if maker.kind in (lib.TW_VALUE_GLOBAL, lib.TW_VALUE_STRING) else "?"
        )
        args = self._value(parts[lib.TW_OBJECT_ARGS])
        appended, assigned = parts[lib.TW_OBJECT_APPENDED], parts[lib.TW_OBJECT_ASSIGNED]
        match name, args:
            case "collections.OrderedDict", _:
                return self._with_attributes(
                    self._fill(OrderedDict(), assigned), parts[lib.TW_OBJECT_STATE]
                )
            case "collections.Counter", _:
                return self._fill(Counter(), assigned)
            case "collections.defaultdict", _:
                return self._fill(
                    defaultdict(
                        _FACTORIES.get(args[0]) if args and isinstance(args[0], Global) else None
                    ),
                    assigned,
                )
            case "collections.deque", _:
                return self._fill(deque(maxlen=args[1] if len(args) > 1 else None), appended)
            case "builtins.complex", (float(), float()):
                return complex(*args)
            case "torch.Size", (tuple(sizes),) if self._framework != "torch":
                return sizes
        if self._framework == "torch" and (known := _torch_values.instance(name, args)) is not None:
            return known
        record = Record(name, args)

        def fill() -> None:
            if maker.kind == lib.TW_VALUE_OBJECT:  # a call of another record
                record.name, record.args = "operator.call", (self._value(maker), *args)
            if parts[lib.TW_OBJECT_KWARGS].count:
                record.kwargs = self._value(parts[lib.TW_OBJECT_KWARGS])
            record.state = self._value(parts[lib.TW_OBJECT_STATE])
            record.items = self._value(assigned if assigned.count else appended)

        self._unfilled.append(fill)
        return record

    def _with_attributes(self, ordered: OrderedDict[Any, Any], state: CData) -> Any:
        """``load_state_dict`` reads the modules' versions from ``_metadata``.

        No other attribute is set, since it could hide a method.
        """

        def fill() -> None:
            for i in range(0, state.count if state.kind == lib.TW_VALUE_DICT else 0, 2):
                if (
                    state.items[i].kind == lib.TW_VALUE_STRING
                    and decode(state.items[i].text) == "_metadata"
                ):
                    vars(ordered)["_metadata"] = self._value(state.items[i + 1])

        self._unfilled.append(fill)
        return ordered
