"""Probabilistic PCA of rows with missing cells, by expectation maximisation.

A row is x = μ + z·W + noise, with z ~ N(0, I) and noise ~ N(0, σ²I) (Tipping and Bishop, 1999).
The E-step finds the distribution of each row's z given the cells that it has. The M-step regresses
each column on z, over the rows that have it. It also fits the mean and covariance of z and folds
them into μ and W, which is the parameter expansion of Liu, Rubin and Wu (1998). Anderson's (1965)
extrapolation shortens the slow approach that a flat spectrum causes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anypca._backend import Array, HostArray, Row, Rows
from anypca._linalg import Engine
from anypca._linalg.masked import Factored, masked_grams, masked_sums, split_gaps
from anypca._solve.contract import MATRIX_RESOLUTION

_HISTORY = 12  # steps to extrapolate from. Older ones describe a region that has been left
_INDEPENDENT = 1e-10  # steps count as dependent below this singular value, relative to the largest
# In units of σ. A direction of W at 0 is a saddle point, and leaving it would show as no change.
_SHORTEST_LOADINGS = 1e-2


class Parameters(NamedTuple):
    coefficients: Rows  # μ, and then the k rows of W
    noise: float  # σ²


class Sums(NamedTuple):
    """Weighted sums over the rows, where u = (1, z). E is the expectation given a row's cells."""

    moments: Array  # E[uᵀu], over all rows
    column_moments: Array  # the same over the rows that have each column, along the last axis
    products: Rows  # E[uᵀ]·x
    deviance: Array  # −2 log likelihood, without the terms that `Problem` knows


class Problem(NamedTuple):
    """What the iteration needs to know of the data.

    Attributes:
        expect: One pass, which adds up `expectations` and gives them on the host.
        counts: The sum of the weights of each column's cells.
        squares: The weighted sum of their squares.
        center: Whether μ is fitted. If not, it stays 0.
        resolution: The share of a sum of squares that its rounding can reach.
    """

    expect: Callable[[Parameters], Sums]
    counts: HostArray
    squares: HostArray
    center: bool
    resolution: float

    @property
    def least_noise(self) -> float:
        """Rows that lie exactly in a subspace would drive σ² to 0, so it has this floor."""
        return self.resolution * self.squares.sum() / self.counts.sum()

    def is_exact(self, parameters: Parameters) -> bool:
        """Whether the noise is at its floor, but for rounding."""
        return parameters.noise <= 2 * self.least_noise


class Estimate(NamedTuple):
    parameters: Parameters
    sums: Sums  # under these parameters
    change: float  # that one more step would make, as a share of the deviations
    converged: bool
    deviance: float


def expectations(engine: Engine, parameters: Parameters, rows: Rows, weights: Row) -> Sums:
    """The E-step. With M = W·diag(observed)·Wᵀ + σ²I, z is N((x − μ)·Wᵀ·M⁻¹, σ²M⁻¹)."""
    xp, (coefficients, noise) = engine.xp, parameters
    k = coefficients.shape[0] - 1
    rows, observed = split_gaps(engine, rows)
    grams = masked_grams(engine, coefficients, observed)
    projections = engine.products.dot(coefficients, rows.mT)
    centred = projections[1:, :] - grams[1:, 0, :]
    systems = Factored.of(engine, grams[1:, 1:, :] + noise * engine.eye(k)[..., None])
    z = systems.solve(centred)
    u = xp.concat([engine.ones(weights.shape), z])
    moments = (u[:, None, :] * u + _with_zero_border(engine, noise * systems.inverses())) * weights
    explained = 2 * projections[:1, :] - grams[0, :1, :] + xp.sum(z * centred, axis=0)
    deviances = systems.log_determinants() - k * float(np.log(noise)) - explained / noise
    return Sums(
        xp.sum(moments, axis=-1),
        masked_sums(engine, moments, observed),
        engine.products.inner((u * weights).mT, rows),
        xp.sum(deviances * weights, axis=-1),
    )


def _with_zero_border(engine: Engine, covariances: Array) -> Array:
    """Those of u, from those of z."""
    k, _, n = covariances.shape
    widened = engine.xp.concat([engine.zeros((k, 1, n)), covariances], axis=1)
    return engine.xp.concat([engine.zeros((1, k + 1, n)), widened])


def maximise(problem: Problem, sums: Sums) -> Parameters:
    """The M-step."""
    free = slice(0 if problem.center else 1, None)
    systems, products = sums.column_moments[free, free].T, sums.products[free].T
    coefficients = np.zeros(sums.products.shape)
    coefficients[free] = np.linalg.solve(systems, products[..., None])[..., 0].T
    noise = (problem.squares.sum() - np.vdot(coefficients, sums.products)) / problem.counts.sum()
    # With E[uᵀu] = L·Lᵀ, the row u·L⁻ᵀ is 1 and then a z of mean 0 and covariance I.
    factor = np.linalg.cholesky(sums.moments[free, free] / sums.moments[0, 0])
    coefficients[free] = factor.T @ coefficients[free]
    return Parameters(coefficients, max(float(noise), problem.least_noise))


