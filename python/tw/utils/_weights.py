"""Loading weights into a model."""

import os
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import nn

import tw
from tw import _checks
from tw._checkpoint import Source
from tw._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tw._text import counted, listed, printable
from tw.utils import _names
from tw.utils._renaming import Renaming, renamed
from tw.utils._rollback import restored_on_error
from tw.utils._values import (
    Stored,
    holds_codes,
    is_batch_count,
    is_weight,
    tensors_in,
    value_for,
    vanishes,
)

Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, kw_only=True, repr=False)
class LoadReport:
    """What ``load_weights`` did. It prints as a few lines."""

    loaded: dict[str, str]
    """The model's tensors that were set, each with its name in the file."""
    missing: list[str]
    """The model's tensors that the file lacks."""
    unexpected: list[str]
    """The file's tensors that stand beside the weights, but that the model lacks."""
    mismatched: dict[str, tuple[Shape, Shape]]
    """The model's tensors that were left alone, each with the file's shape and its own."""
    ignored: list[str]
    """The file's tensors outside ``prefix``, such as an optimizer's."""
    prefix: str
    """Where in the file the weights were. It is empty for the top level."""

    def __repr__(self) -> str:
        place = f" from {printable(self.prefix)}" if self.prefix else ""
        return "\n".join([f"loaded {counted(len(self.loaded), 'tensor')}{place}", *self._faults()])

    def _faults(self) -> list[str]:
        shapes = [
            f"{name} is {a} in the file and {b} in the model"
            for name, (a, b) in self.mismatched.items()
        ]
        kinds = {"missing": self.missing, "unexpected": self.unexpected, "of another shape": shapes}
        return [
            f"{len(names):,} {kind}: {listed(names, 5)}" for kind, names in kinds.items() if names
        ]


def load_weights(
    model: nn.Module,
    source: Source | Mapping[str, Any],
    *,
    prefix: str | None = None,
    rename: Renaming | None = None,
    strict: bool = False,
) -> LoadReport:
    """Copy into ``model`` the tensors of ``source`` that fit it, and report on the rest.

    ``source`` is anything that ``tw.open`` takes, an open checkpoint, or a dict, which may be
    nested. The weights are looked for at every depth, unless ``prefix`` says where they are.
    Wrappers in names, such as ``module.`` and ``_orig_mod.``, are seen through on both sides.

    ``rename`` changes the file's names, less ``prefix``, before they are matched. It holds pairs of
    a pattern and a replacement, which ``re.sub`` applies in order, or only pairs of whole names. It
    may also be a function that returns each new name, or None to leave a tensor out.

    It warns if any of the model's tensors is left unset. It is an error if nothing fits, if the
    weights may be in several places, if a value doesn't fit its dtype, or with ``strict``, if
    anything is missing, unexpected or of another shape. The model is then left as it was.
    """
    if not isinstance(model, nn.Module):
        raise InvalidTypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if not isinstance(prefix, str | None):
        raise InvalidTypeError(f"prefix must be a str or None, not {type(prefix).__name__}")
    _checks.flag("strict", strict)
    label = repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else "source"
    state = model.state_dict(keep_vars=True)
    for name, tensor in tensors_in(state):
        if isinstance(tensor, torch.Tensor) and tensor.is_quantized:
            raise UnsupportedError(
                f"model's {name!r} is quantized; load the weights first, and then quantize it"
            )

    if isinstance(source, Mapping):
        opening: AbstractContextManager[Mapping[str, Any]] = nullcontext(source)
    else:
        opening = tw.open(source, raw=holds_codes(state))
    with opening as opened:
        stored = dict(tensors_in(opened))
        try:
            report = _plan(state, stored, prefix, rename)
            if strict and (faults := report._faults()):
                raise InvalidValueError(f"the weights don't fit the model: {'; '.join(faults)}")
        except InvalidValueError as error:
            raise InvalidValueError(f"{label}: {error}") from None

    # By module, the scales that the model has no place for.
    scales = {_module_of(key): key for key in report.unexpected if "scale" in key.split(".")[-1]}
    # Everything is read before anything is written.
    values: Any = OrderedDict(
        (name, value_for(name, state[name], stored[key], scales.get(_module_of(key)), label))
        for name, key in report.loaded.items()
    )
    for message in _warnings(report, state, values):
        warnings.warn(f"{label}: {message}", stacklevel=2)
    # The names are today's, so no module should take them for an old version's.
    values._metadata = getattr(state, "_metadata", None)
    with restored_on_error(model, [state[name] for name in values]):
        model.load_state_dict(values, strict=False)
    return report


