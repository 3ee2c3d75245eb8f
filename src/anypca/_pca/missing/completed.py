"""The covariance that the whole table is expected to have, given the cells that are known.

It is that of the table with an expected value in each gap, plus the covariance of what the gaps
really hold. With few gaps, it is nearly the whole table's however poorly they are estimated.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from anypca._backend import HostArray, Row, Rows
from anypca._linalg import HOST
from anypca._linalg.masked import masked_products
from anypca._linalg.transfer import to_device
from anypca._pca.missing.incomplete import Incomplete
from anypca._pca.missing.iteration import Estimate
from anypca._pca.missing.variational import Problem, Regression, residual_squares
from anypca._rows.source import Sums


class Completed:
    """Moments of the varying columns, with the number of samples as their divisor.

    Attributes:
        mean: In the units of the iteration, as is `scale`.
        scale: What takes each column to the units of the fit, in which all else is.
        variances: Of the columns.
        factor_axes: The covariance of each factor with the columns.
    """

    def __init__(self, data: Incomplete, found: Estimate) -> None:
        problem, posterior, sums = data.problem, found.posterior, found.sums
        n = problem.n_samples
        of_gaps = np.einsum("abj,bj->aj", sums.absent(), posterior.coefficients)
        products = (sums.products + of_gaps) / n
        self.mean = products[0] * problem.center
        squares = problem.squares + np.sum(of_gaps * posterior.coefficients, axis=0)
        shared = squares / n - self.mean**2
        of_loadings, of_noise = _own_variances(problem, found)
        variances = shared + of_loadings + of_noise
        self.scale = variances**0.5 if data.options.standardize else 1 / data.shrinkage
        # What the loadings are uncertain by is signal too, so the components get it. All columns
        # grow alike, so that imputed cells hardly change, but none beyond its own variance.
        grown = shared + np.minimum(shared * of_loadings.sum() / shared.sum(), of_loadings)
        self._unit = self.scale * (shared / grown) ** 0.5
        self.variances, self._own = variances / self.scale**2, (variances - grown) / self.scale**2
        self.factor_axes = (products[1:] - sums.moments[1:, :1] / n * self.mean) / self._unit
        self._data, self._posterior = data, posterior

    def eigenpairs(self, vectors: HostArray, is_whole: bool = False) -> tuple[HostArray, HostArray]:
        """The best variances and components within the span of `vectors`. It takes a pass.

        They explain no more of any column than its variance, and all of it if the span `is_whole`.
        """
        axes = np.linalg.qr(vectors.T).Q.T
        scatter = self._sum(_scatter, axes / self._unit)
        variances, turn = np.linalg.eigh(scatter + axes * self._own @ axes.T)
        loadings = (np.maximum(variances, 0)[:, None] ** 0.5 * (turn.T @ axes))[::-1]
        loadings *= _stretch(loadings, self.variances).clip(max=1)
        if is_whole:  # the rest is noise, so it goes to the components after the factors
            signal, noise = np.split(loadings, [self._posterior.n_factors])
            noise *= _stretch(noise, self.variances - np.sum(signal**2, axis=0))
        lengths, axes = HOST.decompose.svd(loadings)
        return lengths[:, 0] ** 2, axes

    def towards_rows(self, vectors: HostArray) -> HostArray:
        """The product with the covariance of the filled rows, which lies in their span."""
        return self._sum(_product, vectors / self._unit) / self._unit

    def _sum(self, step: Callable[..., Sums], vectors: HostArray) -> HostArray:
        data, engine = self._data, self._data.source.engine
        arrays = to_device(engine, self.mean[None], vectors)
        step = partial(step, Regression.of(engine, self._posterior), *arrays)
        size = int((len(vectors) * (self._posterior.n_factors + 1)) ** 0.5)
        return data.sum(step, size)[0] / data.problem.n_samples


def _own_variances(problem: Problem, found: Estimate) -> tuple[HostArray, HostArray]:
    """What each column's gaps share with no other column: its loadings' errors, and its noise."""
    posterior, absent, n = found.posterior, found.sums.absent(), problem.n_samples
    if problem.is_exact(posterior):  # the noise's floor is no variance of the data
        return np.zeros(len(problem.counts)), np.zeros(len(problem.counts))
    absent -= problem.center * absent[0][:, None] * absent[0] / n
    of_loadings = posterior.noise * np.einsum("abj,abj->j", absent, posterior.covariances) / n
    # Real columns differ in their noise, so each one's is taken from its own residuals.
    residuals = residual_squares(problem, posterior, found.sums)
    return of_loadings, residuals * (1 / problem.counts - 1 / n)


def _stretch(loadings: HostArray, variances: HostArray) -> HostArray:
    """What each column of `loadings` has to be multiplied by, to have these variances."""
    squares = np.sum(loadings**2, axis=0)
    return (np.maximum(variances, 0) / np.where(squares > 0, squares, np.inf)) ** 0.5


def _product(
    regression: Regression, mean: Row, vectors: Rows, values: Rows, observed: Rows, weights: Row
) -> Sums:
    products, u = regression.engine.products, regression.factors(values, observed)[0]
    rows = values + (1 - observed) * products.dot(u.mT, regression.coefficients) - mean
    return (products.inner(products.dot(rows, vectors.mT) * weights.mT, rows),)


def _scatter(
    regression: Regression, mean: Row, axes: Rows, values: Rows, observed: Rows, weights: Row
) -> Sums:
    """Of the scores on `axes`, with what the uncertainty of each row's factors adds to them."""
    engine, xp, dot = regression.engine, regression.engine.xp, regression.engine.products.dot
    u, systems, _ = regression.factors(values, observed)
    # For each row, the scores that each entry of u gives through the gaps.
    effects = masked_products(engine, regression.coefficients, axes, 1 - observed)
    scores = dot(axes, values.mT) + xp.sum(u[:, None, :] * effects, axis=0) - dot(axes, mean.mT)
    roots = systems.inverse_factors * xp.sqrt(regression.noise * weights)
    errors = dot(xp.moveaxis(roots, -1, 0), xp.moveaxis(effects[1:, ...], -1, 0))
    errors = xp.reshape(errors, (-1, axes.shape[0]))
    return (engine.products.gram(errors) + dot(scores * weights, scores.mT),)
