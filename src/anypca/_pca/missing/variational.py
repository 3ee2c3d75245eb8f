"""One step of variational Bayes for PCA of rows with missing cells (Ilin and Raiko, 2010).

A row is x = μ + z·W + noise, with factors z ~ N(0, I) and noise ~ N(0, diag(σ²)). Each column's
loadings are uncertain too: they have a normal prior, which all columns share and which is fitted.
So those of a column with few values stay small, and a factor that the values do not support fades
away. Each column's σ² has a gamma prior, so it leaves their mean only as far as its values demand.

The E-step finds the distribution of each row's z given the cells that it has. The M-step is a ridge
regression of each column on z, over the rows that have it. It also folds the mean and covariance of
z into μ and W, which is the parameter expansion of Liu, Rubin and Wu (1998).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anypca._backend import Array, HostArray, Row, Rows
from anypca._linalg import HOST, Engine
from anypca._linalg.masked import Factored, Packed
from anypca._linalg.transfer import to_device

# Twice the shape of the prior on σ². A column needs more values than this to be taken for exact.
_POOLED_VALUES = 12
_LEAST_SHARE = 1e-4  # of the mean σ². A copied column has none, and would drown out the others
# Gaps are filled under a ridge that is this many times the fitted one. Real rows are less alike
# than normal ones, so a few of them make a relation look surer than it is.
_CAUTION = 4


class Posterior(NamedTuple):
    """The distribution of μ and W, on the host. The last axis is that of the columns."""

    coefficients: HostArray  # the means: μ, and then a row of W for each factor
    covariances: HostArray  # of each column's coefficients, in units of σ²
    noise: HostArray  # σ²
    log_volume: float = 0.0  # the sum of the log determinants of `covariances`

    @classmethod
    def certain(cls, coefficients: HostArray, noise: HostArray) -> "Posterior":
        return cls(coefficients, np.zeros((len(coefficients), *coefficients.shape)), noise)

    @property
    def n_factors(self) -> int:
        return len(self.coefficients) - 1

    def first(self, count: int) -> "Posterior":
        """A start with only so many factors."""
        return Posterior.certain(self.coefficients[: count + 1], self.noise)

    def strengths(self) -> tuple[HostArray, HostArray]:
        """The singular values and vectors of the loadings, in units of each column's σ."""
        return HOST.decompose.svd(self.coefficients[1:] / self.noise**0.5)

    def graded(self, least: float = 0) -> "Posterior":
        """A start whose factors go from the strongest to the weakest, with none below `least`."""
        lengths, axes = self.strengths()
        loadings = np.maximum(lengths, least) * axes * self.noise**0.5
        return Posterior.certain(np.concat([self.coefficients[:1], loadings]), self.noise)

    def second_moments(self) -> HostArray:
        return self.coefficients[:, None] * self.coefficients + self.noise * self.covariances

    def mean_square(self) -> HostArray:
        """The second moments of a column's loadings, averaged over the columns."""
        loadings = self.coefficients[1:]
        covariance = np.mean(self.noise * self.covariances[1:, 1:], axis=-1)
        return loadings @ loadings.T / loadings.shape[1] + covariance


class Sums(NamedTuple):
    """Weighted sums over the rows, where u = (1, z). E is the expectation given a row's cells."""

    moments: Array  # E[uᵀu], over all rows
    column_moments: Array  # the same over the rows that have each column, along the last axis
    products: Rows  # E[uᵀ]·x
    cost: Array  # the rows' terms of `free_energy`

    def absent(self) -> Array:
        """E[uᵀu] over the rows that lack each column."""
        return self.moments[..., None] - self.column_moments

    def completed_products(self, coefficients: HostArray) -> HostArray:
        """`products`, with what these coefficients predict in the gaps."""
        return self.products + np.einsum("abj,bj->aj", self.absent(), coefficients)


