"""Python functions that libtw calls back."""

from collections.abc import Callable
from functools import partial

from tw._errors import Error
from tw._ffi import ffi, lib
from tw._native import CData, call

_NAMES = ("map_name", "preprocess", "progress", "skip", "visit")


class Callbacks:
    """The callbacks of one call into libtw. Their exceptions are re-raised after the call.

    Each function takes the C callback's arguments, without the context and the error. A function
    that is None is not registered.
    """

    def __init__(self, **functions: Callable[..., object] | None) -> None:
        self._functions = {name: f for name, f in functions.items() if f is not None}
        self._raised: list[BaseException] = []
        self.context = ffi.new_handle((self._functions, self._raised))

    @property
    def fields(self) -> dict[str, CData]:
        """The fields of an options struct that make libtw call these functions."""
        return {"context": self.context} | {name: getattr(lib, name) for name in self._functions}

    def call(self, function: Callable[..., int], *args: object) -> None:
        try:
            call(function, *args)
        except Error:
            if not self._raised:
                raise
        if self._raised:
            raise self._raised.pop()


def _dispatch(name: str, context: CData, *args: CData) -> int:
    functions, _ = ffi.from_handle(context)
    functions[name](*args[:-1])
    return int(lib.TW_OK)


def _keep_exception(kind: object, error: BaseException, traceback: CData) -> int:
    """Store a callback's exception. cffi reports even those raised before its first line runs."""
    _, raised = ffi.from_handle(traceback.tb_frame.f_locals["context"])
    raised.append(error)
    return int(lib.TW_ERR_CALLBACK)


for _name in _NAMES:
    ffi.def_extern(_name, error=lib.TW_ERR_CALLBACK, onerror=_keep_exception)(
        partial(_dispatch, _name)
    )
