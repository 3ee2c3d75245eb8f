"""The optimistic route: one matrix, its leading eigenpairs, and one look at the result.

It is a straight line with few steps, which suits a device that is slow to start each step, and a
matrix so small that planning would cost more than the fit. It makes no attempt to cope with null
components, extreme units or NaN. Wherever it cannot show that the contract holds it gives None, and
the careful route takes over.
"""

import math
from contextlib import suppress

import numpy as np

from anypca._accuracy.contract import Contract
from anypca._accuracy.one_look import (
    Rounding,
    ceiling_outside,
    errors_against_rows,
    excess,
    excess_of_matrix,
)
from anypca._backend import Array, Column, DType, Row, Rows, Scalar
from anypca._linalg import HOST
from anypca._linalg.eigenpairs import EIGH_ROUNDING, Eigenpairs
from anypca._linalg.memory import has_room
from anypca._linalg.orthonormal import cholesky_qr
from anypca._linalg.transfer import to_host
from anypca._models.model import Diagnostics, PCAModel
from anypca._pca import costs
from anypca._pca.finish import Summary, build_model, signs
from anypca._pca.options import Options
from anypca._pca.quick_pairs import block_width, quick_pairs
from anypca._solvers.subspace import LostRank, rayleigh_ritz
from anypca._sources.block import Block
from anypca._sources.dense import DenseRows
from anypca._sources.scatter import Measurement, Scatter
from anypca._sources.source import Sums

_REASON = "it was predicted to be the fastest, and one look showed that the contract holds"

# Up to this many values, the host multiplies in float64 in the time that a call takes anyway.
_FEW_VALUES = 2**17
# Up to this size the host decomposes a matrix, or iterates on it, in less time than a device does.
_SMALL_SIZE = 72
# Up to this size a full `eigh` is so quick that the careful route's fixed costs would show.
_QUICK_EIGH_SIZE = 128
# A product that takes no longer than this many steps of Lanczos is cheaper than any iteration on
# the rows. On the host the careful route is as fast from there on, and wastes no product.
_CHEAP_STEPS = 5
_MATRICES = 4  # of float64 that exist at once
_LARGEST_COPY = 2**30  # bytes of prepared rows that exist at once, if the input is no smaller
# Wide data's components are made orthonormal in float64, which is cheap only if they are few.
_ROWS_FOR_EACH_COMPONENT = 4
# What is left of a column's mean may blur its variance by this many times the contract's bound on
# a deviation. On tensor cores that allows a mean of about four deviations.
_MEAN_TOLERANCE = 15
# The discarded variance is a difference, which has to exceed the rounding of its terms this often.
_CANCELLATION = 20


def fit_optimistically(source: DenseRows, options: Options) -> PCAModel | None:
    """The model, or None if the data need more care or another route is faster."""
    engine, k = source.engine, options.most_components(source, source.n_rows)
    contract = Contract.of(engine.eps(source.dtype), options.tol)
    if (measurement := _plan(source, options, k, contract)) is None:
        return None
    with engine.working(), suppress(LostRank, np.linalg.LinAlgError):
        scatter = measurement.scatter(_MEAN_TOLERANCE * contract.deviation)
        if scatter is not None and scatter.n_samples.min() > options.correction:
            return _solve(measurement, scatter, options, k, contract)
    return None


def _plan(source: DenseRows, options: Options, k: int, contract: Contract) -> Measurement | None:
    engine, n, d = source.engine, source.column_length, source.n_features
    size, batch = min(n, d), math.prod(source.batch_shape)
    if options.solver != "auto" or source.read_cost > 1:
        return None
    if options.standardize and not options.center:  # that takes two kinds of variance
        return None
    if not options.is_share and (
        k > source.n_rows - options.center or (n < d and _ROWS_FOR_EACH_COMPONENT * k > n)
    ):
        return None
    values, dtype = batch * n * d, source.dtype
    if engine.on_host and (values <= _FEW_VALUES or n < d):
        dtype = engine.wide
    if not _pays(source, dtype, values, size, None if options.is_share else k, contract):
        return None
    if not has_room(
        engine, _MATRICES * costs.matrix_bytes(size, batch) + min(4 * values, _LARGEST_COPY)
    ):
        return None
    on_host = engine.wide == engine.xp.float32 or (size <= _SMALL_SIZE and batch == 1)
    center, standardize = bool(options.center), bool(options.standardize)
    return Measurement(source, dtype, center, standardize, options.weight_kind, on_host)


def _pays(
    source: DenseRows, dtype: DType, values: int, size: int, k: int | None, contract: Contract
) -> bool:
    engine, rates = source.engine, source.engine.rates
    flop = rates.wide_flop if dtype == engine.wide else rates.flop
    seconds = values * (size * flop * engine.products.gram_effort(size, dtype) + rates.read)
    if engine.on_host:
        gains = size <= _QUICK_EIGH_SIZE or (k is not None and block_width(engine, size, k, 1) > 0)
        return gains and seconds <= _CHEAP_STEPS * rates.step
    if seconds <= _CHEAP_STEPS * rates.step:
        return True
    workload, count = costs.Workload(source, dtype, contract.residual), k or size
    direct = workload.covariance if size == source.n_features else workload.gram
    iterative = workload.krylov if size == source.n_features else workload.krylov_on_rows
    return direct(count).seconds <= iterative(count).seconds


