"""Statistics of each row under a model that was fitted without it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anypca._backend import HostArray
from anypca._models.model import PCAModel
from anypca.stats._refit import Refitter
from anypca.stats._weights import RowWeights

FEWEST_FOLDS, _MOST_FOLDS = 5, 50
_RUNS = 50  # the rows are cut into about this many runs, which are dealt to the folds in turn
_BIAS_MARGIN = 6  # the spread of the SPE should be so many times the bias that folds give it


def folds_for_limits(model: PCAModel, weights: RowWeights) -> int:
    """So many that a fold's model is as good as the whole one, for the purpose of a limit."""
    # A model of fewer rows has a larger SPE, by about k/(n·folds), against a spread of 1/√d.
    wanted = _BIAS_MARGIN * model.n_components * math.sqrt(model.n_features) / weights.n_distinct
    return min(max(math.ceil(wanted), FEWEST_FOLDS), _MOST_FOLDS)


def deal(weights: RowWeights, n_folds: int) -> list[HostArray]:
    """A mask of the rows in each fold. Rows without weight are in none.

    A fold is made of runs of equal weight from all over the data. Runs keep the neighbours of a row
    in a time series out of its model, and dealing them keeps sorted data from losing a whole group.
    """
    values, n_rows = weights.values, weights.n_rows
    n_folds = min(n_folds, n_rows)
    n_runs = min(n_folds * math.ceil(_RUNS / n_folds), n_rows)
    places = np.cumsum(values) - values / 2
    folds = (places * (n_runs / values.sum())).astype(np.intp) % n_folds
    masks = ((folds == i) & (values > 0) for i in range(n_folds))
    return [mask for mask in masks if mask.any()]


def fewest_rows_left(weights: RowWeights, folds: list[HostArray]) -> int:
    """For the fit that goes without the largest fold."""
    return min(weights.without(fold).n_rows for fold in folds)


def held_out(
    rows: Refitter,
    weights: RowWeights,
    folds: list[HostArray],
    n_components: Any,
    measure: Callable[[PCAModel, Any], HostArray],
) -> HostArray:
    """`measure(model, x)` of each row, by a fit of `weights` without its fold. Others get zeros."""
    parts = [
        rows.measure_some(rows.fit(weights.without(fold), n_components), measure, fold)
        for fold in folds
    ]
    results = np.zeros((len(weights.values), parts[0].shape[1]))
    for fold, part in zip(folds, parts, strict=True):
        results[fold] = part
    return results
