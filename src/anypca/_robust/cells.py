"""Which cells lie far from what the rest of their row predicts."""

from typing import Any, NamedTuple

import array_api_extra as xpx

from anypca._backend import Array, Column, Row, Rows
from anypca._linalg import Engine
from anypca._linalg.workers import spans
from anypca._models.model import PCAModel
from anypca._robust.central import MAD_TO_DEVIATION, medians
from anypca._robust.table import Table

_FAR = 3.5  # deviations, beyond which lie 0.05% of normal cells
# One bad cell spoils the fit of its whole row. So a cell is replaced only if it is also so many
# times as far as the row's others on average. With less, a row that is off in all of its cells
# would be repaired until it passed.
_FAR_IN_ROW = 3.3
# The share of these limits that the cells of kept rows get at first. Many bad cells widen the
# scales by which they are judged, so with the whole limits they could stay for good.
_STRICT = 0.6
# A column's scale is the root mean square of its residuals, capped at so many deviations. For
# normal ones that is this share of their deviation, and as precise as that of this share of them.
_CAP, _CAPPED_SHARE, _EFFICIENCY = 2.5, 0.985, 0.8
_MOST_LEVERAGE, _LEAST_FREEDOM = 0.9, 0.01
_CACHED_VALUES = 2**15  # the temporaries of so large a block stay in a processor's cache


class Cells(NamedTuple):
    cleaned: Rows
    ordinary: Rows  # which have their own value, and are neither gaps nor replaced

    @classmethod
    def within(cls, table: Table, deviations: float) -> "Cells":
        """With the column's median in place of each cell that lies farther from it."""
        ordinary = abs(table.values) <= deviations * MAD_TO_DEVIATION * table.deviation
        return cls(table.engine.xp.where(ordinary, table.values, 0.0), ordinary)


class Distances(NamedTuple):
    """Of each row, without its replaced cells."""

    t2: Column
    squares: Column  # the mean of its squared residuals, each in its column's scale
    n_ordinary: Column


class Predictor(NamedTuple):
    """A model as a normal distribution, as in probabilistic PCA."""

    mean: Row
    to_scores: Array  # which have the variance 1
    to_fit: Rows  # from those to the row that is expected without noise
    freedom: Row  # the part of a change in a cell that stays in its residual
    weakest: Array  # the variance of the last component
    n_rows: int
    scales: Row = None  # of each column's residuals

    @classmethod
    def of(cls, table: Table, model: PCAModel, cells: Cells, kept: Column) -> "Predictor":
        """`model` is that of the `kept` rows of these `cells`."""
        xp, k = table.engine.xp, max(model.rank, 1)
        axes, variances = model.components[:k, :], model.explained_variance[:k, None]
        signal = xp.where(variances > 0, 1 - model.noise_variance / variances, 0.0)
        # A seldom flag has a small variance, by which each of its rows would lie far out.
        variances = xp.maximum(variances, xp.sum((axes * table.resolution) ** 2, axis=1)[:, None])
        predictor = cls(
            model.mean[None, :],
            (axes / variances**0.5).mT,
            axes * (signal * variances**0.5),
            xp.clip(1 - xp.sum(signal * axes**2, axis=0, keepdims=True), min=0.0),
            variances[-1, 0],
            model.n_samples,
        )
        return predictor._replace(scales=_scales(table, predictor, cells, kept))

    @property
    def rank(self) -> int:
        return self.to_fit.shape[0]

    def scores(self, engine: Engine, cleaned: Rows) -> Rows:
        dot = engine.products.dot
        return dot(cleaned, self.to_scores) - dot(self.mean, self.to_scores)

    def fitted(self, engine: Engine, cleaned: Rows) -> tuple[Rows, Column]:
        """The expected rows, and their T²."""
        scores = self.scores(engine, cleaned)
        fitted = engine.products.dot(scores, self.to_fit)
        fitted += self.mean
        return fitted, engine.xp.vecdot(scores, scores)[:, None]

    def widening(self, engine: Engine, t2: Column, kept: Column) -> Column:
        """The relative variance of a row's residuals. A model is drawn to the rows that it fits."""
        leverage = engine.xp.clip((1 + t2) / self.n_rows, max=_MOST_LEVERAGE)
        return engine.xp.where(kept, 1 - leverage, 1 + leverage)


def student(xp: Any, deviate: float, freedom: Array) -> Array:
    """The quantile of Student's t that matches a normal one, as Wallace (1959) approximates it."""
    freedom = xp.clip(freedom, min=3.0)
    return xp.sqrt(freedom * xp.expm1(deviate**2 / (freedom - 0.5)))


