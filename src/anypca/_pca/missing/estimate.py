"""The fit that uses every value: the iteration, the checks of its result, and the model."""

import math
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter

import numpy as np

from anypca._backend import HostArray
from anypca._backend.caller import warn_caller
from anypca._linalg import HOST
from anypca._linalg.memory import require_memory
from anypca._models.model import ESTIMATING_SOLVER, Diagnostics, PCAModel
from anypca._pca.finish import Summary, build_model, check_range, signs
from anypca._pca.missing import em
from anypca._pca.missing.incomplete import Incomplete
from anypca._pca.missing.survey import column_label
from anypca._solve.contract import AccuracyWarning, Contract, count_for_share

# The change in the parameters, as a share of their deviations, at which the iteration stops. Either
# is far below what the missing cells leave uncertain.
_DOUBLE_TOLERANCE, _SINGLE_TOLERANCE = 1e-6, 1e-4
_MOST_STEPS = 1000  # a fit that the cells determine well takes a few dozen
_ROUGH_TOLERANCE = 1e-2  # of an estimate that only serves as a start
_DOMINANT = 10  # times the median variance of the columns, beyond which more starts are tried
_RESOLVED = 10  # times the floor of the noise, from which on a variance has three right digits
_COPIES_OF_SUMS = 12  # the totals, the workers' parts, and the systems that are solved from them


def estimate(data: Incomplete) -> PCAModel:
    """The most likely model. For a share, it is fitted with more and more components."""
    options = data.options
    most = options.most_components(data.source, data.spread.n_rows)
    if not options.is_share:
        return _estimate(data, most)
    k = 1
    while True:
        model = _estimate(data, k)
        shares = model._library.to_numpy(model.explained_variance_ratio)
        if (
            model.rank < k
            or k == most
            or count_for_share(shares, 1, options.share, _eps(data)) <= k
        ):
            return model
        # No later component adds more than the last one does.
        k = min(k + max(int((options.share - shares.sum()) / shares[-1]), 1), most)


def _eps(data: Incomplete) -> float:
    return data.source.engine.eps(data.source.dtype)


def _estimate(data: Incomplete, k: int) -> PCAModel:
    source, d = data.source, len(data.varying)
    # With as many components as columns, the last of them is the noise.
    factors = min(k, max(d - 1, 1))
    _check_size(data, k, factors)
    is_double = _eps(data) <= np.finfo(np.float64).eps
    tol = data.options.tol or (_DOUBLE_TOLERANCE if is_double else _SINGLE_TOLERANCE)
    problem = data.problem()
    estimates = (em.solve(problem, start, tol, _MOST_STEPS) for start in _starts(data, factors))
    found = min(estimates, key=attrgetter("deviance"))
    _check_resolution(data, problem, found)
    share_missing = 1 - problem.counts.mean() / data.spread.weight[-1]
    reason = (
        f"{share_missing:.1%} of the cells are missing, so the accuracy contract does not apply"
    )
    if doubt := _doubt(data, problem, found):
        reason += f". {doubt}"
        warn_caller(
            f"{doubt}. The values may not determine {k} components. Ask for fewer, as "
            "stats.cross_validate chooses them.",
            AccuracyWarning,
        )
    diagnostics = Diagnostics(ESTIMATING_SOLVER, reason, source.passes.count, math.inf)
    return _model(data, problem, found, k, diagnostics)


def _starts(data: Incomplete, factors: int) -> Iterator[em.Parameters]:
    """Where a few columns dominate, the likelihood has local maxima that give each a component.

    Their filled cells lead the plain start to those, and the standardised rows lead away from them.
    """
    yield data.start(factors)
    variances = data.sizes**2
    if variances.max() <= _DOMINANT * np.median(variances) or factors >= len(variances) - 1:
        return
    standardised = Incomplete(data.source, data.spread, replace(data.options, standardize=True))
    units = (standardised.scale * standardised.norm / data.scale / data.norm)[data.varying]
    start = standardised.start(factors)
    rough = em.solve(standardised.problem(), start, _ROUGH_TOLERANCE, _MOST_STEPS).parameters
    for coefficients, noise in (start, rough):
        lengths, axes = HOST.decompose.svd(coefficients[1:] * units)
        coefficients = np.concat([coefficients[:1] * units, lengths * axes])
        yield em.Parameters(coefficients, noise * float(np.mean(units**2)))


