"""Plots of the variables."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Polygon

from anypca import stats
from anypca._backend import Array
from anypca._models.model import PCAModel
from anypca.plot._axes import (
    add_note,
    axes,
    axes_of_variables,
    colour_bar,
    cross,
    legend,
    name_axes,
    omissions,
)
from anypca.plot._labels import Labels
from anypca.plot._legible import Uncrowded, font_for, is_small
from anypca.plot._selection import plane, strongest
from anypca.plot._style import BLUE, COLOURS, INK, Style, restyled, unit_circle
from anypca.stats._checks import Components, check_single, chosen
from anypca.stats._describing.supplementary import correlations_with
from anypca.stats._host import on_host
from anypca.stats._readable.result import ReadableComponents, fitted
from anypca.stats._tables import feature_labels

# A heat map of up to so many columns and rows has room to print its values.
_MOST_COLUMNS, _MOST_NUMBERED_ROWS = 10, 20
_ARROWS_IN_SMALL_AXES = 7  # the names of more would bury them
_LUMA = np.array([0.299, 0.587, 0.114])  # the brightness of red, green and blue
_DARK = 0.5  # white text reads better on a colour that is less bright
_SUPPLEMENTARY: Style = {"color": COLOURS[5], "linestyle": "--"}


def correlation_circle(
    model: PCAModel | ReadableComponents,
    x: Any = None,
    supplementary: Any = None,
    *,
    components: tuple[int, int] = (0, 1),
    top: int | None = 20,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Each variable as an arrow to its correlations with two components.

    The nearer an arrow ends to the unit circle, the more of the variable lies in this plane. For
    components that correlate with each other, that bound is an ellipse.

    Args:
        model: A fitted model, or its rotated or sparse components.
        x: Rows, which only `supplementary` needs.
        supplementary: Variables that took no part in the fit, to draw as dashed arrows. They are
            names of columns of `x`, or values, as for `anypca.stats.supplementary_variables`.
            Without `x`, pass what that function gave, which may have had weights.
        components: Two, counted from 0.
        top: Only so many of the model's variables are drawn, and fewer in small axes: the strongest
            along each of the two components. None draws all.
        ax: The axes to draw on. By default, those of a new figure.
        **style: Keywords of the arrows of the model's variables, which are `FancyArrowPatch`es.
    """
    positions = plane(model, components, "correlation_circle")
    if isinstance(model, ReadableComponents):
        values, between = model.structure, on_host(model.correlations)[positions[0], positions[1]]
    else:
        values, between = stats.loadings(model), 0.0
    tips, features = on_host(values)[:, positions], feature_labels(fitted(model))
    extra, extra_names, note = _supplementary(model, x, supplementary, positions)
    ranked, canvas = strongest(tips, top), axes(ax, size=(6, 4.4))
    outline = unit_circle() @ [[1, between], [0, (1 - between**2) ** 0.5]]
    canvas.add_patch(Polygon(outline, fill=False, color="#999999", linewidth=0.8))
    cross(canvas)
    shown = with_room(canvas, tips, ranked, top)
    draw_arrows(canvas, tips[shown], {"color": BLUE} | style)
    draw_arrows(canvas, extra, _SUPPLEMENTARY)
    names = [*extra_names, *(features[i] for i in shown)]
    Labels(canvas, outline[::2]).name_arrows(np.concat([extra, tips[shown]]), names)
    if extra_names:
        legend(canvas, [("Supplementary", Line2D([], [], linewidth=1, **_SUPPLEMENTARY))])
    add_note(canvas, omissions(len(shown), len(tips)), note)
    ticks = np.linspace(-1, 1, 5)
    canvas.set(xticks=ticks, yticks=ticks, xmargin=0, ymargin=0)
    canvas.update_datalim([(-1.6, -1.15), (1.6, 1.15)])  # room for the names
    canvas.autoscale_view()
    # Axes that shrink to keep their aspect defeat a constrained layout, which then cuts off labels.
    canvas.set_aspect("equal", adjustable="datalim")
    canvas.spines[:].set_bounds(-1, 1)
    name_axes(canvas, model, positions)
    return canvas


