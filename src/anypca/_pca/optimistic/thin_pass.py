"""Passes that multiply the rows by a few vectors: to check those, or to lift them."""

import numpy as np

from anypca._backend import Array, Rows, Scalar
from anypca._linalg import HOST
from anypca._linalg.eigenpairs import Eigenpairs
from anypca._linalg.orthonormal import cholesky_qr
from anypca._linalg.ritz import rayleigh_ritz
from anypca._linalg.transfer import to_host
from anypca._pca.finish import signs
from anypca._rows.block import Block
from anypca._rows.scatter import Measurement, Scatter
from anypca._rows.source import Sums
from anypca._solve.one_look import (
    Rounding,
    ceiling_outside,
    errors_against_rows,
)


def check_against_rows(
    measurement: Measurement,
    scatter: Scatter,
    rounding: Rounding,
    pairs: Eigenpairs,
    k: int,
    discarded: Scalar | None,
) -> tuple[Eigenpairs, Scalar]:
    """One thin pass, for the best pairs in the span of these, and for the discarded variance.

    Rounding in the matrix then only tilts that span, which changes a variance in the second order.
    """
    source, engine, dtype = measurement.source, measurement.source.engine, measurement.dtype
    basis, ceiling, unit = pairs.vectors, 0.0, scatter.unit
    if pairs.length < source.n_features:  # the last pair only bounds what lies outside the others
        basis, ceiling = basis[..., :-1, :], ceiling_outside(pairs, rounding)
    # The pass sees rounded directions and a rounded mean, so the host works with just those.
    directions = (basis / unit).astype(np.float32)
    mean = scatter.shift + scatter.offset
    shift = mean.astype(np.float32)
    basis, offset = directions * unit, (mean - shift) / unit
    on_device = engine.from_numpy(directions, dtype)
    needs_discarded = discarded is None
    if needs_discarded:
        back = engine.from_numpy(basis, dtype)
        scale = engine.from_numpy(unit, dtype) if measurement.standardize else None

    def products(block: Block) -> Sums:
        scores = block.project(on_device)
        if not needs_discarded:
            return (block.combine(scores),)
        residuals = engine.products.dot(scores.mT, back)
        residuals -= block.values if scale is None else block.values / scale
        return block.combine(scores), engine.products.row_norms(residuals.mT).mT ** 2

    preparation = scatter.preparation._replace(
        shift=engine.from_numpy(shift, dtype), keeps_half=False
    )
    sums = to_host(engine, *source.reduce(products, preparation, square=True))
    # Take off the part of the mean that the rounded shift has left in the rows.
    along = basis @ offset.mT
    product = sums[0] / source.n_rows / unit - along * offset
    values, vectors, residuals = rayleigh_ritz(HOST, basis, product, basis.shape[-2])
    errors = errors_against_rows(
        values, vectors, residuals, k, ceiling, rounding, engine.eps(dtype)
    )
    residuals = residuals + rounding.level * values + engine.eps(dtype) * values[..., :1, :]
    if discarded is None:
        outside = sums[1].sum(axis=-1, keepdims=True) / source.n_rows
        outside -= offset @ offset.mT - along.mT @ along
        discarded = outside + values[..., k:, :].sum(axis=-2, keepdims=True)
    return Eigenpairs(values, vectors, errors, residuals).leading(k), discarded


def lift(measurement: Measurement, scatter: Scatter, left: Rows) -> Array:
    """The components U·X of wide data, from the eigenvectors U of X·Xᵀ."""
    source, engine = measurement.source, measurement.source.engine
    preparation = scatter.preparation._replace(keeps_half=False)
    coefficients = engine.from_numpy(left, measurement.dtype)
    spans = source.passes.watch(source.column_spans(True, preparation))
    parts = [source.read_columns(span, preparation).combine(coefficients) for span in spans]
    rows = engine.cast(engine.xp.concat(parts, axis=-1), engine.wide)
    if measurement.standardize:
        rows /= engine.from_numpy(scatter.unit, engine.wide)
    # This also clears each component of the traces that rounding left in it of larger ones.
    rows = engine.cast(cholesky_qr(engine, rows), source.dtype)
    rows *= signs(engine, rows)
    return rows
