"""Missing cells under a fitted model: their expected values, given the other cells of their row.

The model stands for a normal distribution, with its variances along the components and equal noise
in all other directions (Tipping and Bishop, 1999). The noise is the mean of as many discarded
variances as the fitted rows could have. A fit that estimated cells may also leave the factor model
that it found for them, which has a noise for each column. Gaps are then filled by that.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from anypca._backend import Array, Column, HostArray, Row, Rows, Scalar
from anypca._linalg import Engine
from anypca._linalg.masked import Factored, masked_grams, split_gaps, strips
from anypca._linalg.workers import spans
from anypca._models.mapping import BlockFunction, RowFunction, RowMapper, map_dense
from anypca._models.standardisation import on_engine
from anypca._rows.block import Block
from anypca._solve.contract import MATRIX_RESOLUTION

Missing: TypeAlias = Literal["raise", "drop", "estimate"]  # what a fit does with missing cells
MissingInRows: TypeAlias = Literal["estimate", "propagate"]  # what a fitted model does with them
Measure: TypeAlias = Callable[["Normal", Rows], Rows]  # of a strip of rows, gaps and all

# Without any noise, a row with too few cells has no single estimate. So the noise is then this
# power of ε times the least variance, which about balances the bias and the rounding.
LEAST_NOISE_POWER = 2 / 3


class Gaps(NamedTuple):
    """A model's arrays, shaped to broadcast against rows."""

    mean: Row  # NaN for a feature that had no value in the fit
    scale: Row
    components: Rows
    variances: Column  # 0 for null components
    feature_variance: Row
    discarded: Scalar  # the variance outside the components
    freedom: Scalar  # the most components that the fitted rows can have, or infinity if unknown
    loadings: Rows = None  # of the factor model, if there is one
    deviations: Row = None  # of its noise

    def widened(self, engine: Engine) -> "Gaps":
        arrays = on_engine(engine, self)
        return Gaps(*(a if a is None else engine.cast(a, engine.wide) for a in arrays))

    def to_imputed_rows(self) -> RowFunction:
        d = self.components.shape[-1]
        return RowFunction(partial(_prepare_imputing, self), d, d, costly=True, keeps_dtype=True)

    def to_measures(self, measure: Measure, width: int, shrinks: bool) -> RowFunction:
        prepare = partial(_prepare_measuring, self, measure, shrinks)
        return RowFunction(prepare, self.components.shape[-1], width, costly=True)


