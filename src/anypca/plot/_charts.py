"""Control charts, and what lies behind an alarm."""

from typing import Any, Literal, get_args

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from anypca._backend import Array
from anypca._inputs.arguments import check_choice, check_flag
from anypca._inputs.door import values_of
from anypca.plot._style import (
    ALARM,
    AS_TYPED,
    BLUE,
    INK,
    MANY,
    alarm_dots,
    axes,
    dots,
    largest,
    legend,
    note_omissions,
    row_names,
)
from anypca.stats import Monitor, Scores
from anypca.stats._contributions import Method
from anypca.stats._host import on_host
from anypca.stats._tables import feature_labels

Statistic = Literal["t2", "spe"]

_NAMES = {"t2": "T²", "spe": "SPE"}
_WIDE_RANGE = 20  # values this many times the limit would flatten a linear chart
_MOST_MARKED = 100  # more markers on a line would run together
_MOST_TICKS = 7  # with the names of rows
_NAMES_MEASURED = 50  # about so many names of rows show how wide they are


def t2_chart(
    monitor: Monitor, rows: Any, *, log: bool | None = None, ax: Axes | None = None
) -> Axes:
    """T² row by row, with its limit. Rows above it, and those that lack a value, are marked.

    Args:
        monitor: What `anypca.stats.monitor` returned.
        rows: Rows, or what `monitor.score` gave for them. A pandas index labels the axis.
        log: Whether the scale is logarithmic. By default, if a value is 20 times the limit.
        ax: The axes to draw on. By default, those of a new figure.
    """
    return _chart(monitor, rows, "t2", log, ax)


def spe_chart(
    monitor: Monitor, rows: Any, *, log: bool | None = None, ax: Axes | None = None
) -> Axes:
    """The squared prediction error row by row, with its limit. The arguments are `t2_chart`'s."""
    return _chart(monitor, rows, "spe", log, ax)


def _chart(monitor: Monitor, rows: Any, statistic: Statistic, log: bool | None, ax: Any) -> Axes:
    _check_monitor(monitor)
    if log is not None:
        check_flag(log, "log")
    scores = rows if isinstance(rows, Scores) else monitor.score(rows)
    values = on_host(getattr(scores, statistic)).ravel()
    limit, n = getattr(monitor, f"{statistic}_limit"), len(values)
    canvas = axes(ax, size=(7, 2.8))
    places = _time_axis(canvas, scores.index, n)
    missing = ~np.isfinite(values)
    above = (values > limit) & ~missing
    if n <= MANY:
        marker = "o" if n <= _MOST_MARKED else ""
        canvas.plot(places, values, color=BLUE, linewidth=0.7, marker=marker, markersize=3)
    else:  # a line through so many values is slow to draw, and hides where they are dense
        canvas.plot(places, values, color=BLUE, marker="o", **dots(n))
    line = canvas.axhline(limit, color=INK, linestyle="--", linewidth=1, zorder=3)
    (marks,) = canvas.plot(places[above], values[above], **alarm_dots(5 * n))
    entries = [(f"Limit {limit:.4g}", line), (f"Above ({above.sum():,} of {n:,})", marks)]
    if missing.any():
        (gaps,) = canvas.plot(
            places[missing],
            np.full(missing.sum(), 0.97),
            "x",
            color=ALARM,
            markersize=5,
            transform=canvas.get_xaxis_transform(),
        )
        entries.append((f"Missing ({missing.sum():,})", gaps))
    if log or (log is None and limit > 0 and np.any(values[above] > _WIDE_RANGE * limit)):
        canvas.set_yscale("log")
    else:
        canvas.set_ylim(bottom=0)
    canvas.margins(x=0.01)
    canvas.set_ylabel(_NAMES[statistic])
    legend(canvas, entries)
    return canvas


def _time_axis(ax: Axes, index: Any, n: int) -> Array:
    """Label the horizontal axis, and say where on it each row goes."""
    dated = index is not None and index.dtype.kind == "M"
    name = getattr(index, "name", None)
    label = ("Time" if dated else "Row") if name is None else str(name)
    ax.set_xlabel(label, **AS_TYPED)
    rising = index is not None and n > 0 and index.is_monotonic_increasing
    if rising and dated:
        # matplotlib would show the date of the last tick, which may be after the last row.
        ax.set_xlabel(f"{label}, from {index[0]:%Y-%m-%d}")
        zone = getattr(index, "tz", None)
        ax.xaxis.set_major_locator(locator := AutoDateLocator(zone, minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, zone, show_offset=False))
        return index.to_numpy("datetime64[us]")
    if rising and index.dtype.kind in "iuf":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5]))
        return index.to_numpy(float)
    if index is None:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5]))
    else:
        letter = 0.6 * ax.xaxis.label.get_fontproperties().get_size_in_points() * ax.figure.dpi / 72
        room = ax.bbox.width / letter
        longest = max(
            map(len, row_names(index, np.arange(0, n, n // _NAMES_MEASURED + 1))), default=1
        )
        ticks = np.arange(0, n, n // int(np.clip(room / (longest + 2), 1, _MOST_TICKS)) + 1)
        ax.set_xticks(ticks, row_names(index, ticks), **AS_TYPED)
    return np.arange(n)


def contributions(
    monitor: Monitor,
    rows: Any,
    statistic: Statistic = "spe",
    *,
    method: Method = "additive",
    top: int | None = 15,
    ax: Axes | None = None,
) -> Axes:
    """Each variable's part in a row's statistic, as bars from the largest down.

    Args:
        monitor: What `anypca.stats.monitor` returned.
        rows: One row, or several, whose parts are averaged. Rows that lack a value are left out.
        statistic: `"spe"` or `"t2"`.
        method: As for `Monitor.contributions`.
        top: Only so many variables are shown. None shows all.
        ax: The axes to draw on. By default, those of a new figure.
    """
    _check_monitor(monitor)
    check_choice(statistic, "statistic", get_args(Statistic))
    model, xp = monitor.model, monitor.model._library.xp
    rows = values_of(rows, model.feature_names)
    parts = model._layout.flatten(xp, getattr(monitor.contributions(rows, method), statistic))
    complete = xp.all(xp.isfinite(parts), axis=1, keepdims=True)
    if (n := int(xp.count_nonzero(complete))) == 0:
        raise ValueError("contributions needs at least one row that has no missing value.")
    means = on_host(xp.sum(xp.where(complete, parts, 0.0), axis=0)) / n
    names = feature_labels(model)
    shown = largest(means, top)
    canvas = axes(ax, size=(5.5, 1.2 + 0.22 * min(len(shown), 80)))
    canvas.barh(range(len(shown)), means[shown], height=0.7, color=BLUE)
    canvas.set_yticks(range(len(shown)), [str(names[i]) for i in shown], **AS_TYPED)
    canvas.tick_params(axis="y", length=0)
    canvas.set_ylim(len(shown) - 0.4, -0.6)
    averaged = f"\n(mean of {n:,} rows)" if n > 1 else ""
    canvas.set_xlabel(f"Contribution to {_NAMES[statistic]}{averaged}")
    note_omissions(canvas, len(shown), model.n_features)
    return canvas


def _check_monitor(monitor: Any) -> None:
    if not isinstance(monitor, Monitor):
        raise TypeError(
            f"This plot needs what anypca.stats.monitor returns, not a {type(monitor).__name__}."
        )
