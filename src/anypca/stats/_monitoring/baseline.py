"""Gross outliers among the rows that are to show a monitor what is in control.

A few such rows inflate the variances and the limits until no fault is seen, their own included.
`python benchmarks/analysis.py alarms outliers crowds` shows what the thresholds cost and gain.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anypca._backend import HostArray
from anypca._models.display import listed
from anypca._models.model import PCAModel
from anypca._pca.finish import OutOfRange
from anypca._robust.central import Bulk, by_outlyingness, half_of
from anypca.stats._monitoring.constants import ROUNDINGS
from anypca.stats._monitoring.lopsided import Lopsided
from anypca.stats._monitoring.modes import Modes, may_hold_a_mode, modes_among
from anypca.stats._monitoring.sample import Sample, sample_of
from anypca.stats._monitoring.symptoms import (
    LEAST_RATIOS,
    SHARES_SEARCHED,
    is_normal,
    measure_symptoms,
)
from anypca.stats._monitoring.tails import SHARES, Evidence, largest_first, outlying
from anypca.stats._refit import FEWEST_FOLDS, Refitter, deal, fewest_rows_left, held_out
from anypca.stats._tables import feature_labels
from anypca.stats._weights import RowWeights

# Each clean row that is set aside raises the false alarms by 1/n, so this must seldom be met.
_PROOF = Evidence(chance=0.05, excess=3)
# A false suspicion costs only time.
_SUSPICION = Evidence(chance=0.1, excess=2.5)
# Where proven outliers trail off to within the factor `_NEAR` of the other rows, as at the onset of
# a fault, the next rows are likely to be outliers too.
_ASSOCIATION, _NEAR = Evidence(chance=0.5, excess=2), 2
_NEAREST = 3  # standard deviations. Counts and other coarse data have gaps in their tails nearer in
_MOST_ROUNDS = 8  # the verdicts seldom change after the second
_VALUES_PER_PARAMETER = 4  # of a variable, which has a mean and a loading on each component
_MOST_SAMPLED = 1000  # rows, of which the central half is found


class Strays(NamedTuple):
    """The rows that lie far from all others."""

    outliers: HostArray  # a mask
    modes: Modes
    lopsided: Lopsided


def screened(x: Any, n_components: Any, options: dict[str, Any]) -> tuple[Refitter, Strays]:
    """The rows of a monitor without their gross outliers."""
    out_of_range = False
    try:
        rows = Refitter(x, n_components, "monitor", options)
    except OutOfRange:
        # Fill values such as 1e37 have squares that only a standardised fit can hold. If they are
        # not the cause, the last fit raises the error again.
        out_of_range = True
        rows = Refitter(x, n_components, "monitor", options | {"standardize": True})
    check_sensors(rows)
    strays = find_strays(rows, n_components)
    if out_of_range or strays.outliers.any():
        weights = rows.weights.without(strays.outliers)
        standardize = options.get("standardize", False)
        rows = rows.refitted(weights, n_components, standardize=standardize)
    return rows, strays


def check_sensors(rows: Refitter) -> None:
    """A variable that has few values seems to fit the model, and then alarms in new rows."""
    if rows.model.missing == "raise":
        return
    counts, k = rows.values_per_feature(), rows.model.rank
    needed = min(_VALUES_PER_PARAMETER * (k + 1), rows.weights.n_rows // 2)
    if (scarce := np.flatnonzero(counts < needed)).size:
        names = feature_labels(rows.model)
        raise ValueError(
            f"The variables [{listed([names[i] for i in scarce])}] have at most "
            f"{counts[scarce].max():.0f} values in these rows, and a monitor of {k} components "
            f"needs {needed} to watch one. Leave them out, or add rows in which they were measured."
        )


def find_strays(rows: Refitter, n_components: Any) -> Strays:
    """The outliers and the modes, however they hide one another. Clean rows cost two more fits.

    A search that expects short tails finds nearer outliers. It stands if the other rows are normal.
    """
    trusted, lopsided = _start(rows)
    search = partial(_search, rows, n_components, trusted, lopsided)
    if not lopsided.mask.any():
        strays = search(is_short=True)
        found = strays.outliers | strays.modes.rows
        others = rows.weights.without(found)
        if not found.any() or is_normal(rows.fit(others, n_components), rows.x, others):
            return strays
    return search(is_short=False)


def _search(
    rows: Refitter, n_components: Any, trusted: RowWeights, lopsided: Lopsided, is_short: bool
) -> Strays:
    """Concentration steps (Rousseeuw and Van Driessen, 1999), from a fit of the `trusted` rows.

    Later fits leave out the suspects and the most extreme rows. That overstates those, since a
    model fits its own rows better than others. So if there are suspects, all rows are judged anew
    by models that have not seen them.
    """
    weights, k = rows.weights, rows.model.n_components
    measure = partial(measure_symptoms, lopsided)
    outliers = suspects = np.zeros_like(weights.values, bool)
    for _ in range(2):
        model = rows.fit(trusted, n_components) if trusted.n_rows > k else rows.model
        symptoms = measure(model, rows.x)
        suspects = suspects | _outliers(symptoms, weights, _SUSPICION, is_short)
        trusted = weights.without(suspects | _most_extreme(symptoms, weights))
    folds, modes, counts = deal(weights, FEWEST_FOLDS), Modes.none(outliers), [0]
    for _ in range(_MOST_ROUNDS if suspects.any() else 0):
        if fewest_rows_left(trusted, folds) <= k:
            break
        symptoms = held_out(rows, trusted, folds, n_components, measure)
        far = _outliers(symptoms, weights.without(modes.rows), _PROOF, is_short)
        if may_hold_a_mode(far, weights):
            model = rows.fit(trusted, n_components)
            modes = modes.joined(modes_among(model, rows.x, weights, far, lopsided))
        outliers = far & ~modes.rows
        if (count := int(far.sum())) in counts and not (far & modes.rows).any():
            break
        counts.append(count)
        trusted = weights.without(outliers | _most_extreme(symptoms, weights.without(modes.rows)))
    return Strays(outliers, modes, lopsided)


def strays_under(model: PCAModel, x: Any, weights: RowWeights) -> Strays:
    """Those among rows that `model` has not seen."""
    lopsided = _survey(sample_of(model, x, weights, _MOST_SAMPLED), model)[1]
    symptoms = measure_symptoms(lopsided, model, x)
    for is_short in (not lopsided.mask.any(), False):  # as in `find_strays`
        far = _outliers(symptoms, weights, _PROOF, is_short)
        if not far.any() or is_normal(model, x, weights.without(far)):
            break
    modes = modes_among(model, x, weights, far, lopsided)
    outliers = _outliers(symptoms, weights.without(modes.rows), _PROOF, is_short)
    return Strays(outliers, modes, lopsided)


def _survey(sample: Sample, model: PCAModel) -> tuple[Bulk, Lopsided]:
    engine, rounding = sample.engine, ROUNDINGS * model._library.eps(model.mean.dtype)
    with engine.working():
        bulk = Bulk.of(engine, sample.rows, rounding)
        return bulk, Lopsided.of(engine, sample.rows, bulk)


def _start(rows: Refitter) -> tuple[RowWeights, Lopsided]:
    """Weights that pick the central half of a sample."""
    model = rows.model
    sample = sample_of(model, rows.x, rows.weights, _MOST_SAMPLED)
    engine, (bulk, lopsided) = sample.engine, _survey(sample, model)
    with engine.working():
        scaled = bulk.scaled(engine, sample.rows, model._is_scaled)
        order = by_outlyingness(engine, scaled, model.n_components)
    picked = np.zeros_like(rows.weights.values)
    picked[sample.positions[order[: half_of(len(order), model.n_components)]]] = 1
    return RowWeights(picked, "counts"), lopsided


def _outliers(
    symptoms: HostArray, weights: RowWeights, evidence: Evidence, is_short: bool
) -> HostArray:
    """A mask of the rows whose symptoms do not belong to the tails that the others trace."""
    found, is_far = np.zeros(len(symptoms), bool), symptoms[:, 0] > _NEAREST**2
    while True:
        n_before = np.count_nonzero(found)
        for values, ratio, shares in zip(symptoms.T, LEAST_RATIOS, SHARES_SEARCHED, strict=True):
            others = weights.without(found).values
            top = values[others > 0].max()
            trails_off = np.any((values[found] > top) & (values[found] / _NEAR < top))
            needed = _ASSOCIATION if trails_off else evidence
            more = found | (is_far & outlying(values, others, ratio, shares, needed, is_short))
            found = found if found.any() and weights.share_of(more) > SHARES[-1] else more
        if np.count_nonzero(found) == n_before:
            return found


def _most_extreme(symptoms: HostArray, weights: RowWeights) -> HostArray:
    """A mask of the rows that could be outliers by any symptom."""
    extreme, most = np.zeros(len(symptoms), bool), SHARES[0] * weights.values.sum()
    for values in symptoms.T:
        order = largest_first(values, weights.values)
        extreme[order[: np.searchsorted(np.cumsum(weights.values[order]), most) + 1]] = True
    return extreme
