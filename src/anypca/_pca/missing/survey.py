"""Which cells have a value, and the mean and the deviation of each column's."""

from functools import partial
from typing import Any, NamedTuple, SupportsInt

import numpy as np

from anypca._backend import HostArray, Row, Rows, is_sparse
from anypca._linalg import Engine
from anypca._linalg.masked import split_gaps
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_device, to_host
from anypca._sources.block import Block, Preparation
from anypca._sources.local import FEWEST_ROWS, LocalRows
from anypca._sources.source import Sums, add

# In ε: a block's values come multiplied by a weight's root, and dividing by it again leaves this.
_WEIGHTING_ROUNDING = 2
# In float64: the block itself, its values and its mask, and what a step makes of those.
_COPIES_OF_A_BLOCK = 6


class Survey(NamedTuple):
    """Vectors over the columns. Rows without weight take no part."""

    cells: HostArray  # how many have a value
    low: HostArray  # the least of them, or infinity if there is none
    high: HostArray
    mean: HostArray  # near enough to measure deviations from. 0 if there is no value

    @classmethod
    def of(cls, source: LocalRows) -> "Survey":
        """One pass. It refuses infinity."""
        engine = source.engine
        _require_room_for_blocks(source)
        preparation = Preparation(engine.wide, mean_weight=source.mean_weight)
        sums = source.reduce(partial(_extents, source.weights is not None), preparation, _joined)
        low, high, cells, weight, total = (row[0] for row in to_host(engine, *sums))
        if (is_wild := (cells > 0) & ~np.isfinite(total)).any():
            raise ValueError(
                f"Column {column_label(source, np.argmax(is_wild))!r} "
                "holds infinity, or values whose sum overflows. Only NaN, nulls and masked values "
                "count as missing: replace infinity with NaN, or rescale the column."
            )
        return cls(cells, low, high, total / np.where(cells > 0, weight, 1))

    @property
    def is_empty(self) -> HostArray:
        return self.cells == 0


class Spread(NamedTuple):
    """The moments of each column's values, and the weights of the rows that have any."""

    mean: HostArray
    deviation: HostArray  # with the sum of the weights as its divisor
    weight: HostArray  # Σw for each column, and last for the rows. The mean weight counts as 1
    squared_weight: HostArray  # Σw², likewise
    n_rows: int  # that have weight and a value

    @classmethod
    def of(cls, source: LocalRows, survey: Survey) -> "Spread":
        """One pass, in units in which no square overflows or vanishes."""
        engine, span = source.engine, survey.high - survey.low
        size = np.where(survey.is_empty, 0, np.maximum(abs(survey.low), abs(survey.high)))
        rounding = _WEIGHTING_ROUNDING * engine.eps(engine.wide) if source.weights else 0
        varies = span > rounding * size
        middle = np.where(varies | survey.is_empty, survey.mean, survey.low / 2 + survey.high / 2)
        shift, unit = to_device(engine, middle[None], np.where(varies, span, 1)[None])
        preparation = Preparation(engine.wide, shift, unit, source.mean_weight)
        sums = source.reduce(partial(_moments, source.weights is not None), preparation)
        first, second, weight, squared_weight, cells = (row[0] for row in to_host(engine, *sums))
        offset = np.where(varies, first / weight[:-1], 0)
        variance = np.maximum(second / weight[:-1] - offset**2, 0)
        mean = middle + offset * np.where(varies, span, 0)
        return cls(
            mean, np.where(varies, variance**0.5 * span, 0), weight, squared_weight, int(cells[-1])
        )


def _require_room_for_blocks(source: LocalRows) -> None:
    """A block has some rows however long they are, and each worker holds one."""
    engine, n, d = source.engine, source.column_length or source.n_rows, source.n_features
    values = min(n * d, max(engine.block_size, FEWEST_ROWS * d) * engine.workers.count())
    task = f"Looking for missing cells in rows of {d:,} features"
    require_memory(engine, _COPIES_OF_A_BLOCK * 8 * values, task, "Fit fewer columns.")


def column_label(source: LocalRows, position: SupportsInt) -> Any:
    return source.feature_names[int(position)] if source.feature_names else int(position)


def unweighted(block: Block, has_weights: bool) -> tuple[Rows, Row]:
    """The rows of a block, with NaN for those that have no weight, and their weights."""
    roots = block.roots
    if not has_weights:
        return block.values, roots
    xp = block.engine.xp
    return block.values / xp.where(roots > 0, roots, xp.nan).mT, roots * roots


def _extents(has_weights: bool, block: Block) -> Sums:
    if is_sparse(block.values):
        raise TypeError(
            "The cells that a sparse matrix leaves out are zeros, so a fit cannot drop or estimate "
            "missing ones. Pass a dense array with NaN in them, or leave out the argument missing."
        )
    engine, (rows, weights) = block.engine, unweighted(block, has_weights)
    inner, (values, observed) = engine.products.inner, split_gaps(engine, rows)
    cells = inner(engine.ones(weights.shape).mT, observed)
    return *_extremes(engine, rows), cells, inner(weights.mT, observed), inner(weights.mT, values)


def _extremes(engine: Engine, rows: Rows) -> tuple[Row, Row]:
    xp = engine.xp
    if engine.on_host:  # which can pass over NaN without a copy
        low = np.fmin.reduce(rows, axis=0, keepdims=True, initial=np.inf)
        return low, np.fmax.reduce(rows, axis=0, keepdims=True, initial=-np.inf)
    low = xp.min(xp.where(xp.isnan(rows), xp.inf, rows), axis=0, keepdims=True)
    return low, xp.max(xp.where(xp.isnan(rows), -xp.inf, rows), axis=0, keepdims=True)


def _joined(engine: Engine, a: Sums, b: Sums) -> Sums:
    return engine.xp.minimum(a[0], b[0]), engine.xp.maximum(a[1], b[1]), *add(engine, a[2:], b[2:])


def _moments(has_weights: bool, block: Block) -> Sums:
    engine, (rows, weights) = block.engine, unweighted(block, has_weights)
    xp, inner, (values, observed) = engine.xp, engine.products.inner, split_gaps(engine, rows)
    has_any = xp.max(observed, axis=-1, keepdims=True)
    powers = xp.concat([weights, weights * weights, xp.ones_like(weights)]).mT
    counts = xp.concat([inner(powers, observed), inner(powers, has_any)], axis=-1)
    return (
        inner(weights.mT, values),
        inner(weights.mT, values * values),
        counts[:1, :],
        counts[1:2, :],
        counts[2:, :],
    )
