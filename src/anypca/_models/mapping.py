"""The one way to map a function over rows, whatever holds them.

A model describes what it does to a block of rows as a `RowFunction`. Its `RowMapper` checks the
input and takes one of three routes: all rows at once in the user's own library, through which
gradients flow and compilers can trace; block by block on the engine; or lazily on Dask.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from anypca._backend import (
    Array,
    DType,
    Library,
    Rows,
    is_dask,
    is_sparse,
    library_of,
)
from anypca._inputs.containers.arrays import to_array
from anypca._inputs.layout import Layout
from anypca._inputs.views import chunk_like, is_file
from anypca._linalg import Engine, engine_for
from anypca._linalg.long_numbers import is_long
from anypca._linalg.memory import require_memory
from anypca._linalg.workers import spans
from anypca._models.standardisation import Standardisation, as_floats, on_engine
from anypca._rows.block import Block, Preparation
from anypca._rows.dense import DenseRows, SharedRows
from anypca._rows.local import LocalRows
from anypca._rows.opening import open_local

# From a block to a row of results for each of its rows.
BlockFunction: TypeAlias = Callable[[Block], Rows]

_FEW_VALUES = 2**16  # for which looking for a faster way takes longer than it can save
_BLOCKS_THAT_REPAY_WORKERS = 2
_TEMPORARIES = 4  # arrays as large as a strip, which should all stay in the cache
_SHORTEST_STRIP = 128  # rows, below which a product is slower than leaving the cache


class RowFunction(NamedTuple):
    """A function of a row.

    Attributes:
        prepare: Gives the function in the form that works on the blocks of an engine.
        n_inputs: The width of a row.
        n_outputs: The width of its result.
        inputs: What messages call the values in a row.
        standardisation: What is done to the rows first, after which they have the model's dtype.
            Without one, they arrive as floats in their own precision.
        costly: Whether even a few rows are worth the engine and its workers.
        keeps_dtype: Whether floats give results in their own dtype, and not in the model's.
            Such a function gets long integers and longdouble as they are, to centre them exactly.
    """

    prepare: Callable[[Engine], BlockFunction]
    n_inputs: int
    n_outputs: int
    inputs: Literal["features", "scores"] = "features"
    standardisation: Standardisation | None = None
    costly: bool = False
    keeps_dtype: bool = False


class RowMapper:
    """Maps functions over rows for a model that has the matrix, or batch of matrices, `like`.

    Results have the library, the device and the dtype of `like`.
    """

    _shared = SharedRows

    def __init__(self, like: Rows, feature_axis: int) -> None:
        self.library = library_of(like)
        self._like, self._batch = like, tuple(like.shape[:-2])
        self._dtype = self.library.part_of(like.dtype)
        self.layout = Layout(like.ndim - 2, feature_axis)
        self._native = engine_for(self.library, native=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """Dask sends a mapper to its workers, and libraries and engines cannot be pickled."""
        return RowMapper, (self._like, self.layout.feature_axis)

    def map(self, function: RowFunction, x: Any) -> Array:
        """The result for each row of `x`, along the axis where `x` has its features."""
        library = self.library
        if not (in_memory := library.holds(x)):
            if is_dask(x):
                return self._map_lazily(function, x)
            x = to_array(x)
            self._check_library(library_of(x))
            in_memory = not (is_file(x) or is_sparse(x))
        self._check_rows(function, x.dtype, tuple(x.shape))
        if in_memory and self._is_mapped_at_once(function, x):
            return self._map_at_once(function, x)
        if is_vector := x.ndim == self.layout.batch_dims + 1:
            source = self._open(x[..., None, :], Layout(self.layout.batch_dims))
        else:
            source = self._open(x, self.layout)
        if source.batch_shape != self._batch and isinstance(source, DenseRows):
            source = self._shared(source, self._batch)
        dtype = self._result_dtype(function, x)
        result = _map_in_blocks(function, source, source.engine.float_for(dtype))
        result = self._like_input(result, dtype) if function.keeps_dtype else result
        return result[..., 0, :] if is_vector else result

    def _open(self, x: Array, layout: Layout) -> LocalRows:
        return open_local(x, layout)

    def _is_mapped_at_once(self, function: RowFunction, x: Array) -> bool:
        """Whether the rows are too few for blocks, or only their own library may compute."""
        library, n_inputs = self.library, function.n_inputs
        n_rows = math.prod(self._shape_for_all(x)) // (n_inputs or 1)
        values = n_rows * max(n_inputs, function.n_outputs)
        if values < _FEW_VALUES and not function.costly:
            return True
        if library.tracks_gradient(x) or library.tracks_gradient(self._like):
            return True
        most = _BLOCKS_THAT_REPAY_WORKERS * engine_for(library).block_size
        return values <= most and not function.costly

    def _map_at_once(self, function: RowFunction, x: Array) -> Array:
        if self.library.shards and (result := self._map_gathered(function, x)) is not None:
            return result
        if self._batch and (shape := self._shape_for_all(x)) != tuple(x.shape):
            x = self.library.xp.broadcast_to(x, shape)
        result = map_at_once(self._native, self.layout, function, x, self._dtype)
        if function.keeps_dtype:
            return self._like_input(result, self._result_dtype(function, x))
        return result if result.dtype is self._dtype else self.library.cast(result, self._dtype)

    def _map_gathered(self, function: RowFunction, x: Array) -> Array | None:
        """None if `x` can be mapped as it is sharded."""
        features, first = self.layout.axis(x.ndim), self.layout.batch_dims
        # Only the first axis of samples stays sharded when they are flattened into rows. A costly
        # function may move its rows to another axis, or cut them into strips.
        rows = None if function.costly else first + (features == first)
        if (gathered := self.library.gathered(x, but_along=rows)) is x:
            return None
        result = self._map_at_once(function, gathered)
        return self.library.sharded_like(result, x, None if function.keeps_dtype else features)

    def _shape_for_all(self, x: Array) -> tuple[int, ...]:
        """That of `x`, if each member of the batch had its own copy of the rows that it shares."""
        return (*self._batch, *x.shape[len(self._batch) :])

    def _result_dtype(self, function: RowFunction, x: Any) -> DType:
        keeps = function.keeps_dtype and self.library.rounding_of(x.dtype) > 0
        return x.dtype if keeps else self._dtype

    def _like_input(self, result: Array, dtype: DType) -> Array:
        """A network may take a `view` of it, which a result with moved axes would not allow."""
        convert = self.library.cast if self.layout.feature_axis == -1 else self.library.copy
        return convert(result, dtype)

    def _map_lazily(self, function: RowFunction, x: Any) -> Any:
        from anypca._rows.dask import map_rows

        self._check_library(library_of(chunk_like(x)))
        self._check_rows(function, x.dtype, tuple(x.shape))
        each_chunk = partial(self.map, function)
        if x.shape[: len(self._batch)] != self._batch:
            x = np.broadcast_to(x, self._shape_for_all(x))
        like = self.library.zeros((0,), self._result_dtype(function, to_array(chunk_like(x))))
        return map_rows(each_chunk, x, self.layout, function.n_outputs, like)

    def _check_library(self, given: Library) -> None:
        if not self.library.matches(given):
            raise TypeError(
                f"The model holds arrays of {self.library}, but got one of {given}. Move the data, "
                "or move the model with model.to(x)."
            )

    def _check_rows(self, function: RowFunction, dtype: DType, shape: tuple[int, ...]) -> None:
        if dtype is not self._dtype:
            self.library.float_for(dtype)  # refuses what is not a real number
        batch, inputs = self._batch, function.inputs
        leading = zip(shape[: len(batch)], batch, strict=False)
        if len(shape) <= len(batch) or (batch and any([n not in (1, b) for n, b in leading])):  # noqa: C419
            remedy = f" To give all members the same rows, pass x[{('None, ' * len(batch))[:-2]}]."
            raise ValueError(
                f"The model needs an array with the batch shape {batch} and then an axis of "
                f"{inputs}, but got the shape {shape}.{remedy if batch else ''}"
            )
        axis = self.layout.axis(len(shape))
        if shape[axis] != function.n_inputs:
            raise ValueError(
                f"The model has {function.n_inputs} {inputs}, but axis {axis} of the shape {shape} "
                f"has {shape[axis]}."
            )


def map_at_once(
    engine: Engine, layout: Layout, function: RowFunction, x: Array, dtype: DType
) -> Array:
    """For a dense array of the right shape and a model of `dtype`, with no branch on their size."""
    is_flat = layout.feature_axis == -1 and x.ndim == layout.batch_dims + 2
    rows, first = x if is_flat else layout.flatten(engine.xp, x), function.standardisation
    with engine.library.full_precision():
        if first is not None:
            rows = first.of_rows(engine, rows, dtype)
        elif not (function.keeps_dtype and is_long(engine.xp, rows.dtype)):
            rows = as_floats(engine, rows, dtype)
        result = function.prepare(engine)(Block(engine, rows))
    return (
        result if is_flat else layout.unflatten(engine.xp, result, layout.split(tuple(x.shape))[1])
    )


def map_source(function: RowFunction, source: LocalRows) -> Rows:
    """The result for each row of a fit's own source, as a matrix of its engine."""
    engine = source.engine
    result = _map_in_blocks(function, source, source.dtype)
    return engine.borrow(Layout(0, source.feature_axis).flatten(engine.library.xp, result))


