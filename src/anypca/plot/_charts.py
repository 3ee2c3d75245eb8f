"""Control charts, and what lies behind an alarm."""

import math
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from anypca._backend import Array, is_instance
from anypca._inputs.arguments import check_choice, check_flag
from anypca._inputs.dispatch import row_labels
from anypca._models.display import listed
from anypca._models.model import PCAModel
from anypca.plot._axes import axes, axes_of_variables, legend
from anypca.plot._labels import Labels
from anypca.plot._legible import letters_across, shortened
from anypca.plot._selection import largest, named_rows, row_names
from anypca.plot._style import (
    ALARM,
    AS_TYPED,
    BLUE,
    INK,
    MANY,
    Style,
    alarm_dots,
    plain_dots,
    restyled,
)
from anypca.stats import Monitor, Scores, hotelling_t2, t2_limit
from anypca.stats._checks import Components, check_single, chosen_live
from anypca.stats._host import eps_of, on_host
from anypca.stats._monitoring.distances import METHODS, Method
from anypca.stats._monitoring.limits import T2Method
from anypca.stats._tables import feature_labels, left_out

Statistic = Literal["t2", "spe"]

_NAMES = {"t2": "T²", "spe": "SPE"}
_MEANT_FOR = {"beta": " for fitted rows", "f_new": " for new rows"}
_WIDE_RANGE = 20  # values this many times the limit would flatten a linear chart
_MOST_MARKED = 100  # more markers on a line would run together
_MOST_LISTED = 4  # components in the label of an axis
_MOST_TICKS = 7  # with the names of rows
_DATE_LETTERS = 8  # of a date on the axis, with its gap
_USUAL_LEVEL = 0.99  # that of a monitor, unless it was given another
_NAMES_MEASURED = 50  # about so many names of rows show how wide they are


