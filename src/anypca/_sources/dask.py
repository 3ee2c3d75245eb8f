"""Dask arrays. Each chunk of rows is a part, and results meet in a tree."""

import itertools
import math
import uuid
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, reduce
from typing import Any

import dask.array
from dask.delayed import delayed

from anypca._backend import Array, library_of
from anypca._inputs.checks import as_array, check_weight_shape
from anypca._inputs.layout import Layout
from anypca._linalg import Engine, engine_of
from anypca._linalg.threads import serial
from anypca._sources.local import Labels, LocalRows
from anypca._sources.opening import open_local
from anypca._sources.partitioned import Partitioned, R
from anypca._sources.passes import PassLog
from anypca._sources.signature import Signature

_FAN_IN = 4
_READ_COST = 20  # each pass schedules a graph, and computes or loads every chunk again


class DaskRows(Partitioned):
    read_cost = _READ_COST

    def __init__(self, x: Any, layout: Layout, weights: Any, passes: PassLog) -> None:
        x = whole_features(x, layout)
        engine, (batch, samples, width) = engine_of(x._meta), layout.split(x.shape)
        single, n_rows = engine.float_for(x.dtype) == engine.xp.float32, math.prod(samples)
        signature = Signature(engine, single, (*batch, width), layout.feature_axis, None, n_rows)
        super().__init__(signature, passes)
        _, sample_chunks, _ = layout.split(x.chunks)
        blocks = list(x.to_delayed().flat)
        self._layout, self._empty = layout, engine.library.zeros((0,))
        block_weights: list[Any] = [None] * len(blocks)
        if weights is not None:
            weights = (
                weights if isinstance(weights, dask.array.Array) else as_array(weights, "weights")
            )
            weights = _known_chunks(dask.array.asarray(weights))
            check_weight_shape(weights.shape, self.batch_shape, samples)
            weights = dask.array.broadcast_to(weights, (*self.batch_shape, *samples))
            block_weights = list(
                weights.rechunk((*self.batch_shape, *sample_chunks)).to_delayed().flat
            )
        starts = [itertools.accumulate(chunks[:-1], initial=0) for chunks in sample_chunks]
        self._parts = list(zip(blocks, block_weights, itertools.product(*starts), strict=True))

    def map_parts(self, task: Callable[[LocalRows], R], combine: Callable[[Engine, R, R], R]) -> R:
        shared = delayed(task, name=f"anypca-task-{uuid.uuid4().hex}", traverse=False)  # sent once
        alone = len(self._parts) == 1
        results = [delayed(_run)(shared, self._layout, alone, *part) for part in self._parts]
        while len(results) > 1:
            groups = (results[i : i + _FAN_IN] for i in range(0, len(results), _FAN_IN))
            results = [delayed(_combine)(combine, self._empty, *group) for group in groups]
        with self._bar():
            return results[0].compute()

    def _bar(self) -> Any:
        title = self.passes.begin()
        if not self.passes.progress:
            return nullcontext()
        from tqdm.dask import TqdmCallback

        return TqdmCallback(desc=title)


def _run(
    task: Callable[[LocalRows], R],
    layout: Layout,
    alone: bool,
    block: Array,
    weights: Array,
    origin: tuple[int, ...],
) -> R:
    part = open_local(block, layout, weights, Labels(first_row=origin))
    with part.engine.working(), nullcontext() if alone else serial():
        return task(part)


def _combine(combine: Callable[[Engine, R, R], R], like: Array, *results: R) -> R:
    """An engine cannot be pickled, so the worker finds its own from the empty array `like`."""
    engine = engine_of(like)
    with engine.working():
        return reduce(partial(combine, engine), results)


def _known_chunks(x: Any) -> Any:
    unknown = any(math.isnan(length) for length in x.shape)
    return x.copy().compute_chunk_sizes() if unknown else x


def whole_features(x: Any, layout: Layout) -> Any:
    """`x` with chunks that cut neither its features nor its batch."""
    x = _known_chunks(x)
    whole = [*range(layout.batch_dims), layout.axis(x.ndim)]
    if all(x.numblocks[axis] == 1 for axis in whole):
        return x
    return x.rechunk({axis: -1 if axis in whole else "auto" for axis in range(x.ndim)})


def map_rows(
    function: Callable[[Array], Array], x: Any, layout: Layout, width: int, like: Array
) -> Any:
    """Lazily apply a function that turns each row into one of `width` values of `like`'s kind."""
    axis = layout.axis(x.ndim)
    x = x.rechunk(dict.fromkeys((*range(layout.batch_dims), axis), -1))
    chunks = (*x.chunks[:axis], (width,), *x.chunks[axis + 1 :])
    meta = library_of(like).zeros((0,) * x.ndim, like.dtype)
    return x.map_blocks(partial(_serially, function), chunks=chunks, meta=meta, token="anypca")


def _serially(function: Callable[[Array], Array], block: Array) -> Array:
    with serial(), engine_of(block).working():
        return function(block)
