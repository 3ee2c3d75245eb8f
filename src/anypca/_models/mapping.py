"""The one way to map a function over rows, for arrays of any size, layout and source."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from anypca._backend import Array, Library, Row, Rows, is_dask, is_sparse, library_of
from anypca._inputs.checks import as_array, is_file
from anypca._inputs.layout import Layout
from anypca._linalg import Engine, engine_for
from anypca._models.projection import Projection
from anypca._sources.block import Block, Preparation
from anypca._sources.local import LocalRows
from anypca._sources.moments import is_near_origin
from anypca._sources.opening import open_local

# From a block, and the offset that has yet to be subtracted from its rows or None, to a row each.
RowMap: TypeAlias = Callable[[Projection, Block, Row | None], Rows]


def scores_of(projection: Projection, block: Block, offset: Row | None) -> Rows:
    engine, directions = block.engine, projection.directions
    scores = block.times(directions)
    if offset is not None:
        centre = engine.products.dot(offset, directions.mT)
        scores = engine.subtract_row(scores, centre, overwrite=True)
    return projection.whitened(scores)


def squared_residuals_of(projection: Projection, block: Block, offset: Row | None) -> Rows:
    xp, dot, parts = block.engine.xp, block.engine.products.dot, []
    for part in block.dense():
        rows = part.values if offset is None else part.values - offset
        rows = rows if projection.scale is None else rows / projection.scale
        residuals = dot(dot(rows, projection.components.mT), projection.components)
        residuals -= rows
        parts.append(xp.vecdot(residuals, residuals)[..., None])
    return parts[0] if len(parts) == 1 else xp.concat(parts, axis=-2)


def rows_of(projection: Projection, scores: Block, offset: None) -> Rows:
    return projection.rows(scores.values, scores.engine.products.dot)


def apply(
    step: RowMap,
    projection: Projection,
    library: Library,
    layout: Layout,
    x: Any,
    centre: bool = True,
) -> Array:
    """Run `step` on the rows of `x`, which are features if `centre` is true and else scores."""
    *batch, k, d = projection.components.shape
    needs = (tuple(batch), d, "features") if centre else (tuple(batch), k, "scores")
    in_memory = library.holds(x)
    if not in_memory and is_dask(x):
        from anypca._sources.dask import map_rows

        check_input(x, library_of(x._meta), library, layout, *needs)
        width = k if step is scores_of else d if step is rows_of else 1
        function = partial(_apply_to_chunk, step, projection, layout, centre)
        return map_rows(function, x, layout, width, projection.components)
    if not in_memory:
        x = as_array(x)
        in_memory = not (is_file(x) or is_sparse(x))
    check_input(x, library if library.holds(x) else library_of(x), library, layout, *needs)
    values = math.prod(x.shape) // needs[1] * d
    plain = in_memory and (
        values < 2**17
        or library.tracks_gradient(x)
        or library.tracks_gradient(projection.components)
    )
    with library.full_precision():
        if plain or (in_memory and values <= 2 * engine_for(library).block_size):
            engine = engine_for(library, native=True)  # too little to repay starting workers
            return _directly(step, projection, engine, layout, x, centre, not plain)
        return _in_blocks(step, projection, open_local(x, layout), centre)


def _apply_to_chunk(
    step: RowMap, projection: Projection, layout: Layout, centre: bool, x: Array
) -> Array:
    return apply(step, projection, library_of(projection.components), layout, x, centre)


def _centring(engine: Engine, projection: Projection) -> tuple[Row | None, Row | None]:
    """What to subtract before a product, and what after it: one is the mean, and one None.

    Afterwards is cheaper, but accurate only for a small mean. A device is not made to tell.
    """
    if engine.on_host:
        deviation = projection.variance**0.5 * (1 if projection.scale is None else projection.scale)
        if is_near_origin(engine, projection.mean, deviation, slack=2):
            return None, projection.mean
    return projection.mean, None


def _directly(
    step: RowMap,
    projection: Projection,
    engine: Engine,
    layout: Layout,
    x: Array,
    centre: bool,
    inspect_mean: bool,
) -> Array:
    dtype, xp = projection.components.dtype, engine.xp
    rows = layout.flatten(xp, x)
    if rows.dtype != dtype:
        rows = engine.cast(rows, xp.result_type(engine.float_for(x.dtype), dtype))
    shift, offset = projection.mean if centre else None, None
    if centre and inspect_mean:
        shift, offset = _centring(engine, projection)
    rows = engine.cast(rows if shift is None else engine.subtract_row(rows, shift), dtype)
    result = engine.cast(step(projection, Block(engine, rows), offset), dtype)
    return layout.unflatten(xp, result, layout.split(tuple(x.shape))[1])


def _in_blocks(step: RowMap, projection: Projection, source: LocalRows, centre: bool) -> Array:
    engine = source.engine
    projection = projection.convert(engine.borrow)
    dtype = projection.components.dtype
    shift, offset = _centring(engine, projection) if centre else (None, None)
    # Each block reads all components, which a block of very few rows would not repay.
    least = min(2 * projection.components.shape[-2], 512)
    return source.map(
        lambda block: engine.cast(step(projection, block, offset), dtype),
        Preparation(dtype, shift),
        least,
    )


def check_input(
    x: Array,
    given: Library,
    library: Library,
    layout: Layout,
    batch: tuple[int, ...],
    width: int,
    what: str,
) -> None:
    if not library.matches(given):
        raise TypeError(
            f"The model holds arrays of {library}, but got one of {given}. Move the data, or move "
            "the model with model.to(x)."
        )
    library.float_for(x.dtype)
    shape = tuple(x.shape)
    if len(shape) <= len(batch) or shape[: len(batch)] != batch:
        raise ValueError(
            f"The model needs an array with the batch shape {batch} and then an axis of {what}, "
            f"but got the shape {shape}."
        )
    axis = layout.axis(len(shape))
    if shape[axis] != width:
        raise ValueError(
            f"The model has {width} {what}, but axis {axis} of the shape {shape} has {shape[axis]}."
        )
