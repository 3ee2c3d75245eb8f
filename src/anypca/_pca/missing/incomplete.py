"""Rows with missing cells, as the iteration reads them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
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

_UNEVEN = 1.0  # the variance that unequal loadings give the log variances of columns in one unit
_FAR = 2  # deviations, beyond which a column is too large or small for the unit of the others


@dataclass(frozen=True)
class Incomplete:
    """The rows, read as (x − `shift`) / `unit`, so that their largest column has the size 1.

    A column that is constant or has no value says nothing of the others, and would only lower the
    estimate of the noise. So the iteration sees the `varying` ones alone.

    Attributes:
        sizes: The root mean square of each varying column's values, as they are read.
        shrinkage: What each of those columns is divided by, beyond what the options ask for.
    """

    source: LocalRows
    spread: Spread
    options: Options
    varying: HostArray
    shift: HostArray
    unit: HostArray
    sizes: HostArray
    shrinkage: HostArray
    _filled_fits: dict[tuple[int, bool], PCAModel] = field(default_factory=dict)

    @classmethod
    def of(cls, source: LocalRows, options: Options) -> "Incomplete":
        spread = Spread.of(source, options.weight_kind)
        is_scaled = (spread.deviation > 0) & bool(options.standardize)
        shift, scale = spread.mean * bool(options.center), np.where(is_scaled, spread.deviation, 1)
        shift = shift if options.point is None else options.point
        scale = scale if options.scale is None else options.scale
        sizes = np.hypot(spread.deviation, spread.mean - shift) / scale
        varying = np.flatnonzero(sizes)
        shrinkage = _own_units(sizes[varying], spread.n_samples * spread.presence[varying])
        sizes = sizes[varying] / shrinkage
        norm = sizes.max(initial=0)
        unit = scale * norm
        unit[varying] *= shrinkage
        return cls(source, spread, options, varying, shift, unit, sizes / norm, shrinkage)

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
        model = self._fit_filled(k, self.options.standardize or bool(np.ptp(self.shrinkage)))
        arrays = model.components, model.explained_variance, model.scale, model.total_variance
        components, variances, scale, total = map(_on_host, arrays)
        presence, d = self.spread.presence[self.varying], len(self.varying)
        loadings = (components * variances[:, None] ** 0.5 * (scale / self.unit))[:, self.varying]
        loadings /= presence**0.5  # as filling shrinks the variances
        # Filling also makes signal look like noise, under which weak factors would fade for good.
        least = self.source.engine.eps(self.source.dtype) ** 0.5
        unexplained = max(1 - variances.sum() / total, least) * presence.mean() ** 2
        noise = unexplained * (self.sizes @ self.sizes) / max(d - k, 1)
        return Posterior.certain(np.concat([np.zeros((1, d)), loadings]), np.full(d, noise))

    def _fit_filled(self, k: int, standardize: bool) -> PCAModel:
        if (key := (k, standardize)) not in self._filled_fits:
            options = replace(self.options, n_components=k, whiten=False, correction=0, tol=None)
            options = replace(options, standardize=True, scale=None) if standardize else options
            self._filled_fits[key] = self.fit_filled(options)
        return self._filled_fits[key]


def _own_units(sizes: HostArray, counts: HostArray) -> HostArray:
    """The part of each column's size that chance does not explain, relative to the median column.

    The priors take the columns to be alike, so they need one unit. But standardising by a few
    values would lose what the sizes say. So the log variances are shrunk as by James and Stein,
    with Efron and Morris's limit on how far.
    """
    if len(sizes) == 0:
        return sizes
    inverse = 1 / np.maximum(counts - 1, 1)
    logs = 2 * np.log(sizes) + np.log1p(inverse) + inverse  # without the bias of few values
    logs -= np.median(logs)
    chance = 2 * inverse * (1 + inverse) + _UNEVEN
    far = _FAR * 1.5 * np.median(abs(logs))  # so that one column cannot sway the others' units
    kept = logs / np.maximum(np.mean(logs.clip(-far, far) ** 2) / chance, 1)
    return np.exp((logs - kept.clip(-_FAR * chance**0.5, _FAR * chance**0.5)) / 2)


def _on_host(array: Array) -> HostArray:
    return np.asarray(library_of(array).to_numpy(array), np.float64)
