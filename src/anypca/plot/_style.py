"""What all of the plots share: axes, colours, legends and text that is shown as typed."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from anypca._inputs.arguments import whole_number
from anypca._models.model import PCAModel
from anypca.stats._checks import check_single, chosen
from anypca.stats._host import on_host

# The first seven are Okabe and Ito's, which stay apart under colour blindness.
COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000"),
    *("#999933", "#882255", "#999999", "#332288", "#8C564B"),
)
BLUE, ALARM, INK, FAINT = COLOURS[0], "#C8321E", "#333333", "#C8C8C8"

AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
MANY = 5000  # more points than this are drawn as a bitmap, also in a PDF
_LEGEND_LINES = 16  # that fit beside axes of the default height


def axes(ax: Any, three_d: bool = False, size: tuple[float, float] = (6, 4.2)) -> Any:
    """The user's axes, or those of a new figure."""
    if ax is None:
        projection = "3d" if three_d else None
        ax = plt.figure(figsize=size, layout="constrained").add_subplot(projection=projection)
        if three_d:  # the layout does not see all of the labels of such axes, so leave room by hand
            ax.figure.set_layout_engine("none")
            ax.set_position((0, 0.04, 0.76, 0.96))
    if (ax.name == "3d") != three_d:
        raise ValueError(
            'Three components need axes with projection="3d", and other plots need flat ones, but '
            f"ax has the projection {ax.name!r}."
        )
    if not three_d:
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def plane(model: PCAModel, components: tuple[int, int], what: str) -> list[int]:
    check_single(model, what)
    positions = chosen(model, components)
    if len(positions) != 2:
        raise ValueError(f"{what} draws two components, but got {components!r}.")
    return positions


def name_axes(ax: Any, model: PCAModel, positions: Sequence[int]) -> None:
    shares = on_host(model.explained_variance_ratio)
    for letter, i in zip("xyz", positions, strict=False):
        getattr(ax, f"set_{letter}label")(f"PC{i + 1} ({shares[i]:.1%})", **AS_TYPED)


def cross(ax: Axes) -> None:
    for line in (ax.axhline, ax.axvline):
        line(0, color=FAINT, linewidth=0.7, zorder=0)


def dots(n: int) -> dict[str, Any]:
    """The style of n points: smaller and fainter as they get more."""
    size = float(np.interp(np.log10(max(n, 1)), [2, 3, 4, 6], [4.5, 3, 1.8, 0.7]))
    alpha = float(np.interp(np.log10(max(n, 1)), [2, 4, 6], [0.85, 0.5, 0.25]))
    style = {"linestyle": "none", "markeredgewidth": 0, "rasterized": n > MANY}
    return {"markersize": size, "alpha": alpha, **style}


def alarm_dots(n: int) -> dict[str, Any]:
    """The style of the alarms among n points."""
    size = dots(n)["markersize"]
    return dots(n) | {"color": ALARM, "marker": "D", "markersize": size + 0.5, "alpha": 1}


def legend(
    ax: Any, entries: Sequence[tuple[Any, Artist]], title: Any = None, *, beside: bool = False
) -> None:
    """A legend above or beside the axes, where it covers no data."""
    place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": len(entries)}
    if beside:
        left = 1.06 if ax.name == "3d" else 1.01
        place = {
            "loc": "upper left",
            "bbox_to_anchor": (left, 1),
            "ncols": math.ceil(len(entries) / _LEGEND_LINES),
        }
    box = ax.legend(
        [key for _, key in entries],
        ["text"] * len(entries),  # matplotlib would hide a label that starts with _
        title=None if title is None else str(title),
        frameon=False,
        fontsize="small",
        title_fontsize="small",
        alignment="left",
        borderaxespad=0.1,
        handletextpad=0.4,
        columnspacing=1.2,
        **place,
    )
    for text, (label, _) in zip(box.get_texts(), entries, strict=True):
        text.set(text=str(label), **AS_TYPED)
    box.get_title().set(**AS_TYPED)


def largest(sizes: Any, top: int | None) -> Any:
    """The positions of the `top` largest sizes, from the largest down."""
    if top is not None:
        whole_number(top, "top", least=1)
    return np.argsort(-sizes, kind="stable")[:top]


def note_omissions(ax: Axes, shown: int, total: int) -> None:
    if shown < total:
        ax.set_title(f"{shown} of {total:,} variables", loc="right", fontsize="small", color=INK)


def row_names(index: Any, rows: Any) -> list[str]:
    """The labels of some rows in a pandas index, or else their positions."""
    if index is None:
        return [str(row) for row in rows]
    levels = [index[rows].get_level_values(i).astype(str) for i in range(index.nlevels)]
    return [", ".join(map(str, parts)) for parts in zip(*levels, strict=True)]
