"""The parameter provider."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from typing import TYPE_CHECKING, Any

from tw import _arrays, _checkpoint
from tw._checkpoint import Checkpoint, Source
from tw._dtypes import DType, DTypeLike, code_of
from tw._errors import Error, NotFoundError
from tw._ffi import ffi, lib
from tw._native import CData, Text, call, create, decode, options
from tw._tensor import Tensor, new_tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MISSING: Any = object()


class ParamsProvider(MutableMapping[str, "NDArray[Any]"]):
    """A model's parameters by name, as NumPy arrays of one float dtype, each with its own memory.

    ``name_mapping`` renames each tensor that ``load`` reads, and ``pre_processing`` gets the
    provider at the end of each ``load``. A new name goes last, and a replaced one keeps its place.
    Assigning stores a converted copy. An array that is looked up is the provider's own, so changes
    to it stay.
    """

    def __init__(
        self,
        dtype: DTypeLike = "float32",
        *,
        name_mapping: Callable[[str], str] | None = None,
        pre_processing: Callable[[ParamsProvider], object] | None = None,
    ) -> None:
        self._dtype = DType(dtype)
        handle = create("tw_params", lib.tw_params_new, code_of(dtype))
        self._handle = ffi.gc(handle, lib.tw_params_free)
        self._name_mapping = name_mapping
        self._pre_processing = pre_processing

    @property
    def dtype(self) -> DType:
        """float32 or float64."""
        return self._dtype

    def load(self, source: Source | Checkpoint) -> None:
        """Merge in every tensor of a checkpoint: an open one, or whatever ``tw.open`` takes.

        If a tensor can't be read, or two are mapped to one name, nothing changes.
        """
        if not isinstance(source, Checkpoint):
            with _checkpoint.open(source) as checkpoint:
                return self.load(checkpoint)
        hooks = _Hooks(self)
        settings = options(
            "tw_load_options",
            map_name=ffi.NULL if self._name_mapping is None else lib.map_name,
            preprocess=ffi.NULL if self._pre_processing is None else lib.preprocess,
            context=(context := ffi.new_handle(hooks)),
        )
        try:
            call(lib.tw_params_load, self._handle, source._handle, settings)
        except Error:
            if hooks.raised is None:
                raise
        del context
        if hooks.raised is not None:
            raise hooks.raised

    def _fetch(self, function: Callable[..., int], name: str) -> NDArray[Any]:
        if not isinstance(name, str):
            raise NotFoundError(f"the names of parameters are str, and {name!r} is not")
        text = Text(name)
        return new_tensor(function, self._handle, text.value).numpy()

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._fetch(lib.tw_params_get, name)

    def __setitem__(self, name: str, value: object) -> None:
        if isinstance(value, list | tuple | int | float):
            import numpy

            value = numpy.asarray(value)
        text, tensor = Text(name), Tensor(value)
        call(lib.tw_params_set, self._handle, text.value, _arrays.view(tensor))

    def pop(self, name: str, default: Any = _MISSING) -> Any:
        """Remove a parameter and return it, or else return ``default``, or else raise KeyError."""
        try:
            return self._fetch(lib.tw_params_pop, name)
        except NotFoundError:
            if default is _MISSING:
                raise
            return default

    def __delitem__(self, name: str) -> None:
        self.pop(name)

    def __iter__(self) -> Iterator[str]:
        """Yield the names in order. Those added meanwhile are not given, nor those removed."""
        names: list[str] = []
        call(lib.tw_params_iterate, self._handle, lib.visit, ffi.new_handle(names))
        return (name for name in names if name in self)

    def clear(self) -> None:
        for name in self:
            del self[name]

    def __len__(self) -> int:
        return int(lib.tw_params_count(self._handle))

    # Mapping's own would compare arrays, which have no single truth value.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<tw.ParamsProvider of {len(self)} {self._dtype} parameters>"


class _Hooks:
    """The context of one load. It carries an exception across the C frames."""

    def __init__(self, provider: ParamsProvider) -> None:
        self.provider = provider
        self.raised: BaseException | None = None
        self._mapped: Text | None = None

    def map_name(self, name: CData, mapped: CData) -> None:
        assert self.provider._name_mapping is not None
        self._mapped = Text(self.provider._name_mapping(decode(name)))
        mapped[0] = self._mapped.value

    def preprocess(self) -> None:
        assert self.provider._pre_processing is not None
        self.provider._pre_processing(self.provider)


def _run_hook(context: CData, hook: Callable[..., None], *args: CData) -> int:
    hooks = ffi.from_handle(context)
    try:
        hook(hooks, *args)
    except BaseException as error:
        hooks.raised = error
        return int(lib.TW_ERR_CALLBACK)
    return int(lib.TW_OK)


def _map_name(context: CData, name: CData, mapped: CData, err: CData) -> int:
    return _run_hook(context, _Hooks.map_name, name, mapped)


def _preprocess(context: CData, params: CData, err: CData) -> int:
    return _run_hook(context, _Hooks.preprocess)


def _visit(context: CData, name: CData, value: CData, err: CData) -> int:
    ffi.from_handle(context).append(decode(name))
    return int(lib.TW_OK)


for _callback in (_map_name, _preprocess, _visit):
    ffi.def_extern(_callback.__name__.lstrip("_"), error=lib.TW_ERR_CALLBACK)(_callback)
