"""Rows as points, by group."""

import datetime
import math
import numbers
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.dates import AutoDateFormatter, AutoDateLocator, date2num
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon

from anypca._backend import Array, is_dask
from anypca._inputs.dispatch import values_of
from anypca._inputs.groups import factorize
from anypca._models.model import PCAModel
from anypca.plot._axes import colour_bar, legend
from anypca.plot._style import (
    BLUE,
    COLOURS,
    FAINT,
    INK,
    MANY,
    Style,
    dots,
    restyled_markers,
    unit_circle,
)
from anypca.stats._blocks import scores_on
from anypca.stats._checks import AnyModel
from anypca.stats._host import on_host
from anypca.stats._readable.result import ReadableComponents, fitted
from anypca.stats._tables import label_texts

_MARKERS = "os^Dv"
_MOST_GROUPS = len(COLOURS) * len(_MARKERS)
_MOST_NUMBERED_GROUPS = 20  # more distinct numbers than this are a quantity
_LAYERS = 12  # large groups are drawn in turns, so that the last does not bury the others
_ROOM_FOR_ELLIPSES = 0.6  # the axes grow by at most this share of the points' extent on each side
_SHADES = 32  # of a colour scale, each of which is drawn as one line of markers
_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
# By the days between two ticks. matplotlib's own, such as "03-05 14", are hard to make out.
_CLOCK_FORMATS = {1 / 24: "%b %d %H:%M", 1 / 1440: "%b %d %H:%M"}


def points_of(model: AnyModel | ReadableComponents, x: Any, positions: list[int]) -> Array:
    """The scores on these components, a PCA's not whitened. Only they leave the device."""
    mapper = fitted(model)._mapper
    xp, index = mapper.library.xp, mapper.library.indices(np.array(positions))
    if isinstance(model, PCAModel | ReadableComponents):
        scores = scores_on(fitted(model), xp.take(model.components, index, axis=0), x)
        return on_host(mapper.layout.flatten(xp, scores))
    scores = model.transform(values_of(x, model.feature_names))
    scores = scores.compute() if is_dask(scores) else scores
    return on_host(xp.take(mapper.layout.flatten(xp, scores), index, axis=-1))


def draw_points(
    ax: Any, points: Array, groups: Any, title: Any, style: Style
) -> list[tuple[Array, Any]]:
    """Draw the points by group, or on a colour scale for a quantity.

    Returns:
        The rows and the colour of each group. Rows without groups are one.
    """
    if groups is None:
        _draw(ax, points, np.zeros(len(points), dtype=int), [(BLUE, "o")], style)
        return [(points, _markers((BLUE, "o"), 1, style)["color"])]
    levels, codes = factorize(groups, len(points), "groups")
    if len(levels) > _MOST_NUMBERED_GROUPS and (quantity := _quantity(levels)):
        _draw_quantity(ax, points, quantity, codes, title, style)
        return [(points, INK)]
    if len(levels) > _MOST_GROUPS:
        raise ValueError(
            f"groups has {len(levels)} distinct labels, but only {_MOST_GROUPS} can be told apart. "
            "Merge the rare ones."
        )
    looks = [(COLOURS[i % len(COLOURS)], _MARKERS[i % len(_MARKERS)]) for i in range(len(levels))]
    _draw(ax, points, codes, looks, style)
    keys = [Line2D([], [], **_markers(each, 1, style)) for each in looks]
    legend(ax, list(zip(label_texts(levels), keys, strict=True)), title, beside=True)
    return [(points[codes == i], key.get_color()) for i, key in enumerate(keys)]


def _markers(look: tuple[Any, str], n: int, style: Style) -> Style:
    """For n points of a colour and a shape."""
    return restyled_markers({"color": look[0], "marker": look[1], **dots(n)}, style)


