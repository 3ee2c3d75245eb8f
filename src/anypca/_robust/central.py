"""The half of some rows that lies most centrally: a start that outliers cannot sway.

A row's outlyingness is its largest distance from the bulk along any direction, as Stahel and Donoho
defined it. The directions tried here are deterministic, and take only products, sorts and small
decompositions. The rows are a dense matrix on an engine, in its widest float.
"""

from typing import NamedTuple

import numpy as np

from anypca._backend import Column, HostArray, Row, Rows
from anypca._linalg import Engine

MAD_TO_DEVIATION = 1.4826  # of normal values
FARTHEST = 1e6  # typical deviations, beyond which a value says no more, and might overflow
SHARE_OF_GLITCHES = 0.005  # a column that moves in no more of the rows is a constant
_SPARE_AXES, _ROWS_PER_AXIS = 4, 10  # outliers add axes of their own, and few rows support few
_POWER_STEPS = 4
_MOST_SEARCHED = 500  # rows, by which directions are judged
_TURNS = 4
_FAR = 2  # widths of the shortest half, beyond which a row pulls a direction no harder


def spread_places(length: float, count: int) -> HostArray:
    """One in each of `count` stretches, anywhere, as even steps might keep time with a cycle."""
    return (np.arange(count) + np.random.default_rng(0).random(count)) * (length / count)


def medians(engine: Engine, rows: Rows) -> Row:
    """The lower median of each column's values. It is infinite where all are NaN."""
    xp, is_gap = engine.xp, engine.xp.isnan(rows)
    middle = xp.clip(xp.count_nonzero(~is_gap, axis=0, keepdims=True) - 1, min=0) // 2
    ordered = xp.sort(xp.where(is_gap, xp.inf, rows), axis=0, stable=False)
    return engine.take_along(ordered, middle, axis=0)


class Bulk(NamedTuple):
    """Where most values of each column lie."""

    centre: Row
    # The median distance from the centre among the values that are not at it, so that a variable
    # which is mostly 0 has one too. It is infinite for a constant.
    deviation: Row
    moves: Rows  # which values are not at the centre

    @classmethod
    def of(cls, engine: Engine, rows: Rows, rounding: float = 0.0) -> "Bulk":
        """Values within the share `rounding` of the centre are at it."""
        centre = medians(engine, rows)
        distances = abs(rows - centre)
        moves = distances > rounding * abs(centre)
        return cls(centre, medians(engine, engine.xp.where(moves, distances, engine.xp.nan)), moves)

    def scaled(self, engine: Engine, rows: Rows, standardize: bool) -> Rows:
        """The rows about the centre, with gaps at 0. Columns share a unit, or have their own."""
        xp, unit = engine.xp, self.deviation
        if not standardize:
            unit = medians(engine, xp.where(xp.isinf(unit), xp.nan, unit).mT)
        scaled = xp.clip((rows - self.centre) / unit, -FARTHEST, FARTHEST)
        return xp.where(self.moves, scaled, 0.0)


def half_of(n: int, k: int) -> int:
    """Just over half of n rows: the number that gives a fit of k components the most resistance."""
    return (n + k + 1) // 2


def by_outlyingness(engine: Engine, rows: Rows, k: int) -> HostArray:
    """The positions of the rows, from the most central. They are finite and about their medians."""
    xp, (n, d) = engine.xp, rows.shape
    n_axes = min(k + _SPARE_AXES, d, max(n // _ROWS_PER_AXIS, min(k + 1, n // 3), 1))
    points = _whitened(engine, _leading_scores(engine, rows, n_axes))
    # Rows are picked by the rank of their length, so that no pattern in their order matters.
    # Copies count once, or many of them would make every direction look narrow.
    lengths = engine.to_numpy(engine.products.row_norms(points)).astype(np.float32)
    distinct = np.unique(lengths, return_index=True)[1]
    picked = distinct[:: -(-len(distinct) // _MOST_SEARCHED)]
    searched = xp.take(points, engine.indices(picked), axis=0)
    directions = _separating(engine, searched, _first_directions(engine, searched))
    middle, width = _shortest_halves(engine, engine.products.dot(directions, searched.mT))
    places = engine.products.dot(directions / width, points.mT)
    places -= middle / width
    outlyingness = xp.maximum(xp.max(places, axis=0), -xp.min(places, axis=0))
    return np.argsort(engine.to_numpy(outlyingness), kind="stable")


def _shortened(engine: Engine, rows: Rows, factor: float) -> Rows:
    """With no row longer than `factor` times the median, so that none has much say."""
    xp, lengths = engine.xp, engine.products.row_norms(rows)
    cap = factor * medians(engine, xp.where(lengths > 0, lengths, xp.nan))
    return rows * xp.where(lengths > cap, cap / lengths, 1.0)


def _leading_scores(engine: Engine, rows: Rows, count: int) -> Rows:
    """On roughly the first components of the rows with their lengths capped (spherical PCA)."""
    if count == rows.shape[1]:
        return rows
    products, short = engine.products, _shortened(engine, rows, 1)
    axes = engine.normal((rows.shape[1], count), np.random.default_rng(0))
    for _ in range(_POWER_STEPS):
        axes = engine.decompose.qr(products.inner(short, products.dot(short, axes)))[0]
    return products.dot(rows, axes)


def _whitened(engine: Engine, rows: Rows) -> Rows:
    xp, short = engine.xp, _shortened(engine, rows, 2)
    mean = xp.mean(short, axis=0, keepdims=True)
    variances, axes = engine.decompose.eigh(engine.products.gram(short - mean) / rows.shape[0])
    is_resolved = variances > rows.shape[1] * engine.eps(engine.wide) * variances[:1, :]
    return engine.products.dot(rows - mean, xp.where(is_resolved, axes / variances**0.5, 0.0).mT)


def _first_directions(engine: Engine, points: Rows) -> Rows:
    """The principal axes, and those of the fourth moments, which a cluster makes large or small."""
    short = _shortened(engine, points, 2)
    fourth_moments = engine.products.gram(short * engine.products.row_norms(short))
    return engine.xp.concat([engine.eye(points.shape[1]), engine.decompose.eigh(fourth_moments)[1]])


def _separating(engine: Engine, points: Rows, first: Rows) -> Rows:
    """The `first` directions, and each of them turned towards a group that lies apart.

    Among white points, Fisher's direction between two groups is the difference of their means. The
    groups are here the points far from the shortest half, and the others.
    """
    xp, products, directions = engine.xp, engine.products, first
    for _ in range(_TURNS):
        places = products.dot(directions, points.mT)
        middle, width = _shortest_halves(engine, places)
        pull = xp.clip((places - middle) / width, -_FAR, _FAR)
        pull = pull * pull * pull
        directions = products.dot(pull - xp.mean(pull, axis=1, keepdims=True), points)
        lengths = products.row_norms(directions)
        directions = directions / xp.where(lengths > 0, lengths, 1.0)
    return xp.concat([first, directions])


def _shortest_halves(engine: Engine, places: Rows) -> tuple[Column, Column]:
    """The middle and the width of the shortest interval that holds most of each line's values."""
    xp, n = engine.xp, places.shape[1]
    ordered = xp.sort(places, axis=1, stable=False)
    widths = ordered[:, n // 2 :] - ordered[:, : n - n // 2]
    start = xp.argmin(widths, axis=1, keepdims=True)
    low, width = (engine.take_along(each, start, axis=1) for each in (ordered, widths))
    return low + width / 2, engine.at_least(width, engine.eps(engine.wide) ** 0.5)
