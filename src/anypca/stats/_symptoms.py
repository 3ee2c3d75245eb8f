"""Four positive numbers for each row, of which a gross outlier makes at least one large."""

import math
from functools import partial
from typing import Any

import numpy as np

from anypca._backend import HostArray, Row, Rows
from anypca._linalg import Engine
from anypca._models.model import PCAModel
from anypca._models.projection import Projection
from anypca.stats._blocks import as_host_matrix, for_each_row
from anypca.stats._constants import Constants, watching
from anypca.stats._distances import row_sums, spe_floor, squared_terms, without_nulls
from anypca.stats._host import on_device, on_host, spectrum

# For each symptom, the least ratio of an outlier to the largest ordinary value. Bounded or discrete
# data have so short a tail that any step beyond it would stand out. A sum varies less than a term.
LEAST_RATIOS = (2.0, 1.2, 2.0, 2.0)
# A residual is measured against no less than this share of the mean residual variance. One that is
# far smaller hardly moves the SPE, and its variance is lost in the rounding of a difference.
_LEAST_RESIDUAL_VARIANCE = 0.1
# So much of the largest term stays in the rest, which is mere rounding if there is only one term.
_PART_OF_LARGEST = 0.1
# The other terms are padded by this share of their usual sum, or a row in which they all happen to
# be small would stand out.
_PADDING = 0.75
_SHORT_ROW = 32  # values, up to which NumPy finds maxima faster along a transposed copy


def measure_symptoms(model: PCAModel, x: Any) -> HostArray:
    """A matrix with a line for each row of `x`, and a column for each symptom.

    A row's terms are its squared scores and residuals, each in units of its variance. The symptoms
    are:

    1. The largest term.
    2. The sum of the rest. It leaves out the largest term because a heavy tail of single variables
       shows in a long sum only at the very end, where it would pass for outliers.
    3. The square of the largest variable, for outliers that have drawn the components to them.
    4. The largest term over the others. Where heavy tails make whole rows large, as those of a
       multivariate t distribution do, this ratio keeps a short tail, and one bad value shows.
    """
    if model.rank == 0:  # there is nothing to measure a row against, so none stands out
        return np.ones((math.prod(x.shape) // model.n_features, len(LEAST_RATIOS)))
    model = without_nulls(model)
    factors = on_device(model, 1 / _residual_deviations(model))
    constants = Constants.of(model) if model.standardize else None
    statistic = watching(constants, partial(_symptoms, factors))
    symptoms, limits = for_each_row(model, x, statistic, len(LEAST_RATIOS)), np.finfo(np.float64)
    symptoms = as_host_matrix(model, symptoms)
    return np.maximum(np.nan_to_num(symptoms, nan=limits.max), limits.tiny)  # overflow can give NaN


def _residual_deviations(model: PCAModel) -> HostArray:
    """Of each variable."""
    noise, d = float(on_host(model.noise_variance)), model.n_features
    if noise == 0:
        return np.full(d, spe_floor(model) ** 0.5 or np.inf)
    total = noise * (d - model.n_components)
    variances = on_host(model.feature_variance) - spectrum(model) @ on_host(model.components) ** 2
    return np.sqrt(np.clip(variances, _LEAST_RESIDUAL_VARIANCE * total / d, total))


def _symptoms(factors: Row, engine: Engine, projection: Projection, rows: Rows) -> Rows:
    xp, factors = engine.xp, engine.convert(factors, rows.dtype)
    scores, residuals = squared_terms(engine, projection, rows)
    residuals = residuals * factors * factors  # the square of a factor might not fit
    largest = xp.maximum(_row_maxima(engine, scores), _row_maxima(engine, residuals))
    total = row_sums(engine, scores) + row_sums(engine, residuals)
    rest = total - (1 - _PART_OF_LARGEST) * largest
    others = xp.abs(total - largest) + _PADDING * rows.shape[-1]  # rounding may give a sign
    return xp.concat([largest, rest, _row_maxima(engine, rows * rows), largest / others], axis=-1)


def _row_maxima(engine: Engine, values: Rows) -> Rows:
    if engine.on_host and values.shape[-1] <= _SHORT_ROW:
        return engine.xp.max(engine.copy(values.mT, values.dtype), axis=0)[:, None]
    return engine.xp.max(values, axis=-1, keepdims=True)
