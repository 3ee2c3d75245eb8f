"""Gross outliers among the rows that are to show a monitor what is in control.

A few such rows inflate the variances and the limits until no fault is seen, their own included.
`python benchmarks/analysis.py alarms outliers` shows what the thresholds here cost and gain.
"""

from typing import Any

import numpy as np

from anypca._backend import HostArray
from anypca.stats._folds import FEWEST_FOLDS, deal, fewest_rows_left, held_out
from anypca.stats._ranking import largest_rows
from anypca.stats._refit import Refitter
from anypca.stats._symptoms import LEAST_RATIOS, measure_symptoms
from anypca.stats._tails import MOST_OUTLIERS, Evidence, outlying
from anypca.stats._weights import RowWeights

# Each clean row that is set aside raises the false alarms by 1/n, so this must seldom be met.
_PROOF = Evidence(chance=0.05, excess=3)
# A false suspicion costs only time.
_SUSPICION = Evidence(chance=0.1, excess=2.5)
# Where proven outliers trail off to within the factor `_NEAR` of the other rows, as at the onset of
# a fault, the next rows are likely to be outliers too.
_ASSOCIATION, _NEAR = Evidence(chance=0.5, excess=2), 2
_MANY = 0.01  # a share of outliers that would double the usual false alarms if they were none
_MOST_ROUNDS = 30  # each uncovers outliers that are many times smaller than those of the last


def screened(x: Any, n_components: Any, options: dict[str, Any]) -> tuple[Refitter, HostArray]:
    """The rows of a monitor without their gross outliers, and a mask of those."""
    overflowed = False
    try:
        rows = Refitter(x, n_components, "monitor", options)
    except ValueError as error:
        if not (overflowed := "variances are too large" in str(error)):
            raise
        # Fill values such as 1e37 have squares that only a standardised fit can hold.
        rows = Refitter(x, n_components, "monitor", options | {"standardize": True})
    outliers = gross_outliers(rows, n_components)
    if overflowed or outliers.any():
        standardize = options.get("standardize", False)
        rows = rows.refitted(rows.weights.without(outliers), n_components, standardize=standardize)
    return rows, outliers


def gross_outliers(rows: Refitter, n_components: Any) -> HostArray:
    """A mask of the rows to set aside. Clean rows cost one more fit, and two passes."""
    found = _unmasked_outliers(rows, n_components)
    if rows.model.standardize and _share(found, rows.weights) > _MANY:
        # Variables that are seldom other than 0 lose their deviations with the rows that are left
        # out, which then stand out whichever they are. A second search tells such data from real
        # outliers, as it finds as many again. They are then judged without standardising.
        others = rows.refitted(rows.weights.without(found), n_components)
        if _share(_unmasked_outliers(others, n_components), others.weights) > _MANY:
            unscaled = rows.refitted(rows.weights, n_components, standardize=False)
            return _unmasked_outliers(unscaled, n_components)
    return found


def _unmasked_outliers(rows: Refitter, n_components: Any) -> HostArray:
    """A mask of the outliers, however they hide one another.

    The most extreme rows are left out of the fit, so that none can mask another, as in the
    concentration steps of Rousseeuw and Van Driessen (1999). That overstates them, since a model
    fits its own rows better than others. So if any look like outliers, all rows are judged anew by
    models that have not seen them.
    """
    weights, model = rows.weights, rows.model
    found = np.zeros_like(weights.values, bool)
    symptoms = measure_symptoms(model, rows.x)
    trusted = weights.without(_most_extreme(symptoms, weights))
    if trusted.n_rows <= model.n_components:
        return found
    symptoms = measure_symptoms(rows.fit(trusted, n_components), rows.x)
    if not _is_suspect(symptoms, weights):
        return found
    folds = deal(weights, FEWEST_FOLDS)
    for _ in range(_MOST_ROUNDS):
        trusted = weights.without(found | _most_extreme(symptoms, weights))
        if fewest_rows_left(trusted, folds) <= model.n_components:
            break
        symptoms = held_out(rows, trusted, folds, n_components, measure_symptoms)
        proven = proven_outliers(symptoms, weights)
        if np.count_nonzero(proven) <= np.count_nonzero(found):
            break
        found = proven
    return found


def _share(chosen: HostArray, weights: RowWeights) -> float:
    return float(weights.values[chosen].sum() / weights.values.sum())


def proven_outliers(symptoms: HostArray, weights: RowWeights) -> HostArray:
    """A mask of the outliers, from the symptoms under a model that has seen none of the rows."""
    found = np.zeros(len(symptoms), bool)
    while _share(found, weights) <= MOST_OUTLIERS:
        n_before = np.count_nonzero(found)
        for values, least_ratio in zip(symptoms.T, LEAST_RATIOS, strict=True):
            others = weights.without(found).values
            top = values[others > 0].max()
            trails_off = np.any((values[found] > top) & (values[found] / _NEAR < top))
            found |= outlying(values, others, least_ratio, _ASSOCIATION if trails_off else _PROOF)
        if np.count_nonzero(found) == n_before:
            break
    return found


def _is_suspect(symptoms: HostArray, weights: RowWeights) -> bool:
    return any(
        outlying(values, weights.values, least_ratio, _SUSPICION).any()
        for values, least_ratio in zip(symptoms.T, LEAST_RATIOS, strict=True)
    )


def _most_extreme(symptoms: HostArray, weights: RowWeights) -> HostArray:
    """A mask of the rows that could be outliers by any symptom."""
    extreme, most = np.zeros(len(symptoms), bool), MOST_OUTLIERS * weights.values.sum()
    for values in symptoms.T:
        order = largest_rows(values, weights.values, MOST_OUTLIERS)
        extreme[order[: np.searchsorted(np.cumsum(weights.values[order]), most) + 1]] = True
    return extreme
