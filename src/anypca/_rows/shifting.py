"""Shifting a block of rows to its own mean, with no look at its values.

A constant column has to become exactly zero, or standardising would blow its rounding up.
"""

from typing import NamedTuple

from anypca._backend import Array, Column, DType, Row, Rows
from anypca._linalg import Engine
from anypca._rows.pieces import Piece


class Shifted(NamedTuple):
    """`values` are a new array of (rows − shift)·roots. The mean of the rows is shift + offset."""

    rows: Rows  # as they are stored, with zeros where there is no weight
    values: Rows
    roots: Column | None  # of the weights
    shift: Row
    offset: Row


def shift_to_mean(engine: Engine, block: Piece, dtype: DType, exact: bool) -> Shifted:
    """The values have `dtype`. Unless `exact`, the mean needs only float32's accuracy."""
    rows, weights = block.cleared_rows(engine), block.weight_column(engine)
    if is_narrow(engine, rows) and (weights is None or weights.dtype == engine.xp.bool):
        return _by_sum(engine, rows, weights, dtype, exact)
    if weights is None:
        return _by_first_row(engine, rows, dtype)
    return _by_heaviest_row(engine, rows, engine.cast(weights, engine.wide), dtype)


def is_narrow(engine: Engine, rows: Rows) -> bool:
    """Whether they are float32 or narrower, on a device that has a wider float."""
    return bool(engine.float_for(rows.dtype) != engine.wide)


def _by_sum(engine: Engine, rows: Rows, mask: Column | None, dtype: DType, exact: bool) -> Shifted:
    """The cheapest way. A float with bits to spare adds up a constant column exactly."""
    xp, count, roots = engine.xp, rows.shape[-2], None
    is_half = engine.products.reads_half(rows.dtype)
    float32_suffices = is_half and count * engine.eps(xp.float32) <= engine.eps(rows.dtype)
    sums = _sums(engine, rows, xp.float32 if float32_suffices and not exact else engine.wide)
    if mask is not None:
        roots = engine.cast(mask, dtype)
        count = engine.at_least(_sums(engine, roots), 1.0)
    mean = engine.cast(sums, engine.wide) / count
    shift = engine.cast(mean, dtype)
    values = _less(engine, rows, shift)
    if roots is not None:
        values *= roots
    return Shifted(rows, values, roots, shift, mean - shift)


def _by_first_row(engine: Engine, rows: Rows, dtype: DType) -> Shifted:
    first, count = engine.cast(rows[..., :1, :], dtype), rows.shape[-2]
    shift = first + _sums(engine, _less(engine, rows, first)) / count
    values = _less(engine, rows, shift)
    return Shifted(rows, values, None, shift, _sums(engine, values) / count)


def _by_heaviest_row(engine: Engine, rows: Rows, weights: Column, dtype: DType) -> Shifted:
    xp, total = engine.xp, _sums(engine, weights)
    total = xp.where(total > 0, total, 1.0)
    index = xp.argmax(weights, axis=-2, keepdims=True)
    index = xp.broadcast_to(index, (*rows.shape[:-2], 1, rows.shape[-1]))
    heaviest = engine.cast(xp.take_along_axis(rows, index, axis=-2), dtype)
    shares, roots = engine.cast(weights / total, dtype), engine.cast(xp.sqrt(weights), dtype)
    shift = heaviest + _sums(engine, _less(engine, rows, heaviest) * shares)
    values = _less(engine, rows, shift)
    values *= roots
    return Shifted(rows, values, roots, shift, _sums(engine, values * roots, engine.wide) / total)


def _less(engine: Engine, rows: Rows, row: Row) -> Rows:
    # The subtraction itself widens narrow floats, which saves a pass.
    return rows - row if is_narrow(engine, rows) else engine.shifted(rows, row, row.dtype)


def _sums(engine: Engine, x: Array, dtype: DType = None) -> Row:
    return engine.xp.sum(x, axis=-2, keepdims=True, dtype=dtype)
