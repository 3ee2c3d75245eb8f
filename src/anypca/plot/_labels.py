"""Names beside points, placed where they cover the least."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.text import Annotation, Text

from anypca._backend import Array
from anypca.plot._axes import name_length
from anypca.plot._legible import font_for, overlap, shortened
from anypca.plot._style import AS_TYPED, HALO, INK

_TURNS = np.radians(np.arange(-180, 180, 15))
_GAPS = np.array([3.0, 7, 12, 18, 26, 36, 48, 62])  # in points
_NEAR = 7  # a name that is further from its point gets a line to it
_HEAD = np.array([[-2.5], [2.5]])  # widens a name's box, to leave room around another's point
_MOST_OBSTACLES = 2000  # a sample of so many shows where the points are dense
_POINTS_PER_ARROW = 50  # that stand for its shaft

# What a place for a name costs, in radians of turning away from the outward direction. The order
# matters more than the values: a name over a tip hides a variable, and one over a row hides little.
_COST_OF_GAP = 0.25  # for each point of distance
_COST_OF_OBSTACLE = 2.5
_COST_OF_SHAFT = 3
_COST_OF_TIP = 12


class Labels(Artist):
    """Places its names each time the figure is drawn, as only then are their sizes known.

    Earlier names choose first. One that has no free place within the axes is hidden.

    Args:
        ax: The axes to add them to.
        obstacles: The points that they should leave uncovered, n × 2.
    """

    zorder = -1  # before the names themselves

    def __init__(self, ax: Axes, obstacles: Array) -> None:
        super().__init__()
        self._ax, self._points, self._n_arrows = ax, np.empty((0, 2)), 0
        self._obstacles = obstacles[:: len(obstacles) // _MOST_OBSTACLES + 1]
        self._texts: list[Annotation] = []
        self.set_in_layout(False)
        ax.add_artist(self)

    def name_arrows(self, tips: Array, names: Sequence[Any]) -> None:
        """Name arrows from the origin, before any rows."""
        self._annotate(tips, names, {})
        self._n_arrows = len(tips)

    def name_rows(self, points: Array, names: Mapping[int, str]) -> None:
        """Name and ring the points at these positions. A row that lacks a value has no point."""
        if rows := [row for row in names if np.isfinite(points[row]).all()]:
            font = {"fontstyle": "italic"} if self._n_arrows else {}  # unlike the variables' names
            self._annotate(points[rows], [names[row] for row in rows], font)
            x, y = points[rows].T
            self._ax.scatter(x, y, s=28, facecolors="none", edgecolors=INK, lw=0.6, zorder=4)

    def _annotate(self, points: Array, names: Sequence[Any], font: dict[str, Any]) -> None:
        ax, self._points = self._ax, np.concatenate([self._points, points])
        self._texts += [
            ax.annotate(
                name,
                tuple(point),
                (0, 0),
                textcoords="offset points",
                ha="center",
                va="center",
                fontsize=font_for(ax),
                color=INK,
                zorder=5,
                in_layout=False,
                arrowprops={"arrowstyle": "-", "color": "#888888", "lw": 0.5, "shrinkA": 0},
                **AS_TYPED,
                **HALO,
                **font,
            )
            for point, name in zip(points, shortened(names, name_length(ax)), strict=True)
        ]

    def draw(self, renderer: Any) -> None:
        pixel = renderer.points_to_pixels(1)

        def in_points(values: Array) -> Array:
            return self._ax.transData.transform(values) / pixel

        tips, origin = in_points(self._points), in_points([[0, 0]])
        frame = self._ax.bbox.get_points() / pixel
        along = np.linspace(0, 1, _POINTS_PER_ARROW)[:, None, None]
        shafts = (origin + along * (tips[: self._n_arrows] - origin)).reshape(-1, 2)
        shafts = np.concatenate([shafts, tips[self._n_arrows :]])
        obstacles, taken = in_points(self._obstacles), np.empty((0, 2, 2))
        gaps, turns = (grid.ravel() for grid in np.meshgrid(_GAPS, _TURNS))
        for text, tip in zip(self._texts, tips, strict=True):
            text.set_visible(True)  # hidden text has no size
            half = Text.get_window_extent(text, renderer).size / pixel / 2 + 1
            outward = tip - origin[0]
            angles = np.arctan2(outward[1], outward[0]) + turns
            ways = np.stack([np.cos(angles), np.sin(angles)], axis=1)
            centres = tip + ways * gaps[:, None] + np.clip(2 * ways, -1, 1) * half
            boxes = np.stack([centres - half, centres + half], axis=1)
            cost = abs(turns) + _COST_OF_GAP * gaps
            cost += _COST_OF_OBSTACLE * _covered(boxes, obstacles)
            cost += _COST_OF_SHAFT * _covered(boxes, shafts)
            cost += _COST_OF_TIP * _covered(boxes + _HEAD, tips[np.any(tips != tip, axis=1)])
            is_inside = np.all((boxes[:, 0] >= frame[0]) & (boxes[:, 1] <= frame[1]), axis=1)
            is_free = is_inside & (overlap(boxes, taken) == 0)
            if not is_free.any():
                text.set_visible(False)
                continue
            best = int(np.argmin(np.where(is_free, cost, np.inf)))
            text.xyann = tuple(centres[best] - tip)
            cast(Artist, text.arrow_patch).set_visible(bool(gaps[best] > _NEAR))
            taken = np.concatenate([taken, boxes[best : best + 1]])


def _covered(boxes: Array, points: Array) -> Array:
    """How many points lie in each box. A crowd counts as little more than a few."""
    low, high = boxes[:, 0].T[..., None], boxes[:, 1].T[..., None]
    x, y = points.T
    inside = (low[0] <= x) & (x <= high[0]) & (low[1] <= y) & (y <= high[1])
    return np.sqrt(np.count_nonzero(inside, axis=1))
