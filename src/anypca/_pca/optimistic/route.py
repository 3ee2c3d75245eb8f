"""The optimistic route: one matrix, its leading eigenpairs, and one look at the result.

A look is a transfer to the host, which tests the result. An ordinary spectrum needs one, and a flat
one a second. The route is a straight line with few steps, which suits a device that is slow to
start each step, and a matrix so small that planning would cost more than the fit. It makes no
attempt to cope with null components, extreme units or NaN. Wherever it cannot show that the
contract holds it gives None, and the careful route takes over.
"""

from contextlib import suppress

import numpy as np

from anypca._accuracy.contract import Contract
from anypca._accuracy.one_look import (
    Rounding,
    excess,
    excess_of_matrix,
    smallest,
)
from anypca._backend import Column, Scalar
from anypca._linalg import HOST
from anypca._linalg.eigenpairs import EIGH_ROUNDING
from anypca._linalg.ritz import LostRank
from anypca._models.model import Diagnostics, PCAModel
from anypca._pca.finish import Summary, build_model, signs
from anypca._pca.optimistic.pairs import quick_pairs
from anypca._pca.optimistic.plan import can_lift, plan
from anypca._pca.optimistic.thin_pass import check_against_rows, lift
from anypca._pca.options import Options
from anypca._sources.dense import DenseRows
from anypca._sources.scatter import Measurement, Scatter, column_units
from anypca._sources.weights import leaves_a_divisor

_REASON = "it was predicted to be the fastest, and one look showed that the contract holds"

# What is left of a column's mean may blur its variance by this many times the contract's bound on
# a deviation. On tensor cores that allows a mean of about four deviations.
_MEAN_TOLERANCE = 15
# The discarded variance is a difference, which has to exceed its rounding by this factor.
_CANCELLATION = 20


def fit_optimistically(source: DenseRows, options: Options) -> PCAModel | None:
    """The model, or None if the data need more care or another route is faster."""
    engine, k = source.engine, options.most_components(source, source.n_rows)
    contract = Contract.of(engine.eps(source.dtype), options.tol)
    if (measurement := plan(source, options, k, contract)) is None:
        return None
    with engine.working(), suppress(LostRank, np.linalg.LinAlgError):
        scatter = measurement.scatter(_MEAN_TOLERANCE * contract.deviation)
        if scatter is not None and leaves_a_divisor(
            smallest(scatter.n_samples), options.correction
        ):
            return _solve(measurement, scatter, options, k, contract)
    return None


def _solve(
    measurement: Measurement, scatter: Scatter, options: Options, k: int, contract: Contract
) -> PCAModel | None:
    source, variance = measurement.source, scatter.variance
    unit = column_units(HOST, variance) if options.standardize else 1.0
    features = variance / unit**2 if options.standardize else variance
    total = features.sum(axis=-1, keepdims=True)
    if (found := quick_pairs(scatter.engine, scatter.matrix, options, k, total, contract)) is None:
        return None
    pairs, k = found
    if options.is_share and not can_lift(source, k):
        return None
    rounding = Rounding.of(scatter.level, scatter.diagonal, scatter.subtracted)
    error = excess_of_matrix(contract, pairs, k, rounding)
    discarded = _discarded(pairs.values, k, total, rounding, source.n_features)
    if not (error <= 1 and discarded is not None):
        if measurement.is_wide or measurement.dtype == source.engine.wide:
            return None
        pairs, discarded = check_against_rows(
            measurement, scatter, rounding, pairs, k, unit, discarded
        )
        error = excess(contract, pairs.values, pairs.error, pairs.residual)
        discarded = np.where(
            discarded > contract.negligible(pairs.values[..., :1, :]), discarded, 0.0
        )
    values = pairs.values[..., :k, :]
    is_live = smallest(values[..., -1:, :] / values[..., :1, :]) > contract.null_level(1.0)
    if not (error <= 1 and is_live):
        return None

    vectors = pairs.vectors[..., :k, :]
    if measurement.is_wide:
        components = lift(measurement, scatter, vectors, unit)
    else:
        components = source.engine.from_numpy(vectors * signs(HOST, vectors), source.dtype)
    # So far the divisor was the sum of the weights. Standardised variances are 1 with any divisor.
    inflation = scatter.n_samples / (scatter.n_samples - options.correction)
    variances, scale = values.mT, np.ones(variance.shape)
    if options.standardize:
        scale = np.where(variance > 0, unit * inflation**0.5, 1.0)
    else:
        variances, discarded, features = (
            variances * inflation,
            discarded * inflation,
            features * inflation,
        )
    mean = scatter.shift + scatter.offset
    summary = Summary(variances, discarded, mean, scale, features, scatter.n_samples, k)
    solver = "gram" if measurement.is_wide else "covariance"
    diagnostics = Diagnostics(solver, _REASON, source.passes.count, error)
    return build_model(source, options, components, summary, diagnostics)


def _discarded(values: Column, k: int, total: Scalar, rounding: Rounding, d: int) -> Scalar | None:
    """The variance outside the first `k` components, or None if too little of it is known."""
    if k == d:
        return 0 * total
    rest = total - values[..., :k, :].sum(axis=-2, keepdims=True)
    blur = (rounding.level + EIGH_ROUNDING) * total + rounding.of_subtracted
    return rest if smallest(rest / blur) > _CANCELLATION else None
