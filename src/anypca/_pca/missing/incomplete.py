"""Rows with missing cells, as the iteration reads them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from anypca._backend import Array, HostArray, Row, Rows, library_of
from anypca._linalg.masked import split_gaps, strips
from anypca._linalg.transfer import to_device, to_host
from anypca._models.model import PCAModel
from anypca._pca.fit_source import fit_source
from anypca._pca.missing import variational
from anypca._pca.missing.survey import Spread, unweighted
from anypca._pca.missing.variational import Posterior, Problem, Regression
from anypca._pca.options import Options
from anypca._rows.block import Block, Preparation
from anypca._rows.filled import FilledRows
from anypca._rows.local import LocalRows
from anypca._rows.source import Sums, add
from anypca._solve.contract import MATRIX_RESOLUTION

# Of some rows with 0 in their gaps, the mask of their values, and their weights.
StripStep: TypeAlias = Callable[[Rows, Rows, Row], Sums]


@dataclass(frozen=True)
class Incomplete:
    """The rows, read as (x − `shift`) / `unit`, so that their largest column has the size 1.

    A column that is constant or has no value says nothing of the others, and would only lower the
    estimate of the noise. So the iteration sees the `varying` ones alone.

    Attributes:
        sizes: The root mean square of each varying column's values, as they are read.
        shrinkage: What `capped` has divided each of those columns by.
    """

    source: LocalRows
    spread: Spread
    options: Options
    varying: HostArray
    shift: HostArray
    unit: HostArray
    sizes: HostArray
    shrinkage: HostArray | float = 1.0

    @classmethod
    def of(cls, source: LocalRows, options: Options) -> "Incomplete":
        spread = Spread.of(source, options.weight_kind)
        is_scaled = (spread.deviation > 0) & bool(options.standardize)
        shift, scale = spread.mean * bool(options.center), np.where(is_scaled, spread.deviation, 1)
        sizes = np.hypot(spread.deviation, spread.mean - shift) / scale
        varying, norm = np.flatnonzero(sizes), sizes.max()
        return cls(source, spread, options, varying, shift, scale * norm, sizes[varying] / norm)

    def capped(self, size: float) -> "Incomplete":
        """With the columns that exceed this size shrunk to it."""
        shrinkage, unit = np.maximum(self.sizes / size, 1), self.unit * size
        unit[self.varying] *= shrinkage
        return replace(self, unit=unit, sizes=self.sizes / size / shrinkage, shrinkage=shrinkage)

    @property
    def is_capped(self) -> bool:
        return bool(np.any(self.shrinkage != 1))

    @property
    def cost_of_units(self) -> float:
        """What the free energy gains when the values are taken back to their own units."""
        problem = self.problem
        return 2 * float((problem.counts - problem.center) @ np.log(self.unit[self.varying]))

    @property
    def problem(self) -> Problem:
        engine, n = self.source.engine, self.spread.n_samples
        counts = n * self.spread.presence[self.varying]
        resolution = MATRIX_RESOLUTION * engine.eps(engine.wide)
        center = bool(self.options.center)
        return Problem(self._expect, n, counts, counts * self.sizes**2, center, resolution)

    def _expect(self, posterior: Posterior) -> variational.Sums:
        step = Regression.of(self.source.engine, posterior).sums
        return variational.Sums(*self.sum(step, posterior.n_factors + 1))

    def sum(self, step: StripStep, size: int) -> list[HostArray]:
        """One pass, in strips that have room for a matrix of this `size` for each row."""
        source, engine, xp = self.source, self.source.engine, self.source.engine.xp
        shift, unit = to_device(engine, self.shift[None], self.unit[None])
        is_all = len(self.varying) == source.n_features
        columns = None if is_all else engine.indices(self.varying)

        def of_block(block: Block) -> Sums:
            rows, weights = unweighted(block, source.weights is not None)
            if self.spread.n_rows < source.n_rows:  # some rows have no value
                weights = weights * xp.max(split_gaps(engine, rows)[1], axis=-1)
            weights = weights * self.spread.row_weight
            rows = rows if is_all else xp.take(rows, columns, axis=-1)
            parts = (
                step(*split_gaps(engine, rows[span, :]), weights[:, span])
                for span in strips(engine, rows, size)
            )
            return reduce(partial(add, engine), parts)

        preparation = Preparation(engine.wide, shift, unit, source.mean_weight)
        if self.options.center and self.spread.rest.any():
            preparation = preparation._replace(rest=engine.from_numpy(self.spread.rest[None]))
        return to_host(engine, *source.reduce(of_block, preparation))

    def fit_filled(self, options: Options) -> PCAModel:
        """An ordinary fit of the rows with each column's mean in its gaps."""
        mean = to_device(self.source.engine, self.spread.mean[None], self.spread.rest[None])
        return fit_source(FilledRows(self.source, *mean), options)

    def filled_axes(self, k: int) -> HostArray:
        """The components of that fit, in the varying columns."""
        return _on_host(self._fit_filled(k, self.options.standardize).components)[:, self.varying]

    def start(self, k: int) -> Posterior:
        model = self._fit_filled(k, self.options.standardize or self.is_capped)
        arrays = model.components, model.explained_variance, model.scale, model.total_variance
        components, variances, scale, total = map(_on_host, arrays)
        presence, d = self.spread.presence[self.varying], len(self.varying)
        loadings = (components * variances[:, None] ** 0.5 * (scale / self.unit))[:, self.varying]
        loadings /= presence**0.5  # as filling shrinks the variances
        # Filling also makes signal look like noise, under which weak factors would fade for good.
        least = self.source.engine.eps(self.source.dtype) ** 0.5
        unexplained = max(1 - variances.sum() / total, least) * presence.mean() ** 2
        noise = unexplained * (self.sizes @ self.sizes) / max(d - k, 1)
        return Posterior.certain(np.concat([np.zeros((1, d)), loadings]), float(noise))

    def _fit_filled(self, k: int, standardize: bool) -> PCAModel:
        options = replace(self.options, n_components=k, whiten=False, correction=0, tol=None)
        return self.fit_filled(replace(options, standardize=standardize))


def _on_host(array: Array) -> HostArray:
    return np.asarray(library_of(array).to_numpy(array), np.float64)
