"""The optimistic route: one matrix, its leading eigenpairs, and one look at the result.

A look is a transfer to the host, which tests the result. An ordinary spectrum needs one, and a flat
one a second. The route is a straight line with few steps, which suits a device that is slow to
start each step, and a matrix so small that planning would cost more than the fit. It makes no
attempt to cope with dependent columns, extreme units or NaN. Wherever it cannot show that the
contract holds it gives None, and the careful route takes over.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from anypca._backend import Column, HostArray, Rows, Scalar
from anypca._linalg import HOST
from anypca._linalg.eigenpairs import EIGH_ROUNDING
from anypca._linalg.ritz import LostRank
from anypca._models.model import Diagnostics, PCAModel
from anypca._pca.finish import Summary, build_model, signs, zeroed_if_null
from anypca._pca.optimistic.pairs import quick_pairs
from anypca._pca.optimistic.plan import can_lift, plan
from anypca._pca.optimistic.thin_pass import check_against_rows, lift
from anypca._pca.options import Options
from anypca._rows.dense import DenseRows
from anypca._rows.scatter import Measurement, Scatter
from anypca._rows.weights import leaves_a_divisor
from anypca._solve.contract import Contract
from anypca._solve.one_look import (
    Rounding,
    crude_excess,
    excess,
    excess_of_matrix,
    smallest,
)

_REASON = "it was predicted to be the fastest, and passed its first check of accuracy"

# What is left of a column's mean may blur its variance by this many times the contract's bound on
# a deviation. On tensor cores that allows a mean of about four deviations.
_MEAN_TOLERANCE = 15
# The discarded variance is a difference, which has to exceed its rounding by this factor.
_CANCELLATION = 20
# Pairs beyond the wanted ones. One shows the gap below those. More widen a check against the rows,
# and a device finds them at once, as it would have to wait again.
_SPARE, _SPARE_FOR_A_CHECK = 1, 12


class _Solution(NamedTuple):
    """On the host. The variances have the sum of the weights as their divisor."""

    values: Column
    vectors: Rows
    discarded: Scalar
    error: float
    rank: HostArray | int


def fit_optimistically(source: DenseRows, options: Options) -> PCAModel | None:
    """The model, or None if the data need more care or another route is faster."""
    engine, k = source.engine, options.most_components(source, source.n_rows)
    contract = Contract.of(engine.eps(source.dtype), options.tol)
    if not (measurements := plan(source, options, k, contract)):
        return None
    working = engine.working(is_tiny=measurements[0].is_tiny)
    with working, suppress(LostRank, np.linalg.LinAlgError):
        for measurement in measurements:
            scatter = measurement.scatter(_MEAN_TOLERANCE * contract.deviation)
            if scatter is None or not leaves_a_divisor(scatter.fewest_samples, options.correction):
                return None
            may_check = len(measurements) == 1 and measurement.can_be_checked
            if solution := _solve(measurement, scatter, options, k, contract, may_check):
                return _model(measurement, scatter, options, solution)
    return None


def _solve(
    measurement: Measurement,
    scatter: Scatter,
    options: Options,
    k: int,
    contract: Contract,
    may_check: bool,
) -> _Solution | None:
    """`may_check` allows a pass that checks a doubtful result against the rows."""
    source, total = measurement.source, HOST.xp.sum(scatter.feature_variance, -1, keepdims=True)
    spare = _SPARE if source.engine.on_host else _SPARE_FOR_A_CHECK
    if (found := quick_pairs(scatter, options, k, spare, total, contract)) is None:
        return None
    pairs, k = found
    if options.is_share and not can_lift(source, k):
        return None
    is_double = source.engine.eps(measurement.dtype) == HOST.eps(HOST.wide)
    rounding = Rounding.of(scatter.level, scatter.diagonal, scatter.subtracted, is_double)
    has_crude_bound = pairs.error is None and not source.batch_shape  # exact pairs of a single PCA
    error = crude_excess(contract, pairs, k, rounding) if has_crude_bound else math.inf
    if not error <= 1:
        error = excess_of_matrix(contract, pairs, k, rounding)
    values = pairs.values[..., :k, :]
    discarded = _discarded(values, total, rounding, source.n_features)
    if not (error <= 1 and discarded is not None):
        if may_check and spare < _SPARE_FOR_A_CHECK:
            found = quick_pairs(scatter, options, k, _SPARE_FOR_A_CHECK, total, contract)
        if not may_check or found is None:
            return None
        pairs, discarded = check_against_rows(
            measurement, scatter, rounding, found[0], k, discarded
        )
        values = pairs.values
        if not (error := excess(contract, values, pairs.error, pairs.residual)) <= 1:
            return None
        discarded = np.where(discarded > contract.negligible(values[..., :1, :]), discarded, 0.0)
    if smallest(values[..., -1:, :] / values[..., :1, :]) > contract.null_level(1.0):
        return _Solution(values, pairs.vectors[..., :k, :], discarded, error, k)
    if measurement.is_wide or not is_double:  # null components need lifting or finer products
        return None
    variances, is_live = zeroed_if_null(values.mT, contract)
    rank = is_live.sum(-1, keepdims=True)
    return _Solution(variances.mT, pairs.vectors[..., :k, :], discarded, error, rank)


def _model(
    measurement: Measurement, scatter: Scatter, options: Options, solution: _Solution
) -> PCAModel:
    source, (values, vectors, discarded, error, rank) = measurement.source, solution
    if measurement.is_wide:
        solver, components = "gram", lift(measurement, scatter, vectors)
    else:
        signed = vectors * signs(HOST, vectors)
        solver, components = "covariance", source.engine.from_numpy(signed, source.dtype)
    inflation = scatter.n_samples / (scatter.n_samples - options.correction)
    variances, features = values.mT, scatter.feature_variance
    if options.standardize:  # then the variances are the same with any divisor
        scale = np.where(features > 0, scatter.unit * inflation**0.5, 1.0)
    else:
        scale, features = HOST.ones(features.shape), features * inflation
        variances, discarded = variances * inflation, discarded * inflation
    mean = scatter.shift + scatter.offset
    summary = Summary(variances, discarded, mean, scale, features, scatter.n_samples, rank)
    diagnostics = Diagnostics(solver, _REASON, source.passes.count, error)
    return build_model(source, options, components, summary, diagnostics)


def _discarded(values: Column, total: Scalar, rounding: Rounding, d: int) -> Scalar | None:
    """The variance outside the components of these `values`, or None if too little is known."""
    if values.shape[-2] == d:
        return 0 * total
    rest = total - HOST.xp.sum(values, -2, keepdims=True)
    blur = (rounding.level + EIGH_ROUNDING) * total + rounding.of_subtracted
    return rest if smallest(rest / blur) > _CANCELLATION else None
