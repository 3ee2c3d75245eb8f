"""Moments from one pass: sums of rows and of their products, about a shift near the mean.

This is the shifted algorithm of Chan, Golub and LeVeque (1983). It waits for no device, and leaves
it to the caller to judge whether the shift was near enough and the squares stayed in range.
"""

from functools import partial

from anypca._backend import Row
from anypca._rows.block import Block, Preparation
from anypca._rows.moments import Moments
from anypca._rows.source import Source, Sums
from anypca._rows.weights import WeightTotals


def measure(
    source: Source,
    preparation: Preparation,
    weights: WeightTotals | None = None,
    *,
    cross: bool,
    each_column: bool = False,
) -> tuple[Moments, Row]:
    """The moments, and the mean squares about the shift that they come from.

    `weights` are the totals of the source's, if it has any. The flags are as for `Source.moments`.
    """
    engine, n = source.engine, source.n_rows
    has_spare_digits = engine.eps(preparation.dtype) < engine.eps(source.dtype)
    step = partial(
        block_sums, cross=cross, squares=not cross or (each_column and not has_spare_digits)
    )
    sums, *products = source.reduce(step, preparation, square=cross)
    offset, covariance = sums / n, products.pop() if cross else None
    squares = (products[0] if products else engine.xp.linalg.diagonal(covariance)[..., None, :]) / n
    if covariance is not None:
        covariance /= n
        covariance -= offset.mT * offset
    variance = engine.at_least(squares - offset * offset, 0.0)
    ones = engine.ones(offset.shape)
    unit = ones if preparation.unit is None else engine.cast(preparation.unit, engine.wide)
    shift = ones - 1 if preparation.shift is None else engine.cast(preparation.shift, engine.wide)
    weights = weights or WeightTotals.of_equal_rows(engine, source.batch_shape, n)
    return Moments(weights, shift, offset * unit, unit, variance, covariance), squares


def block_sums(block: Block, cross: bool, squares: bool) -> Sums:
    """A plain function, so that it can be sent to other processes."""
    return block.moment_sums(cross, squares)
