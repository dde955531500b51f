"""The arguments of operators and of device work. Each distinct set is parsed once."""

import json
import math
from collections.abc import Iterable
from typing import Any

from tw.profiler._names import dtype_bytes
from tw.profiler._reader.schema import Arguments
from tw.profiler._trace import Exchange, Inputs, Work

# Valid JSON never holds this byte, so it can join the fields into one key.
_SEPARATOR = b"\0"
_THREADS_PER_SM = 2048  # the most on any NVIDIA GPU


def _values(key: bytes) -> list[Any]:
    fields = key.decode(errors="replace").split(_SEPARATOR.decode())
    try:
        values: list[Any] = json.loads(f"[{','.join(field or 'null' for field in fields)}]")
    except (ValueError, RecursionError):
        return [None] * len(fields)
    return values


def number(value: object) -> float | None:
    """A finite number, which may have come in quotes."""
    try:
        result = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None
    return result if math.isfinite(result) else None


def count(value: object) -> int | None:
    result = number(value)
    return int(result) if result is not None and 0 <= result < 2**63 else None


def text(value: object) -> str | None:
    """Text that can be encoded, which a lone surrogate can't."""
    return None if value in (None, "") else str(value).encode(errors="replace").decode()


def integers(value: Any, depth: int = 3) -> Any:
    """One spelling for 7, 7.0 and "7", also within lists."""
    if isinstance(value, list) and depth:
        return [each if type(each) is int else integers(each, depth - 1) for each in value]
    whole = count(value) if isinstance(value, float | str) else None
    return whole if whole is not None and whole == number(value) else value


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _exchange_key(a: Arguments) -> bytes:
    fields = a.collective, a.elements, a.dtype, a.group, a.group_ranks, a.group_sequence
    return _SEPARATOR.join(fields)


def _exchange(fields: list[Any]) -> Exchange:
    name, elements, dtype, group, ranks, sequence = fields or [None] * 6
    elements, size = count(elements), dtype_bytes(dtype)
    return Exchange(
        name=text(name),
        group=" ".join(filter(None, map(text, (group, ranks)))) or None,
        nbytes=count(elements * size) if elements is not None and size else None,
        number=count(sequence),
    )


def _with_exchanges(keys: Iterable[bytes], arguments: list[Arguments]) -> list[bytes]:
    """Only the few events that are of a collective pay for its fields."""
    return [
        key + _SEPARATOR + _exchange_key(a) if a.collective or a.group or a.group_sequence else key
        for key, a in zip(keys, arguments, strict=True)
    ]


def input_keys(arguments: list[Arguments]) -> list[bytes]:
    keys = (_SEPARATOR.join((a.shapes, a.old_shapes, a.dtypes, a.stack)) for a in arguments)
    return _with_exchanges(keys, arguments)


def inputs_from(key: bytes) -> Inputs:
    shapes, old_shapes, dtypes, stack, *rest = _values(key)
    return Inputs(
        shapes=_list(integers(shapes or old_shapes)),
        dtypes=[text(each) or "" for each in _list(dtypes)],
        stack=(text(stack) or "").strip(";").replace(";", "\n"),
        exchange=_exchange(rest),
    )


def node_keys(arguments: list[Arguments]) -> list[bytes]:
    """What tells the nodes of autograd apart, or nothing where the trace doesn't say."""
    return [
        _SEPARATOR.join((a.sequence, a.forward_thread)) if a.sequence else b"" for a in arguments
    ]


def work_keys(arguments: list[Arguments]) -> list[bytes]:
    fields = (
        (
            a.device, a.grid, a.block, a.registers, a.shared_bytes, a.blocks_per_sm, a.occupancy,
            a.nbytes,
        )
        for a in arguments
    )  # fmt: skip
    return _with_exchanges(map(_SEPARATOR.join, fields), arguments)


def work_from(key: bytes, process: str) -> Work:
    device, grid, block, registers, shared, blocks, percent, nbytes, *rest = _values(key)
    blocks_per_sm = None if count(blocks) is None else number(blocks) or None
    return Work(
        device=text(integers(device)) or process,
        grid=text(integers(grid)),
        block=text(integers(block)),
        registers=count(registers),
        shared_bytes=count(shared),
        blocks_per_sm=blocks_per_sm,
        occupancy=_occupancy(number(percent), blocks_per_sm, block),
        nbytes=count(nbytes),
        exchange=_exchange(rest),
    )


def _occupancy(percent: float | None, blocks_per_sm: float | None, block: object) -> float | None:
    if percent is None or not 0 <= percent <= 100:
        return None
    # Kineto also writes 0 where its estimate fails, as it does with over 48 kB of shared memory.
    threads = math.prod(count(side) or 0 for side in _list(block)[:3])
    if percent == 0 and threads * min(blocks_per_sm or 0, 1) >= 0.01 * _THREADS_PER_SM:
        return None
    return percent / 100