class Normal(NamedTuple):
    """The distribution of the scaled rows, in the widest float and with a largest variance of 1."""

    engine: Engine
    gaps: Gaps
    loadings: Rows  # W, so that the covariance is WᵀW + σ²I
    noise: Scalar  # σ²
    unit: Scalar  # the variance that counts as 1

    @classmethod
    def of(cls, engine: Engine, gaps: Gaps, shrinks: bool = True) -> "Normal":
        """It `shrinks` components that few rows gave by chance, except where those are judged."""
        xp, gaps = engine.xp, gaps.widened(engine)
        top = gaps.variances[..., :1, :]
        unit = xp.where(top > 0, top, 1.0)
        variances, is_live = gaps.variances / unit, gaps.variances > 0
        last = xp.min(xp.where(is_live, variances, 1.0), axis=-2, keepdims=True)
        varying = xp.count_nonzero(gaps.feature_variance > 0, axis=-1, keepdims=True)
        rank = engine.cast(xp.count_nonzero(is_live, axis=-2, keepdims=True), top.dtype)
        # Few rows leave all their noise in few directions, and put as much into each component.
        others = xp.minimum(engine.cast(varying, top.dtype), gaps.freedom) - rank
        least = engine.eps(engine.wide) ** LEAST_NOISE_POWER * last
        directions = others if shrinks else engine.cast(varying, top.dtype) - rank
        noise = gaps.discarded / unit / engine.at_least(directions, 1.0)
        # With no direction left over, the last component can stand for the noise.
        noise = xp.where(others > 0, xp.minimum(xp.where(noise > 0, noise, least), last), last)
        loadings = gaps.components * xp.sqrt(engine.at_least(variances - noise, 0.0))
        return cls(engine, gaps, loadings, noise, unit)

    @classmethod
    def for_imputing(cls, engine: Engine, gaps: Gaps) -> "Normal":
        """The factor model, in the units that make its noise equal, or else the components'."""
        if gaps.loadings is None:
            return cls.of(engine, gaps)
        xp, gaps = engine.xp, gaps.widened(engine)
        loadings, scale = gaps.loadings / gaps.deviations, gaps.scale * gaps.deviations
        unit = 1 + xp.sum(loadings * loadings, axis=(-2, -1), keepdims=True)
        return cls(engine, gaps._replace(scale=scale), loadings / xp.sqrt(unit), 1 / unit, unit)

    def systems(self, observed: Rows) -> Factored:
        """W·diag(observed)·Wᵀ + σ²I for each row."""
        engine, grams = self.engine, masked_grams(self.engine, self.loadings, observed)
        rounding = MATRIX_RESOLUTION * engine.eps(engine.wide) * grams  # keeps them definite
        ridge = engine.xp.maximum(self.noise[..., None], rounding)
        return Factored.of(engine, grams + ridge * engine.eye(grams.shape[-2])[..., None])

    def imputed(self, rows: Rows, fills_empty: bool = True) -> Rows:
        """`fills_empty` says whether a row without any value gets the mean, or stays as it is."""
        engine, xp = self.engine, self.engine.xp
        if xp.isdtype(rows.dtype, "integral"):  # which has no gaps
            return engine.copy(rows, rows.dtype)
        in_strips = partial(self.in_strips, partial(Normal._imputed_strip, fills_empty=fills_empty))
        if not (engine.on_host and rows.ndim == 2):  # the host can see how many gaps a row has
            return in_strips(rows)
        counts = xp.count_nonzero(xp.isnan(rows) & ~xp.isnan(self.gaps.mean), axis=-1)
        # A system for a row's gaps is the smaller one, but it cannot resolve very little noise.
        is_resolved = self.noise.item() > engine.eps(engine.wide) ** 0.5
        most = self.loadings.shape[0] // 2 if is_resolved else 0
        few, many = (counts > 0) & (counts <= most), counts > most
        if xp.all(many):
            return in_strips(rows)
        rows = engine.copy(rows, rows.dtype)
        for chosen, impute in ((few, self._imputed_by_gaps), (many, in_strips)):
            if xp.any(chosen):
                rows[chosen] = impute(rows[chosen])
        return rows

    def _imputed_by_gaps(self, rows: HostArray) -> HostArray:
        """With an equation for each gap, in place of one for each component. It writes to `rows`.

        The precision matrix is a multiple of I − AᵀA, where A = L⁻¹W and L·Lᵀ = W·Wᵀ + σ²I.
        """
        engine, loadings, (mean, scale, *_) = self.engine, self.loadings, self.gaps
        factor = np.linalg.cholesky(loadings @ loadings.T + self.noise * np.eye(len(loadings)))
        roots = engine.decompose.solve_lower(factor, loadings).T
        is_gap = np.isnan(rows) & ~np.isnan(mean)
        counts = is_gap.sum(axis=-1)
        scores = split_gaps(engine, engine.shifted(rows, mean, engine.wide) / scale)[0] @ roots
        for count in np.unique(counts).tolist():
            (alike,) = np.nonzero(counts == count)
            for span in spans(len(alike), engine.block_size // (count * len(loadings)) + 1):
                chosen = alike[span, None]
                columns = np.nonzero(is_gap[alike[span]])[1].reshape(-1, count)
                of_gaps = roots[columns]
                systems = np.eye(count) - of_gaps @ of_gaps.mT
                values = np.linalg.solve(systems, of_gaps @ scores[chosen].mT)[..., 0]
                rows[chosen, columns] = mean[0, columns] + scale[0, columns] * values
        return rows

    def in_strips(self, measure: Measure, rows: Rows) -> Rows:
        size = self.loadings.shape[-2]
        parts = [measure(self, rows[..., span, :]) for span in strips(self.engine, rows, size)]
        return parts[0] if len(parts) == 1 else self.engine.xp.concat(parts, axis=-2)

    def _imputed_strip(self, rows: Rows, fills_empty: bool) -> Rows:
        engine, dot, (mean, scale, *_) = self.engine, self.engine.products.dot, self.gaps
        centred, observed = split_gaps(engine, engine.shifted(rows, mean, engine.wide) / scale)
        factors = self.systems(observed).solve(dot(self.loadings, centred.mT))
        expected = mean + scale * dot(factors.mT, self.loadings)
        is_filled = engine.xp.isnan(rows)
        if not fills_empty:
            is_filled = is_filled & (engine.xp.max(observed, axis=-1, keepdims=True) > 0)
        return engine.xp.where(is_filled, engine.cast(expected, rows.dtype), rows)


def _prepare_imputing(gaps: Gaps, engine: Engine) -> BlockFunction:
    return partial(map_dense, Normal.for_imputing(engine, gaps).imputed)


def _prepare_measuring(
    gaps: Gaps, measure: Measure, shrinks: bool, engine: Engine
) -> BlockFunction:
    return partial(map_dense, partial(Normal.of(engine, gaps, shrinks).in_strips, measure))


class GapMapper(RowMapper):
    """Passes over the features that had no value in the fit, and may fill the others' gaps."""

    def __init__(self, gaps: Gaps, feature_axis: int, estimates: bool) -> None:
        super().__init__(gaps.components, feature_axis)
        self._plain = RowMapper(gaps.components, feature_axis)
        self._gaps, self._estimates = gaps, estimates

    def map(self, function: RowFunction, x: Any) -> Array:
        gaps, first = self._gaps, function.standardisation
        if first is not None:  # which comes before the gaps are filled, or long numbers would round
            scale = gaps.scale if first.scale is None else self.library.xp.ones_like(gaps.scale)
            gaps = gaps._replace(mean=0 * gaps.mean, scale=scale)
        is_whole = self.library.holds(x) and self.library.rounding_of(x.dtype) == 0  # has no gaps
        estimates = self._estimates and function.inputs == "features" and not is_whole
        prepare = partial(_prepare_around_gaps, function, gaps, estimates)
        costly = function.costly or estimates
        return self._plain.map(function._replace(prepare=prepare, costly=costly), x)


def _prepare_around_gaps(
    function: RowFunction, gaps: Gaps, estimates: bool, engine: Engine
) -> BlockFunction:
    xp, of_block, own = engine.xp, function.prepare(engine), on_engine(engine, gaps)
    is_empty, takes_rows = xp.isnan(own.mean), function.inputs == "features"
    gives_rows = function.keeps_dtype or not takes_rows
    normal = Normal.for_imputing(engine, gaps) if estimates else None

    def of_rows(rows: Rows) -> Rows:
        if takes_rows and xp.isdtype(rows.dtype, "real floating"):  # integers have no gaps
            rows = rows if normal is None else normal.imputed(rows, fills_empty=False)
            rows = xp.where(is_empty, engine.zeros((), rows.dtype), rows)
        result = of_block(Block(engine, rows))
        return xp.where(is_empty, xp.nan, result) if gives_rows else result

    return partial(map_dense, of_rows)
