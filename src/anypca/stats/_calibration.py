"""Limits that rows which a model has not seen exceed at a chosen rate."""

import math
from typing import NamedTuple

import numpy as np

from anypca._backend import Array, library_of
from anypca.stats._distances import distances, without_nulls
from anypca.stats._host import on_host
from anypca.stats._refit import Refitter

_FEWEST_FOLDS, _MOST_FOLDS = 5, 50
_RUNS = 50  # the rows are cut into about this many runs, which are dealt to the folds in turn
_TAIL = 20  # so many of the largest values show the shape of a tail


def held_out_distances(rows: Refitter, k: int) -> tuple[Array, Array]:
    """Each row's T² and SPE under a model of k components that was fitted without it.

    A fold is made of runs from all over the data. Runs keep the neighbours of a row in a time
    series out of its model, and dealing them keeps sorted data from losing a whole group.
    """
    engine, xp = rows.engine, rows.engine.xp
    used = xp.astype(rows.weights > 0, engine.arange(1).dtype)
    n = int(xp.sum(used))
    # A model of fewer rows has a larger SPE, by about k/(n·folds), against a spread of 1/√d.
    wanted = math.ceil(6 * k * math.sqrt(rows.model.n_features) / n)
    folds = min(max(wanted, _FEWEST_FOLDS), _MOST_FOLDS, n)
    runs = min(folds * math.ceil(_RUNS / folds), n)
    if n - math.ceil(n / runs) * math.ceil(runs / folds) <= k:
        raise ValueError(
            f"{n} rows are too few to calibrate the limits of {k} components, as some have to be "
            "held out. Keep fewer components, or pass more rows."
        )
    place = engine.cast(xp.cumulative_sum(used), engine.wide) - 0.5
    fold = xp.floor(place * (runs / n)) % folds
    t2 = spe = xp.zeros_like(rows.weights, dtype=rows.model.components.dtype)
    for i in range(folds):
        model = without_nulls(rows.fit(xp.where(fold == i, 0.0, rows.weights), k))
        new_t2, new_spe = map(rows.flat, distances(model, rows.x))
        t2, spe = xp.where(fold == i, new_t2, t2), xp.where(fold == i, new_spe, spe)
    return t2, spe


def calibrated_limits(
    t2: Array, spe: Array, weights: Array, level: float, floor: float
) -> tuple[float, float]:
    """Limits that a further row exceeds equally often, and either of them at the rate 1 − level.

    The j-th largest of n values is exceeded by a further one with probability j/(n + 1), whatever
    their distribution. An SPE up to `floor` is rounding, and never an alarm.
    """
    xp = library_of(t2).xp
    used = weights > 0
    n = int(xp.count_nonzero(used))
    weights = weights * (n / float(xp.sum(weights)))
    allowed = (1 - level) * (n + 1)
    shape = min(_TAIL, max(n // 4, 1))
    t2_tail, spe_tail = (
        _Tail.of(xp.where(used, values, -1.0), weights, max(allowed, shape) + 1, n)
        for values in (t2, spe)
    )
    if spe_tail.values[0] <= floor:
        return t2_tail.at(allowed, shape), floor
    # A row can be in both tails, so each may have more than half of the allowed rows.
    ranks = np.concatenate([t2_tail.ranks, spe_tail.ranks])
    order = np.argsort(ranks, kind="stable")
    repeated = np.ones(len(order), dtype=bool)
    repeated[np.unique(np.concatenate([t2_tail.rows, spe_tail.rows])[order], True)[1]] = False
    each = np.concatenate([np.diff(tail.ranks, prepend=0) for tail in (t2_tail, spe_tail)])
    either = np.cumsum(np.where(repeated, 0, each[order]))
    counted = max(allowed, shape)  # fewer rows would say little about the overlap
    rank = allowed * min(np.interp(counted, either, ranks[order]) / counted, 1)
    return t2_tail.at(rank, shape), max(spe_tail.at(rank, shape), floor)


class _Tail(NamedTuple):
    """The largest values in descending order, on the host."""

    values: Array
    rows: Array
    ranks: Array  # 1, 2, 3 and so on, if the rows have equal weights

    @classmethod
    def of(cls, values: Array, weights: Array, depth: float, most: int) -> "_Tail":
        engine = library_of(values)
        xp = engine.xp
        order = xp.argsort(-values)
        ranks = xp.cumulative_sum(xp.take(weights, order))
        size = min(max(int(xp.count_nonzero(ranks <= depth)), _TAIL) + 1, most)
        rows = order[:size]
        return cls(on_host(xp.take(values, rows)), engine.to_numpy(rows), on_host(ranks[:size]))

    def at(self, rank: float, shape: int) -> float:
        """The value of a fractional rank. Beyond the largest, the tail is taken as exponential."""
        if rank >= self.ranks[0]:
            # Linear interpolation would lie above a tail that is convex in the rank.
            return float(np.interp(np.log(rank), np.log(self.ranks), self.values))
        m = min(shape, len(self.values) - 1)
        decay = np.mean(self.values[:m]) - self.values[m]
        # This is log(1/rank), widened so that the rate holds although the decay is estimated.
        reach = m * ((self.ranks[0] / rank) ** (1 / m) - 1) / np.mean(1 - 1 / np.arange(2, m + 2))
        return float(self.values[0] + decay * reach)
