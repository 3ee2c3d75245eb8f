"""Which cells have a value, and the mean and the deviation of each column's."""

from functools import partial
from typing import Any, NamedTuple, SupportsInt

import numpy as np

from anypca._backend import HostArray, Row, Rows, is_sparse
from anypca._linalg import Engine
from anypca._linalg.masked import split_gaps
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_device, to_host
from anypca._rows.block import Block, Preparation
from anypca._rows.local import FEWEST_ROWS, LocalRows
from anypca._rows.source import Sums, add

# In ε: a block's values come multiplied by a weight's root, and dividing by it again leaves this.
_WEIGHTING_ROUNDING = 2
# In float64: the block itself, its values and its mask, and what a step makes of those.
_COPIES_OF_A_BLOCK = 6


class Survey(NamedTuple):
    """How many cells of each column have a value. Rows without weight take no part."""

    cells: HostArray

    @classmethod
    def of(cls, source: LocalRows) -> "Survey":
        """One pass. It refuses infinity."""
        _require_room_for_blocks(source)
        # A large float32 value could overflow once it is multiplied by its weight.
        dtype = source.dtype if source.mean_weight is None else source.engine.wide
        sums = source.reduce(_gaps, Preparation(dtype, mean_weight=source.mean_weight))
        gaps, infinities = (row[0] for row in to_host(source.engine, *sums))
        _refuse_infinity(source, infinities > 0)
        return cls(source.n_rows - gaps)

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
        """Two passes. The first finds units in which no square overflows or vanishes."""
        engine, has_weights = source.engine, source.weights is not None
        preparation = Preparation(engine.wide, mean_weight=source.mean_weight)
        sums = source.reduce(partial(_extents, has_weights), preparation, _joined)
        low, high, weight, total = (row[0] for row in to_host(engine, *sums))
        _refuse_infinity(source, ~np.isfinite(total))
        span, size = high - low, np.where(survey.is_empty, 0, np.maximum(abs(low), abs(high)))
        rounding = _WEIGHTING_ROUNDING * engine.eps(engine.wide) if has_weights else 0
        varies, rough_mean = span > rounding * size, total / np.where(survey.is_empty, 1, weight)
        middle = np.where(varies | survey.is_empty, rough_mean, low / 2 + high / 2)
        shift, unit = to_device(engine, middle[None], np.where(varies, span, 1)[None])
        preparation = Preparation(engine.wide, shift, unit, source.mean_weight)
        sums = source.reduce(partial(_moments, has_weights), preparation)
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


def _refuse_infinity(source: LocalRows, is_wild: HostArray) -> None:
    if is_wild.any():
        raise ValueError(
            f"Column {column_label(source, np.argmax(is_wild))!r} holds infinity, or values whose "
            "sum overflows. Only NaN, nulls and masked values count as missing: replace infinity "
            "with NaN, or rescale the column."
        )


def column_label(source: LocalRows, position: SupportsInt) -> Any:
    return source.feature_names[int(position)] if source.feature_names else int(position)


def unweighted(block: Block, has_weights: bool) -> tuple[Rows, Row]:
    """The rows of a block, with NaN for those that have no weight, and their weights."""
    roots = block.roots
    if not has_weights:
        return block.values, roots
    xp = block.engine.xp
    return block.values / xp.where(roots > 0, roots, xp.nan).mT, roots * roots


def _gaps(block: Block) -> Sums:
    """How many cells of each column are NaN, and whether any is infinite."""
    engine, xp, values = block.engine, block.engine.xp, block.values
    if is_sparse(values):
        raise TypeError(
            "The cells that a sparse matrix leaves out are zeros, so a fit cannot drop or estimate "
            "missing ones. Pass a dense array with NaN in them, or leave out the argument missing."
        )
    # A finite sum shows that all its terms are finite, far sooner than a look at each does.
    if engine.on_host and np.isfinite(block.sums()).all():
        return engine.zeros((1, values.shape[-1])), engine.zeros((1, values.shape[-1]))
    gaps = xp.count_nonzero(xp.isnan(values), axis=0, keepdims=True)
    infinities = xp.any(xp.isinf(values), axis=0, keepdims=True)
    return engine.cast(gaps, engine.wide), engine.cast(infinities, engine.wide)


def _extents(has_weights: bool, block: Block) -> Sums:
    engine, (rows, weights) = block.engine, unweighted(block, has_weights)
    inner, (values, observed) = engine.products.inner, split_gaps(engine, rows)
    return *_extremes(engine, rows), inner(weights.mT, observed), inner(weights.mT, values)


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
