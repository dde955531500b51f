"""Where each operand of a broadcast goes, and which marks the result has.

torch's reading of the shapes wins if it could hold at any batch size. The marks line the operands
up if torch would refuse the shapes, or would accept them only because two sizes coincide.
"""

from collections.abc import Sequence

from tw.batch._compiling import memoized
from tw.batch._marks import BATCH, CHANNEL, LOOSE, NONE, ShapeError, has_marks, is_blank, merge
from tw.batch._size import marked_size

# An operand's marks and sizes. The "frame" is the broadcast of all operands of a higher rank.
Shape = tuple[str, tuple[int, ...]]
# For each dimension of an operand, the dimension of the result that it runs along.
Slots = tuple[int, ...]


def from_the_right(marks: str, rank: int) -> Slots:
    return tuple(range(rank - len(marks), rank))


def by_marks(marks: str, frame: str) -> Slots:
    """Each mark meets its like, and the other dimensions align from the right, around the batch."""
    met = [frame.index(mark) for mark in (BATCH, CHANNEL) if mark in marks and mark in frame]
    free = [dim for dim, mark in enumerate(frame) if dim not in met and mark != BATCH]
    free = free[len(free) - (len(marks) - len(met)) :]
    return tuple(
        [frame.index(m) if m in (BATCH, CHANNEL) and m in frame else free.pop(0) for m in marks]
    )


def _fits(size: int, extent: int, in_place: bool) -> bool:
    return size == 1 or size == extent or (extent == 1 and not in_place)


def _may_mean_each(mark: str, operand: Shape, frame: Shape) -> bool:
    """Say whether a mark that torch broadcasts against size 1 could be meant to meet its like.

    ``x[:, None] - x`` clearly means all pairs, since the frame only adds a dimension of size 1.
    The meaning is open if the frame also has data or a mark that the operand lacks.
    """
    (marks, _), (outer, extents) = operand, frame
    start, own = len(outer) - len(marks), outer.index(mark)
    if len(marks) > 1 and outer[start + marks.index(mark)] in (BATCH, CHANNEL):
        return True
    has_data = any(outer[dim] == NONE and extents[dim] != 1 for dim in range(own + 1, start))
    return has_data or (CHANNEL if mark == BATCH else BATCH) in outer[:start]


def _ambiguity(mark: str, operand: Shape, frame: Shape) -> ShapeError:
    noun = "sample" if mark == BATCH else "channel"
    added = ", ".join(["None"] * (len(frame[0]) - len(operand[0])))
    return ShapeError(
        f"a of {marked_size(frame[1], frame[0])} and b of {marked_size(operand[1], operand[0])} "
        f"could mean each {noun} with itself, or all pairs of {noun}s. For each {noun}, write "
        f"b.unsqueeze_to(a). For all pairs, as in torch, write b[{added}], or run the code within "
        "tw.batch.rules_off()."
    )


def _met_by(mark: str, operand: Shape, frame: Shape) -> list[tuple[str, int]]:
    """The letter and size of each dimension that torch would broadcast this mark against.

    The list is empty unless both sides have the mark, and torch would put the two apart.
    """
    (marks, sizes), (outer, extents) = operand, frame
    if mark not in marks or mark not in outer:
        return []
    own, like, start = marks.index(mark), outer.index(mark), len(outer) - len(marks)
    if start + own == like:
        return []
    by_own = [(outer[start + own], extents[start + own])]
    by_like = [(marks[like - start], sizes[like - start])] if like >= start else []
    if sizes[own] == extents[like] or (sizes[own] != 1 and extents[like] != 1):
        return by_own + by_like
    # One side has the mark at size 1, as after keepdim, so it fits anything and forms no pairs.
    # The other side's mark can still show a coincidence, but a channel's is left to the batch.
    met = by_like if sizes[own] == 1 else by_own
    return [] if mark == CHANNEL and BATCH in marks else [pair for pair in met if pair[1] != 1]


def _is_coincidence(operand: Shape, frame: Shape, lined: Slots) -> bool:
    """Say whether torch, which accepts the sizes, puts a mark against an unrelated dimension."""
    (marks, sizes), (outer, extents) = operand, frame
    met = _met_by(BATCH, operand, frame)
    for letter, size in _met_by(CHANNEL, operand, frame):
        if letter != BATCH or sizes[marks.index(CHANNEL)] != 1:  # size 1 fits any batch
            met.append((letter, size))
    if any(letter != LOOSE and size != 1 for letter, size in met):
        return True
    start = len(outer) - len(marks)
    if BATCH in marks:
        dim = start + marks.index(BATCH)
        return BATCH not in outer and outer[dim] == CHANNEL and extents[dim] != 1
    against = outer.find(BATCH) - start
    if against < 0 or marks[against] == LOOSE or sizes[against] == 1:
        return False
    # The unmarked dimension that meets the batch may have been made with len(x). It counts as a
    # coincidence only if lining up puts each moved dimension against one that has the same size
    # and is not loose.
    return marks[against] == CHANNEL or all(
        sizes[i] == 1 or dim == start + i or (sizes[i] == extents[dim] and outer[dim] != LOOSE)
        for i, dim in enumerate(lined)
    )


