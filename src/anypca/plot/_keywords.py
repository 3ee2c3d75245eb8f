"""The user's matplotlib keywords, laid over a plot's own."""

import math
from typing import Any, TypeAlias

import numpy as np
from matplotlib.artist import Artist
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle

Style: TypeAlias = dict[str, Any]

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
