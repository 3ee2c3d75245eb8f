"""The errors with which a fit of the other rows predicts each cell of a fold from its row.

For a normal model, such an error is the cell's residual divided by 1 minus its leverage. Both
public functions yield a pair for each of 0, 1, 2, … components: the sum of the squared errors and
the number of cells, both weighted. They fit more components only when the caller asks for more.
"""

import warnings
from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from anypca._backend import HostArray, Row, Rows
from anypca._linalg.masked import split_gaps
from anypca._linalg.transfer import to_device, to_host
from anypca._models.gaps import LEAST_NOISE_POWER, Normal
from anypca._models.model import PCAModel
from anypca._rows.block import Block, Preparation
from anypca._rows.local import LocalRows
from anypca._rows.source import Sums, add
from anypca._solve.contract import MATRIX_RESOLUTION, AccuracyWarning
from anypca.stats._blocks import measure_rows
from anypca.stats._checks import is_complete
from anypca.stats._host import nonzero_variances, on_host, spectrum
from anypca.stats._refit import Refitter

_FIRST_FIT = 16  # components of complete rows, whose model holds each smaller one
_TOLERANCE = 1e-2  # of a fit that estimates cells. The error is flat around its optimum


def errors_with_gaps(rows: Refitter, fold: HostArray, most: int) -> Iterator[HostArray]:
    """Each number of components needs a fit, as truncating a model of such rows is not optimal."""
    others, measure = rows.weights.without(fold), partial(_of_rows, rows.model.scale[None, :])
    for k in range(1, most + 1):
        # A model that the values do not determine shows that in its error.
        with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
            model = rows.fit(others, k, tol=_TOLERANCE)
        by_row = measure_rows(model, rows.x, measure, 3, shrinks=False)[fold]
        of_model, of_mean, cells = rows.weights.values[fold] @ by_row
        if k == 1:
            yield np.array([of_mean, cells])
        yield np.array([of_model, cells])
        if is_complete(model):  # further components would be null
            return


def _of_rows(unit: Row, normal: Normal, rows: Rows) -> Rows:
    """Each row's squared errors under the model and under its mean alone, and its cells."""
    engine, loadings, (mean, scale, *_) = normal.engine, normal.loadings, normal.gaps
    xp, dot = engine.xp, engine.products.dot
    centred, observed = split_gaps(engine, (engine.cast(rows, engine.wide) - mean) / scale)
    systems = normal.systems(observed)
    residuals = observed * (centred - dot(systems.solve(dot(loadings, centred.mT)).mT, loadings))
    factors = systems.inverse_factors
    leverage = sum(dot(factors[i, ...].mT, loadings) ** 2 for i in range(loadings.shape[0]))
    errors = residuals / engine.at_least(1 - leverage, engine.eps(engine.wide))
    rescaling = scale / engine.convert(unit, engine.wide)
    terms = (errors * rescaling) ** 2, (centred * rescaling) ** 2, observed
    return xp.stack([xp.sum(each, axis=-1) for each in terms], axis=-1)


def errors_without_gaps(rows: Refitter, fold: HostArray, most: int) -> Iterator[HostArray]:
    """All rows have the same leverages, so one fit and one pass serve many components."""
    others, weights = rows.weights.without(fold), np.where(fold, rows.weights.values, 0.0)
    source, first, last = rows.source(weights), 0, min(_FIRST_FIT, most)
    has_values = ~np.isnan(on_host(rows.model.mean))
    while first <= last:
        model = rows.fit(others, last)
        factors = has_values * (on_host(model.scale) / on_host(rows.model.scale)) ** 2
        cells, parts = weights.sum() * has_values.sum(), _Parts.of(model, source)
        discarded = on_host(model.noise_variance) * (model.n_features - last)
        for k in range(first, last + 1):
            rest = discarded + on_host(model.explained_variance)[k:].sum()
            yield np.array([parts.errors(_unkept(model, k, rest, parts.eps)) @ factors, cells])
            if k > 0 and rest == 0:  # further components would be null
                return
        first, last = last + 1, min(2 * last, most)


def _unkept(model: PCAModel, k: int, rest: float, eps: float) -> HostArray:
    """The fraction of each score that a model of the first k components takes for noise.

    `rest` is the variance beyond those. The noise is the same as in `Normal.of`.
    """
    parts, variances = np.ones(model.n_components), spectrum(model)[: min(k, model.rank)]
    if len(variances):
        n_others = len(nonzero_variances(model)) - len(variances)
        noise = rest / n_others if n_others > 0 else variances[-1]
        noise = noise or eps**LEAST_NOISE_POWER * variances[-1]
        parts[: len(variances)] = np.clip(noise / variances, MATRIX_RESOLUTION * eps, 1)
    return parts


class _Parts(NamedTuple):
    """Weighted sums over a fold, of its scores T and its residuals E under all components."""

    axes: HostArray
    squares: HostArray  # the diagonal of EᵀE
    mixed: HostArray  # TᵀE
    scatter: HostArray  # TᵀT
    eps: float

    @classmethod
    def of(cls, model: PCAModel, source: LocalRows) -> "_Parts":
        engine, mean = source.engine, on_host(model.mean)
        with engine.working():
            # A leverage near 1 needs axes that are orthonormal to more than float32's precision.
            axes = np.linalg.qr(on_host(model.components).T).Q.T
            shift, unit, vectors = to_device(engine, mean[None], on_host(model.scale)[None], axes)
            preparation = Preparation(engine.wide, shift, unit if model._is_scaled else None)
            step = partial(_scatter_of_parts, vectors)
            squares, mixed, scatter = to_host(engine, *source.reduce(step, preparation))
        return cls(axes, squares[0], mixed, scatter, engine.eps(engine.wide))

    def errors(self, unkept: HostArray) -> HostArray:
        """Each column's sum of squared errors, if the residuals are E + T·diag(unkept)·axes."""
        axes = unkept[:, None] * self.axes
        residuals = self.squares + np.sum(axes * (2 * self.mixed + self.scatter @ axes), axis=0)
        leverages = (1 - unkept) @ self.axes**2
        return np.maximum(residuals, 0) / np.maximum(1 - leverages, self.eps) ** 2


def _scatter_of_parts(axes: Rows, block: Block) -> Sums:
    """For the scores T and the residuals E: the diagonal of EᵀE, and TᵀE and TᵀT."""
    engine, products = block.engine, block.engine.products

    def sums(part: Block) -> Sums:
        rows = split_gaps(engine, part.values)[0]  # a column may have no values at all
        scores = products.dot(rows, axes.mT)
        residuals = rows - products.dot(scores, axes)
        return (
            products.column_squares(residuals),
            products.inner(scores, residuals),
            products.gram(scores),
        )

    return reduce(partial(add, engine), map(sums, block.dense()))