def _place(operand: Shape, frame: Shape, in_place: bool) -> Slots:
    """Choose between torch's slots for an operand and those that its marks give."""
    (marks, sizes), (outer, extents) = operand, frame
    usual, lined = from_the_right(marks, len(outer)), by_marks(marks, outer)
    dims = range(len(marks))
    if lined == usual or not all(_fits(sizes[i], extents[usual[i]], in_place) for i in dims):
        return lined
    moved = [i for i in dims if lined[i] != usual[i]]
    unmatched = [i for i in moved if not (has_marks(marks[i]) and marks[i] in outer)]
    if not all(_fits(sizes[i], extents[lined[i]], in_place) for i in unmatched):
        return usual
    if _is_coincidence(operand, frame, lined):
        return lined

    # What is left is valid at any batch size. It forms all pairs if a mark meets only size 1.
    slots = usual
    for mark in (BATCH, CHANNEL):
        letters = [letter for letter, _ in _met_by(mark, operand, frame)]
        if not letters or LOOSE in letters:
            continue
        if in_place:  # a target can't grow to hold all pairs
            return lined
        if _may_mean_each(mark, operand, frame):
            if sizes[marks.index(mark)] != 1:
                raise _ambiguity(mark, operand, frame)
            if all(sizes[i] == 1 for i in moved):  # both meanings agree, and this keeps the marks
                slots = lined
    return slots


def _spread(operand: Shape, slots: Slots, rank: int) -> Shape:
    marks, sizes = operand
    return (
        "".join([marks[slots.index(dim)] if dim in slots else NONE for dim in range(rank)]),
        tuple([sizes[slots.index(dim)] if dim in slots else 1 for dim in range(rank)]),
    )


def _combine(operands: Sequence[Shape], rank: int) -> Shape:
    """The broadcast of operands that all have this rank."""
    wide = [[(m, sizes[dim]) for m, sizes in operands if sizes[dim] != 1] for dim in range(rank)]
    extents = tuple([found[0][1] if found else 1 for found in wide])
    full = "".join([marks[dim] for dim in range(rank) for marks, _ in wide[dim]])

    def letter_of(marks: str, sizes: tuple[int, ...], dim: int) -> str:
        """A mark of size 1 gives way to its like of full size, and to what it is broadcast to."""
        is_taken = any(other[dim] != NONE for other, _ in wide[dim])
        gives_way = has_marks(marks[dim]) and sizes[dim] == 1 and (is_taken or marks[dim] in full)
        return NONE if gives_way else marks[dim]

    merged = merge(*["".join([letter_of(m, s, dim) for dim in range(rank)]) for m, s in operands])
    if is_blank(merged):
        return merged, extents
    # A dimension is known not to be the batch only if an operand that has marks says so.
    result = ""
    for dim, letter in enumerate(merged):
        if letter in (NONE, LOOSE) and wide[dim]:
            letter = (
                NONE if any(m[dim] == NONE and not is_blank(m) for m, _ in wide[dim]) else LOOSE
            )
        result += letter
    return result, extents


@memoized
def plan(
    operands: tuple[Shape, ...], line_up: bool, in_place: bool
) -> tuple[str, list[Slots] | None]:
    """The result's marks, and each operand's slots unless all are those that torch would give."""
    rank = max([len(marks) for marks, _ in operands])
    usual = [from_the_right(marks, rank) for marks, _ in operands]
    slots, spread, frame = list(usual), [], (NONE * rank, (1,) * rank)
    for length in range(rank, 0, -1):
        level = [i for i, (marks, _) in enumerate(operands) if len(marks) == length]
        for i in level:
            if line_up and length < rank:
                slots[i] = _place(operands[i], frame, in_place)
            spread.append(_spread(operands[i], slots[i], rank))
        if level:
            frame = _combine(spread, rank)
    return frame[0], None if slots == usual else slots


def _mismatch(operands: Sequence[Shape], reason: str) -> ShapeError:
    *others, last = [str(marked_size(sizes, marks)) for marks, sizes in operands]
    return ShapeError(f"can't line up {', '.join(others)} and {last}{reason}")


def check(operands: Sequence[Shape], slots: list[Slots] | None, in_place: bool) -> None:
    """Raise an error that shows the marks, if the operands' sizes don't match in these slots."""
    rank = max(len(marks) for marks, _ in operands)
    slots = slots or [from_the_right(marks, rank) for marks, _ in operands]
    spread = [_spread(operand, own, rank)[1] for operand, own in zip(operands, slots, strict=True)]
    for dim, sizes in enumerate(zip(*spread, strict=True)):
        wide = [size for size in sizes if size != 1]
        other = next((size for size in wide if size != wide[0]), None)
        if other is not None:
            raise _mismatch(operands, f": {wide[0]} meets {other}") from None
        if in_place and (dim not in slots[0] or (wide and sizes[0] == 1)):
            raise _mismatch(operands, " in place: the first would grow") from None