def _map_in_blocks(function: RowFunction, source: LocalRows, dtype: DType) -> Array:
    """`dtype` is that of the model, as the engine names it."""
    engine, library = source.engine, source.engine.library
    is_real = isinstance(source, DenseRows) and source.parts == 1
    has_long_rows = is_real and is_long(library.xp, source.stored_dtype)
    _require_room(function, source, dtype)
    with library.full_precision(), np.errstate(all="ignore"):
        preparation, deferred = Preparation(source.dtype), Standardisation()
        if (first := function.standardisation) is not None:
            if engine.on_host:  # a device would make the host wait
                first, deferred = first.split(engine)
            first, deferred = on_engine(engine, first), on_engine(engine, deferred)
            preparation = Preparation(dtype, first.mean, first.scale)
        elif function.keeps_dtype and has_long_rows:
            long = engine.borrow(library.zeros((0,), source.stored_dtype)).dtype
            preparation = Preparation(long)
            if engine.xp.isdtype(long, "real floating"):  # integers give the model's dtype
                dtype = long
        of_block = function.prepare(engine)

        def step(block: Block) -> Rows:
            return engine.cast(of_block(deferred.of_block(block)), dtype)

        return source.map(step, preparation, function.n_outputs)


def _require_room(function: RowFunction, source: LocalRows, dtype: DType) -> None:
    """For the result, and for the parts of it that have yet to be copied there."""
    engine, n = source.engine, source.n_rows
    pending = n  # a device joins them at the end
    if engine.on_host:  # each worker holds the part from one block
        pending = min(n, engine.workers.count() * engine.block_size // max(function.n_inputs, 1))
    row_bytes = math.prod(source.batch_shape) * function.n_outputs * engine.xp.finfo(dtype).bits / 8
    task = f"A result of {function.n_outputs:,} values for each of {n:,} rows"
    remedy = "Pass fewer rows at a time, or a Dask array."
    require_memory(engine, (n + pending) * row_bytes, task, remedy)


def map_dense(function: Callable[[Rows], Rows], block: Block, width: int | None = None) -> Rows:
    """`function` of the rows of a block, which may be sparse. A `width` asks for `in_strips`."""
    if width is not None:
        function = partial(in_strips, block.engine, function, width=width)
    parts = [function(part.values) for part in block.dense()]
    return parts[0] if len(parts) == 1 else block.engine.xp.concat(parts, axis=-2)


def in_strips(engine: Engine, function: Callable[[Rows], Rows], rows: Rows, width: int) -> Rows:
    """`function(rows)`, for so few rows at a time that `width` values for each stay in cache."""
    values_per_row = _TEMPORARIES * max(width * math.prod(rows.shape[:-2]), 1)
    strips = spans(rows.shape[-2], max(engine.block_size // values_per_row, _SHORTEST_STRIP))
    if len(strips) == 1:
        return function(rows)
    strip = partial(library_of(rows).sliced, rows)
    return engine.workers.assemble(
        lambda span: function(strip(np.s_[..., span, :])), strips, axis=-2
    )
