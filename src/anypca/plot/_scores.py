"""Plots of the rows in the space of the components."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from anypca import stats
from anypca._backend import Array
from anypca._inputs.door import aligned, row_labels
from anypca._models.model import PCAModel
from anypca.plot._labels import Labels
from anypca.plot._points import draw_points, points_of
from anypca.plot._style import (
    BLUE,
    FAINT,
    INK,
    alarm_dots,
    axes,
    cross,
    dots,
    largest,
    legend,
    name_axes,
    plane,
    row_names,
)
from anypca.plot._variables import draw_arrows
from anypca.stats._checks import check_level, check_single, chosen, chosen_live
from anypca.stats._host import on_host
from anypca.stats._limits import T2Method

_MOST_QUANTILES = 2000  # more points could not be told apart
_ARROW_REACH = (
    0.98  # the longest arrow reaches as far as this share of the rows, whatever outliers do
)


def scores(
    model: PCAModel,
    x: Any,
    groups: Any = None,
    *,
    components: tuple[int, ...] = (0, 1),
    level: float | None = 0.95,
    top: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The rows on two or three components. All axes have one scale, so distances are true.

    Args:
        model: A fitted model. Its scores are not whitened here.
        x: Rows, as for `model.transform`.
        groups: A label for each row. More than 20 distinct numbers get a colour scale.
        components: Two or three, counted from 0.
        level: In two dimensions, each group gets the ellipse that would hold this share of it
            if it were normal. None draws no ellipses.
        top: In two dimensions, so many of the outermost rows are named, by pandas index or by
            position.
        ax: The axes to draw on. By default, those of a new figure.
    """
    check_single(model, "scores")
    positions = chosen(model, components)
    if len(positions) not in (2, 3):
        raise ValueError(f"scores draws two or three components, but got {components!r}.")
    canvas, points = _draw_rows(model, x, groups, positions, level, ax)
    if top and len(positions) == 2:
        complete = np.flatnonzero(np.isfinite(points).all(axis=1))
        _name_rows(
            canvas,
            row_labels(x, model.feature_names),
            points,
            complete[largest(np.hypot(*points[complete].T), top)],
        )
    return canvas


