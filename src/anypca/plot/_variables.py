"""Plots of the variables."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch

from anypca import stats
from anypca._backend import Array
from anypca._models.model import PCAModel
from anypca.plot._labels import Labels
from anypca.plot._style import (
    AS_TYPED,
    BLUE,
    INK,
    axes,
    cross,
    largest,
    name_axes,
    note_omissions,
    plane,
)
from anypca.stats._checks import Components, check_single, chosen
from anypca.stats._host import on_host
from anypca.stats._tables import feature_labels

# A heat map of up to so many columns and rows has room to print its values.
_MOST_COLUMNS, _MOST_NUMBERED_ROWS = 10, 20
_DARK = 0.55  # a larger correlation has a colour on which white text reads better


def correlation_circle(
    model: PCAModel,
    *,
    components: tuple[int, int] = (0, 1),
    top: int | None = 20,
    ax: Axes | None = None,
) -> Axes:
    """Each variable as an arrow to its correlations with two components.

    The nearer an arrow ends to the unit circle, the more of the variable lies in this plane.

    Args:
        model: A fitted model.
        components: Two, counted from 0.
        top: Only so many of the longest arrows are drawn. None draws all.
        ax: The axes to draw on. By default, those of a new figure.
    """
    positions = plane(model, components, "correlation_circle")
    tips = on_host(stats.loadings(model))[:, positions]
    shown, canvas = largest(np.hypot(*tips.T), top), axes(ax, size=(6, 4.4))
    canvas.add_patch(Circle((0, 0), 1, fill=False, color="#999999", linewidth=0.8))
    cross(canvas)
    angles = np.linspace(0, 2 * np.pi, 100)
    draw_arrows(canvas, model, tips, shown, np.stack([np.cos(angles), np.sin(angles)], 1), BLUE)
    ticks = np.linspace(-1, 1, 5)
    canvas.set(xticks=ticks, yticks=ticks, xmargin=0, ymargin=0)
    canvas.update_datalim([(-1.6, -1.15), (1.6, 1.15)])  # room for the names
    canvas.autoscale_view()
    # Axes that shrink to keep their aspect defeat a constrained layout, which then cuts off labels.
    canvas.set_aspect("equal", adjustable="datalim")
    canvas.spines[:].set_bounds(-1, 1)
    name_axes(canvas, model, positions)
    return canvas


def draw_arrows(
    ax: Axes, model: PCAModel, tips: Array, shown: Array, obstacles: Array, colour: str
) -> None:
    for tip in tips[shown]:
        arrow = FancyArrowPatch(
            (0, 0), tuple(tip), arrowstyle="-|>", mutation_scale=9, shrinkA=0, shrinkB=0
        )
        arrow.set(color=colour, linewidth=0.9, zorder=4)
        ax.add_artist(arrow)
    names = feature_labels(model)
    Labels(ax, tips[shown], [names[i] for i in shown], obstacles, arrows=True)
    note_omissions(ax, len(shown), len(tips))


def loadings(
    model: PCAModel,
    *,
    components: Components = None,
    top: int | None = 20,
    ax: Axes | None = None,
) -> Axes:
    """A heat map of the correlations of the variables with the components.

    Args:
        model: A fitted model.
        components: Those to show, counted from 0. By default, the first ten.
        top: Only so many variables are shown: those that these components explain best. None
            shows all.
        ax: The axes to draw on. By default, those of a new figure.
    """
    check_single(model, "loadings")
    positions = chosen(model, slice(_MOST_COLUMNS) if components is None else components)
    values = on_host(stats.loadings(model))[:, positions]
    shown = np.sort(largest(np.sum(values**2, axis=1), top))
    values, names = values[shown], feature_labels(model)
    size = (3 + 0.5 * min(len(positions), 20), 1.6 + 0.24 * min(len(shown), 80))
    canvas = axes(ax, size=size)
    image = canvas.imshow(values, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    canvas.figure.colorbar(image, ax=canvas, label="Correlation", ticks=np.linspace(-1, 1, 5))
    canvas.set_xticks(range(len(positions)), [model.component_names[j] for j in positions])
    canvas.set_yticks(range(len(shown)), [str(names[i]) for i in shown], **AS_TYPED)
    canvas.tick_params(length=0)
    canvas.spines[:].set_visible(False)
    if len(shown) <= _MOST_NUMBERED_ROWS and len(positions) <= _MOST_COLUMNS:
        for (i, j), value in np.ndenumerate(values):
            text = f"{value:z.2f}".replace("-", "−")
            colour = "white" if abs(value) > _DARK else INK
            canvas.text(j, i, text, ha="center", va="center", fontsize="small", color=colour)
    note_omissions(canvas, len(shown), model.n_features)
    return canvas