def _draw(
    ax: Any, points: Array, codes: Array, looks: Sequence[tuple[Any, str]], style: Style
) -> None:
    """A line of markers takes a fraction of the time of a scatter with a colour for each point."""
    layers = _LAYERS if len(points) > MANY and len(looks) > 1 else 1
    members = [points[codes == i] for i in range(len(looks))]
    for layer in range(layers):
        for turn in range(len(looks)):
            i = (turn + layer * len(looks) // layers) % len(looks)
            ax.plot(*members[i][layer::layers].T, **_markers(looks[i], len(points), style))


class _Quantity(NamedTuple):
    values: Array  # one for each distinct label that is not absent
    unit: str = ""  # of durations
    is_date: bool = False
    zone: Any = None


def _quantity(levels: Sequence[Any]) -> _Quantity | None:
    """Numbers, dates or durations as numbers. None for other labels."""
    known = levels[:-1] if isinstance(levels[-1], str) else levels
    kinds = set(map(type, known))
    if all(hasattr(kind, "start_time") for kind in kinds):  # the periods of pandas
        return _quantity([period.start_time for period in known])
    if all(issubclass(kind, datetime.date | np.datetime64) for kind in kinds):
        return _Quantity(date2num(known), is_date=True, zone=getattr(known[0], "tzinfo", None))
    if all(issubclass(kind, datetime.timedelta | np.timedelta64) for kind in kinds):
        seconds = np.array(known, "timedelta64[ns]") / np.timedelta64(1, "s")
        unit = next((u for u, size in _SECONDS.items() if abs(seconds).max() > 2 * size), "seconds")
        return _Quantity(seconds / _SECONDS[unit], unit)
    if all(issubclass(kind, numbers.Real | Decimal) for kind in kinds):
        return _Quantity(np.array(known, float))
    return None


def _draw_quantity(
    ax: Any, points: Array, quantity: _Quantity, codes: Array, title: Any, style: Style
) -> None:
    values = np.append(quantity.values, np.nan)  # for absent labels, which have the last code
    known = np.isfinite(values)
    edges = np.linspace(values[known].min(), values[known].max(), _SHADES + 1)
    style = dict(style)
    scale = ScalarMappable(Normalize(edges[0], edges[-1]), style.pop("cmap", "viridis"))
    shades = np.where(known, np.digitize(values, edges[1:-1]), _SHADES)
    colours = [*scale.to_rgba((edges[:-1] + edges[1:]) / 2), FAINT]
    _draw(ax, points, shades[codes], [(colour, "o") for colour in colours], style)
    options: Style = {}
    if quantity.is_date:
        ticks = AutoDateLocator(quantity.zone, minticks=3, maxticks=8)
        options = {"ticks": ticks, "format": AutoDateFormatter(ticks, quantity.zone)}
        options["format"].scaled |= _CLOCK_FORMATS
    if quantity.unit:
        title = quantity.unit if title is None else f"{title} ({quantity.unit})"
    colour_bar(ax, scale, title, **options)


def draw_ellipses(ax: Any, groups: list[tuple[Array, Any]], level: float) -> str:
    """The normal ellipse of each group of three points or more, and the note that explains them.

    Its radius is √(2·F(2, n − 1)), as in ggplot2. A huge one, as of three rows, leaves the axes.
    """
    complete = ((points[np.isfinite(points).all(axis=1)], colour) for points, colour in groups)
    drawn = [(points, colour) for points, colour in complete if len(points) > 2]
    if not drawn:
        return ""
    (low, high), room = ax.dataLim.get_points(), _ROOM_FOR_ELLIPSES * ax.dataLim.size.max()
    for points, colour in drawn:
        freedom = len(points) - 1
        radius = math.sqrt(freedom * ((1 - level) ** (-2 / freedom) - 1))
        variances, directions = np.linalg.eigh(np.cov(points.T))
        semi_axes = radius * np.sqrt(abs(variances))
        outline = points.mean(axis=0) + unit_circle() * semi_axes @ directions.T
        ax.add_artist(Polygon(outline, facecolor=(colour, 0.08), edgecolor="none", zorder=1))
        ax.add_artist(Polygon(outline, fill=False, edgecolor=colour, linewidth=1, zorder=3))
        if np.all((low - room < outline) & (outline < high + room)):
            ax.update_datalim(outline)
    ax.autoscale_view()
    return f"{100 * level:g}% ellipse{'s' * (len(drawn) > 1)}"