def t2_chart(
    monitor: Monitor | PCAModel,
    rows: Any,
    *,
    components: Components = None,
    level: float | None = None,
    method: T2Method | None = None,
    log: bool | None = None,
    annotate: Any = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """T² row by row, with its limit. Rows above it, and those that lack a value, are marked.

    Args:
        monitor: What `anypca.stats.monitor` returned. With `components`, also a fitted model.
        rows: The rows to chart. Without `components`, you may pass the result of `monitor.score`
            instead. A pandas index labels the axis.
        components: Those to sum over, counted from 0. `slice(2, None)` charts what a model of two
            would discard. The limit is then that of `anypca.stats.t2_limit`, for normal rows.
        level: The level of that limit. By default the monitor's, or 0.99.
        method: The formula of that limit. By default `"beta"` if the rows are those of the fit,
            and otherwise that for new rows. The legend says which.
        log: Whether the scale is logarithmic. By default it is, if any value is more than 20 times
            the limit.
        annotate: Rows to name, as for `scores`.
        ax: The axes to draw on. By default, those of a new figure.
        **style: Keywords of `Axes.plot`, for the values.
    """
    model = monitor.model if isinstance(monitor, Monitor) else monitor
    if components is None:
        _check_monitor(monitor, " To chart a model, pass components, as in slice(None) for all.")
        if level is not None or method is not None:
            raise ValueError("A monitor has its own limit. Pass components with level or method.")
        series = _reachable(monitor, _monitored(monitor, rows, "t2"))
        return _chart(series, log, partial(named_rows, annotate, model, rows), ax, style)
    check_single(model, "t2_chart")
    if isinstance(rows, Scores):
        raise TypeError("Scores hold the T² of all components together. Pass the rows themselves.")
    positions = chosen_live(model, components)
    level = getattr(monitor, "level", _USUAL_LEVEL) if level is None else level
    values, index = hotelling_t2(model, rows, positions), row_labels(rows, model.feature_names)
    method = method or ("beta" if _are_fitted(model, values, len(positions)) else "f_new")
    limit = t2_limit(model, level, method=method, components=positions)
    series = _Series(f"T² of {_span(positions)}", values, limit, index, _MEANT_FOR.get(method, ""))
    return _chart(series, log, partial(named_rows, annotate, model, rows), ax, style)


def spe_chart(
    monitor: Monitor,
    rows: Any,
    *,
    log: bool | None = None,
    annotate: Any = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The squared prediction error row by row, with its limit. The arguments are `t2_chart`'s."""
    _check_monitor(monitor)
    series = _monitored(monitor, rows, "spe")
    return _chart(series, log, partial(named_rows, annotate, monitor.model, rows), ax, style)


class _Series(NamedTuple):
    """A statistic of each row."""

    name: str
    values: Array
    limit: float
    row_labels: Any
    meant_for: str = ""  # what the legend says of the limit


def _are_fitted(model: PCAModel, t2: Array, k: int) -> bool:
    """Whether these are the T² of the fit's own rows, whose sum over k components is known."""
    values = on_host(t2)
    values = values[np.isfinite(values)]
    if len(values) != model.n_samples or not model.center or len(values) <= k + 1:
        return False
    rounding = eps_of(model) ** 0.5
    return math.isclose(values.sum(), k * (len(values) - model.correction), rel_tol=rounding)


def _reachable(monitor: Any, series: _Series) -> _Series:
    """With the limit for fitted rows, if they are charted and the monitor's cannot suit them."""
    model = monitor.model
    if monitor.limits == "given" or not _are_fitted(model, series.values, model.n_components):
        return series
    most = (model.n_samples - model.correction) * (1 - 1 / model.n_samples)
    if monitor.limits != "theoretical" and series.limit < most:
        return series
    limit = t2_limit(model, monitor.level, method="beta")
    return series._replace(limit=limit, meant_for=_MEANT_FOR["beta"])


def _monitored(monitor: Any, rows: Any, statistic: Statistic) -> _Series:
    scores = rows if isinstance(rows, Scores) else monitor.score(rows)
    limit = getattr(monitor, f"{statistic}_limit")
    return _Series(_NAMES[statistic], getattr(scores, statistic), limit, scores.index)


def _span(positions: list[int]) -> str:
    numbers = sorted(i + 1 for i in positions)
    if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"PC{numbers[0]} to {numbers[-1]}"
    return f"PC{listed(numbers, _MOST_LISTED)}"


def _chart(series: _Series, log: bool | None, name_rows: Any, ax: Any, style: Style) -> Axes:
    if log is not None:
        check_flag(log, "log")
    values, limit = on_host(series.values).ravel(), series.limit
    n, names = len(values), name_rows(len(values))
    canvas = axes(ax, size=(7, 2.8))
    places = _time_axis(canvas, series.row_labels, n)
    missing = ~np.isfinite(values)
    above = (values > limit) & ~missing
    if n <= MANY:
        marker = "o" if n <= _MOST_MARKED else ""
        ours = {"color": BLUE, "linewidth": 0.7, "marker": marker, "markersize": 3}
        (drawn,) = canvas.plot(places, values, **restyled(Line2D, ours, style))
    else:  # a line through so many values would hide where they are dense
        (drawn,) = canvas.plot(places, values, **plain_dots(n, style))
    line = canvas.axhline(limit, color=INK, linestyle="--", linewidth=1, zorder=3)
    (marks,) = canvas.plot(places[above], values[above], **alarm_dots(5 * n))
    entries = [
        (f"Limit {limit:.4g}{series.meant_for}", line),
        (f"Above ({above.sum():,} of {n:,})", marks),
    ]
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
    canvas.set_ylabel(series.name)
    if names:
        points = np.asarray(drawn.get_xydata())
        Labels(canvas, points).name_rows(points, names)
    legend(canvas, entries)
    return canvas


def _time_axis(ax: Axes, index: Any, n: int) -> Array:
    """Label the horizontal axis, and say where on it each row goes."""
    if is_instance(index, "pandas", "PeriodIndex") and index.is_monotonic_increasing:
        index = index.to_timestamp()
    dated = index is not None and index.dtype.kind == "M"
    name = getattr(index, "name", None)
    label = ("Time" if dated else "Row") if name is None else str(name)
    room = letters_across(ax, "medium")
    ax.set_xlabel(shortened([label], room)[0], **AS_TYPED)
    rising = index is not None and n > 0 and index.is_monotonic_increasing
    if rising and dated:
        # matplotlib would show the date of the last tick, which may be after the last row.
        ax.set_xlabel(f"{label}, from {index[0]:%Y-%m-%d}")
        zone = getattr(index, "tz", None)
        most = int(np.clip(room / _DATE_LETTERS, 5, _MOST_TICKS + 1))  # under 5, no step may suit
        ax.xaxis.set_major_locator(locator := AutoDateLocator(zone, minticks=2, maxticks=most))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, zone, show_offset=False))
        return index.to_numpy("datetime64[us]")
    if rising and index.dtype.kind in "iuf":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5]))
        return index.to_numpy(float)
    if index is None:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5]))
    else:
        some = row_names(index, np.arange(0, n, n // _NAMES_MEASURED + 1))
        longest = max(map(len, some), default=1)
        ticks = np.arange(0, n, n // int(np.clip(room / (longest + 2), 1, _MOST_TICKS)) + 1)
        ax.set_xticks(ticks, shortened(row_names(index, ticks), room // 2), **AS_TYPED)
    return np.arange(n)


def contributions(
    monitor: Monitor,
    rows: Any,
    statistic: Statistic | None = None,
    *,
    method: Method = "additive",
    top: int | None = 15,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Each variable's part in a row's statistic, as bars from the largest down.

    Args:
        monitor: What `anypca.stats.monitor` returned.
        rows: One row, or several, whose parts are averaged. Rows that lack a value are left out.
        statistic: `"spe"` or `"t2"`. By default the one that raised the alarm: if both did, the one
            that is further above its limit, and if neither did, the SPE.
        method: As for `Monitor.contributions`.
        top: Only so many variables are shown, and fewer in small axes. None shows all.
        ax: The axes to draw on. By default, those of a new figure.
        **style: Keywords of `Axes.barh`.
    """
    _check_monitor(monitor)
    check_choice(statistic, "statistic", (None, *get_args(Statistic)))
    statistic = statistic or _cause_of_alarms(monitor, rows)
    model, xp = monitor.model, monitor.model._library.xp
    check_choice(method, "method", get_args(Method))
    of_rows = METHODS[method][get_args(Statistic).index(statistic)]
    parts = model._layout.flatten(xp, monitor._parts(model, of_rows, rows))
    n_rows, is_complete = parts.shape[0], xp.isfinite(xp.sum(parts, axis=1, keepdims=True))
    if (n := int(xp.count_nonzero(is_complete))) == 0:
        raise ValueError("contributions needs at least one row that has no missing value.")
    parts = parts if n == n_rows else xp.where(is_complete, parts, 0)
    means = on_host(xp.sum(parts, axis=0, dtype=model._library.wide)) / n
    canvas, shown = axes_of_variables(
        ax, feature_labels(model), largest(means, top), 4.5, all_of_them=top is None
    )
    bars = restyled(Patch, {"height": 0.7, "color": BLUE}, style)
    canvas.barh(range(len(shown)), means[shown], **bars)
    canvas.set_ylim(len(shown) - 0.4, -0.6)
    averaged = f"\n(mean of {n:,} rows)" if n > 1 else ""
    averaged += f"\n{left_out(n_rows - n)}" if n < n_rows else ""
    canvas.set_xlabel(f"Contribution to {_NAMES[statistic]}{averaged}")
    return canvas


def _cause_of_alarms(monitor: Monitor, rows: Any) -> Statistic:
    def excess(values: Array, limit: float) -> float:
        values = on_host(values)
        with np.errstate(divide="ignore"):  # a limit that was given may be 0
            return np.sum(values[np.isfinite(values) & (values > limit)] / limit)

    found = monitor.score(rows)
    is_t2 = excess(found.t2, monitor.t2_limit) > excess(found.spe, monitor.spe_limit)
    return "t2" if is_t2 else "spe"


def _check_monitor(monitor: Any, remedy: str = "") -> None:
    if not isinstance(monitor, Monitor):
        raise TypeError(
            f"This plot needs what anypca.stats.monitor returns, not a {type(monitor).__name__}."
            + remedy
        )
