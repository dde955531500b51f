"""Tickets, by which a layer passes through the graphs of torch's tracers.

A ticket is a tensor of 16 random bytes, whose memory owns the layer. A graph that holds the ticket
therefore keeps the layer alive, and a graph that takes it as an input serves every layer of one
shape. No address is ever recorded, so a graph from another process can't name the wrong layer.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from tw._errors import InvalidValueError
from tw._native import CData, address
from tw._tensor import Tensor

if TYPE_CHECKING:
    from torch import Tensor as TorchTensor


class _Owner(bytearray):
    """The bytes of a ticket, with the pointer that frees the layer when it is collected."""

    pointer: CData
    address: int

    def __deepcopy__(self, memo: object) -> _Owner:
        return self

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return bytearray, ()  # a saved graph has the ticket, but not the layer


_owners: WeakValueDictionary[bytes, _Owner] = WeakValueDictionary()


class Ticket:
    """Owns a layer, by a pointer from ``ffi.gc``. The tensor is made when a tracer first asks."""

    __slots__ = ("_graph_input", "_pointer", "address")
    _graph_input: TorchTensor

    def __init__(self, pointer: CData) -> None:
        self._pointer, self.address = pointer, address(pointer)

    def torch(self) -> TorchTensor:
        if not hasattr(self, "_graph_input"):
            owner = _Owner(os.urandom(16))
            owner.pointer, owner.address = self._pointer, self.address
            _owners[bytes(owner)] = owner
            tensor = Tensor(owner).torch()
            vars(tensor)["owner"] = owner  # a deep copy of a graph then owns the layer too
            self._graph_input = tensor
        return self._graph_input


def redeem(ticket: TorchTensor) -> _Owner:
    """Return the owner of the layer that a ticket, or any copy of the ticket, stands for."""
    owner = _owners.get(bytes(ticket.tolist()))
    if owner is None:
        raise InvalidValueError(
            "this graph calls a tw.Linear that is not alive in this process; a layer is packed for "
            "one machine and is not saved with a graph, so trace again, or use tw.matmul instead"
        )
    return owner