def _draw_rows(
    model: PCAModel, x: Any, groups: Any, positions: list[int], level: float | None, ax: Any
) -> tuple[Any, Array]:
    if level is not None:
        check_level(level)
    points, three_d = points_of(model, x, positions), len(positions) == 3
    canvas = axes(ax, three_d)
    draw_points(canvas, points, aligned(groups, x, "groups", model.feature_names), level)
    name_axes(canvas, model, positions)
    if three_d:
        canvas.set_box_aspect((1, 1, 0.8), zoom=0.92)
        canvas.tick_params(labelsize="small", pad=0)
        for axis in (canvas.xaxis, canvas.yaxis, canvas.zaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
            axis.set_pane_color("white")
        canvas.grid(color=FAINT, linewidth=0.5)
    else:
        cross(canvas)
    canvas.set_aspect("equal", adjustable="datalim")
    return canvas, points


def _name_rows(ax: Axes, index: Any, points: Array, rows: Array, *obstacles: Array) -> None:
    names = row_names(index, rows)
    Labels(ax, points[rows], names, np.concat([points, *obstacles]), arrows=False)


def biplot(
    model: PCAModel,
    x: Any,
    groups: Any = None,
    *,
    components: tuple[int, int] = (0, 1),
    level: float | None = None,
    top: int | None = 15,
    ax: Axes | None = None,
) -> Axes:
    """The rows as `scores` draws them, and the variables as arrows.

    An arrow is the variable's entries in the components, stretched by a factor that all share.
    So a row's projection on it is proportional to the row's fitted, centred and scaled value.

    Args:
        model: A fitted model.
        x: Rows, as for `model.transform`.
        groups: As for `scores`.
        components: Two, counted from 0.
        level: As for `scores`.
        top: Only so many of the longest arrows are drawn. None draws all.
        ax: The axes to draw on. By default, those of a new figure.
    """
    positions = plane(model, components, "biplot")
    tips = on_host(model.components)[positions].T
    shown = largest(np.hypot(*tips.T), top)
    canvas, points = _draw_rows(model, x, groups, positions, level, ax)
    distances = np.hypot(*points.T)
    distances = distances[distances > 0]
    reach = np.quantile(distances, _ARROW_REACH) if len(distances) else 1
    tips = tips * (reach / np.hypot(*tips.T).max())
    draw_arrows(canvas, model, tips, shown, points, INK)
    canvas.update_datalim(1.25 * tips[shown])  # room for the names
    canvas.autoscale_view()
    return canvas


def control_ellipse(
    model: PCAModel,
    x: Any,
    level: float = 0.95,
    *,
    components: tuple[int, int] = (0, 1),
    method: T2Method = "chi2",
    top: int | None = 10,
    ax: Axes | None = None,
) -> Axes:
    """The rows on two components, with the ellipse that in-control rows stay within.

    Args:
        model: A model of in-control rows.
        x: Rows, as for `model.transform`.
        level: The share of in-control rows within the ellipse.
        components: Two, counted from 0.
        method: As for `anypca.stats.t2_limit`.
        top: So many of the rows furthest outside are named, by pandas index or by position.
        ax: The axes to draw on. By default, those of a new figure.
    """
    ellipse = stats.control_ellipse(model, level, components=components, method=method)
    points, outline = points_of(model, x, list(ellipse.components)), ellipse.outline()
    radii = np.hypot(*(points / ellipse.semi_axes).T)
    outside = np.flatnonzero(radii > 1)
    named = outside[largest(radii[outside], top)]
    canvas = axes(ax)
    canvas.plot(*points[radii <= 1].T, color=BLUE, marker="o", **dots(len(points)))
    (marks,) = canvas.plot(*points[outside].T, **alarm_dots(len(points)))
    (limit,) = canvas.plot(*outline.T, color=INK, linestyle="--", linewidth=1)
    _name_rows(canvas, row_labels(x, model.feature_names), points, named, outline)
    cross(canvas)
    name_axes(canvas, model, ellipse.components)
    canvas.margins(0.1)
    legend(canvas, [(f"{100 * level:g}% limit", limit), (f"Outside ({len(outside):,})", marks)])
    return canvas


def qq(
    model: PCAModel, x: Any, component: int = 0, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """A component's sorted scores against the quantiles of a normal distribution.

    The line has the scores' mean and standard deviation. If they are normal, each point lies
    within the band with probability at least `level`. Of many rows, both ends are drawn in full
    and the middle is thinned.

    Args:
        model: A fitted model.
        x: Rows, as for `model.transform`.
        component: The component, counted from 0.
        level: The level of the band, point by point.
        ax: The axes to draw on. By default, those of a new figure.
    """
    from scipy.special import betaincinv, ndtri

    check_single(model, "qq")
    check_level(level)
    (position,) = chosen_live(model, [component])
    values = points_of(model, x, [position])[:, 0]
    values = np.sort(values[np.isfinite(values)])
    if (n := len(values)) < 3:
        raise ValueError(f"qq needs at least 3 rows without missing values, but got {n}.")
    ranks = np.arange(1, n + 1)
    if n > _MOST_QUANTILES:
        lower = np.geomspace(1, n / 2, _MOST_QUANTILES // 2).astype(int)
        ranks = np.union1d(lower, n + 1 - lower)
    normal, mean, deviation = ndtri((ranks - 0.5) / n), values.mean(), values.std(ddof=1)
    # The i-th of n uniform values has a Beta(i, n + 1 − i) distribution.
    low, high = ndtri(betaincinv(ranks, n + 1 - ranks, [[(1 - level) / 2], [(1 + level) / 2]]))
    canvas = axes(ax)
    band = canvas.fill_between(
        normal, mean + deviation * low, mean + deviation * high, color=BLUE, alpha=0.15, linewidth=0
    )
    (line,) = canvas.plot(normal, mean + deviation * normal, color=INK, linewidth=0.8)
    canvas.plot(normal, values[ranks - 1], color=BLUE, marker="o", **dots(len(ranks)))
    canvas.set(xlabel="Normal quantile", ylabel=f"Score on PC{position + 1}")
    legend(canvas, [("Normal", line), (f"{100 * level:g}% band", band)])
    return canvas
