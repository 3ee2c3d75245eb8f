"""Plots of the rows in the space of the components."""

from typing import Any, Literal, get_args

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from anypca import stats
from anypca._backend import Array
from anypca._inputs.arguments import check_choice
from anypca._inputs.groups import split_labels
from anypca._models.model import PCAModel
from anypca.plot._axes import add_note, axes, cross, legend, name_axes, omissions, undrawn
from anypca.plot._labels import Labels
from anypca.plot._points import draw_ellipses, draw_points, points_of
from anypca.plot._selection import largest, named_rows, plane, strongest
from anypca.plot._style import BLUE, FAINT, INK, Style, alarm_dots, plain_dots
from anypca.plot._variables import draw_arrows, with_room
from anypca.stats._blocks import one_per_row
from anypca.stats._checks import (
    AnyModel,
    check_level,
    check_single,
    check_unbatched,
    chosen,
    chosen_live,
)
from anypca.stats._host import on_host
from anypca.stats._monitoring.limits import T2Method
from anypca.stats._readable.result import ReadableComponents, fitted
from anypca.stats._tables import feature_labels

Scaling = Literal["distance", "correlation", "symmetric"]

# Arrows are multiplied, and scores divided, by their component's deviation to this power.
_POWERS: dict[Scaling, float] = {"distance": 0, "correlation": 1, "symmetric": 0.5}
_RGBA = 4  # up to so many numbers are one colour
_MOST_QUANTILES = 2000  # more points could not be told apart
_ARROW_REACH = 0.98  # the longest arrow reaches as far as this share of the rows


