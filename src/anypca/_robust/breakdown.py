"""The signs that a robust fit is near the point where outliers take it over."""

from typing import Any, NamedTuple

import numpy as np

from anypca._backend import Column, HostArray, Rows
from anypca._backend.caller import warn_caller
from anypca._linalg import Engine
from anypca._linalg.transfer import to_host
from anypca._models.display import MOST_NAMED, listed

# `python benchmarks/robust.py breakdown` shows how far beyond these shares the fit holds.
_MANY_ROWS, _MANY_CELLS, _MANY_IN_COLUMN = 0.31, 1 / 4, 1 / 3
# Within so many deviations of the mean lie 31% of normal scores and 18% of a sine's, but between
# two groups less than this share. Some rows are added, as a few may leave a gap by chance.
_MIDDLE, _SHARE_IN_GAP, _ADDED_ROWS = 0.4, 0.1, 2
_MOST_GROWTH = 2.1  # normal rows give up to 1.7, and real tables seldom over 2


class Course(NamedTuple):
    """How the cleaning went."""

    settled: bool
    growth: float  # of the typical column's residuals, from the strict start to the end
    scores: HostArray  # of some kept rows, in standard deviations


class Tally(NamedTuple):
    n_outlying: HostArray
    n_kept: HostArray
    n_replaced: HostArray  # of each column's cells in the kept rows
    n_observed: HostArray  # likewise

    @classmethod
    def of(
        cls, engine: Engine, outlying: Column, kept: Column, replaced: Rows, observed: Rows
    ) -> "Tally":
        masks = outlying, kept, replaced & kept, observed & kept
        return cls(*to_host(engine, *(engine.xp.count_nonzero(mask, axis=0) for mask in masks)))


def warn_near_breakdown(tally: Tally, course: Course, names: Any) -> None:
    rows = tally.n_outlying[0] / (tally.n_outlying[0] + tally.n_kept[0])
    cells = tally.n_replaced.sum() / tally.n_observed.sum()
    columns = np.flatnonzero(tally.n_replaced > _MANY_IN_COLUMN * tally.n_observed)
    if rows > _MANY_ROWS:
        cause = f"{rows:.0%} of the rows are outlying"
    elif cells > _MANY_CELLS:
        cause = f"{cells:.0%} of the cells are outlying"
    elif columns.size:
        labels = [names[i] for i in columns] if names else columns.tolist()
        cause = f"Over a third of the cells in [{listed(labels, MOST_NAMED)}] are outlying"
    elif (split := _split_components(course.scores)).size:
        cause = f"The rows form two large groups along PC{split[0] + 1}, and both were kept"
    elif course.growth > _MOST_GROWTH:
        cause = "Many cells fit far worse than the others, but were too many to single out"
    elif not course.settled:
        cause = "The outliers kept changing"
    else:
        return
    warn_caller(
        f"{cause}, so fit_robust is near the point where it breaks down. If the data have no such "
        "errors, but several groups or skewed features, fit each group or take logarithms."
    )


def _split_components(scores: HostArray) -> HostArray:
    """A cluster of nearly half of the rows is not set aside, but draws a component to it."""
    n_between = np.count_nonzero(abs(scores) < _MIDDLE, axis=0) + _ADDED_ROWS
    above = np.mean(scores > 0, axis=0)
    is_even = np.minimum(above, 1 - above) > _MANY_ROWS
    return np.flatnonzero(is_even & (n_between < _SHARE_IN_GAP * len(scores)))