def _plan(
    state: dict[str, Any], stored: dict[str, Stored], prefix: str | None, rename: Renaming | None
) -> LoadReport:
    targets = {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}
    weights = {name for name, target in targets.items() if is_weight(target)}
    start = _names.spelled_out(prefix, stored) if prefix else ""
    inside = [key.removeprefix(start) for key in stored if key.startswith(start)]
    # For each name that is matched against the model's, the key in the file.
    keys = {new: start + old for new, old in renamed(inside, rename).items()}

    def fits(name: str, key: str) -> bool:
        target = targets[name]
        return nn.parameter.is_lazy(target) or tuple(stored[keys[key]].shape) == target.shape

    match = _names.best_match(keys, targets, fits, weights, anywhere=prefix is None)
    if match is None:
        found = f"It has {_names.some(stored)}"
        found += f", which rename makes {_names.some(keys)}" if rename else ""
        raise InvalidValueError(
            f"nothing to load, since no names agree. {found}; the model has {_names.some(targets)}"
        )
    loaded = {name: keys[key] for name, key in match.sources.items() if fits(name, key)}
    mismatched = {
        name: (tuple(stored[keys[key]].shape), tuple(targets[name].shape))
        for name, key in match.sources.items()
        if name not in loaded
    }
    # Some formats keep only one name of tied weights.
    tied = {id(targets[name]): key for name, key in loaded.items()}
    for name, target in targets.items():
        if name not in match.sources and id(target) in tied:
            loaded[name] = tied[id(target)]

    used = {keys[key] for key in match.sources.values()}
    beside = {keys[key] for key in keys if match.covers(key)}
    absent = [name for name in state if name not in loaded and name not in mismatched]
    report = LoadReport(
        loaded=loaded,
        # Batch norms of old kept no count, and torch doesn't miss it either.
        missing=[name for name in absent if not is_batch_count(name)],
        unexpected=[key for key in stored if key in beside and key not in used],
        mismatched=mismatched,
        ignored=[key for key in stored if key not in beside],
        prefix=(start + match.place).removesuffix("."),
    )
    # A step counter, or a layer's count of batches, has the same shape in every model.
    if weights.isdisjoint(loaded) and (weights or not loaded):
        raise InvalidValueError(f"nothing to load: {'; '.join(report._faults())}")
    return report


def _module_of(name: str) -> str:
    return name.rpartition(".")[0]


def _warnings(
    report: LoadReport, state: dict[str, Any], values: dict[str, torch.Tensor]
) -> Iterator[str]:
    if report.missing or report.mismatched:
        place = f" from {printable(report.prefix)}" if report.prefix else ""
        yield f"only part of the model is loaded{place}: {'; '.join(report._faults())}"
    if tiny := [name for name, value in values.items() if vanishes(value, state[name].dtype)]:
        yield f"the values of {listed(tiny)} are too small for the model's dtype, and become zeros"
    earlier: dict[int, str] = {}
    for name, value in values.items():
        other = earlier.setdefault(id(state[name]), name)
        if other != name and not torch.equal(value, values[other]):
            yield f"{other!r} and {name!r} differ, but the model ties them, and gets the latter"
