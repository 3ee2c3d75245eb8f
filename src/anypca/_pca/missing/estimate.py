"""The fit that uses every value: from the rows to the iteration's problem, and on to a model."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from anypca._accuracy.contract import MATRIX_RESOLUTION, AccuracyWarning, Contract
from anypca._accuracy.share import count_for_share
from anypca._backend import Array, HostArray
from anypca._backend.caller import warn_caller
from anypca._linalg import HOST
from anypca._linalg.masked import strips
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_device, to_host
from anypca._models.model import ESTIMATING_SOLVER, Diagnostics, PCAModel
from anypca._pca.careful import fit_carefully
from anypca._pca.finish import Summary, build_model, check_range, signs
from anypca._pca.missing.survey import Spread, Survey, unweighted
from anypca._pca.options import Options
from anypca._solvers import em
from anypca._sources.block import Block, Preparation
from anypca._sources.filled import FilledRows
from anypca._sources.local import LocalRows
from anypca._sources.source import Sums, add

# The change in the parameters, as a share of their deviations, at which the iteration stops. Either
# is far below what the missing cells leave uncertain.
_DOUBLE_TOLERANCE, _SINGLE_TOLERANCE = 1e-6, 1e-4
_MOST_STEPS = 1000  # a fit that the cells determine well takes a few dozen
_START_TOLERANCE = 0.1  # of the start's residuals, which the first steps remove anyway
_LEAST_START_SIGNAL = 0.1  # of a component's variance. A row of zeros in W would stay so
_COPIES_OF_SUMS = 12  # the totals, the workers' parts, and the systems that are solved from them


class Incomplete:
    """Rows with missing cells, as the iteration reads them: centred, scaled, and of size about 1.

    A column that is constant or has no value says nothing of the others, and would only lower the
    estimate of the noise. So the iteration sees the `varying` ones alone.
    """

    def __init__(self, source: LocalRows, survey: Survey, options: Options) -> None:
        self.source, self.survey, self.options = source, survey, options
        self.spread = spread = Spread.of(source, survey)
        counts = _sample_counts(source, spread, options)
        self.n_samples, correction = float(counts[-1]), float(options.correction)
        if not self.n_samples > correction:
            raise ValueError(
                f"The rows that have a value amount to {self.n_samples:g} samples. That leaves "
                f"nothing to divide by after correction={correction:g}. Add rows."
            )
        self.inflation = self.n_samples / (self.n_samples - correction)
        inflations = np.where(counts > correction, counts / (counts - correction), 1)[:-1]
        is_scaled = (spread.deviation > 0) & bool(options.standardize)
        self.scale = np.where(is_scaled, spread.deviation * inflations**0.5, 1)
        self.shift = spread.mean * bool(options.center)
        sizes = np.hypot(spread.deviation, spread.mean - self.shift) / self.scale
        self.varying, self.norm = np.flatnonzero(sizes), float(sizes.max())
        self._sizes = sizes[self.varying] / self.norm

    def filled(self) -> FilledRows:
        return FilledRows(self.source, *to_device(self.source.engine, self.spread.mean[None]))

    def problem(self) -> em.Problem:
        engine, counts = self.source.engine, self.spread.weight[self.varying]
        shift, unit = to_device(engine, self.shift[None], self.scale[None] * self.norm)
        preparation = Preparation(engine.wide, shift, unit, self.source.mean_weight)
        is_all = len(self.varying) == self.source.n_features
        columns = None if is_all else engine.indices(self.varying)

        def expect(parameters: em.Parameters) -> em.Sums:
            (coefficients,) = to_device(engine, parameters.coefficients)
            step = partial(self._sums, parameters._replace(coefficients=coefficients), columns)
            return em.Sums(*to_host(engine, *self.source.reduce(step, preparation)))

        resolution = MATRIX_RESOLUTION * engine.eps(engine.wide)
        return em.Problem(
            expect, counts, counts * self._sizes**2, bool(self.options.center), resolution
        )

    def _sums(self, parameters: em.Parameters, columns: Array, block: Block) -> Sums:
        engine, (rows, weights) = block.engine, unweighted(block, self.source.weights is not None)
        rows = rows if columns is None else engine.xp.take(rows, columns, axis=-1)
        parts: Iterator[Sums] = (
            em.expectations(engine, parameters, rows[span, :], weights[:, span])
            for span in strips(engine, rows, parameters.coefficients.shape[0])
        )
        return reduce(partial(add, engine), parts)

    def start(self, k: int) -> em.Parameters:
        """From the PCA of the rows with each column's mean in its gaps."""
        options = replace(self.options, n_components=k, whiten=False, correction=0)
        model = fit_carefully(self.filled(), replace(options, tol=_START_TOLERANCE))
        components, variances, total = (
            np.asarray(model._library.to_numpy(array), np.float64)
            for array in (model.components, model.explained_variance, model.total_variance)
        )
        # Filling shrinks all variances, so their sum is brought back to that of the values.
        squares, d = self._sizes @ self._sizes, len(self.varying)
        variances = variances / total * squares
        noise = max(squares - variances.sum(), 0) / max(d - k, 1)
        noise = max(noise, self.source.engine.eps(self.source.dtype) ** 0.5 * squares / d)
        signal = np.maximum(variances - noise, _LEAST_START_SIGNAL * np.maximum(variances, noise))
        loadings = components[:, self.varying] * signal[:, None] ** 0.5
        return em.Parameters(np.concat([np.zeros((1, d)), loadings]), float(noise))