class Problem(NamedTuple):
    """What the iteration needs to know of the data. Weights add up to the number of samples.

    Attributes:
        expect: One pass, which adds up `Regression.sums` and gives them on the host.
        n_samples: The sum of the weights of the rows.
        counts: The sum of the weights of each column's cells.
        squares: The weighted sum of their squares.
        center: Whether μ is fitted. If not, it stays 0.
        resolution: The share of a sum of squares that its rounding can reach.
    """

    expect: Callable[[Posterior], Sums]
    n_samples: float
    counts: HostArray
    squares: HostArray
    center: bool
    resolution: float

    @property
    def free(self) -> slice:
        """The rows of the coefficients that are fitted."""
        return slice(0 if self.center else 1, None)

    @property
    def least_noise(self) -> float:
        """Rows that lie exactly in a subspace would drive σ² to 0, so it has this floor."""
        return self.resolution * self.squares.sum() / self.counts.sum()

    def floored(self, noise: HostArray) -> HostArray:
        return np.maximum(noise, max(self.least_noise, _LEAST_SHARE * noise.mean()))

    def is_exact(self, posterior: Posterior) -> bool:
        """Whether the noise is at its floor, but for rounding."""
        return bool(posterior.noise.mean() <= 2 * self.least_noise)

    def prior(self, posterior: Posterior) -> tuple[HostArray, HostArray]:
        """The variances and axes of the prior on a column's loadings."""
        variances, axes = np.linalg.eigh(posterior.mean_square())
        return np.maximum(variances, self.resolution * variances[-1]), axes


class Regression(NamedTuple):
    """The E-step: a posterior on the engine, as it gives the factors of rows.

    With P = diag(observed / σ²) and M = E[W·P·Wᵀ] + I, z is N(E[(x − μ)·P·Wᵀ]·M⁻¹, M⁻¹). Rows come
    as `values`, with 0 in their gaps, and the mask `observed`.
    """

    engine: Engine
    coefficients: Rows
    weighted: Rows  # those over σ², as are the second moments
    second_moments: Packed

    @classmethod
    def of(cls, engine: Engine, posterior: Posterior) -> "Regression":
        means, noise = posterior.coefficients, posterior.noise
        arrays = means, means / noise, posterior.second_moments() / noise
        coefficients, weighted, moments = to_device(engine, *arrays)
        return cls(engine, coefficients, weighted, Packed.of(engine, moments))

    def factors(self, values: Rows, observed: Rows) -> tuple[Array, Factored, Row]:
        """E[u] as a column for each row, M, and how much of each row's squares they explain."""
        engine, xp, grams = self.engine, self.engine.xp, self.second_moments.masked_sums(observed)
        projections = engine.products.dot(self.weighted, values.mT)
        centred = projections[1:, :] - grams[1:, 0, :]
        systems = Factored.of(engine, grams[1:, 1:, :] + engine.eye(centred.shape[0])[..., None])
        z = systems.solve(centred)
        explained = 2 * projections[:1, :] - grams[0, :1, :] + xp.sum(z * centred, axis=0)
        return xp.concat([xp.ones_like(explained), z]), systems, explained

    def sums(self, values: Rows, observed: Rows, weights: Row) -> Sums:
        engine, xp = self.engine, self.engine.xp
        u, systems, explained = self.factors(values, observed)
        covariances = _with_zero_border(engine, systems.inverses())
        moments = (u[:, None, :] * u + covariances) * weights
        return Sums(
            xp.sum(moments, axis=-1),
            Packed.of(engine, moments).masked_sums(observed.mT),
            engine.products.inner((u * weights).mT, values),
            xp.sum((systems.log_determinants() - explained) * weights, axis=-1),
        )


def _with_zero_border(engine: Engine, covariances: Array) -> Array:
    """Those of u, from those of z."""
    k, _, n = covariances.shape
    widened = engine.xp.concat([engine.zeros((k, 1, n)), covariances], axis=1)
    return engine.xp.concat([engine.zeros((1, k + 1, n)), widened])


def residual_squares(problem: Problem, posterior: Posterior, sums: Sums) -> HostArray:
    """For each column, the expected sum of squares of its values' residuals."""
    fitted = np.einsum("abj,abj->j", sums.column_moments, posterior.second_moments())
    return problem.squares - 2 * np.sum(posterior.coefficients * sums.products, axis=0) + fitted


