"""The one way from rows to their moments: sums about a shift that lies near the mean.

This is the shifted algorithm of Chan, Golub and LeVeque (1983). A pass waits for no device. One
transfer then shows whether the shift was near enough and the squares stayed in range, and the pass
is repeated if not.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import methodcaller
from typing import TypeAlias

import numpy as np

from anypca._backend import HostArray, Row
from anypca._linalg import Engine
from anypca._linalg.transfer import to_host
from anypca._rows.block import Block, Preparation
from anypca._rows.moments import Moments, is_in_range, is_small
from anypca._rows.source import Source, Sums
from anypca._rows.weights import WeightTotals

# Describes the first NaN or infinity of some rows, if they have one.
FindFault: TypeAlias = Callable[[], str | None]

_MOST_PASSES = 4  # one is the rule; a poor shift and extreme units can each cost another
_GUESSING_SLACK = 2  # a shift is kept if it leaves so many times the mean that it was allowed


def measure(
    source: Source,
    preparation: Preparation,
    weights: WeightTotals | None = None,
    *,
    cross: bool,
    each_column: bool = False,
) -> tuple[Moments, HostArray]:
    """One pass. It gives the moments, and the mean squares about the shift that they come from.

    `weights` are the totals of the source's, if it has any. The flags are as for `Source.moments`.
    """
    engine, n = source.engine, source.n_rows
    has_spare_digits = preparation.dtype == engine.wide != source.dtype
    if cross and has_spare_digits:
        sums, *products = source.reduce(methodcaller("widened_sums"), preparation, square=True)
    else:
        step = methodcaller("moment_sums", cross=cross, squares=each_column or not cross)
        sums, *products = source.reduce(step, preparation, square=cross)
    covariance = products.pop() if cross else None
    squares = products[0] if products else engine.xp.linalg.diagonal(covariance)[..., None, :]

    given = [row for row in (preparation.shift, preparation.unit) if row is not None]
    offset, squares, *given = to_host(engine, sums, squares, *given)
    offset, squares = offset / n, squares / n
    if cross:
        covariance = engine.products.dot_less(
            sums.mT, sums / -(n * n), covariance, -1 / n, overwrite=True
        )
    variance = np.maximum(squares - offset * offset, 0.0)
    unit = np.ones(offset.shape) if preparation.unit is None else given.pop()
    shift = np.zeros(offset.shape) if preparation.shift is None else given.pop()
    weights = weights or WeightTotals.of_equal_rows(source.batch_shape, n)
    return Moments(weights, shift, offset * unit, unit, variance, covariance), squares


def measure_with_retries(
    source: Source,
    preparation: Preparation,
    weights: WeightTotals,
    find_fault: FindFault,
    *,
    cross: bool,
    each_column: bool,
    slack: float,
) -> Moments:
    """`measure`, with a better shift or better units for as long as those are needed."""
    engine, rest, n_passes = source.engine, np.zeros(()), 0
    while True:
        n_passes += 1
        moments, squares = measure(
            source, preparation, weights, cross=cross, each_column=each_column
        )
        if engine.products.reads_half(preparation.dtype):  # a retry shifts or scales, in float32
            preparation = preparation._replace(dtype=source.dtype)
        is_near = is_small(moments.offset, moments.deviation, _GUESSING_SLACK * slack)
        if preparation.rest is not None:
            moments = replace(moments, offset=moments.offset + rest)

        sizes = squares if each_column else squares.max(axis=-1, keepdims=True)
        unit = _better_unit(source, preparation, moments, sizes, find_fault)
        if (unit is None and is_near) or n_passes == _MOST_PASSES:
            return moments
        if unit is None:
            # What rounding leaves of the mean is less than 1, except in long integers.
            shift = moments.rounded_mean(engine, preparation.dtype)
            earlier_rest, rest = rest, np.round((moments.shift - shift) + moments.offset)
            if (shift == moments.shift).all() and (rest == earlier_rest).all():
                return moments  # as no shift lies nearer
            preparation = preparation._replace(
                shift=engine.from_numpy(shift, preparation.dtype),
                rest=engine.from_numpy(rest, preparation.dtype) if rest.any() else None,
            )
        preparation = preparation._replace(unit=unit)
        del moments  # so that its matrix is not held during the next pass


def _better_unit(
    source: Source,
    preparation: Preparation,
    moments: Moments,
    squares: HostArray,
    find_fault: FindFault,
) -> Row | None:
    """Units in which squares neither overflow nor vanish, or None if they did not."""
    engine, dtype = source.engine, preparation.dtype
    if preparation.unit is not None or (fits := is_in_range(engine, squares, dtype)).all():
        return None
    # A column is constant if its squares are 0, and even the least step from its shift would show.
    stored = engine.xp.finfo(source.dtype)
    steps = float(stored.eps) * np.maximum(abs(moments.shift), float(stored.smallest_normal))
    if (fits | ((squares == 0) & is_in_range(engine, steps**2, dtype))).all():
        return None

    (peaks,) = to_host(engine, *source.reduce(_peaks, preparation, _larger))
    if not np.isfinite(peaks).all():
        raise ValueError(
            find_fault()
            or "The values are too far apart for their dtype. Divide the data by a constant."
        )
    if (fits | (peaks == 0)).all():
        return None
    return engine.from_numpy(np.where(peaks > 0, peaks, 1.0), dtype)


# The steps of a pass are plain functions, so that they can be sent to other processes.


def _peaks(block: Block) -> Sums:
    return (block.peaks(),)


def _larger(engine: Engine, a: Sums, b: Sums) -> Sums:
    return (engine.xp.maximum(a[0], b[0]),)
