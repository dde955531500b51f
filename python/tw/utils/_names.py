"""Finding a model's tensors among a file's, by their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from tw._errors import InvalidValueError
from tw._text import listed

Path = tuple[str, ...]

# What DataParallel, torch.compile, activation checkpointing and FSDP put into names, at any depth.
_WRAPPERS = {"module", "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"}

# The keys under which training scripts save the model itself, and not a part or an average of it.
_CONTAINERS = {"state_dict", "model", "model_state_dict", "model_state", "net", "network", "params"}

# The words in the keys under which they save a second set of weights, as in "model_ema".
_COPIES = {
    *("ema", "swa", "avg", "average", "averaged", "polyak", "shadow", "slow", "momentum"),
    *("teacher", "target", "ref", "reference"),
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

# torch has two implementations of weight norm and of spectral norm. The one that is a
# parametrization names its tensors as on the left, and the older one adds a suffix to "weight".
_PARAMETRIZED = re.compile(r"(.*\.|)parametrizations\.([^.]+)\.(original[01]?|0\._[uv])")
_SUFFIXES = {"original0": "g", "original1": "v", "original": "orig", "0._u": "u", "0._v": "v"}


@dataclass(frozen=True)
class Match:
    file_prefix: Path
    model_prefix: Path
    sources: dict[str, str]  # for each of the model's names that the file has, the file's name
    fitting: set[str]  # those of the model's names for which the shape agrees too

    @property
    def place(self) -> str:
        return ".".join(self.file_prefix)

    def covers(self, name: str) -> bool:
        return _path(name)[: len(self.file_prefix)] == self.file_prefix


def _path(name: str) -> Path:
    *modules, leaf = name.split(".")
    return (*(module for module in modules if module not in _WRAPPERS), leaf)


def _older_name(name: str, names: Collection[str]) -> str:
    if not (parts := _PARAMETRIZED.fullmatch(name)):
        return name
    layer, weight, ending = parts.groups()
    # Most parametrizations have an "original". Spectral norm's has its vectors beside it.
    if ending == "original" and f"{layer}parametrizations.{weight}.0._u" not in names:
        return name
    return f"{layer}{weight}_{_SUFFIXES[ending]}"


def _by_path(names: Collection[str]) -> dict[Path, list[str]]:
    found = defaultdict(list)
    for name in names:
        found[_path(_older_name(name, names))].append(name)
    return dict(found)


def _splits(paths: Iterable[Path]) -> Iterator[tuple[Path, Path]]:
    return ((path[:at], path[at:]) for path in paths for at in range(len(path)))


def _is_container(prefix: Path) -> bool:
    return _CONTAINERS.issuperset(prefix)


def _words(key: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(key)}


def _is_copy(prefix: Path) -> bool:
    return any(_words(key) & _COPIES for key in prefix)


def spelled_out(prefix: str, names: Collection[str]) -> str:
    """How the names under ``prefix`` start. It may leave out wrappers, and containers before it."""
    start = f"{prefix.removesuffix('.')}."
    if any(name.startswith(start) for name in names):
        return start
    wanted = _path(start)[:-1]

    def start_of(name: str) -> str | None:
        for end in (at + 1 for at, char in enumerate(name) if char == "."):
            path = _path(name[:end])[:-1]
            if wanted and path[-len(wanted) :] == wanted and _is_container(path[: -len(wanted)]):
                return name[:end]
        return None

    starts = sorted(set(filter(None, map(start_of, names))))
    if not starts:
        raise InvalidValueError(f"no tensor is under prefix {prefix!r}; there are {some(names)}")
    if len(starts) > 1:
        places = [start.removesuffix(".") for start in starts]
        raise InvalidValueError(f"prefix {prefix!r} could be any of {listed(places, 8)}")
    return starts[0]


def some(names: Iterable[str]) -> str:
    return listed(list(names)) or "no tensors"


def _candidates(
    file: Collection[Path], model: Collection[Path], anywhere: bool
) -> dict[Path, list[Path]]:
    """For each likely prefix in the file, the prefixes in the model where the most names agree."""
    # A bare "weight" would fit any layer, so it can't show which part of the model a file is.
    parts = defaultdict(list)
    for prefix, rest in _splits(model):
        if not prefix or len(rest) > 1:
            parts[rest].append(prefix)

    counts, sizes = Counter[tuple[Path, Path]](), Counter[Path]()
    for prefix, rest in _splits(file):
        sizes[prefix] += 1
        if _is_container(prefix):
            counts.update((prefix, part) for part in parts.get(rest, ()))
        elif anywhere and rest in model:  # never with both cut: an encoder is not a decoder
            counts[prefix, ()] += 1

    # A few names can agree by chance. So an unusual place must account for most of one side.
    part_sizes = Counter(prefix for prefix, _ in _splits(model))
    likely: dict[Path, list[Path]] = {}
    for (prefix, part), count in counts.most_common():
        usual = _is_container(prefix) and not part
        if usual or 2 * count > min(sizes[prefix], part_sizes[part]):
            best = likely.setdefault(prefix, [])
            if not best or count == counts[prefix, best[0]]:
                best.append(part)
    return likely


def _paired(wanted: list[str], found: list[str]) -> dict[str, str]:
    """Pair names that differ only in wrappers. There are several if a module is named like one."""
    same = {name: name for name in wanted if name in found and len(wanted) != len(found)}
    rest = (
        sorted((name for name in names if name not in same), key=len) for names in (wanted, found)
    )
    return same | dict(zip(*rest, strict=False))


def best_match(
    file_names: Collection[str],
    model_names: Collection[str],
    fits: Callable[[str, str], bool],
    weights: Collection[str],
    anywhere: bool,
) -> Match | None:
    """Find the model's own weights in the file. It is an error if they may be in several places.

    ``weights`` are the model's names that are more than counters. Unless ``anywhere``, only the
    file's top level and its usual containers are looked at.
    """
    file, model = _by_path(file_names), _by_path(model_names)

    def match(prefix: Path, part: Path) -> Match:
        sources: dict[str, str] = {}
        for path, names in model.items():
            if path[: len(part)] == part:
                sources |= _paired(names, file.get(prefix + path[len(part) :], []))
        return Match(prefix, part, sources, {n for n, key in sources.items() if fits(n, key)})

    candidates = _candidates(file, model, anywhere)
    matches = [match(prefix, part) for prefix, parts in candidates.items() for part in parts]
    if not matches:
        return None
    fillable = {name for each in matches for name in each.fitting}

    def is_convincing(each: Match) -> bool:
        # Another network may have the same names, but then few of its shapes fit.
        contested = fillable.intersection(each.sources)
        return not each.fitting.isdisjoint(weights) and 2 * len(each.fitting) > len(contested)

    most = max(len(each.sources) for each in matches)
    likely = list(filter(is_convincing, matches)) or [m for m in matches if len(m.sources) == most]
    best = _best_of([each for each in likely if not _is_copy(each.file_prefix)] or likely)
    if best.fitting and (own := _original_of(best, matches, file)) is not None:
        raise InvalidValueError(
            f"the weights under {_shown([own])} don't fit the model, and those under "
            f"{_shown([best.place])} are a teacher's or an average; choose with prefix="
        )
    return best


def _shown(places: Iterable[str]) -> str:
    return listed([place or "the top level" for place in sorted(places)], 8)


def _best_of(matches: list[Match]) -> Match:
    def merit(match: Match) -> tuple[bool, int, bool, bool]:
        usual = _is_container(match.file_prefix)
        return usual, len(match.fitting), not match.model_prefix, not match.file_prefix

    def is_rival(other: Match) -> bool:
        if merit(other) == merit(best):
            return True
        if _is_container(best.file_prefix):
            # A model that is one part of the file may share names with the level around it.
            is_inside = other.file_prefix[: len(best.file_prefix)] == best.file_prefix
            return len(other.fitting) > (1 if is_inside else 2) * len(best.fitting)
        # Nothing says which of two unusual keys holds the model itself.
        return 2 * len(other.fitting) > len(best.fitting) and other.place != best.place

    best = max(matches, key=merit)
    rivals = [match for match in matches if match is best or is_rival(match)]
    if len(places := {match.place for match in rivals}) > 1:
        tied = all(len(match.fitting) == len(best.fitting) for match in rivals)
        verdict = "fit equally well" if tied else "may each be the model's own"
        raise InvalidValueError(
            f"the weights under {_shown(places)} {verdict}; choose with prefix="
        )
    if len(rivals) > 1:
        parts = [".".join(match.model_prefix) for match in rivals]
        raise InvalidValueError(
            f"the weights fit the model's {listed(parts, 8)} equally well; pass the one to load"
        )
    return best


def _original_of(match: Match, matches: list[Match], file: Collection[Path]) -> str | None:
    """If ``match`` is of a copy, the place in the file that seems to hold its original."""
    depth = next((at for at, key in enumerate(match.file_prefix) if _is_copy((key,))), None)
    if depth is None:
        return None
    outer = match.file_prefix[:depth]
    beside = {path[depth] for path in file if path[:depth] == outer and len(path) > depth + 1}
    stem = _words(match.file_prefix[depth]) - _COPIES  # "generator", for "generator_ema"
    originals = {*_CONTAINERS, "student", *(key for key in beside if stem and _words(key) == stem)}
    places = [".".join((*outer, key)) for key in beside & originals]
    places += [each.place for each in matches if each.file_prefix == outer]
    return min(places, default=None)
