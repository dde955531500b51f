"""Training curves."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from tw import _checks
from tw._errors import InvalidTypeError, InvalidValueError
from tw.draw._colors import curve_colors
from tw.draw._images import Array, as_array
from tw.draw._text import fitted, load_font

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DPI = 100
_LEAST_POINTS = 6  # the smallest letters that can be read at that resolution
_LINE_STYLES = "-", "--", ":", "-."  # the next for each ten curves, as their colours get closer
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def curves(
    series: Mapping[str, Any],
    *,
    smoothing: float = 0,
    log_y: bool = False,
    title: str = "",
    xlabel: str = "step",
    ylabel: str = "",
    size: tuple[int, int] = (400, 640),
) -> Image.Image:
    """Plot named series, each a list of values or a mapping from steps to values.

    ``smoothing``, from 0 to below 1, is the decay of a moving average, drawn over the faint raw
    values. Values that can't be shown, such as NaN or None, leave a gap. ``size`` is the height
    and width.
    """
    # These take most of a second to import. Neither needs a display, as pyplot might.
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    if not isinstance(series, Mapping):
        raise InvalidTypeError(f"series must map names to values, not be {type(series).__name__}")
    _checks.real("smoothing", smoothing, at_least=0, below=1)
    if not isinstance(size, tuple | list) or len(size) != 2:
        raise InvalidValueError(f"size must be a height and a width, not {size!r}")
    height, width = (_checks.integer("size", side, at_least=100) for side in size)
    figure = Figure(((width + 0.01) / _DPI, (height + 0.01) / _DPI), _DPI, layout="constrained")
    axes = figure.add_subplot(yscale="log" if _checks.flag("log_y", log_y) else "linear")

    runs = [_points(f"series[{name!r}]", points) for name, points in series.items()]
    # One clock for all averages, or a series with few points would lag far behind the others.
    tick = min((np.median(np.diff(steps)) for steps, _ in runs if len(steps) > 1), default=1)
    lines, colors = [], np.array(curve_colors(len(runs))) / 255
    for i, (steps, values) in enumerate(runs):
        shown = np.isfinite(values) & ((values > 0) | (not log_y))
        values = np.where(shown, values, np.nan)
        style: dict[str, Any] = {"color": colors[i], "linestyle": _LINE_STYLES[i // 10 % 4]}
        if smoothing:
            axes.plot(steps, values, alpha=0.25, linewidth=0.8, **style)
            values = _smoothed(values, smoothing ** (np.diff(steps, prepend=steps[:1]) / tick))
        # A point without a neighbour makes no line, so it gets a mark.
        alone = shown & ~np.r_[False, shown][:-1] & ~np.r_[shown, False][1:]
        marks: dict[str, Any] = {"marker": ".", "markevery": alone.tolist()} if alone.any() else {}
        lines += axes.plot(steps, values, **style, **marks)
    if lines:
        _add_legend(figure, lines, list(series))
    axes.set_title(title, **_LITERAL)
    axes.set_xlabel(xlabel, **_LITERAL)
    axes.set_ylabel(ylabel, **_LITERAL)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    pixels, drawn_size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    return Image.frombytes("RGBA", drawn_size, pixels).convert("RGB")


def _add_legend(figure: "Figure", lines: list[Any], names: list[str]) -> None:
    """Beside the axes, where it hides no curve, and in letters small enough to fit there."""
    width, height = figure.get_size_inches() * 72  # in points, as fonts are
    room = 0.35 * width
    # Runs are often told apart by the ends of their names, so those wrap before they are cut.
    wrapped = [
        textwrap.wrap(str(name), int(room / 6.5) + 1, max_lines=3, placeholder="…")
        for name in names
    ]
    ems = sum(0.5 + 1.2 * max(len(name), 1) for name in wrapped)  # and a column's margins are 2
    columns = math.ceil(ems / (height / _LEAST_POINTS - 2))
    points = min(10, height / (ems / columns + 2))
    # The texts come later, since it drops any that start with an underscore.
    legend = figure.legend(
        lines,
        ["?"] * len(lines),
        loc="outside right upper",
        frameon=False,
        fontsize=points,
        ncols=columns,
    )
    font = load_font(None, round(points))
    for text, name in zip(legend.get_texts(), wrapped, strict=True):
        text.set(text="\n".join(fitted(row, font, room / columns) for row in name), **_LITERAL)


def _points(name: str, points: Any) -> tuple[Array, Array]:
    mapped = isinstance(points, Mapping)
    given = list(points.values()) if mapped else points
    if isinstance(given, Sequence):
        given = [np.nan if value is None else value for value in given]
    values = as_array(name, given).astype(np.float64)
    if values.ndim != 1:
        raise InvalidValueError(f"{name} must be one value for each step, not {values.shape}")
    steps = as_array(f"the steps of {name}", list(points)) if mapped else np.arange(len(values))
    order = steps.argsort()
    return steps[order], values[order]


def _smoothed(values: Array, decays: Array) -> Array:
    """An exponential moving average, without the pull toward its start. It passes over NaN."""
    averages, total, weight = values.copy(), 0.0, 0.0
    for i in np.flatnonzero(~np.isnan(values)):
        total, weight = decays[i] * total + values[i], decays[i] * weight + 1
        averages[i] = total / weight
    return averages