def _scales(table: Table, predictor: Predictor, cells: Cells, kept: Column) -> Row:
    """The deviation of each column's residuals, and more where few values leave it uncertain."""
    engine, xp = table.engine, table.engine.xp
    rows, kept = table.sampled(cells.cleaned), table.sampled(kept)
    fitted, t2 = predictor.fitted(engine, rows)
    sizes = abs(rows - fitted) / predictor.widening(engine, t2, kept) ** 0.5
    used = table.sampled(cells.ordinary) & kept
    cap = _CAP * MAD_TO_DEVIATION * medians(engine, xp.where(used, sizes, xp.nan))
    capped = xp.where(used, xp.minimum(sizes, cap), 0.0)
    counts = engine.cast(xp.count_nonzero(used, axis=0, keepdims=True), sizes.dtype)
    scales = xp.sqrt(xp.sum(capped * capped, axis=0, keepdims=True) / engine.at_least(counts, 1.0))
    scales *= student(xp, _FAR, _EFFICIENCY * (counts - predictor.rank - 1)) / _FAR / _CAPPED_SHARE
    return xp.maximum(scales, table.resolution * engine.at_least(predictor.freedom, _LEAST_FREEDOM))


def replace_far_cells(
    table: Table, predictor: Predictor, cells: Cells, kept: Column, strict: bool
) -> tuple[Cells, Distances]:
    """Judge every cell's own value anew, and estimate the gaps anew. This overwrites `cells`."""
    engine, (n, d), (cleaned, ordinary) = table.engine, table.values.shape, cells
    most, parts = _CACHED_VALUES if engine.on_host else engine.block_size, []
    for span in spans(n, max(most // d, 1)):
        values, block = table.values[span, :], Cells(cleaned[span, :], ordinary[span, :])
        if not strict:
            block = _restored(engine, predictor, values, block)
        block, distances = _judged(engine, predictor, values, block, kept[span, :], strict)
        cleaned = xpx.at(cleaned)[span, :].set(block.cleaned, xp=engine.xp)
        ordinary = xpx.at(ordinary)[span, :].set(block.ordinary, xp=engine.xp)
        parts.append(distances)
    return Cells(cleaned, ordinary), Distances(*map(engine.xp.concat, zip(*parts, strict=True)))


def _restored(engine: Engine, predictor: Predictor, values: Rows, cells: Cells) -> Cells:
    """With each row as it was given, if it has no far cell so.

    Once the cells of two twin columns are both replaced, neither could come back alone.
    """
    xp, has_value = engine.xp, ~engine.xp.isnan(values)
    given = xp.where(has_value, values, cells.cleaned)
    residuals = given - predictor.fitted(engine, given)[0]
    fits = xp.all(abs(residuals) <= _FAR * predictor.scales, axis=1, keepdims=True)
    return Cells(xp.where(fits, given, cells.cleaned), xp.where(fits, has_value, cells.ordinary))


def _judged(
    engine: Engine, predictor: Predictor, values: Rows, cells: Cells, kept: Column, strict: bool
) -> tuple[Cells, Distances]:
    xp, inverse = engine.xp, 1 / predictor.scales
    fitted, t2 = predictor.fitted(engine, cells.cleaned)
    widening, residuals = predictor.widening(engine, t2, kept), cells.cleaned - fitted

    def count(mask: Rows) -> Column:
        return engine.cast(xp.count_nonzero(mask, axis=1, keepdims=True), t2.dtype)

    # The residual that each cell would have if it alone got its own value back. A gap's is NaN.
    sizes = abs(residuals + (values - cells.cleaned) * predictor.freedom) * inverse
    misfits = abs(residuals) * inverse
    others = xp.sum(misfits, axis=1, keepdims=True) - xp.max(misfits, axis=1, keepdims=True)
    others /= engine.at_least(count(cells.ordinary) - 1, 1.0)
    limits = xp.maximum(_FAR * widening**0.5, _FAR_IN_ROW * others)
    ordinary = sizes <= (xp.where(kept, _STRICT * limits, limits) if strict else limits)

    sizes, n_ordinary = xp.where(ordinary, sizes, 0.0), count(ordinary)
    squares = xp.vecdot(sizes, sizes)[:, None] / (widening * engine.at_least(n_ordinary, 1.0))
    return Cells(xp.where(ordinary, values, fitted), ordinary), Distances(t2, squares, n_ordinary)
