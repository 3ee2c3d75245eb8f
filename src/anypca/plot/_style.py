"""Colours and markers, and the user's matplotlib keywords that are laid over them."""

import math
from typing import Any, TypeAlias

import numpy as np
from matplotlib.artist import Artist
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.patheffects import withStroke

Style: TypeAlias = dict[str, Any]

# The first seven are Okabe and Ito's, which stay apart under colour blindness.
COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000"),
    *("#999933", "#882255", "#999999", "#332288", "#8C564B"),
)
BLUE, ALARM, INK, FAINT = COLOURS[0], "#C8321E", "#333333", "#C8C8C8"

AS_TYPED: Style = {"parse_math": False, "usetex": False}
HALO: Style = {"path_effects": [withStroke(linewidth=2, foreground="white")]}
MANY = 5000  # more points than this are drawn as a bitmap, also in a PDF

# Points are drawn as the markers of a line, but users know them by the keywords of `scatter`.
_FROM_SCATTER = {
    "edgecolor": "markeredgecolor",
    "edgecolors": "markeredgecolor",
    "facecolor": "markerfacecolor",
    "facecolors": "markerfacecolor",
    "linewidths": "markeredgewidth",
}
_EDGE = 0.8  # in points, for a marker whose outline has to show


def restyled(kind: type[Artist], ours: Style, theirs: Style) -> Style:
    """Short names, such as `lw`, replace the long ones too."""
    return normalize_kwargs(ours, kind) | normalize_kwargs(theirs, kind)


def restyled_markers(ours: Style, theirs: Style) -> Style:
    theirs = {_FROM_SCATTER.get(name, name): value for name, value in theirs.items()}
    if np.ndim(theirs.get("s", 0)) > 0:
        raise TypeError("s is one size for all points. For a size each, use ax.scatter.")
    if "s" in theirs:
        theirs["markersize"] = math.sqrt(theirs.pop("s"))  # `s` is an area
    theirs = normalize_kwargs(theirs, Line2D)
    is_outline = not MarkerStyle(theirs.get("marker", "o")).is_filled()
    if is_outline or {"markeredgecolor", "markerfacecolor"} & theirs.keys():
        ours = ours | {"markeredgewidth": _EDGE}
    return restyled(Line2D, ours, theirs)


def dots(n: int) -> Style:
    """The style of n points: smaller and fainter as they get more."""
    size = float(np.interp(np.log10(max(n, 1)), [2, 3, 4, 6], [4.5, 3, 1.8, 0.7]))
    alpha = float(np.interp(np.log10(max(n, 1)), [2, 4, 6], [0.85, 0.5, 0.25]))
    style = {"linestyle": "none", "markeredgewidth": 0, "rasterized": n > MANY}
    return {"markersize": size, "alpha": alpha, **style}


def plain_dots(n: int, style: Style) -> Style:
    """The style of n points without groups, with the user's `style` laid over it."""
    return restyled_markers({"color": BLUE, "marker": "o", **dots(n)}, style)


def alarm_dots(n: int) -> Style:
    """The style of the alarms among n points."""
    size = dots(n)["markersize"]
    return dots(n) | {"color": ALARM, "marker": "D", "markersize": size + 0.5, "alpha": 1}


def unit_circle() -> Any:
    angles = np.linspace(0, 2 * np.pi, 200)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)
