"""The covariance that the whole table is expected to have, given the cells that are known.

It is that of the table with an expected value in each gap, plus the covariance of what the gaps
really hold. With few gaps, it is nearly the whole table's however poorly they are estimated.
"""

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

_SAME_AXIS = 0.03  # a smaller angle changes a variance by less than 0.1%


class Completed:
    """Moments of the varying columns, with the number of samples as their divisor.

    Attributes:
        scale: What takes each column from the units of the iteration to those of the fit.
        variances: Of the columns, in the units of the fit.
    """

    def __init__(self, data: Incomplete, found: Estimate) -> None:
        problem, posterior, sums = data.problem, found.posterior, found.sums
        n = problem.n_samples
        products = sums.completed_products(posterior.coefficients) / n
        self._mean = products[0] * problem.center
        of_gaps = n * products - sums.products
        squares = problem.squares + np.sum(of_gaps * posterior.coefficients, axis=0)
        shared = squares / n - self._mean**2
        of_loadings, of_noise = _own_variances(problem, found)
        variances = shared + of_loadings + of_noise
        self.scale = variances**0.5 if data.options.standardize else 1 / data.shrinkage
        # What the loadings are uncertain by is signal too, so the components get it. But a
        # column with far fewer values than the others would then take over the weaker ones.
        grown = shared + np.minimum(of_loadings, 2 * of_loadings.mean())
        self._growth, self._own = (grown / shared) ** 0.5, variances - grown
        self.variances = variances / self.scale**2
        self._factor_axes = products[1:] - sums.moments[1:, :1] / n * self._mean
        self._data, self._posterior, self.n_factors = data, posterior, posterior.n_factors

    def eigenpairs(self, vectors: HostArray, is_whole: bool = False) -> tuple[HostArray, HostArray]:
        """The variances and components of what the scores on `vectors` and the factors explain.

        That is Nyström's approximation. It regresses each column on those scores, so it is as good
        for small columns as for large ones. It explains no more of any column than its variance,
        and all of it if the span of `vectors` `is_whole`. It takes a pass.
        """
        data, engine, count = self._data, self._data.source.engine, self.n_factors
        axes = np.linalg.qr((vectors / self.scale).T).Q.T
        if not is_whole:
            others = np.linalg.qr((self._factor_axes / self.scale**2).T).Q.T
            sines, others = HOST.decompose.svd(others - others @ axes.T @ axes)
            axes = np.concat([axes, others[sines[:, 0] > _SAME_AXIS]])
        arrays = to_device(engine, self._mean[None], axes * self._growth)
        step = partial(_product, Regression.of(engine, self._posterior), *arrays)
        (product,) = data.sum(step, int((len(axes) * (count + 1)) ** 0.5))
        product = product / data.problem.n_samples * self._growth + axes * self._own
        variances, turn = np.linalg.eigh(product @ axes.T)
        variances[variances <= data.problem.resolution * variances[-1]] = np.inf
        loadings, wanted = (turn / variances**0.5).T @ product, self.variances * self.scale**2
        loadings *= _stretch(loadings, wanted).clip(max=1)  # against rounding
        if is_whole:  # the rest is noise, so it goes to the components after the factors
            loadings = np.multiply(*HOST.decompose.svd(loadings))
            signal, noise = np.split(loadings, [count])
            noise *= _stretch(noise, wanted - np.sum(signal**2, axis=0))
        lengths, axes = HOST.decompose.svd(loadings / self.scale)
        return lengths[:, 0] ** 2, axes


def _own_variances(problem: Problem, found: Estimate) -> tuple[HostArray, HostArray]:
    """What each column's gaps share with no other column: its loadings' errors, and its noise."""
    posterior, absent, n = found.posterior, found.sums.absent(), problem.n_samples
    if problem.is_exact(posterior):  # the noise's floor is no variance of the data
        return np.zeros(len(problem.counts)), np.zeros(len(problem.counts))
    absent -= problem.center * absent[0][:, None] * absent[0] / n
    of_loadings = posterior.noise * np.einsum("abj,abj->j", absent, posterior.covariances) / n
    # The prior draws the columns' noise together, so each one's is taken from its own residuals.
    residuals = residual_squares(problem, posterior, found.sums)
    return of_loadings, residuals * (1 / problem.counts - 1 / n)


def _stretch(loadings: HostArray, variances: HostArray) -> HostArray:
    """What each column of `loadings` has to be multiplied by, to have these variances."""
    squares = np.sum(loadings**2, axis=0)
    return (np.maximum(variances, 0) / np.where(squares > 0, squares, np.inf)) ** 0.5


def _product(
    regression: Regression, mean: Row, axes: Rows, values: Rows, observed: Rows, weights: Row
) -> Sums:
    """Of `axes` with the filled rows' scatter, and what the errors of their factors add to it."""
    engine, xp, dot = regression.engine, regression.engine.xp, regression.engine.products.dot
    u, systems, _ = regression.factors(values, observed)
    gaps, loadings = 1 - observed, regression.coefficients[1:, :]
    rows = values + gaps * dot(u.mT, regression.coefficients) - mean
    product = dot(dot(axes, rows.mT) * weights, rows)
    # For each row, the scores that each factor gives through the gaps, and their covariance with z.
    effects = xp.moveaxis(masked_products(engine, loadings, axes, gaps), -1, 0)
    errors = dot(xp.moveaxis(systems.inverses() * weights, -1, 0), effects)
    for i in range(loadings.shape[0]):
        product = product + dot(errors[:, i, :].mT, gaps) * loadings[i, :]
    return (product,)
