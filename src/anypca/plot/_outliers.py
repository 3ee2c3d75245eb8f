"""The outlier map of a robust fit (Hubert, Rousseeuw and Vanden Branden, 2005)."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from anypca._backend import HostArray
from anypca._inputs.dispatch import aligned, row_labels, values_of
from anypca._robust.central import MAD_TO_DEVIATION
from anypca._robust.fit import RobustFit, mask_on_host
from anypca._robust.rows import DEVIATE, LEVEL
from anypca.plot._axes import add_note, axes, legend, undrawn
from anypca.plot._labels import Labels
from anypca.plot._selection import largest, named_rows
from anypca.plot._style import COLOURS, INK, alarm_dots, dots, plain_dots
from anypca.stats import hotelling_t2, t2_limit
from anypca.stats._host import on_host

_WIDE_RANGE = 10  # distances this many times the limit would flatten a linear scale


def outlier_map(
    found: RobustFit,
    x: Any,
    *,
    top: int | None = 10,
    annotate: Any = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Each row's distance within the subspace, √T², against its distance from it, √SPE.

    The lines hold 99.9% of normal rows. The marks are the fit's own verdicts, which also weigh each
    feature by its noise, so near a line the two may differ.

    Args:
        found: What `anypca.fit_robust` returned.
        x: The rows that it was given. Or `found.cleaned`, to see them after the repair.
        top: So many of the farthest marked rows are named, by pandas index or by position.
        annotate: As for `scores`.
        ax: The axes to draw on. By default, those of a new figure.
        **style: As for `scores`, for the ordinary rows.
    """
    if not isinstance(found, RobustFit):
        raise TypeError(
            f"outlier_map needs what anypca.fit_robust returns, not a {type(found).__name__}."
        )
    points, outlying = _distances(found, x), mask_on_host(found.outlying_rows).ravel()
    if (n := len(points)) != len(outlying):
        raise ValueError(f"outlier_map needs the {len(outlying)} rows of the fit, but got {n}.")
    cells = found.model._layout.flatten(
        np, mask_on_host(values_of(found.outlying_cells, found.model.feature_names))
    )
    repaired = cells.any(axis=1) & ~outlying
    if (labels := row_labels(found.cleaned)) is not None:  # `x` may have been sorted since
        import pandas

        order = np.asarray(aligned(pandas.Series(np.arange(n), labels), x, "The fit"))
        outlying, repaired = outlying[order], repaired[order]
    is_drawn = np.isfinite(points[:, 0]) & np.isfinite(points[:, 1])
    limits = _limits(found)

    canvas, marked = axes(ax), np.flatnonzero((outlying | repaired) & is_drawn)
    (plain,) = canvas.plot(*points[~outlying & ~repaired].T, **plain_dots(n, style))
    (mended,) = canvas.plot(*points[repaired].T, color=COLOURS[1], marker="s", **dots(n))
    (marks,) = canvas.plot(*points[outlying].T, **alarm_dots(n))
    for axis, values, limit in zip("xy", points[is_drawn].T, limits, strict=True):
        line = canvas.axvline if axis == "x" else canvas.axhline
        line(limit, color=INK, linestyle="--", linewidth=1, zorder=0)
        if 0 < _WIDE_RANGE * limit < values.max(initial=0):
            getattr(canvas, f"set_{axis}scale")("symlog", linthresh=limit)
            getattr(canvas, f"{axis}axis").set_major_formatter("{x:g}")
    canvas.margins(0.1)
    canvas.set(xlim=(0, None), xlabel="Distance within the subspace")
    canvas.set(ylim=(0, None), ylabel="Distance from the subspace")

    excess = np.max(points[marked] / np.where(limits > 0, limits, np.inf), axis=1)
    names = named_rows(annotate, found.model, x, n, marked[largest(excess, top)])
    Labels(canvas, points[is_drawn]).name_rows(points, names)
    entries = [
        (f"Ordinary ({n - outlying.sum() - repaired.sum():,})", plain),
        (f"With outlying cells ({repaired.sum():,})", mended),
        (f"Outlying ({outlying.sum():,})", marks),
    ]
    legend(canvas, entries)
    add_note(canvas, undrawn(points))
    return canvas


def _distances(found: RobustFit, x: Any) -> HostArray:
    """An incomplete row has those of its imputed self."""
    model = found.model._treating("estimate")
    values = values_of(x, model.feature_names)
    with np.errstate(all="ignore"):  # the squares of fill values overflow
        squares = hotelling_t2(model, values), model.reconstruction_error(values)
    return np.sqrt(np.column_stack([on_host(each).ravel() for each in squares]))


def _limits(found: RobustFit) -> HostArray:
    """The cube root of a sum of squares is nearly normal (Wilson and Hilferty, 1931)."""
    is_ordinary = ~mask_on_host(found.outlying_rows).ravel()
    roots = _distances(found, found.cleaned)[is_ordinary, 1] ** (2 / 3)
    middle = np.nanmedian(roots)
    highest = middle + DEVIATE * MAD_TO_DEVIATION * np.nanmedian(abs(roots - middle))
    return np.array([t2_limit(found.model, LEVEL) ** 0.5, highest**1.5])
