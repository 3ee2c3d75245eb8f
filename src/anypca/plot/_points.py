"""Rows as points, by group."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D

from anypca._backend import Array, is_dask
from anypca._inputs.dispatch import values_of
from anypca._inputs.groups import factorize
from anypca._models.model import PCAModel
from anypca.plot._keywords import Style, restyled_markers
from anypca.plot._style import COLOURS, FAINT, MANY, colour_bar, dots, legend
from anypca.stats._blocks import score_columns
from anypca.stats._checks import AnyModel
from anypca.stats._host import on_host

_MARKERS = "os^Dv"
_MOST_GROUPS = len(COLOURS) * len(_MARKERS)
_MOST_NUMBERED_GROUPS = 20  # more distinct numbers than this are a quantity
_LAYERS = 12  # large groups are drawn in turns, so that the last does not bury the others
_SHADES = 32  # of a colour scale, each of which is drawn as one line of markers


def points_of(model: AnyModel, x: Any, positions: list[int]) -> Array:
    """The scores on these components, a PCA's not whitened. Only they leave the device."""
    if isinstance(model, PCAModel):
        return on_host(score_columns(model, x, positions))
    scores, mapper = model.transform(values_of(x, model.feature_names)), model._mapper
    scores = scores.compute() if is_dask(scores) else scores
    xp, device = mapper.library.xp, mapper.library.device
    scores = mapper.layout.flatten(xp, scores)
    return on_host(xp.take(scores, xp.asarray(positions, device=device), axis=-1))


def draw_points(ax: Any, points: Array, groups: Any, level: float | None, style: Style) -> None:
    """Draw the points, with an ellipse at `level` around each group, or a scale for a quantity."""
    if groups is None:
        _draw(ax, points, np.zeros(len(points), dtype=int), [(COLOURS[0], "o")], style)
        return
    levels, codes = factorize(groups, len(points), "groups")
    title = getattr(groups, "name", None) or None
    if len(levels) > _MOST_NUMBERED_GROUPS and all(
        issubclass(kind, numbers.Real) for kind in set(map(type, levels[:-1]))
    ):
        _draw_quantity(ax, points, levels, codes, title, style)
        return
    if len(levels) > _MOST_GROUPS:
        raise ValueError(
            f"groups has {len(levels)} distinct labels, but only {_MOST_GROUPS} can be told apart. "
            "Merge the rare ones."
        )
    looks = [(COLOURS[i % len(COLOURS)], _MARKERS[i % len(_MARKERS)]) for i in range(len(levels))]
    _draw(ax, points, codes, looks, style)
    keys = [Line2D([], [], **_markers(each, 1, style)) for each in looks]
    if level is not None and points.shape[1] == 2:
        for i, key in enumerate(keys):
            _draw_ellipse(ax, points[codes == i], level, key.get_color())
    legend(ax, list(zip(levels, keys, strict=True)), title, beside=True)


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


def _draw_quantity(
    ax: Any, points: Array, levels: Sequence[Any], codes: Array, title: Any, style: Style
) -> None:
    values = np.array([*levels[:-1], math.nan if isinstance(levels[-1], str) else levels[-1]])
    known = np.isfinite(values)
    edges = np.linspace(values[known].min(), values[known].max(), _SHADES + 1)
    style = dict(style)
    scale = ScalarMappable(Normalize(edges[0], edges[-1]), style.pop("cmap", "viridis"))
    shades = np.where(known, np.digitize(values, edges[1:-1]), _SHADES)
    colours = [*scale.to_rgba((edges[:-1] + edges[1:]) / 2), FAINT]
    _draw(ax, points, shades[codes], [(colour, "o") for colour in colours], style)
    colour_bar(ax, scale, title)


def _draw_ellipse(ax: Any, points: Array, level: float, colour: Any) -> None:
    """The normal ellipse of the points, with the radius √(2·F(2, n − 1)) that ggplot2 uses."""
    points = points[np.isfinite(points).all(axis=1)]
    if (freedom := len(points) - 1) < 2:
        return
    radius = math.sqrt(freedom * ((1 - level) ** (-2 / freedom) - 1))
    variances, directions = np.linalg.eigh(np.cov(points.T))
    angles = np.linspace(0, 2 * np.pi, 200)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    outline = points.mean(axis=0) + radius * circle * np.sqrt(abs(variances)) @ directions.T
    ax.fill(*outline.T, facecolor=(colour, 0.08), edgecolor="none", zorder=1)
    ax.fill(*outline.T, fill=False, edgecolor=colour, linewidth=1, zorder=3)
