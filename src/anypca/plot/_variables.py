"""Plots of the variables."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.patches import Circle, FancyArrowPatch

from anypca import stats
from anypca._backend import Array
from anypca._models.model import PCAModel
from anypca.plot._keywords import Style, restyled
from anypca.plot._labels import Labels
from anypca.plot._legible import Uncrowded, font_for, is_small
from anypca.plot._style import (
    BLUE,
    INK,
    axes,
    axes_of_variables,
    colour_bar,
    component_labels,
    cross,
    largest,
    note_omissions,
    plane,
)
from anypca.stats._checks import Components, check_single, chosen
from anypca.stats._host import on_host
from anypca.stats._tables import feature_labels

# A heat map of up to so many columns and rows has room to print its values.
_MOST_COLUMNS, _MOST_NUMBERED_ROWS = 10, 20
_ARROWS_IN_SMALL_AXES = 7  # the names of more would bury them
_LUMA = np.array([0.299, 0.587, 0.114])  # the brightness of red, green and blue
_DARK = 0.5  # white text reads better on a colour that is less bright


class _Loadings(NamedTuple):
    """Those of a model's own components, or of rotated ones."""

    model: PCAModel
    values: Array  # on the host, features × components
    names: tuple[str, ...]
    shares: Array


def _loadings_of(model: PCAModel | stats.Varimax, what: str) -> _Loadings:
    if isinstance(model, stats.Varimax):
        return _Loadings(model.model, on_host(model.loadings), model.component_names, model.share)
    check_single(model, what)
    values = on_host(stats.loadings(model))
    return _Loadings(model, values, model.component_names, model.explained_variance_ratio)


def correlation_circle(
    model: PCAModel | stats.Varimax,
    *,
    components: tuple[int, int] = (0, 1),
    top: int | None = 20,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Each variable as an arrow to its correlations with two components.

    The nearer an arrow ends to the unit circle, the more of the variable lies in this plane.

    Args:
        model: A fitted model, or what `anypca.stats.varimax` made of one.
        components: Two, counted from 0.
        top: Only so many of the longest arrows are drawn, and fewer in small axes. None draws all.
        ax: The axes to draw on. By default, those of a new figure.
        **style: Keywords of the arrows, which are `FancyArrowPatch`es.
    """
    model, values, names, shares = _loadings_of(model, "correlation_circle")
    positions = plane(model, components, "correlation_circle")
    tips = values[:, positions]
    shown, canvas = largest(np.hypot(*tips.T), top), axes(ax, size=(6, 4.4))
    canvas.add_patch(Circle((0, 0), 1, fill=False, color="#999999", linewidth=0.8))
    cross(canvas)
    angles = np.linspace(0, 2 * np.pi, 100)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    draw_arrows(canvas, model, tips, with_room(canvas, shown, top), circle, {"color": BLUE} | style)
    ticks = np.linspace(-1, 1, 5)
    canvas.set(xticks=ticks, yticks=ticks, xmargin=0, ymargin=0)
    canvas.update_datalim([(-1.6, -1.15), (1.6, 1.15)])  # room for the names
    canvas.autoscale_view()
    # Axes that shrink to keep their aspect defeat a constrained layout, which then cuts off labels.
    canvas.set_aspect("equal", adjustable="datalim")
    canvas.spines[:].set_bounds(-1, 1)
    across, up = component_labels(names, shares, positions)
    canvas.set(xlabel=across, ylabel=up)
    return canvas


def with_room(ax: Axes, shown: Array, top: int | None) -> Array:
    """As many of the longest arrows as the axes have room for, unless all were asked for."""
    return shown[:_ARROWS_IN_SMALL_AXES] if top is not None and is_small(ax) else shown


def draw_arrows(
    ax: Axes, model: PCAModel, tips: Array, shown: Array, obstacles: Array, style: Style
) -> Labels:
    ours = {"arrowstyle": "-|>", "mutation_scale": 9, "linewidth": 0.9, "zorder": 4}
    style = restyled(FancyArrowPatch, {**ours, "shrinkA": 0, "shrinkB": 0}, style)
    for tip in tips[shown]:
        ax.add_artist(FancyArrowPatch((0, 0), tuple(tip), **style))
    names = feature_labels(model)
    labels = Labels(ax, tips[shown], [names[i] for i in shown], obstacles, arrows=True)
    note_omissions(ax, len(shown), len(tips))
    return labels


def loadings(
    model: PCAModel | stats.Varimax,
    *,
    components: Components = None,
    top: int | None = 20,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """A heat map of the correlations of the variables with the components.

    Args:
        model: A fitted model, or what `anypca.stats.varimax` made of one.
        components: Those to show, counted from 0. By default, the first ten.
        top: Only so many variables are shown: those that these components explain best. Small
            axes show fewer. None shows all.
        ax: The axes to draw on. By default, those of a new figure.
        **style: Keywords of `Axes.imshow`.
    """
    model, values, names, _ = _loadings_of(model, "loadings")
    positions = chosen(model, slice(_MOST_COLUMNS) if components is None else components)
    values, width = values[:, positions], 2.2 + 0.5 * min(len(positions), 20)
    ranked = largest(np.sum(values**2, axis=1), top)
    canvas, shown = axes_of_variables(
        ax, feature_labels(model), ranked, width, all_of_them=top is None, sort=True
    )
    ours = {"cmap": "RdBu_r", "aspect": "auto"} | (
        {} if "norm" in style else {"vmin": -1, "vmax": 1}
    )
    image = canvas.imshow(values[shown], **restyled(AxesImage, ours, style))
    colour_bar(canvas, image, "Correlation", ticks=np.linspace(-1, 1, 5))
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
