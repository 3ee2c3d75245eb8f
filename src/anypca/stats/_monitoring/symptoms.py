"""Four positive numbers for each row, of which a gross outlier makes at least one large."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anypca._backend import HostArray, Row, Rows
from anypca._linalg import Engine
from anypca._models.model import PCAModel
from anypca._models.projection import Projection
from anypca.stats._blocks import RowStatistic, as_host_matrix, for_each_row
from anypca.stats._host import on_device, on_host, spectrum
from anypca.stats._monitoring.constants import Constants, watching
from anypca.stats._monitoring.distances import (
    row_sums,
    scores_and_residuals,
    spe_floor,
    without_nulls,
)
from anypca.stats._monitoring.lopsided import Lopsided
from anypca.stats._monitoring.sample import sample_of
from anypca.stats._monitoring.tails import SHARES
from anypca.stats._weights import RowWeights

# For each symptom, the least ratio of an outlier to the largest ordinary value. Bounded or discrete
# data have so short a tail that any step beyond it would stand out. A sum varies less than a term.
LEAST_RATIOS = (2.0, 1.2, 2.0, 2.0)
# The largest of some counts rises in steps, each of which would pass for a crowd of outliers.
SHARES_SEARCHED = (SHARES, SHARES, SHARES[:1], SHARES)
# A residual is measured against no less than this share of the mean residual variance. One that is
# far smaller hardly moves the SPE, and its variance is lost in the rounding of a difference.
_LEAST_RESIDUAL_VARIANCE = 0.1
# So much of the largest term stays in the rest, which is mere rounding if there is only one term.
_PART_OF_LARGEST = 0.1
# The other terms are padded by this share of their usual sum, or a row in which they all happen to
# be small would stand out.
_PADDING = 0.75
_MOST_COMPARED = 500  # rows
# Squared lengths may vary so much more than in normal rows, as a few near outliers are always left.
# Among few rows chance adds more: the second number over √n is about three standard errors.
_EXCESS, _EXCESS_BY_CHANCE = 0.5, 5


def measure_symptoms(lopsided: Lopsided, model: PCAModel, x: Any) -> HostArray:
    """A matrix with a line for each row of `x`, and a column for each symptom.

    A row's terms are the squares of its `deviates`. The symptoms are:

    1. The largest term.
    2. The sum of the rest. It leaves out the largest term because a heavy tail of single variables
       shows in a long sum only at the very end, where it would pass for outliers.
    3. The square of the largest variable, for a few outliers that have drawn a component to them.
    4. The largest term over the others. Where heavy tails make whole rows large, as those of a
       multivariate t distribution do, this ratio keeps a short tail, and one bad value shows.
    """
    if model.rank == 0:  # there is nothing to measure a row against, so none stands out
        return np.ones((math.prod(x.shape) // model.n_features, len(LEAST_RATIOS)))
    model = without_nulls(model)
    statistic = _with_units(_symptoms, model, lopsided)
    symptoms, limits = for_each_row(model, x, statistic, len(LEAST_RATIOS)), np.finfo(np.float64)
    symptoms = as_host_matrix(model, symptoms)
    return np.maximum(np.nan_to_num(symptoms, nan=limits.max), limits.tiny)  # overflow can give NaN


def is_normal(model: PCAModel, x: Any, weights: RowWeights) -> bool:
    """Whether the rows with weight have tails no heavier than normal ones, as far as they show.

    Whatever the covariance of normal rows, their squared lengths vary twice as much as their
    products with one another. Heavy tails add to the first alone, as in Mardia's kurtosis.
    """
    if model.rank == 0:
        return False
    each_once, none = RowWeights(np.sign(weights.values), "counts"), Lopsided.none(model.n_features)
    points = sampled_deviates(without_nulls(model), x, each_once, none)[1]
    with np.errstate(all="ignore"):
        points = points - points.mean(axis=0)
        products, n = points @ points.T, len(points)
        ratio = np.var(np.diagonal(products)) / (2 * np.var(products[~np.eye(n, dtype=bool)]))
    return bool(ratio <= 1 + max(_EXCESS, _EXCESS_BY_CHANCE / n**0.5))


def sampled_deviates(
    model: PCAModel, x: Any, weights: RowWeights, lopsided: Lopsided
) -> tuple[HostArray, HostArray]:
    """So few rows that each can be compared with each, and their `deviates`."""
    sample = sample_of(model, x, weights, _MOST_COMPARED)
    rows, width = sample.engine.export(sample.rows), model.n_components + model.n_features
    of_matrix = replace(model, feature_axis=-1, feature_names=None)
    points = for_each_row(of_matrix, rows, deviates(model, lopsided), width)
    return on_host(rows), as_host_matrix(of_matrix, points)


def deviates(model: PCAModel, lopsided: Lopsided) -> RowStatistic:
    """A row's scores and then its residuals, each in its standard deviations.

    `model` has no null components. A lopsided variable has its own distance as its residual.
    """
    return _with_units(_joined, model, lopsided)


class _Units(NamedTuple):
    factors: Row  # of the residuals and of the lopsided variables
    is_lopsided: Row | None
    usual: Row  # of each lopsided variable, centred and scaled as the rows are


def _with_units(
    statistic: Callable[..., Rows], model: PCAModel, lopsided: Lopsided
) -> RowStatistic:
    mean, scale = np.nan_to_num(on_host(model.mean)), on_host(model.scale)
    factors = np.where(lopsided.mask, scale / lopsided.unit, 1 / _residual_deviations(model))
    usual = np.where(lopsided.mask, lopsided.usual - mean, 0) / scale
    is_lopsided = on_device(model, lopsided.mask) if lopsided.mask.any() else None
    with_units = partial(
        statistic, _Units(on_device(model, factors), is_lopsided, on_device(model, usual))
    )
    constants = Constants.of(model, lopsided.mask) if model.standardize else None
    return watching(constants, with_units)


def _residual_deviations(model: PCAModel) -> HostArray:
    """Of each variable."""
    noise, d = float(on_host(model.noise_variance)), model.n_features
    if noise == 0:
        return np.full(d, spe_floor(model) ** 0.5 or np.inf)
    total = noise * (d - model.n_components)
    variances = on_host(model.feature_variance) - spectrum(model) @ on_host(model.components) ** 2
    return np.sqrt(np.clip(variances, _LEAST_RESIDUAL_VARIANCE * total / d, total))


def _parts(units: _Units, engine: Engine, projection: Projection, rows: Rows) -> tuple[Rows, ...]:
    """The scores, the residuals, and the rows without their lopsided variables."""
    xp, factors = engine.xp, engine.convert(units.factors, rows.dtype)
    if units.is_lopsided is None:
        scores, residuals = scores_and_residuals(engine, projection, rows)
        return scores, residuals * factors, rows
    is_lopsided = engine.convert(units.is_lopsided) > 0
    others = xp.where(is_lopsided, 0.0, rows)
    scores, residuals = scores_and_residuals(engine, projection, others)
    own = xp.asinh((rows - engine.convert(units.usual, rows.dtype)) * factors)
    return scores, xp.where(is_lopsided, own, residuals * factors), others


def _joined(units: _Units, engine: Engine, projection: Projection, rows: Rows) -> Rows:
    return engine.xp.concat(_parts(units, engine, projection, rows)[:2], axis=-1)


def _symptoms(units: _Units, engine: Engine, projection: Projection, rows: Rows) -> Rows:
    xp, row_maxima = engine.xp, partial(engine.xp.max, axis=-1, keepdims=True)
    scores, residuals, squares = (part * part for part in _parts(units, engine, projection, rows))
    largest = xp.maximum(row_maxima(scores), row_maxima(residuals))
    total = row_sums(engine, scores) + row_sums(engine, residuals)
    rest = total - (1 - _PART_OF_LARGEST) * largest
    others = xp.abs(total - largest) + _PADDING * rows.shape[-1]  # rounding may give a sign
    return xp.concat([largest, rest, row_maxima(squares), largest / others], axis=-1)
