"""Which rows lie far within the subspace or far from it, or have too many bad cells to repair.

Each test gives a row's excess, which is above 1 where it is beyond the limit.
"""

from anypca._backend import Column
from anypca._robust.cells import Distances, Predictor, student
from anypca._robust.central import MAD_TO_DEVIATION, medians
from anypca._robust.table import Table

LEVEL, DEVIATE = 0.999, 3.09  # the share of normal rows within each limit, and its normal quantile
_MAD_EFFICIENCY = 0.37  # a median deviation is as precise as the usual one of this share of values
# Among many columns a trifle is significant. So a row's squared residuals also have to exceed the
# usual by this share of those, or of the last component's variance, which they could then rival.
_SHARE_OF_NOISE, _SHARE_OF_WEAKEST = 0.25, 0.5
# Of a row's cells beyond the k that fix its scores: so many may always be bad, and so many at most,
# as with more it cannot be told which those are.
_ALLOWED, _IDENTIFIABLE = 0.25, 0.5


def ordinary_rows(table: Table, predictor: Predictor, distances: Distances, kept: Column) -> Column:
    """A mask of those within all limits, or else of the half that is nearest to them."""
    engine, xp = table.engine, table.engine.xp
    excess = xp.maximum(
        _within_subspace(table, predictor, distances.t2, kept),
        _from_subspace(table, predictor, distances, kept),
    )
    excess = xp.maximum(excess, _bad_cells(table, predictor.rank, distances.n_ordinary, kept))
    excess = xp.where(table.n_observed > 0, excess, xp.nan)
    return excess <= engine.at_least(medians(engine, table.sampled(excess)), 1.0)


def _within_subspace(table: Table, predictor: Predictor, t2: Column, kept: Column) -> Column:
    """T² as it would be under a model of the other rows, over the limit for new rows."""
    from scipy.special import fdtri

    engine, k, n = table.engine, predictor.rank, predictor.n_rows
    unexplained = engine.at_least(1 - 1 / n - t2 / (n - 1), 1 - LEVEL)
    freedom = max(n - k - 1, 1)
    limit = k * (n + 1) / freedom * float(fdtri(k, freedom, LEVEL))
    return engine.xp.where(kept, t2 / unexplained, t2) / limit


def _from_subspace(
    table: Table, predictor: Predictor, distances: Distances, kept: Column
) -> Column:
    """The cube root of a sum of squares is nearly normal (Wilson and Hilferty, 1931)."""
    engine, xp = table.engine, table.engine.xp

    def typical(values: Column) -> Column:
        return medians(engine, table.sampled(xp.where(kept, values, xp.nan)))

    roots, counts = distances.squares ** (1 / 3), distances.n_ordinary
    middle = typical(roots)
    offsets = (roots - middle) * xp.sqrt(counts / engine.at_least(typical(counts), 1.0))
    deviate = student(xp, DEVIATE, xp.full_like(middle, _MAD_EFFICIENCY * predictor.n_rows))
    by_chance = deviate * MAD_TO_DEVIATION * typical(abs(offsets))
    weakest = predictor.weakest / xp.sum(predictor.scales**2)
    trifle = xp.minimum(_SHARE_OF_NOISE * middle**3, _SHARE_OF_WEAKEST * weakest)
    least = engine.at_least(middle**3 + trifle, 1.0) ** (1 / 3) - middle
    return offsets / xp.maximum(by_chance, least)


def _bad_cells(table: Table, k: int, n_ordinary: Column, kept: Column) -> Column:
    """A row may also have as many as chance gives, at the rate of the kept rows."""
    xp, n = table.engine.xp, table.n_observed
    n_replaced, spare = n - n_ordinary, table.engine.at_least(n - k, 0.0)
    rate = xp.sum(xp.where(kept, n_replaced, 0.0)) / xp.sum(xp.where(kept, n, 0.0))
    by_chance = n * rate + DEVIATE * xp.sqrt(n * rate * (1 - rate)) + 1
    most = xp.minimum(xp.maximum(by_chance, _ALLOWED * spare), _IDENTIFIABLE * spare)
    return n_replaced / (xp.floor(most) + 0.5)
