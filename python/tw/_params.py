"""The parameter provider."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from typing import TYPE_CHECKING, Any

from tw import _arrays, _checkpoint
from tw._callbacks import Callbacks
from tw._checkpoint import Checkpoint, Source
from tw._dtypes import DType, DTypeLike, code_of
from tw._errors import InvalidTypeError, NotFoundError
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
        if not all(hook is None or callable(hook) for hook in (name_mapping, pre_processing)):
            raise InvalidTypeError("name_mapping and pre_processing must be functions, or None")
        self._dtype = DType(dtype)
        handle = create("tw_params", lib.tw_params_new, code_of(dtype))
        self._handle = ffi.gc(handle, lib.tw_params_free)
        self._name_mapping = name_mapping
        self._pre_processing = pre_processing

    @property
    def dtype(self) -> DType:
        """float32 or float64."""
        return self._dtype

    def load(self, source: Source | Checkpoint, *, skip_unreadable: bool = False) -> None:
        """Merge in every tensor of a checkpoint: an open one, or whatever ``tw.open`` takes.

        If a tensor is unreadable or complex, or some values in the file have no name, the load
        raises and the provider does not change. With ``skip_unreadable``, such tensors and values
        are left out, each with a warning. Two tensors that map to one name are always an error.
        """
        if not isinstance(source, Checkpoint):
            with _checkpoint.open_quietly(source) as checkpoint:
                return self.load(checkpoint, skip_unreadable=skip_unreadable)
        source._warn(source._warnings_of(lib.TW_WARNING_REMARK))
        rename, finish = self._name_mapping, self._pre_processing
        last: list[Text] = []  # keeps a name alive until libtw has copied it

        def map_name(name: CData, mapped: CData) -> None:
            assert rename is not None
            last[:] = [Text(rename(decode(name)))]
            mapped[0] = last[0].value

        callbacks = Callbacks(
            map_name=None if rename is None else map_name,
            preprocess=None if finish is None else lambda _: finish(self),
            skip=source._warn_of_skipped if skip_unreadable else None,
        )
        settings = options("tw_load_options", **callbacks.fields)
        callbacks.call(lib.tw_params_load, self._handle, source._handle, settings)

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
        stored = self.get(name)
        if stored is not None and stored.__array_interface__ == getattr(
            value, "__array_interface__", None
        ):
            return  # `params[name] /= 2` assigns the provider's own array, which must stay its own
        _arrays.check_readable(tensor)
        call(lib.tw_params_set, self._handle, text.value, _arrays.view(tensor))

    def pop(self, name: str, default: Any = _MISSING) -> Any:
        """Remove a parameter and return it, or else return ``default``, or else raise KeyError."""
        try:
            return self._fetch(lib.tw_params_pop, name)
        except NotFoundError:
            if default is _MISSING:
                raise
            return default

    def setdefault(self, name: str, default: Any = None) -> Any:
        """Return the provider's own array, after storing ``default`` if there was none."""
        if name not in self:
            self[name] = default
        return self[name]

    def __reduce__(self) -> tuple[object, ...]:
        """Copies and pickles get parameters of their own."""
        make = partial(
            type(self), name_mapping=self._name_mapping, pre_processing=self._pre_processing
        )
        return make, (str(self._dtype),), None, None, iter(self.items())

    def __delitem__(self, name: str) -> None:
        self.pop(name)

    def __iter__(self) -> Iterator[str]:
        """Yield the names in order, less any that are added or removed during the iteration."""
        names: list[str] = []
        callbacks = Callbacks(visit=lambda name, _: names.append(decode(name)))
        callbacks.call(lib.tw_params_iterate, self._handle, lib.visit, callbacks.context)
        return (name for name in names if name in self)

    def clear(self) -> None:
        for name in self:
            del self[name]

    def __len__(self) -> int:
        return int(lib.tw_params_count(self._handle))

    # Mapping's __eq__ would compare arrays, which have no single truth value.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<tw.ParamsProvider of {len(self)} {self._dtype} parameters>"
