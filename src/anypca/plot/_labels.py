"""Names beside points, placed where they cover the least."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.text import Text

from anypca._backend import Array
from anypca.plot._style import AS_TYPED, INK

_TURNS = np.radians(np.arange(-180, 180, 15))
_GAPS = np.array([3.0, 7, 12, 18, 26, 36, 48, 62])  # in points
_NEAR = 7  # a name that is further from its point gets a line to it
_HEAD = np.array([[-2.5], [2.5]])  # widens a name's box, to leave room around another's point
_MOST_OBSTACLES = 2000  # a sample of so many shows where the points are dense
_POINTS_PER_ARROW = 50  # that stand for its shaft

# What a place for a name costs, in radians of turning away from the outward direction. The order
# matters more than the values: a name over another is unreadable, and one over a row still reads.
_COST_OF_GAP = 0.25  # for each point of distance
_COST_OF_OBSTACLE = 2.5
_COST_OF_SHAFT = 3
_COST_OF_OVERHANG = 10  # beyond the axes, for each point of its size
_COST_OF_TIP = 12
_COST_OF_OVERLAP = 100  # with an earlier name, for each point of its size


class Labels(Artist):
    """Places its names each time the figure is drawn, as only then are their sizes known.

    Args:
        ax: The axes to add them to.
        points: Where the names belong, n × 2. Earlier ones choose first.
        names: The names.
        obstacles: Further points that they should leave uncovered.
        arrows: Whether the points are the tips of arrows from the origin.
    """

    zorder = -1  # before the names themselves

    def __init__(
        self, ax: Axes, points: Array, names: Sequence[Any], obstacles: Array, arrows: bool
    ) -> None:
        super().__init__()
        self._ax, self._points, self._arrows = ax, points, arrows
        self._obstacles = obstacles[:: len(obstacles) // _MOST_OBSTACLES + 1]
        self._texts = [
            ax.annotate(
                str(name),
                tuple(point),
                (0, 0),
                textcoords="offset points",
                ha="center",
                va="center",
                fontsize="small",
                color=INK,
                zorder=5,
                in_layout=False,
                path_effects=[withStroke(linewidth=2, foreground="white")],
                arrowprops={"arrowstyle": "-", "color": "#888888", "lw": 0.5, "shrinkA": 0},
                **AS_TYPED,
            )
            for point, name in zip(points, names, strict=True)
        ]
        self.set_in_layout(False)
        ax.add_artist(self)

    def draw(self, renderer: Any) -> None:
        pixel = renderer.points_to_pixels(1)

        def in_points(values: Array) -> Array:
            return self._ax.transData.transform(values) / pixel

        tips, origin = in_points(self._points), in_points([[0, 0]])
        frame = self._ax.bbox.get_points() / pixel
        shafts = tips
        if self._arrows:
            along = np.linspace(0, 1, _POINTS_PER_ARROW)[:, None, None]
            shafts = (origin + along * (tips - origin)).reshape(-1, 2)
        obstacles, taken = in_points(self._obstacles), np.empty((0, 2, 2))
        gaps, turns = (grid.ravel() for grid in np.meshgrid(_GAPS, _TURNS))
        for text, tip in zip(self._texts, tips, strict=True):
            half = Text.get_window_extent(text, renderer).size / pixel / 2 + 1
            outward = tip - origin[0]
            angles = np.arctan2(outward[1], outward[0]) + turns
            ways = np.stack([np.cos(angles), np.sin(angles)], axis=1)
            centres = tip + ways * gaps[:, None] + np.clip(2 * ways, -1, 1) * half
            boxes = np.stack([centres - half, centres + half], axis=1)
            overhang = abs(4 * half.prod() - _overlap(boxes, frame[None]))
            cost = abs(turns) + _COST_OF_GAP * gaps
            cost += _COST_OF_OBSTACLE * _covered(boxes, obstacles)
            cost += _COST_OF_SHAFT * _covered(boxes, shafts)
            cost += _COST_OF_OVERHANG * np.sqrt(overhang)
            cost += _COST_OF_TIP * _covered(boxes + _HEAD, tips[np.any(tips != tip, axis=1)])
            cost += _COST_OF_OVERLAP * np.sqrt(_overlap(boxes, taken))
            best = int(np.argmin(cost))
            text.xyann = tuple(centres[best] - tip)
            cast(Artist, text.arrow_patch).set_visible(bool(gaps[best] > _NEAR))
            taken = np.concatenate([taken, boxes[best : best + 1]])


def _covered(boxes: Array, points: Array) -> Array:
    """How many points lie in each box. A crowd counts as little more than a few."""
    inside = (boxes[:, None, 0] <= points) & (points <= boxes[:, None, 1])
    return np.sqrt(np.sum(inside[..., 0] & inside[..., 1], axis=1))


def _overlap(boxes: Array, others: Array) -> Array:
    """The area that each box shares with the others."""
    low = np.maximum(boxes[:, None, 0], others[:, 0])
    high = np.minimum(boxes[:, None, 1], others[:, 1])
    return np.maximum(high - low, 0).prod(axis=-1).sum(axis=-1)