def _supplementary(
    model: Any, x: Any, variables: Any, positions: list[int]
) -> tuple[Array, list[Any], str]:
    """The tips and the names of their arrows, and any note. A variable without a value has none."""
    if variables is None:
        return np.empty((0, 2)), [], ""
    if x is not None:
        values, names, note = correlations_with(model, x, variables)
    elif getattr(variables, "shape", ())[1:] == (model.n_components,):
        values, note = variables, getattr(variables, "note", "")
        names = next(iter(getattr(variables, "labels", ())), ())
    else:
        raise ValueError("supplementary needs the rows: pass x.")
    tips = on_host(values)[:, positions]
    if (abs(tips) > 1).any():
        raise ValueError("supplementary holds values, and not their correlations: pass x.")
    (kept,) = np.nonzero(np.isfinite(tips).all(axis=1))
    return tips[kept], [names[i] if names else i for i in kept], note


def with_room(ax: Axes, tips: Array, ranked: Array, top: int | None) -> Array:
    """Those that have a length, and as many as the axes have room for unless all were asked for."""
    shown = ranked[tips[ranked].any(axis=1)]
    return shown[:_ARROWS_IN_SMALL_AXES] if top is not None and is_small(ax) else shown


def draw_arrows(ax: Axes, tips: Array, style: Style) -> None:
    ours = {"arrowstyle": "-|>", "mutation_scale": 9, "linewidth": 0.9, "zorder": 4}
    style = restyled(FancyArrowPatch, {**ours, "shrinkA": 0, "shrinkB": 0}, style)
    for tip in tips:
        ax.add_artist(FancyArrowPatch((0, 0), tuple(tip), **style))


def loadings(
    model: PCAModel | ReadableComponents,
    *,
    components: Components = None,
    top: int | None = 20,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """A heat map of the correlations of the variables with the components.

    Args:
        model: A fitted model. Or its rotated or sparse components, whose `loadings` are shown
            in the order of their `sorted_table()`.
        components: Those to show, counted from 0. By default, the first ten.
        top: Only so many variables are shown: the strongest of each component. Small axes show
            fewer. None shows all.
        ax: The axes to draw on. By default, those of a new figure.
        **style: Keywords of `Axes.imshow`.
    """
    check_single(fitted(model), "loadings")
    positions = chosen(model, slice(_MOST_COLUMNS) if components is None else components)
    values, names = on_host(stats.loadings(model))[:, positions], model.component_names
    ranked, width = strongest(values, top), 2.2 + 0.5 * min(len(positions), 20)
    order = model._order() if isinstance(model, ReadableComponents) else np.arange(len(values))
    canvas, shown = axes_of_variables(
        ax, feature_labels(fitted(model)), ranked, width, all_of_them=top is None, order=order
    )
    limits = {} if "norm" in style else {"vmin": -1, "vmax": 1}
    ours = {"cmap": "RdBu_r", "aspect": "auto", **limits}
    image = canvas.imshow(values[shown], **restyled(AxesImage, ours, style))
    are_correlations = getattr(model, "method", "varimax") == "varimax"
    title = "Correlation" if are_correlations else "Loading"
    colour_bar(canvas, image, title, ticks=np.linspace(-1, 1, 5))
    canvas.set_xticks(range(len(positions)), [names[j] for j in positions])
    canvas.tick_params(length=0)
    canvas.spines[:].set_visible(False)
    if len(shown) <= _MOST_NUMBERED_ROWS and len(positions) <= _MOST_COLUMNS:
        _print_values(canvas, values[shown], image.to_rgba(values[shown])[..., :3] @ _LUMA)
    return canvas


def _print_values(ax: Axes, values: Array, brightness: Array) -> None:
    texts = []
    style: Style = {"ha": "center", "va": "center", "size": font_for(ax), "in_layout": False}
    for (i, j), value in np.ndenumerate(values):
        text = f"{value:z.2f}".replace("-", "−")
        colour = "white" if brightness[i, j] < _DARK else INK
        texts.append(ax.text(j, i, text, color=colour, **style))
    Uncrowded(ax, partial(list, texts), all_or_none=True)
