"""The placeholders that ``tw.load`` returns for objects that only running code could make."""

from reprlib import recursive_repr
from typing import Any


class Global:
    """A class or a function that a pickle names, such as ``"torch.relu"``. It is not imported."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Global) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"tw.Global({self.name!r})"


class Record:
    """A description of an object that unpickling would make by a call. The call was not made.

    ``name`` is the class or the function, such as ``"argparse.Namespace"``, and ``args`` and
    ``kwargs`` are the arguments of the call. ``state`` is usually the object's attributes, as a
    dict. If the object is a container, ``items`` is a list or a dict of what was added to it.
    ``state`` and ``items`` may be None.
    """

    __slots__ = ("args", "items", "kwargs", "name", "state")

    def __init__(
        self,
        name: str,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
        state: Any = None,
        items: list[Any] | dict[Any, Any] | None = None,
    ) -> None:
        self.name = name
        self.args = args
        self.kwargs = kwargs or {}
        self.state = state
        self.items = items

    @recursive_repr()
    def __repr__(self) -> str:
        given = {
            "args": self.args or None,
            "kwargs": self.kwargs or None,
            "state": self.state,
            "items": self.items,
        }
        fields = "".join(f", {key}={value!r}" for key, value in given.items() if value is not None)
        return f"tw.Record({self.name!r}{fields})"

    def __getitem__(self, key: Any) -> Any:
        """Look in ``items``, or else in ``state``, so that a subclass of dict reads like one."""
        return (self.state if self.items is None else self.items)[key]

    __iter__ = None
