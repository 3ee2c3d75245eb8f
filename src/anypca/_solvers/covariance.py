"""Eigendecomposition of the covariance matrix.

Forming it squares the condition number. Where that spoils a wanted component, the data are
multiplied again: in float64, or in the basis of the eigenvectors, in which nothing cancels.
"""

from contextlib import suppress
from dataclasses import replace
from math import prod

from anypca._backend import Array
from anypca._linalg import Engine
from anypca._solvers import costs
from anypca._solvers.basis import polished
from anypca._solvers.graded import EIGH_ROUNDING, graded_eigh
from anypca._solvers.lanczos import GaveUp, Operator, lanczos
from anypca._solvers.problem import Eigenpairs, Request, first_false
from anypca._solvers.rounding import SPARE, hidden_error, measured_error, rounding_error
from anypca._sources.centred import Data

_REFINEMENTS = 3
_PESSIMISM = 30  # how far above a measure of the rounding its bound can be expected to lie
_FEW_FEATURES = 64  # up to which a pass or an iteration saves nothing


def solve(data: Data, request: Request) -> Eigenpairs:
    engine, xp = data.engine, data.engine.xp
    matrix = data.covariance()
    spectrum = leading_eigenpairs(engine, matrix, replace(request, spare=SPARE))
    pairs = spectrum.leading(request.wanted(engine, spectrum.values))
    if not request.refinable:
        return pairs
    pairs = _with_rounding(data, request, matrix, pairs, spectrum)
    accurate = request.excess(engine, pairs) <= 1
    if xp.all(accurate):
        return pairs
    resolved = first_false(engine, accurate)
    # A few small components are cheaper to refine than all products are to redo in float64.
    if data.dtype != engine.wide and resolved < 0.6 * data.size:
        del matrix, spectrum
        return solve(data.widened(), request)
    if spectrum.values.shape[-2] < data.size:
        spectrum = _decompose(engine, matrix)
    return _refine(data, request, spectrum, pairs.error[..., :resolved, :])


def _with_rounding(
    data: Data, request: Request, matrix: Array, pairs: Eigenpairs, spectrum: Eigenpairs
) -> Eigenpairs:
    """Add the matrix's rounding to the errors: a bound on it, or if that is too high a measure."""
    engine, xp, k = data.engine, data.engine.xp, pairs.values.shape[-2]
    hidden = hidden_error(engine, spectrum.values, spectrum.vectors, k, data.diagonal, data.dtype)
    rounding = rounding_error(engine, pairs.vectors, data.diagonal, data.dtype)
    bounds = request.value_bounds(engine, pairs.values)
    sound = first_false(engine, pairs.error + rounding <= bounds)
    hopeful = (pairs.error + hidden <= bounds) & (rounding <= _PESSIMISM * bounds)
    if sound < k and data.size > _FEW_FEATURES and xp.all(hopeful):
        vectors, bounds = pairs.vectors[..., sound:, :], bounds[..., sound:, :]
        measured = measured_error(data, matrix, vectors, bounds, request.seed)
        rounding = xp.concat([rounding[..., :sound, :], measured], axis=-2)
    return pairs._replace(error=pairs.error + xp.maximum(rounding, hidden))


def leading_eigenpairs(engine: Engine, matrix: Array, request: Request) -> Eigenpairs:
    """At least the wanted eigenpairs of a symmetric matrix, by the cheaper of two methods."""
    *batch, size, _ = matrix.shape
    if size <= _FEW_FEATURES:
        return _decompose(engine, matrix)
    k = request.count
    if request.variance is not None:  # Cauchy–Schwarz: no fewer values can add up to it
        squares = float(engine.xp.sum(engine.products.row_norms(matrix) ** 2))
        k = min(k, int(4 * request.variance**2 / max(squares, 1e-300)) + 1)
    full, iterative = costs.leading_eigenpairs(
        engine, size, k, request.contract.residual, prod(batch)
    )
    if iterative < 0.7 * full:
        operator = Operator(
            engine,
            lambda vectors: engine.products.matmul(vectors, matrix),
            size,
            tuple(batch),
            lambda width: prod(batch) * costs.matrix_step(engine, size, width),
            engine.eps(engine.wide),
        )
        with suppress(GaveUp):
            # Leave most of the allowed error to the rounding in the matrix.
            pairs, _ = lanczos(operator, replace(request, budget=full), margin=0.25)
            return pairs._replace(error=pairs.error + 10 * operator.eps * pairs.values[..., :1, :])
    return _decompose(engine, matrix)


def _decompose(engine: Engine, matrix: Array) -> Eigenpairs:
    values, vectors = engine.decompose.eigh(matrix)
    rounding = 0 * values + EIGH_ROUNDING * values[..., :1, :]
    return Eigenpairs(values, vectors, rounding, rounding)


def _refine(data: Data, request: Request, spectrum: Eigenpairs, errors: Array) -> Eigenpairs:
    """Resolve all of a full `spectrum` past its first few pairs, which have these `errors`."""
    engine, xp, resolved = data.engine, data.engine.xp, errors.shape[-2]
    values, basis, _, residuals = spectrum
    for _ in range(_REFINEMENTS):
        products, small = data.restrict(basis[..., resolved:, :])
        coupling = engine.products.matmul(products, basis[..., :resolved, :].mT)
        large = values[..., :resolved, :] * engine.eye(resolved)
        gram = xp.concat(
            [xp.concat([large, coupling.mT], axis=-1), xp.concat([coupling, small], axis=-1)],
            axis=-2,
        )
        values, rotation = graded_eigh(engine, gram, request.contract)
        basis = engine.products.matmul(rotation, basis)
        k = request.wanted(engine, values)
        diagonal = xp.concat([0 * errors.mT, abs(xp.linalg.diagonal(small))[..., None, :]], axis=-1)
        rounding = xp.maximum(
            rounding_error(engine, rotation[..., :k, :], diagonal, data.dtype),
            hidden_error(engine, values, rotation, k, diagonal, data.dtype),
        )
        rounding = xp.concat([errors, rounding[..., min(resolved, k) :, :]], axis=-2)
        pairs = Eigenpairs(*[a[..., :k, :] for a in (values, basis, rounding, residuals)])
        if xp.all(request.excess(engine, pairs) <= 1):
            break
    return polished(engine, pairs)
