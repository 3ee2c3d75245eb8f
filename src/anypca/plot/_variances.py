"""The scree plot."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from anypca._models.model import PCAModel
from anypca.plot._style import ALARM, BLUE, INK, axes, legend
from anypca.stats._checks import check_level, check_single
from anypca.stats._host import on_host

_MOST_BARS = 60  # more would be thinner than their gaps, so they are drawn as one area


def scree(model: PCAModel, *, share: float | None = None, ax: Axes | None = None) -> Axes:
    """Each component's share of the variance as a bar, and the cumulative share as a line.

    Args:
        model: A fitted model. Truncate it to show fewer components.
        share: A cumulative share to mark, such as 0.85.
        ax: The axes to draw on. By default, those of a new figure.
    """
    check_single(model, "scree")
    if share is not None:
        check_level(share, "share")
    canvas, shares = axes(ax), on_host(model.explained_variance_ratio)
    numbers, few = np.arange(1, len(shares) + 1), len(shares) <= _MOST_BARS
    if few:
        bars = canvas.bar(numbers, shares, width=0.7, color=BLUE)
    else:
        bars = canvas.stairs(shares, np.arange(len(shares) + 1) + 0.5, fill=True, color=BLUE)
    (line,) = canvas.plot(
        numbers,
        np.cumsum(shares),
        color=INK,
        linewidth=1.2,
        marker="o" if few else "",
        markersize=3.5,
    )
    entries = [("Share", bars), ("Cumulative", line)]
    if share is not None:
        mark = canvas.axhline(share, color=ALARM, linestyle="--", linewidth=1)
        entries.append((f"{100 * share:g}%", mark))
    canvas.set(xlabel="Component", ylabel="Share of the variance", xlim=(0.4, len(shares) + 0.6))
    canvas.set_ylim(0, 1.04 * max(shares.sum(), share or 0) or 1)
    canvas.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1, steps=[1, 2, 5]))
    canvas.yaxis.set_major_formatter(PercentFormatter(1))
    legend(canvas, entries)
    return canvas