def _tidied(parameters: Parameters, start: Parameters) -> Parameters:
    """With no direction of W near 0, and each row turned orthogonal to the earlier ones of `start`.

    A rotation of z changes no likelihood. This one keeps the large components out of the rows of
    the small ones, whose changes they would hide.
    """
    mean, loadings = parameters.coefficients[:1], parameters.coefficients[1:]
    _, lengths, axes = np.linalg.svd(loadings, full_matrices=False)
    loadings = np.maximum(lengths, _SHORTEST_LOADINGS * parameters.noise**0.5)[:, None] * axes
    rotation, triangle = np.linalg.qr(loadings @ start.coefficients[1:].T)
    rotation *= np.copysign(1, np.diagonal(triangle))
    return parameters._replace(coefficients=np.concat([mean, rotation.T @ loadings]))


def deviance(problem: Problem, parameters: Parameters, sums: Sums) -> tuple[float, float]:
    """−2 log likelihood up to a constant, and its rounding error."""
    scaled_squares = problem.squares.sum() / parameters.noise
    value = sums.deviance.item() + scaled_squares + problem.counts.sum() * np.log(parameters.noise)
    return value, problem.resolution * scaled_squares


def solve(problem: Problem, start: Parameters, tol: float, most_steps: int) -> Estimate:
    """Iterate until a step changes no parameter by more than `tol`, or for `most_steps`."""
    parameters = fallback = start
    history: list[tuple[Parameters, Parameters]] = []
    changes: list[float] = []
    lowest = np.inf
    for _ in range(most_steps):
        sums = problem.expect(parameters)
        value, rounding = deviance(problem, parameters, sums)
        if parameters is not fallback and not value <= lowest + rounding:
            parameters, history = fallback, history[-1:]  # a plain step never lowers the likelihood
            continue
        lowest, fallback = value, _tidied(maximise(problem, sums), start)
        history = [*history[-_HISTORY:], (parameters, fallback)]
        following = _extrapolated(history, problem.least_noise) if history[1:] else fallback
        change = max(
            _change(parameters, each, problem.least_noise) for each in (fallback, following)
        )
        changes.append(change)
        converged = change <= tol or _is_rounding(changes, problem.least_noise / parameters.noise)
        estimate = Estimate(parameters, sums, change, converged, value)
        if converged:
            break
        parameters = following
    return estimate


def _is_rounding(changes: list[float], rounding: float) -> bool:
    """Whether the changes have stopped falling, at a size that rounding in the E-step explains."""
    earlier, recent = changes[:-_HISTORY], changes[-_HISTORY:]
    return changes[-1] <= rounding / MATRIX_RESOLUTION and min(recent) >= min(
        earlier, default=np.inf
    )


def expected_squares(problem: Problem, estimate: Estimate) -> HostArray:
    """Each column's mean square about μ, with its expected value for each missing cell."""
    (coefficients, noise), sums = estimate.parameters, estimate.sums
    mean, loadings, n = coefficients[0], coefficients[1:], sums.moments[0, 0]
    observed = problem.squares - mean * (2 * sums.products[0] - mean * problem.counts)
    absent = sums.moments[1:, 1:, None] - sums.column_moments[1:, 1:]
    missing = np.einsum("aj,abj,bj->j", loadings, absent, loadings) + noise * (n - problem.counts)
    return (observed + missing) / n


def _deviations(parameters: Parameters) -> HostArray:
    """What a change in each row of the coefficients is measured against."""
    lengths = np.sqrt(
        np.vecdot(parameters.coefficients, parameters.coefficients) + parameters.noise
    )
    lengths[0] = lengths[1:].max()
    return lengths[:, None]


def _change(before: Parameters, after: Parameters, least_noise: float) -> float:
    moves = (after.coefficients - before.coefficients) / _deviations(before)
    noise_move = (abs(after.noise - before.noise) - least_noise) / (2 * before.noise)
    return max(float(np.linalg.norm(moves, axis=1).max()), noise_move)


def _extrapolated(history: list[tuple[Parameters, Parameters]], least_noise: float) -> Parameters:
    """The combination of the steps' results for which that of their changes is shortest."""
    latest = history[-1][1]
    deviations, noise_deviation = _deviations(latest), latest.noise**0.5

    def as_vector(each: Parameters) -> HostArray:
        return np.append(each.coefficients / deviations, each.noise**0.5 / noise_deviation)

    starts, results = (np.array([as_vector(step[i]) for step in history]) for i in (0, 1))
    changes = results - starts
    shares = np.linalg.lstsq((changes[:-1] - changes[-1]).T, -changes[-1], _INDEPENDENT)[0]
    vector = results[-1] + shares @ (results[:-1] - results[-1])
    coefficients = vector[:-1].reshape(latest.coefficients.shape) * deviations
    return Parameters(coefficients, max(float(vector[-1] ** 2 * latest.noise), least_noise))
