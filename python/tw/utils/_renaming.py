"""The ``rename`` argument of ``load_weights``."""

import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from tw._errors import InvalidTypeError, InvalidValueError
from tw._text import listed

_Rule: TypeAlias = tuple[str | re.Pattern[str], str | Callable[[re.Match[str]], str]]
Renaming: TypeAlias = Mapping[str, str] | Iterable[_Rule] | Callable[[str], str | None]


def renamed(names: list[str], rename: Renaming | None) -> dict[str, str]:
    """Return each new name with the old one."""
    new_names = _new_names(names, rename)
    found: dict[str, str] = {}
    for old, new in zip(names, new_names, strict=True):
        if not isinstance(new, str | None):
            raise InvalidTypeError(f"rename must return a str or None, not {new!r} for {old!r}")
        if new is not None and found.setdefault(new, old) != old:
            raise InvalidValueError(f"rename turns both {found[new]!r} and {old!r} into {new!r}")
    return found


def _new_names(names: list[str], rename: Renaming | None) -> Iterable[str | None]:
    if callable(rename):
        return map(rename, names)
    rules = _rules(rename)
    # As patterns, whole names would also match within longer ones, and within each other's results.
    table = {old: new for old, new in rules if isinstance(new, str)}
    if len(table) == len(rules) and table.keys() <= set(names):
        return [table.get(name, name) for name in names]
    return _substituted(names, rules)


def _rules(rename: Mapping[str, str] | Iterable[_Rule] | None) -> list[_Rule]:
    if rename is None:
        return []
    pairs = rename.items() if isinstance(rename, Mapping) else rename
    if isinstance(pairs, Iterable) and all(map(_is_rule, rules := list(pairs))):
        return rules
    raise InvalidTypeError(
        "rename must be a function, or a dict or a list of patterns and their replacements, "
        f"such as {{'^encoder': 'backbone'}}, not {rename!r}"
    )


def _is_rule(rule: object) -> bool:
    if not isinstance(rule, tuple | list) or len(rule) != 2:
        return False
    return isinstance(rule[0], str | re.Pattern) and (isinstance(rule[1], str) or callable(rule[1]))


def _substituted(names: Sequence[str], rules: list[_Rule]) -> Sequence[str]:
    for pattern, replacement in rules:
        try:
            results = [re.subn(pattern, replacement, name) for name in names]
        except (re.error, IndexError) as error:
            raise InvalidValueError(f"rename {pattern!r} to {replacement!r}: {error}") from None
        if not any(count for _, count in results):
            message = f"rename has {pattern!r}, which matches none of {listed(names)}"
            warnings.warn(message, stacklevel=6)  # the caller of load_weights
        names = [name for name, _ in results]
    return names
