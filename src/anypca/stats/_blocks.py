"""Statistics of each row, computed block by block where the rows are."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from anypca._backend import Array, HostArray, Rows, is_dask
from anypca._inputs.dispatch import aligned, refuse_table_for_batch, values_of
from anypca._inputs.groups import check_shape, shape_of
from anypca._linalg import Engine
from anypca._models.gaps import Measure, Normal
from anypca._models.mapping import RowMapper, map_dense
from anypca._models.model import PCAModel
from anypca._models.projection import Projection
from anypca._models.standardisation import Standardisation
from anypca._rows.block import Block
from anypca.stats._host import on_host

# From a projection that whitens, and dense rows that are centred and scaled, to a row for each.
# The rows may be the user's memory, so it must not write to them.
RowStatistic: TypeAlias = Callable[[Engine, Projection, Rows], Rows]


def for_each_row(
    model: PCAModel, x: Any, statistic: RowStatistic, width: int, *, scaled: bool = True
) -> Array:
    """`width` values for each row of `x`, along the axis where `x` has its features.

    If `scaled` is false, `statistic` gets rows that are only centred.
    """
    refuse_table_for_batch(model, x)
    projection = model._projection._replace(whitening=_inverse_deviations(model)[..., None, :])
    function = projection.of_features(partial(_of_block, statistic), width)
    if not scaled:
        function = function._replace(standardisation=Standardisation(projection.mean))
    with np.errstate(invalid="ignore", over="ignore"):  # a wild row gets NaN or infinity
        values = model._mapper.map(function, values_of(x, model.feature_names))
        return values.compute() if is_dask(values) else values


def as_host_matrix(model: PCAModel, values: Array) -> HostArray:
    """What `for_each_row` gave, in float64 on the host and with a line for each row."""
    return model._layout.flatten(np, on_host(values))


def _of_block(statistic: RowStatistic, projection: Projection, block: Block) -> Rows:
    of_rows = partial(statistic, block.engine, projection)
    return map_dense(of_rows, block, width=projection.components.shape[-1])


def _inverse_deviations(model: PCAModel) -> Array:
    """1/√λ, and 0 for null components."""
    xp, live = model._library.xp, model._live()
    return xp.where(live, xp.where(live, model.explained_variance, 1.0) ** -0.5, 0.0)


def whitened(engine: Engine, projection: Projection, rows: Rows) -> Rows:
    """The scores, each divided by the standard deviation of its component."""
    return engine.products.dot(rows, (projection.components * projection.whitening.mT).mT)


def scores_on(model: PCAModel, axes: Rows, x: Any) -> Array:
    """The products of the centred and scaled rows with `axes`. They are never whitened."""

    def scores(engine: Engine, projection: Projection, rows: Rows) -> Rows:
        return engine.products.dot(rows, engine.convert(axes, rows.dtype).mT)

    return for_each_row(model, x, scores, axes.shape[0])


def column(model: PCAModel, values: Array, position: int) -> Array:
    """One of the values that `for_each_row` gave, in the shape of the samples."""
    return values[(slice(None),) * model._layout.axis(values.ndim) + (position, ...)]


def measure_rows(
    model: PCAModel, x: Any, measure: Measure, width: int, shrinks: bool = True
) -> HostArray:
    """`measure` of the rows as they are, gaps and all, with a line for each row."""
    function = model._gaps().to_measures(measure, width, shrinks)
    with np.errstate(all="ignore"):
        values = RowMapper(model.components, model.feature_axis).map(function, x)
        return as_host_matrix(model, values.compute() if is_dask(values) else values)


def unusable_rows(model: PCAModel, x: Any) -> HostArray:
    """A mask of the rows that a fit like that of `model` leaves out for their missing cells."""
    n_missing, n_observed = measure_rows(model, x, cell_counts, 2).T
    return n_observed == 0 if model.missing == "estimate" else n_missing > 0


def cell_counts(normal: Normal, rows: Rows) -> Rows:
    """How many cells each row lacks, and how many it has."""
    engine, xp = normal.engine, normal.engine.xp
    is_missing, was_fitted = xp.isnan(rows), ~xp.isnan(normal.gaps.mean)
    counts = [xp.count_nonzero(cells & was_fitted, axis=-1) for cells in (is_missing, ~is_missing)]
    return engine.cast(xp.stack(counts, axis=-1), engine.wide)


def one_per_row(model: Any, x: Any, values: Any, name: str) -> Any:
    """`values` in the order of the rows of `x`: a vector, or in the shape of its samples."""
    values = aligned(values, x, name, model.feature_names)
    if len(shape_of(values)) > 1:
        samples = model._mapper.layout.split(np.shape(values_of(x, model.feature_names)))[1]
        check_shape(values, samples, name)
    return values