def _doubt(data: Incomplete, problem: em.Problem, found: em.Estimate) -> str | None:
    """Why the estimate may be no maximum of the likelihood."""
    if not found.converged:
        return (
            f"The estimate has not converged: after {_MOST_STEPS} steps it still changes by "
            f"{found.change:.2g} of a deviation"
        )
    if problem.is_exact(found.parameters):
        size, d = found.parameters.coefficients.shape
        # A subspace has so many parameters, and each cell beyond a row's factors fixes one.
        if data.spare_cells(size - 1) <= size * (d - size + 1):
            return "The estimate has not converged to a maximum, as it would fit any values exactly"
    return None


def _check_size(data: Incomplete, k: int, factors: int) -> None:
    n, d = data.spread.n_rows, len(data.varying)
    remedy = "Ask for fewer components. stats.cross_validate chooses their number."
    if factors >= n - bool(data.options.center) and d > 1:
        raise ValueError(
            f"{k} components fit {n} rows exactly, whatever their missing cells hold. {remedy}"
        )
    task = f"Estimating missing cells with {k} components of {d} features"
    for engine in (data.source.engine, HOST):
        require_memory(engine, _COPIES_OF_SUMS * 8 * (factors + 1) ** 2 * d, task, remedy)


def _check_resolution(data: Incomplete, problem: em.Problem, found: em.Estimate) -> None:
    """Noise that is lost in rounding means an exact fit only if no column is lost in it as well."""
    variances, resolved = problem.squares / problem.counts, _RESOLVED * problem.least_noise
    if found.parameters.noise < resolved and variances.min() < resolved:
        small, large = (
            column_label(data.source, data.varying[find(variances)])
            for find in (np.argmin, np.argmax)
        )
        raise ValueError(
            f"Column {large!r} varies {(variances.max() / variances.min()) ** 0.5:.1e} times as "
            f"much as column {small!r}, which is too far apart to estimate missing cells with one "
            "level of noise. Pass standardize=True, or give the columns similar units."
        )


def _model(
    data: Incomplete, problem: em.Problem, found: em.Estimate, k: int, diagnostics: Diagnostics
) -> PCAModel:
    source, varying, (coefficients, noise) = data.source, data.varying, found.parameters
    engine, d = source.engine, len(varying)
    variances, components = _principal_axes(coefficients[1:], noise, k, varying, source.n_features)
    contract = Contract.of(_eps(data), matrix_eps=engine.eps(engine.wide))
    if problem.is_exact(found.parameters):  # the floor is no variance of the data
        variances, noise = np.maximum(variances - noise, 0), 0.0
    is_live = variances > contract.null_level(variances[0])
    variances = np.where(is_live, variances, 0)
    discarded = np.array(noise * max(d - k, 0))
    features, mean = np.zeros(source.n_features), data.shift.copy()
    features[varying] = em.expected_squares(problem, found)
    features *= (variances.sum() + discarded) / features.sum()  # which convergence makes nearly 1
    mean[varying] += coefficients[0] * data.scale[varying] * data.norm
    variances, discarded, features = (
        np.atleast_2d(each * data.norm * data.inflation * data.norm)
        for each in (variances, discarded, features)
    )
    rank = int(is_live.sum())
    summary = Summary(
        variances, discarded, mean[None], data.scale[None], features, data.n_samples, rank
    )
    check_range(source, summary, is_live, np.array(data.norm), contract)
    components = engine.from_numpy(components * signs(HOST, components), source.dtype)
    return build_model(source, data.options, components, summary, diagnostics)


def _principal_axes(
    loadings: HostArray, noise: float, k: int, varying: HostArray, n_features: int
) -> tuple[HostArray, HostArray]:
    """The first k eigenpairs of WᵀW + σ²I. Beyond the varying columns come the others' axes."""
    factors, d = loadings.shape
    inside = min(k, d)
    lengths, axes = HOST.decompose.svd(np.concat([loadings, np.zeros((inside - factors, d))]))
    variances, components = np.zeros(k), np.zeros((k, n_features))
    variances[:inside], components[:inside, varying] = lengths[:, 0] ** 2 + noise, axes
    components[np.arange(inside, k), np.setdiff1d(np.arange(n_features), varying)[: k - inside]] = 1
    return variances, components
