"""The scree plot."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from anypca import stats
from anypca._backend import HostArray
from anypca._inputs.arguments import check_flag
from anypca.plot._axes import axes, legend
from anypca.plot._legible import Uncrowded, font_for, letters_across
from anypca.plot._style import ALARM, BLUE, COLOURS, HALO, INK, Style, restyled
from anypca.stats._checks import AnyModel, check_level, check_single, check_unbatched
from anypca.stats._choosing.parallel import chance_variances
from anypca.stats._host import on_host

_MOST_BARS = 60  # more would be thinner than their gaps, so they are drawn as one area
_FIRST_FEW = 6  # where bars are too narrow for their percentages, only so many get one
_ABOVE_BAR, _ABOVE_LINE = 1.14, 1.04  # the height of the axes over theirs. A bar has a text on top
_SAME = 1e-3  # the share by which the variances of one model may differ between precisions
_CHANCE = COLOURS[1]


def scree(
    model: AnyModel,
    *,
    share: float | None = None,
    cumulative: bool = True,
    parallel: stats.ParallelAnalysis | bool = False,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Each component's share of the variance as a bar, and the cumulative share as a line.

    Args:
        model: A PCA, a kernel PCA or an ICA. Truncate it to show fewer components.
        share: A cumulative share to mark, such as 0.85.
        cumulative: Whether to draw the line. Without it, the bars fill the height.
        parallel: True adds the shares that chance gives, by `anypca.stats.parallel_analysis`. Pass
            its result to choose its options.
        ax: The axes to draw on. By default, those of a new figure.
        **style: Keywords of `Axes.bar`.
    """
    check_unbatched(model, "scree")
    check_flag(cumulative, "cumulative")
    if share is not None:
        check_level(share, "share")
        if not cumulative:
            raise ValueError("share marks the cumulative line. Leave out cumulative=False.")
    shares, chance = on_host(model.explained_variance_ratio), _chance_shares(model, parallel)
    canvas, numbers = axes(ax), np.arange(1, len(shares) + 1)
    marker = "o" if 2 * len(shares) < letters_across(canvas) else ""  # or they would run together
    line: Style = {"linewidth": 1.2, "marker": marker, "markersize": 3.5}
    entries: list[tuple[str, Any]] = [("Share", _draw_bars(canvas, shares, chance, style))]
    if cumulative:
        entries.append(("Cumulative", canvas.plot(numbers, shares.cumsum(), color=INK, **line)[0]))
    if share is not None:
        entries.append((_percent(share), canvas.axhline(share, color=ALARM, ls=":", lw=1.2)))
    if len(chance):
        entries.append(("Chance", canvas.plot(numbers, chance, "--", color=_CHANCE, **line)[0]))
    canvas.set(xlabel="Component", ylabel="Share of the variance", xlim=(0.4, len(shares) + 0.6))
    line_top = _ABOVE_LINE * max(shares.sum(), share or 0) if cumulative else 0
    canvas.set_ylim(0, max(_ABOVE_BAR * max(*shares, *chance, 0), line_top) or 1)
    canvas.xaxis.set_major_locator(
        MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5])
    )
    canvas.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5]))
    canvas.yaxis.set_major_formatter(_percent)
    if len(entries) > 1:
        legend(canvas, entries)
    return canvas


def _chance_shares(model: Any, parallel: stats.ParallelAnalysis | bool) -> HostArray:
    if not isinstance(parallel, stats.ParallelAnalysis):
        if not check_flag(parallel, "parallel"):
            return np.zeros(0)
        check_single(model, "parallel")
        return chance_variances(model) / on_host(model.total_variance)
    check_single(model, "parallel")
    k = model.n_components
    observed, variances = on_host(parallel.observed)[:k], on_host(model.explained_variance)
    if len(observed) < k or not np.allclose(observed, variances, _SAME, _SAME * variances[0]):
        raise ValueError("parallel is the analysis of another model. Pass parallel=True.")
    return on_host(parallel.threshold)[:k] / on_host(model.total_variance)


def _draw_bars(ax: Axes, shares: HostArray, chance: HostArray, style: Style) -> Any:
    numbers, style = np.arange(1, len(shares) + 1), restyled(Patch, {"color": BLUE}, style)
    width = style.pop("width", 0.7)
    if len(shares) > _MOST_BARS:
        style.setdefault("facecolor", style.pop("color"))  # `color` would overrule an edge's
        return ax.stairs(shares, np.arange(len(shares) + 1) + 0.5, fill=True, **style)
    bars = ax.bar(numbers, shares, width, **style)
    # A text that is wider than its bar starts at it, or it would cover the taller one before.
    is_wide = letters_across(ax) < len("9.9%") * len(shares)
    texts = [
        ax.annotate(
            f"{share:.1%}",
            (number - width / 2 if is_wide else number, share),
            (0, 3),
            textcoords="offset points",
            ha="left" if is_wide else "center",
            va="bottom",
            fontsize=font_for(ax),
            color=INK,
            zorder=4,
            in_layout=False,
            **HALO,
        )
        for number, share in enumerate(shares[: _FIRST_FEW if is_wide else None], start=1)
        if not len(chance) or share > chance[number - 1]  # or the text would hide that line
    ]
    Uncrowded(ax, partial(list, texts))
    return bars


def _percent(share: float, position: float = 0) -> str:
    return f"{100 * share:g}%"
