"""Limits that rows which a model has not seen exceed at a chosen rate."""

import math
from typing import Any, NamedTuple

import numpy as np

from anypca._backend import HostArray
from anypca._models.model import PCAModel
from anypca.stats._blocks import as_host_matrix
from anypca.stats._monitoring.constants import Constants
from anypca.stats._monitoring.distances import distances, spe_floor, without_nulls
from anypca.stats._monitoring.incomplete import Coverage
from anypca.stats._monitoring.tails import largest_first
from anypca.stats._refit import FEWEST_FOLDS, Refitter, deal, fewest_rows_left, held_out
from anypca.stats._weights import RowWeights

# So many of the largest values show the shape of a tail, but at most this share of all.
_TAIL, _MOST_IN_TAIL = 20, 0.25
# The scale of an incomplete row's SPE depends a little on the limit, so each is found in turn.
_RESCALINGS = 4
_MOST_FOLDS = 50
_BIAS_MARGIN = 6  # the spread of the SPE should be so many times the bias that folds give it


def held_out_distances(rows: Refitter, model: PCAModel) -> HostArray:
    """`distances_to_calibrate` of each row, under a model like `model` fitted without it."""
    weights = rows.weights
    folds, k = deal(weights, _folds_for_limits(model, weights)), model.n_components
    if fewest_rows_left(weights, folds) <= k:
        raise ValueError(
            f"{weights.n_rows} rows are too few to calibrate the limits of {k} "
            "components, as some have to be held out. Keep fewer components, or pass more rows."
        )
    return held_out(rows, weights, folds, k, _distances_in_fold)


def _folds_for_limits(model: PCAModel, weights: RowWeights) -> int:
    """So many that a fold's model is as good as the whole one, for the purpose of a limit."""
    # A model of fewer rows has a larger SPE, by about k/(n·folds), against a spread of 1/√d.
    wanted = _BIAS_MARGIN * model.n_components * math.sqrt(model.n_features) / weights.n_distinct
    return min(max(math.ceil(wanted), FEWEST_FOLDS), _MOST_FOLDS)


def _distances_in_fold(model: PCAModel, x: Any) -> HostArray:
    # A variable that varies within the fold alone was not standardised, so its unit would show.
    constants = Constants.of(model) if model.standardize else None
    unwatched = constants and constants.unwatched()
    return distances_to_calibrate(without_nulls(model), x, unwatched)


def distances_to_calibrate(model: PCAModel, x: Any, constants: Constants | None) -> HostArray:
    """Each row's T² and SPE, and then its `Coverage` if the model estimates missing cells."""
    both = as_host_matrix(model, distances(model, x, constants))
    if model.missing != "estimate":
        return both
    return np.column_stack([both, *Coverage.of(model, x)])


def limits_for(
    model: PCAModel, measured: HostArray, weights: RowWeights, level: float
) -> tuple[float, float]:
    """`calibrated_limits`, from what `distances_to_calibrate` gave."""
    both, floor = measured[:, :2], spe_floor(model)
    limits = calibrated_limits(both, weights, level, floor)
    if model.missing == "estimate":
        coverage = Coverage(*measured[:, 2:].T)
        for _ in range(_RESCALINGS):
            rescaled = both * coverage.factors(model, limits[1], level)
            limits = calibrated_limits(rescaled, weights, level, floor)
    return limits


def calibrated_limits(
    t2_and_spe: HostArray, weights: RowWeights, level: float, floor: float
) -> tuple[float, float]:
    """Limits that a further row exceeds equally often, and either of them at the rate 1 − level.

    `t2_and_spe` has the T² and the SPE of each row. The j-th largest of n values is exceeded by a
    further one with probability j/(n + 1), whatever their distribution. An SPE up to `floor` is
    rounding, and never an alarm.
    """
    used, n = weights.values > 0, weights.n_distinct
    counts = weights.values[used] * (n / weights.values.sum())
    allowed = (1 - level) * (n + 1)
    shape = min(_TAIL, max(int(_MOST_IN_TAIL * n), 1))
    t2_tail, spe_tail = (
        _Tail.of(values[used], counts, depth=max(allowed, shape) + 1) for values in t2_and_spe.T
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
    """The largest values in descending order."""

    values: HostArray
    rows: HostArray
    ranks: HostArray  # 1, 2, 3 and so on, if the rows have equal weights

    @classmethod
    def of(cls, values: HostArray, counts: HostArray, depth: float) -> "_Tail":
        """Down to the rank `depth`. A row counts as `counts` rows."""
        order = largest_first(values, counts)
        # A row's rank is the mean of those that its copies would have.
        ranks = np.cumsum(counts[order]) - (counts[order] - 1) / 2
        rows = order[: max(int(np.count_nonzero(ranks <= depth)), _TAIL) + 1]
        return cls(values[rows], rows, ranks[: len(rows)])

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
