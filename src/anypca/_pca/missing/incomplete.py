"""Rows with missing cells, as the problem and the start of the iteration."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from anypca._backend import Array, HostArray
from anypca._linalg.masked import split_gaps, strips
from anypca._linalg.transfer import to_device, to_host
from anypca._pca.fit_source import fit_source
from anypca._pca.missing import em
from anypca._pca.missing.survey import Spread, unweighted
from anypca._pca.options import Options
from anypca._rows.block import Block, Preparation
from anypca._rows.filled import FilledRows
from anypca._rows.local import LocalRows
from anypca._rows.source import Sums, add
from anypca._rows.weights import leaves_a_divisor
from anypca._solve.contract import MATRIX_RESOLUTION

_START_TOLERANCE = 0.1  # of the start's residuals, which the first steps remove anyway
_LEAST_START_SIGNAL = 0.1  # of a component's variance. A row of zeros in W would stay so


class Incomplete:
    """Rows with missing cells, as the iteration reads them: centred, scaled, and of size about 1.

    A column that is constant or has no value says nothing of the others, and would only lower the
    estimate of the noise. So the iteration sees the `varying` ones alone.
    """

    def __init__(self, source: LocalRows, spread: Spread, options: Options) -> None:
        self.source, self.spread, self.options = source, spread, options
        counts = _sample_counts(source, spread, options)
        self.n_samples, correction = float(counts[-1]), float(options.correction)
        if not leaves_a_divisor(self.n_samples, correction):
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
        self.sizes = sizes[self.varying] / self.norm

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
            expect, counts, counts * self.sizes**2, bool(self.options.center), resolution
        )

    def _sums(self, parameters: em.Parameters, columns: Array, block: Block) -> Sums:
        engine, (rows, weights) = block.engine, unweighted(block, self.source.weights is not None)
        rows = rows if columns is None else engine.xp.take(rows, columns, axis=-1)
        parts: Iterator[Sums] = (
            em.expectations(engine, parameters, rows[span, :], weights[:, span])
            for span in strips(engine, rows, parameters.coefficients.shape[0])
        )
        return reduce(partial(add, engine), parts)

    def spare_cells(self, factors: int) -> float:
        """How many more cells than `factors` the rows have, added up. It takes a pass."""
        engine, columns = self.source.engine, self.source.engine.indices(self.varying)

        def count(block: Block) -> Sums:
            rows = engine.xp.take(unweighted(block, has_weights=True)[0], columns, axis=-1)
            cells = engine.xp.sum(split_gaps(engine, rows)[1], axis=-1)
            return (engine.xp.sum(engine.at_least(cells - factors, 0.0), keepdims=True),)

        return to_host(engine, *self.source.reduce(count, Preparation(engine.wide)))[0].item()

    def start(self, k: int) -> em.Parameters:
        """From the PCA of the rows with each column's mean in its gaps."""
        options = replace(self.options, n_components=k, whiten=False, correction=0)
        model = fit_source(self.filled(), replace(options, tol=_START_TOLERANCE))
        components, variances, total = (
            np.asarray(model._library.to_numpy(array), np.float64)
            for array in (model.components, model.explained_variance, model.total_variance)
        )
        # Filling shrinks all variances, so their sum is brought back to that of the values.
        squares, d = self.sizes @ self.sizes, len(self.varying)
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