def _sample_counts(source: LocalRows, spread: Spread, options: Options) -> HostArray:
    """How many samples the weights amount to in each column, and last in the rows with a value."""
    if source.mean_weight is None:
        return spread.weight
    whole = source.weight_totals().whole
    if not (whole if options.weight_kind is None else options.weight_kind == "counts"):
        return spread.weight**2 / np.where(spread.weight > 0, spread.squared_weight, 1)
    counts = spread.weight * to_host(source.engine, source.mean_weight)[0].item()
    return np.round(counts) if whole else counts


def estimate(data: Incomplete) -> PCAModel:
    """The most likely model. For a share, it is fitted with more and more components."""
    options = data.options
    most = options.most_components(data.source, data.source.n_rows)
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
    found = em.solve(problem, data.start(factors), tol, _MOST_STEPS)
    share_missing = 1 - problem.counts.mean() / data.spread.weight[-1]
    reason = (
        f"{share_missing:.1%} of the cells are missing, so the accuracy contract does not apply"
    )
    if not found.change <= tol:
        reason += ". It has not converged"
        warn_caller(
            f"The estimate has not converged: after {_MOST_STEPS} steps it still changes by "
            f"{found.change:.2g} of a deviation. The values may not determine {k} components. Ask "
            "for fewer, as stats.cross_validate chooses them, or pass a larger tol.",
            AccuracyWarning,
        )
    diagnostics = Diagnostics(ESTIMATING_SOLVER, reason, source.passes.count, math.inf)
    return _model(data, problem, found, k, diagnostics)


def _check_size(data: Incomplete, k: int, factors: int) -> None:
    n, d = data.source.n_rows, len(data.varying)
    remedy = "Ask for fewer components. stats.cross_validate chooses their number."
    if factors >= n - bool(data.options.center) and d > 1:
        raise ValueError(
            f"{k} components fit {n} rows exactly, whatever their missing cells hold. {remedy}"
        )
    task = f"Estimating missing cells with {k} components of {d} features"
    for engine in (data.source.engine, HOST):
        require_memory(engine, _COPIES_OF_SUMS * 8 * (factors + 1) ** 2 * d, task, remedy)


def _model(
    data: Incomplete, problem: em.Problem, found: em.Estimate, k: int, diagnostics: Diagnostics
) -> PCAModel:
    source, varying, (coefficients, noise) = data.source, data.varying, found.parameters
    engine, d = source.engine, len(varying)
    variances, components = _principal_axes(coefficients[1:], noise, k, varying, source.n_features)
    contract = Contract.of(_eps(data), matrix_eps=engine.eps(engine.wide))
    if noise <= 2 * problem.least_noise:  # the floor is no variance of the data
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
