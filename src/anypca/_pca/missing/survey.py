"""Which cells have a value, and the mean and the deviation of each column's."""

from functools import partial
from typing import Any, NamedTuple, SupportsInt

import numpy as np

from anypca._backend import HostArray, Row, Rows, is_sparse
from anypca._linalg.masked import split_gaps
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_device, to_host
from anypca._rows.block import Block, Preparation
from anypca._rows.filled import FilledRows
from anypca._rows.local import FEWEST_ROWS, LocalRows
from anypca._rows.source import Sums
from anypca._rows.weights import WeightKind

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
    """The moments of each column's values, and how much the rows that have any amount to."""

    mean: HostArray
    rest: HostArray  # of the mean, where one float is too short for it, as for long integers
    deviation: HostArray  # with the sum of the weights as its divisor
    presence: HostArray  # the share of those rows' weight that each column has
    n_rows: int  # that have weight and a value
    n_samples: float
    row_weight: float  # how many samples a row of the mean weight counts for

    @classmethod
    def of(cls, source: LocalRows, weight_kind: WeightKind | None) -> "Spread":
        """A pass for rough means, and the moments of the rows with those in their gaps."""
        engine, step = source.engine, partial(_totals, source.weights is not None)
        sums = source.reduce(step, Preparation(engine.wide, mean_weight=source.mean_weight))
        total, weights, of_rows = (row[0] for row in to_host(engine, *sums))
        _refuse_infinity(source, ~np.isfinite(total))
        fill = total / np.where(weights > 0, weights, 1)
        filled = FilledRows(source, *to_device(engine, fill[None]))
        moments = filled.moments(engine.wide, cross=False, each_column=True)
        shift, offset, deviation = moments.shift[0], moments.offset[0], moments.deviation[0]
        # The filled cells lie a rounding error off the mean, which is all that a constant varies.
        share = np.where(weights > 0, weights / source.n_rows, 1)
        error = (shift - fill + offset) / share
        of_fill = abs(error) * abs(share * (1 - share)) ** 0.5
        margin, mean = engine.eps(engine.wide) ** 0.5, fill + error
        varies = deviation > (1 + margin) * of_fill
        deviation = deviation * np.where(varies, (1 - (of_fill / deviation) ** 2) / share, 0) ** 0.5
        rest = (fill - mean) + error
        rest = np.where(varies, rest, np.round(rest))  # a constant has to stay one when filled
        rest *= abs(rest) > margin * np.maximum(deviation, abs(error))
        n_rows, weight, squared_weight = of_rows.tolist()
        n_samples = _n_samples(source, weight_kind, weight, squared_weight)
        return cls(
            mean, rest, deviation, weights / weight, round(n_rows), n_samples, n_samples / weight
        )


def _n_samples(source: LocalRows, kind: WeightKind | None, weight: float, squared: float) -> float:
    """That of rows whose weights have this sum and sum of squares, in units of the mean weight."""
    if source.mean_weight is None:
        return weight
    totals = source.weight_totals()
    if not totals.are_counts(kind):
        return weight**2 / squared
    count = weight * totals.total.item() / totals.n_rows
    return float(round(count)) if totals.whole else count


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


def _totals(has_weights: bool, block: Block) -> Sums:
    """Each column's Σw·x and Σw. For the rows that have a value, their number, Σw and Σw²."""
    engine, (rows, weights) = block.engine, unweighted(block, has_weights)
    xp, inner, (values, observed) = engine.xp, engine.products.inner, split_gaps(engine, rows)
    powers = xp.concat([xp.ones_like(weights), weights, weights * weights]).mT
    has_any = xp.max(observed, axis=-1, keepdims=True)
    return inner(weights.mT, values), inner(weights.mT, observed), inner(has_any, powers)
