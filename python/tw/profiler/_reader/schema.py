"""The fields of an event that are read. msgspec skips the others without making objects of them."""

from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

DECODING_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_ABSENT = Raw(b"")


class Arguments(Struct, gc=False, frozen=True):
    """Any value passes, so that an odd argument never costs the event."""

    external_id: Any = field(default=None, name="External id")
    correlation: Any = None
    shapes: Raw = field(default=_ABSENT, name="Input Dims")
    old_shapes: Raw = field(default=_ABSENT, name="Input dims")
    dtypes: Raw = field(default=_ABSENT, name="Input type")
    stack: Raw = field(default=_ABSENT, name="Call stack")
    sequence: Raw = field(default=_ABSENT, name="Sequence number")
    forward_thread: Raw = field(default=_ABSENT, name="Fwd thread id")

    device: Raw = _ABSENT
    registers: Raw = field(default=_ABSENT, name="registers per thread")
    shared_bytes: Raw = field(default=_ABSENT, name="shared memory")
    blocks_per_sm: Raw = field(default=_ABSENT, name="blocks per SM")
    grid: Raw = _ABSENT
    block: Raw = _ABSENT
    occupancy: Raw = field(default=_ABSENT, name="est. achieved occupancy %")
    nbytes: Raw = field(default=_ABSENT, name="bytes")
    collective: Raw = field(default=_ABSENT, name="Collective name")
    elements: Raw = field(default=_ABSENT, name="In msg nelems")
    dtype: Raw = _ABSENT
    group: Raw = field(default=_ABSENT, name="Process Group Name")
    group_ranks: Raw = field(default=_ABSENT, name="Process Group Ranks")
    group_sequence: Raw = field(default=_ABSENT, name="Seq")

    reserved: Any = field(default=None, name="Total Reserved")
    allocated: Any = field(default=None, name="Total Allocated")
    change: Any = field(default=None, name="Bytes")
    address: Any = field(default=None, name="Addr")
    device_id: Any = field(default=None, name="Device Id")
    device_type: Any = field(default=None, name="Device Type")

    name: Any = None


NO_ARGUMENTS = Arguments()


class Event(Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: str | None = None
    pid: int | float | str | None = None
    tid: int | float | str | None = None
    ts: int | float | None = None
    dur: int | float | None = None
    args: Arguments | None = None
    id: Any = None


class ExactTime(Struct, gc=False):
    ts: Decimal | None = None


# Not strict, so that a number may come in quotes.
decode_events = msgspec.json.Decoder(list[Event], strict=False).decode
decode_exact_times = msgspec.json.Decoder(list[ExactTime], strict=False).decode
_decode_event = msgspec.json.Decoder(Event, strict=False).decode


def is_event(text: bytes) -> bool:
    try:
        _decode_event(text)
    except DECODING_ERRORS:
        return False
    return True