def _regressions(
    problem: Problem, old: Posterior, sums: Sums, caution: float = 1
) -> tuple[HostArray, Factored]:
    """The coefficients of each column on u, and the systems that they solve."""
    variances, axes = problem.prior(old)
    ridge = np.pad(caution * axes / variances @ axes.T, (1, 0))[..., None] * old.noise
    systems = Factored.of(HOST, (sums.column_moments + ridge)[problem.free, problem.free])
    coefficients = np.zeros_like(sums.products)
    coefficients[problem.free] = systems.solve(sums.products[problem.free])
    return coefficients, systems


def for_imputing(problem: Problem, posterior: Posterior, sums: Sums) -> Posterior:
    """A plain factor model, which stays near a column's mean unless the values show better."""
    coefficients, _ = _regressions(problem, posterior, sums, _CAUTION)
    mean = problem.center * sums.completed_products(coefficients)[0] / problem.n_samples
    # The errors of the loadings add to the precision of a row's z, as smaller loadings would.
    errors = posterior.covariances[1:, 1:] @ problem.counts / problem.n_samples
    root = np.linalg.cholesky(np.eye(posterior.n_factors) + errors)
    return Posterior.certain(
        np.vstack([mean, np.linalg.solve(root, coefficients[1:])]), posterior.noise
    )


def update(problem: Problem, old: Posterior, sums: Sums, start: Posterior) -> Posterior:
    """The M-step."""
    free, size = problem.free, old.n_factors + 1
    coefficients, systems = _regressions(problem, old, sums)
    covariances = np.zeros_like(sums.column_moments)
    covariances[free, free] = systems.inverses()
    squares = residual_squares(problem, Posterior(coefficients, covariances, old.noise), sums)
    noise = _noise(problem, squares, old.noise)
    covariances *= old.noise / noise

    # With E[uᵀu] = L·Lᵀ, the row u·L⁻ᵀ is 1 and then a z of mean 0 and covariance I.
    change = np.eye(size)
    change[free, free] = np.linalg.cholesky(sums.moments[free, free] / sums.moments[0, 0]).T
    change[1:] = _rotation(change[1:] @ coefficients, start.coefficients[1:]) @ change[1:]
    coefficients = change @ coefficients
    covariances = change @ np.tensordot(change, covariances, 1)
    growth = 2 * len(problem.counts) * np.linalg.slogdet(change).logabsdet
    growth += (old.n_factors + problem.center) * np.log(old.noise / noise).sum()
    return Posterior(coefficients, covariances, noise, growth - systems.log_determinants().sum())


def _noise(problem: Problem, squares: HostArray, old: HostArray) -> HostArray:
    """Each column's most probable σ² given the mean of the `old`, times the best common factor."""
    squares = np.maximum(squares, problem.least_noise * problem.counts)
    half, pull = (problem.counts - _POOLED_VALUES) / 2, _POOLED_VALUES / old.mean()
    noise = squares / (half + np.sqrt(half**2 + pull * squares))
    return problem.floored(noise * np.sum(squares / noise) / problem.counts.sum())


def _rotation(loadings: HostArray, start: HostArray) -> HostArray:
    """What turns each row of `loadings` orthogonal to the earlier ones of `start`.

    That changes no fit. It keeps the large factors out of the rows of the small ones, whose changes
    they would hide.
    """
    rotation, triangle = np.linalg.qr(loadings @ start.T)
    return (rotation * np.copysign(1, np.diagonal(triangle))).T


def free_energy(problem: Problem, posterior: Posterior, sums: Sums) -> tuple[float, float]:
    """The bound on −2 log evidence that each step lowers, up to a constant, and its rounding."""
    d, size = len(problem.counts), posterior.n_factors + problem.center
    variances, axes = problem.prior(posterior)
    squares = np.diagonal(axes.T @ posterior.mean_square() @ axes)
    of_columns = d * np.sum(np.log(variances) + squares / variances - 1) - posterior.log_volume
    noise = posterior.noise
    of_noise = (problem.counts - size) @ np.log(noise)
    of_noise -= _POOLED_VALUES * np.log(noise / noise.mean()).sum()
    scaled_squares = np.sum(problem.squares / noise)
    value = sums.cost.item() + scaled_squares + of_noise + of_columns
    return value, problem.resolution * scaled_squares