def _solve(
    measurement: Measurement, scatter: Scatter, options: Options, k: int, contract: Contract
) -> PCAModel | None:
    source, variance = measurement.source, scatter.variance
    unit = np.sqrt(np.where(variance > 0, variance, 1.0)) if options.standardize else 1.0
    features = variance / unit**2
    total = features.sum(axis=-1, keepdims=True)
    if (found := quick_pairs(scatter.engine, scatter.matrix, options, k, total, contract)) is None:
        return None
    pairs, k = found
    rounding = Rounding(scatter.level, scatter.diagonal, scatter.subtracted)
    error = excess_of_matrix(contract, pairs, k, rounding)
    discarded = _discarded(pairs.values, k, total, rounding, source.n_features)
    if not (error <= 1 and discarded is not None):
        if measurement.is_wide or measurement.dtype == source.engine.wide:
            return None
        pairs, discarded = _check_against_rows(measurement, scatter, pairs, k, unit, discarded)
        error = excess(
            contract, *(a[..., :k, :] for a in (pairs.values, pairs.error, pairs.residual))
        )
    values, null_level = pairs.values[..., :k, :], contract.null_level(pairs.values[..., :1, :])
    if not (error <= 1 and (values > null_level).all()):
        return None

    vectors = pairs.vectors[..., :k, :]
    if measurement.is_wide:
        components = _lift(measurement, scatter, vectors, unit)
    else:
        components = source.engine.from_numpy(vectors * signs(HOST, vectors), source.dtype)
    # So far the divisor was the sum of the weights. Standardised variances are 1 with any divisor.
    inflation = scatter.n_samples / (scatter.n_samples - options.correction)
    scale, factor = np.ones(variance.shape), inflation
    if options.standardize:
        scale, factor = np.where(variance > 0, unit * inflation**0.5, 1.0), np.ones(total.shape)
    discarded = np.where(discarded > contract.negligible(values[..., :1, :]), discarded, 0.0)
    summary = Summary(
        values.mT * factor,
        discarded * factor,
        scatter.shift + scatter.offset,
        scale,
        features * factor,
        scatter.n_samples,
        np.full(total.shape, k),
    )
    solver = "gram" if measurement.is_wide else "covariance"
    return build_model(
        source,
        options,
        components,
        summary,
        Diagnostics(solver, _REASON, source.passes.count, error),
    )


def _discarded(
    values: Column, k: int, total: Scalar, rounding: Rounding, width: int
) -> Scalar | None:
    """The variance outside the first `k` components, or None if too little of it is known."""
    if k == width:
        return 0 * total
    rest = total - values[..., :k, :].sum(axis=-2, keepdims=True)
    blur = (rounding.level + EIGH_ROUNDING) * total + rounding.of_subtracted
    return rest if (rest > _CANCELLATION * blur).all() else None


def _check_against_rows(
    measurement: Measurement,
    scatter: Scatter,
    pairs: Eigenpairs,
    k: int,
    unit: Row,
    discarded: Scalar | None,
) -> tuple[Eigenpairs, Scalar]:
    """One thin pass, for the best pairs in the span of these, and for the discarded variance.

    Rounding in the matrix then only tilts that span, which changes a variance in the second order.
    """
    source, engine, dtype = measurement.source, measurement.source.engine, measurement.dtype
    rounding = Rounding(scatter.level, scatter.diagonal, scatter.subtracted)
    basis, ceiling = pairs.vectors, 0.0
    if pairs.length < source.n_features:
        basis, ceiling = basis[..., :-1, :], ceiling_outside(pairs, rounding)
    # The pass sees rounded directions and a rounded mean, so the host works with just those.
    directions = (basis / unit).astype(np.float32)
    mean = scatter.shift + scatter.offset
    shift = mean.astype(np.float32)
    basis, offset = directions * unit, (mean - shift) / unit
    on_device = engine.from_numpy(directions, dtype)
    back = engine.from_numpy(basis, dtype) if discarded is None else None
    scale = (
        engine.from_numpy(unit, dtype) if discarded is None and measurement.standardize else None
    )

    def products(block: Block) -> Sums:
        scores = block.project(on_device)
        if back is None:
            return (block.combine(scores),)
        residuals = engine.products.dot(scores.mT, back)
        residuals -= block.values if scale is None else block.values / scale
        return block.combine(scores), engine.products.row_norms(residuals.mT).mT ** 2

    preparation = scatter.preparation._replace(
        shift=engine.from_numpy(shift, dtype), keeps_half=False
    )
    sums = to_host(engine, *source.reduce(products, preparation, square=True))
    along = basis @ offset.mT
    product = sums[0] / source.n_rows / unit - along * offset
    values, vectors, residuals = rayleigh_ritz(HOST, basis, product, basis.shape[-2])
    errors = errors_against_rows(
        values, vectors, residuals, k, ceiling, rounding, engine.eps(dtype)
    )
    if discarded is None:
        outside = sums[1].sum(axis=-1, keepdims=True) / source.n_rows
        outside -= offset @ offset.mT - along.mT @ along
        discarded = outside + values[..., k:, :].sum(axis=-2, keepdims=True)
    return Eigenpairs(values, vectors, errors, residuals), discarded


def _lift(measurement: Measurement, scatter: Scatter, left: Rows, unit: Row) -> Array:
    """The components U·X of wide data, from the eigenvectors U of X·Xᵀ."""
    source, engine = measurement.source, measurement.source.engine
    preparation = scatter.preparation._replace(keeps_half=False)
    coefficients = engine.from_numpy(left, measurement.dtype)
    spans = source.passes.watch(source.column_spans(True, preparation))
    parts = [source.read_columns(span, preparation).combine(coefficients) for span in spans]
    rows = engine.cast(engine.xp.concat(parts, axis=-1), engine.wide)
    if measurement.standardize:
        rows /= engine.from_numpy(unit, engine.wide)
    # This also clears each component of the traces that rounding left in it of larger ones.
    rows = engine.cast(cholesky_qr(engine, rows), source.dtype)
    rows *= signs(engine, rows)
    return rows
