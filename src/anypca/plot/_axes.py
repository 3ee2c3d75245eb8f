"""The axes of a plot, and what stands around them: titles, legends, colour bars and notes."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.offsetbox import AnchoredText

from anypca._backend import Array
from anypca.plot._legible import (
    Uncrowded,
    font_for,
    is_small,
    keep_title_above,
    letters_across,
    lines_down,
    shortened,
    size_of,
)
from anypca.plot._style import AS_TYPED, FAINT, INK
from anypca.stats._host import on_host
from anypca.stats._readable.result import shares_of
from anypca.stats._tables import left_out

_LEGEND_LINE = 12  # in points: the height of an entry
_MOST_ABOVE = 4  # so many groups are listed above small axes, which have no width to spare
_KEY_LETTERS = 7  # an entry's key and gaps are as wide as so many letters
_NAME_SHARE = 0.5  # of the width of the axes, that a name may take before it is shortened
_LETTER_INCHES, _LINE_INCHES = 0.08, 0.23  # that a new figure adds for the names of its rows
_LONGEST_NAME, _MOST_LINES = 50, 80  # for which it grows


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
        if is_small(ax):
            shrink_axis_text(ax)
        Uncrowded(ax, ax.get_xticklabels)
        Uncrowded(ax, ax.get_yticklabels)
    return ax


def shrink_axis_text(ax: Any) -> None:
    ax.tick_params(labelsize="x-small", pad=2)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_fontsize("small")


def axes_of_variables(
    ax: Any,
    names: Sequence[Any],
    ranked: Any,
    width: float,
    *,
    all_of_them: bool,
    order: Any = None,
) -> tuple[Axes, Any]:
    """Axes with a named row for each variable that has room, and the positions of those.

    Args:
        ax: The user's axes, or None.
        names: Of all variables.
        ranked: The positions of those to show, from the most prominent down.
        width: Of a new figure without the names, in inches.
        all_of_them: Whether to show also those whose names have no room.
        order: The positions of all variables, from the top down. By default, as they are ranked.
    """
    if is_new := ax is None:
        letters = min(max(len(str(names[i])) for i in ranked), _LONGEST_NAME)
        height = 1.4 + _LINE_INCHES * min(len(ranked), _MOST_LINES)
        ax = axes(None, size=(width + _LETTER_INCHES * letters, height))
    else:
        letters = name_length(axes(ax))
    shown = ranked if is_new or all_of_them else ranked[: lines_down(ax)]
    shown = shown if order is None else order[np.isin(order, shown)]
    ax.set_yticks(range(len(shown)), shortened([names[i] for i in shown], letters), **AS_TYPED)
    ax.tick_params(axis="y", length=0, labelsize=font_for(ax))
    add_note(ax, omissions(len(shown), len(names)))
    return ax, shown


def name_length(ax: Axes) -> int:
    """The most letters of a name that leave room for the rest of the plot."""
    return int(_NAME_SHARE * letters_across(ax))


def name_axes(ax: Any, model: Any, positions: Sequence[int]) -> None:
    shares = on_host(shares_of(model))
    labels = [f"{model.component_names[i]} ({_percent(shares[i])})" for i in positions]
    ax.set(**dict(zip(("xlabel", "ylabel", "zlabel"), labels, strict=False)))


def _percent(share: float) -> str:
    """A small share, as beside a variable in large units, keeps two digits."""
    return f"{share:.1%}" if share >= 0.001 else f"{100 * share:.2g}%"


def cross(ax: Axes) -> None:
    for line in (ax.axhline, ax.axvline):
        line(0, color=FAINT, linewidth=0.7, zorder=0)


def legend(
    ax: Any, entries: Sequence[tuple[Any, Artist]], title: Any = None, *, beside: bool = False
) -> None:
    """A legend above or beside the axes, where it covers no data."""
    labels = [str(label) for label, _ in entries]
    if beside:
        labels = shortened(labels, name_length(ax))
        title = None if title is None else shortened([title], name_length(ax) + _KEY_LETTERS)[0]
        beside = ax.name == "3d" or not is_small(ax) or len(labels) > _MOST_ABOVE
    if beside:
        lines = max(int(size_of(ax)[1] / _LEGEND_LINE) - 1, 1)
        left = 1.06 if ax.name == "3d" else 1.01
        place = {"loc": "upper left", "bbox_to_anchor": (left, 1)}
    else:
        letters = sum(len(label) + _KEY_LETTERS for label in labels)
        lines = math.ceil(letters / max(letters_across(ax), 1))
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1)}
    box = ax.legend(
        [key for _, key in entries],
        ["text"] * len(entries),  # matplotlib would hide a label that starts with _
        title=title,
        ncols=math.ceil(len(entries) / lines),
        frameon=False,
        fontsize=font_for(ax),
        title_fontsize=font_for(ax),
        alignment="left",
        borderaxespad=0.1,
        handlelength=1.6,
        labelspacing=0.3,
        handletextpad=0.4,
        columnspacing=1.2,
        **place,
    )
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **AS_TYPED)
    box.get_title().set(**AS_TYPED)
    if not beside:
        keep_title_above(ax, box)


def colour_bar(ax: Any, scale: Any, title: Any, **options: Any) -> None:
    """Beside small axes it is an inset, as a layout would take its room from a whole column."""
    if ax.name != "3d" and is_small(ax):
        bar = ax.figure.colorbar(scale, cax=ax.inset_axes((1.03, 0, 0.04, 1)), **options)
        shrink_axis_text(bar.ax)
    else:
        bar = ax.figure.colorbar(scale, ax=ax, pad=0.12 if ax.name == "3d" else 0.02, **options)
    letters = int(letters_across(ax, "medium") * ax.bbox.height / ax.bbox.width)
    bar.set_label("" if title is None else shortened([title], letters)[0], **AS_TYPED)


def add_note(ax: Axes, *parts: str) -> None:
    """Say above the axes how to read them. Empty parts are left out."""
    if not (text := "; ".join(filter(None, parts))):
        return
    box, share = ax.get_legend(), len(text) / max(letters_across(ax), 1)
    if is_small(ax) or share > 1:
        text = "\n".join(filter(None, parts))
    if box is not None and (is_small(ax) or _covers_corner(ax, box, share)):
        box.set_title(f"{text}\n{box.get_title().get_text()}".strip())
    else:
        note = AnchoredText(
            text,
            "lower right",
            pad=0.2,
            borderpad=0,
            prop={"fontsize": font_for(ax), "color": INK},
            frameon=False,
            bbox_to_anchor=(1, 1),
            bbox_transform=ax.transAxes,
        )
        ax.add_artist(note)
        keep_title_above(ax, note)


def _covers_corner(ax: Axes, box: Artist, share: float) -> bool:
    """Whether a legend above the axes reaches into this share of their width, on the right."""
    left, right = box.get_window_extent().intervalx
    return left < ax.bbox.x1 and right > ax.bbox.x1 - share * ax.bbox.width


def undrawn(points: Array) -> str:
    """Rows have no place if their gaps leave them without scores, or if they hold infinity."""
    return left_out(np.sum(~np.isfinite(points).all(axis=1)), "not drawn")


def omissions(shown: int, total: int) -> str:
    return f"{shown} of {total:,} variables" if shown < total else ""
