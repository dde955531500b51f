"""Tickets, by which a layer passes through the graphs of torch's tracers.

A ticket is a tensor of 16 random bytes, whose memory owns the layer. A graph that holds the ticket
therefore keeps the layer alive, and a graph that takes it as an input serves every layer of one
shape. No address is ever recorded, so a graph from another process can't name the wrong layer.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from tw import _arrays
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


class Ticket(Tensor):
    __slots__ = ("_owner", "address")
    _owner: _Owner
    address: int

    def __new__(cls, pointer: CData) -> Ticket:
        """Take over a pointer from ``ffi.gc``."""
        owner = _Owner(os.urandom(16))
        _owners[bytes(owner)] = owner
        ticket = _arrays.wrap(cls, owner)
        ticket._owner, owner.pointer = owner, pointer
        ticket.address = owner.address = address(pointer)
        return ticket

    def torch(self) -> TorchTensor:
        if not hasattr(self, "_graph_input"):
            tensor = super().torch()
            vars(tensor)["owner"] = self._owner  # a deep copy of a graph then owns the layer too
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