def scores(
    model: AnyModel | ReadableComponents,
    x: Any,
    groups: Any = None,
    *,
    components: tuple[int, ...] = (0, 1),
    level: float | None = 0.95,
    top: int = 0,
    annotate: Any = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The rows on two or three components. All axes have one scale, so distances are true.

    Args:
        model: A PCA, whose scores are not whitened here, its rotated or sparse components, a
            kernel PCA or an ICA.
        x: Rows, as for `model.transform`.
        groups: A label for each row, or the name of the column of `x` that holds them. More than 20
            distinct numbers, dates or durations get a colour scale.
        components: Two or three, counted from 0.
        level: In two dimensions, each group gets the ellipse that would hold this fraction of it
            if it were normal. Without groups, all rows get one. None draws no ellipses.
        top: In two dimensions, so many of the outermost rows are named, by pandas index or by
            position.
        annotate: In two dimensions, further rows to name. Pass a list of index labels (or of
            positions, if the rows have no pandas index), a boolean mask, or True for all. A dict
            or a series that maps rows to texts also chooses their names.
        ax: The axes to draw on. By default, those of a new figure.
        **style: Keywords of the points: those of `Axes.plot`, and `Axes.scatter`'s `s`,
            `edgecolors` and, for a colour scale, `cmap`.
    """
    check_unbatched(fitted(model), "scores")
    positions = chosen(model, components)
    if len(positions) not in (2, 3):
        raise ValueError(f"scores draws two or three components, but got {components!r}.")
    if annotate is not None and len(positions) == 3:
        raise ValueError("annotate names rows in two dimensions only. Pass two components.")
    points = points_of(model, x, positions)
    complete = np.flatnonzero(np.isfinite(points).all(axis=1))
    outermost = complete[largest(np.hypot(*points[complete].T[:2]), top)] if top else []
    names = named_rows(annotate, fitted(model), x, len(points), outermost)
    canvas, note = _draw_rows(model, x, points, groups, positions, level, ax, style)
    add_note(canvas, note, undrawn(points))
    if names and len(positions) == 2:
        Labels(canvas, points).name_rows(points, names)
    return canvas


def _draw_rows(
    model: Any,
    x: Any,
    points: Array,
    groups: Any,
    positions: list[int],
    level: float | None,
    ax: Any,
    style: Style,
) -> tuple[Any, str]:
    """The axes, and the note on their ellipses."""
    if level is not None:
        check_level(level)
    colours = style.get("c", "")
    if groups is None and np.ndim(colours) == 1 and len(colours) == len(points) > _RGBA:
        style = dict(style)
        groups = style.pop("c")  # as `Axes.scatter` takes it
    three_d = len(positions) == 3
    labels = one_per_row(fitted(model), x, split_labels(x, groups)[0], "groups")
    title = groups if isinstance(groups, str) else getattr(labels, "name", None) or None
    canvas = axes(ax, three_d)
    drawn = draw_points(canvas, points, labels, title, style)
    note = "" if three_d or level is None else draw_ellipses(canvas, drawn, level)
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
    return canvas, note


def biplot(
    model: PCAModel | ReadableComponents,
    x: Any,
    groups: Any = None,
    *,
    components: tuple[int, int] = (0, 1),
    scaling: Scaling = "distance",
    level: float | None = None,
    top: int | None = 15,
    annotate: Any = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The rows as `scores` draws them, and the variables as arrows.

    In every scaling, a row's projection on an arrow is proportional to the row's fitted, centred
    and scaled value. The arrows are stretched by a factor that all share, to match the rows.

    Args:
        model: A fitted model. Or its rotated or sparse components, whose scores and `loadings` are
            drawn as they are, without a `scaling`.
        x: Rows, as for `model.transform`.
        groups: As for `scores`.
        components: Two, counted from 0.
        scaling: Under `"distance"`, rows are their scores, so their distances are true, and arrows
            are the entries of the components. Under `"correlation"`, scores have variance 1. An
            arrow's length then shows the variable's deviation, and the cosine of two arrows' angle
            their correlation, both within this plane. `"symmetric"` lies halfway.
        level: As for `scores`.
        top: Only so many arrows are drawn, and fewer in small axes: the strongest along each of
            the two components. None draws all.
        annotate: As for `scores`.
        ax: The axes to draw on. By default, those of a new figure.
        **style: As for `scores`.
    """
    positions = plane(model, components, "biplot")
    points, tips = _points_and_tips(model, x, positions, scaling)
    ranked, names = strongest(tips, top), named_rows(annotate, fitted(model), x, len(points))
    canvas, note = _draw_rows(model, x, points, groups, positions, level, ax, style)
    if scaling != "distance":
        for axis in (canvas.xaxis, canvas.yaxis):
            axis.set_label_text(f"{axis.get_label_text()}, scaled")
    distances = np.hypot(*points.T)
    distances = distances[distances > 0]
    reach = np.quantile(distances, _ARROW_REACH) if len(distances) else 1
    tips = tips * (reach / np.hypot(*tips.T).max())
    shown, features = with_room(canvas, tips, ranked, top), feature_labels(fitted(model))
    draw_arrows(canvas, tips[shown], {"color": INK})
    add_note(canvas, note, omissions(len(shown), len(tips)), undrawn(points))
    labels = Labels(canvas, points)
    labels.name_arrows(tips[shown], [features[i] for i in shown])
    labels.name_rows(points, names)
    canvas.update_datalim(1.25 * tips[shown])  # room for the names
    canvas.autoscale_view()
    return canvas


def _points_and_tips(
    model: PCAModel | ReadableComponents, x: Any, positions: list[int], scaling: Scaling
) -> tuple[Array, Array]:
    check_choice(scaling, "scaling", get_args(Scaling))
    if isinstance(model, ReadableComponents):
        if scaling != "distance":
            raise ValueError(f"{model.method} components have their own scale. Leave out scaling.")
        return points_of(model, x, positions), on_host(model.loadings)[:, positions]
    if scaling != "distance":
        chosen_live(model, positions)
    factors = on_host(model.explained_variance)[positions] ** (_POWERS[scaling] / 2)
    tips = on_host(model.components)[positions].T * factors
    return points_of(model, x, positions) / factors, tips


def control_ellipse(
    model: PCAModel,
    x: Any,
    level: float = 0.95,
    *,
    components: tuple[int, int] = (0, 1),
    method: T2Method = "chi2",
    top: int | None = 10,
    annotate: Any = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The rows on two components, with the ellipse that in-control rows stay within.

    Args:
        model: A model of in-control rows.
        x: Rows, as for `model.transform`.
        level: The share of in-control rows within the ellipse.
        components: Two, counted from 0.
        method: As for `anypca.stats.t2_limit`.
        top: So many of the rows furthest outside are named, by pandas index or by position.
        annotate: As for `scores`.
        ax: The axes to draw on. By default, those of a new figure.
        **style: As for `scores`, for the rows inside.
    """
    ellipse = stats.control_ellipse(model, level, components=components, method=method)
    points, outline = points_of(model, x, list(ellipse.components)), ellipse.outline()
    radii = np.hypot(*(points / ellipse.semi_axes).T)
    outside = np.flatnonzero(radii > 1)
    names = named_rows(annotate, model, x, len(points), outside[largest(radii[outside], top)])
    canvas = axes(ax)
    canvas.plot(*points[radii <= 1].T, **plain_dots(len(points), style))
    (marks,) = canvas.plot(*points[outside].T, **alarm_dots(len(points)))
    (limit,) = canvas.plot(*outline.T, color=INK, linestyle="--", linewidth=1)
    Labels(canvas, np.concat([points, outline])).name_rows(points, names)
    cross(canvas)
    name_axes(canvas, model, ellipse.components)
    canvas.margins(0.1)
    legend(canvas, [(f"{100 * level:g}% limit", limit), (f"Outside ({len(outside):,})", marks)])
    add_note(canvas, undrawn(points))
    return canvas


def qq(
    model: PCAModel,
    x: Any,
    component: int = 0,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
    **style: Any,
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
        **style: As for `scores`.
    """
    from scipy.special import betaincinv, ndtri

    check_single(model, "qq")
    check_level(level)
    (position,) = chosen_live(model, [component])
    points = points_of(model, x, [position])
    values = np.sort(points[np.isfinite(points)])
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
    canvas.plot(normal, values[ranks - 1], **plain_dots(len(ranks), style))
    canvas.set(xlabel="Normal quantile", ylabel=f"Score on PC{position + 1}")
    legend(canvas, [("Normal", line), (f"{100 * level:g}% band", band)])
    add_note(canvas, undrawn(points))
    return canvas
