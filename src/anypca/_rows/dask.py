"""Dask arrays. Each chunk of rows is a part, and results meet in a tree."""

import itertools
import math
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial, reduce
from typing import Any, TypeAlias

import dask.array
from dask.delayed import Delayed, delayed

from anypca._backend import Array, library_of
from anypca._inputs.checks import as_array, weight_shape
from anypca._inputs.layout import Layout
from anypca._inputs.names import Names
from anypca._inputs.views import chunk_like, with_known_shape
from anypca._linalg import Engine, engine_of
from anypca._linalg.threads import serial
from anypca._rows.local import Labels, LocalRows
from anypca._rows.opening import open_local
from anypca._rows.partitioned import Partitioned, R
from anypca._rows.passes import PassLog
from anypca._rows.signature import Signature

DaskArray: TypeAlias = Any  # its chunks are arrays of any library

_FAN_IN = 4  # results that one task combines: each may be a d × d matrix, and all are held at once
_READ_COST = 20  # each pass schedules a graph, and computes or loads every chunk again
_POLL_SECONDS = 0.001


class DaskRows(Partitioned):
    read_cost = _READ_COST

    def __init__(
        self, x: DaskArray, layout: Layout, weights: Any, names: Names, passes: PassLog
    ) -> None:
        x = _with_whole_rows(with_known_shape(x), layout)
        engine = engine_of(chunk_like(x))
        batch, samples, width = layout.split(x.shape)
        single, n_rows = engine.float_for(x.dtype) == engine.xp.float32, math.prod(samples)
        signature = Signature(engine, single, (*batch, width), layout.feature_axis, names, n_rows)
        super().__init__(signature._replace(rounding=engine.library.rounding_of(x.dtype)), passes)
        self._layout = layout

        _, lengths, _ = layout.split(x.chunks)  # of the chunks along each axis of the samples
        chunks = list(x.to_delayed().flat)
        chunk_weights = (
            [None] * len(chunks) if weights is None else _cut_weights(weights, batch, lengths)
        )
        starts = [itertools.accumulate(along[:-1], initial=0) for along in lengths]
        self._parts = list(zip(chunks, chunk_weights, itertools.product(*starts), strict=True))

    def map_parts(self, task: Callable[[LocalRows], R], combine: Callable[[Engine, R, R], R]) -> R:
        tasks, alone = _Tasks(), len(self._parts) == 1
        run, shared = (
            delayed(tasks.run),
            _node(partial(_on_chunk, task, self._layout, self.feature_names, alone)),
        )
        results = [run(shared, *part) for part in self._parts]
        merge = _node(partial(_combine, combine, self.engine.library.zeros((0,))))
        while len(results) > 1:
            groups = (results[i : i + _FAN_IN] for i in range(0, len(results), _FAN_IN))
            results = [run(merge, *group) for group in groups]
        try:
            with self._counted_pass():
                return results[0].compute()
        finally:
            tasks.end()

    def _counted_pass(self) -> AbstractContextManager[object]:
        title = self.passes.begin()
        if not self.passes.progress:
            return nullcontext()
        from tqdm.dask import TqdmCallback

        return TqdmCallback(desc=title)


class _Tasks:
    """The tasks of one pass that run in this process. A cluster's workers get copies of it.

    After an error or Ctrl-C, Dask returns while its threads go on with their tasks, and those would
    keep BLAS on one thread.
    """

    def __init__(self) -> None:
        self._busy_threads: set[int] = set()
        self._ended = False

    def run(self, function: Callable[..., R], *arguments: Any) -> R | None:
        thread = threading.get_ident()
        try:
            self._busy_threads.add(thread)
            return None if self._ended else function(*arguments)
        finally:
            self._busy_threads.discard(thread)

    def end(self) -> None:
        self._ended = True
        while self._busy_threads - {threading.get_ident()}:
            time.sleep(_POLL_SECONDS)


def _node(value: object) -> Delayed:
    """As a node of its own, `value` and the arrays in it are sent to each worker only once."""
    return delayed(value, name=f"anypca-{uuid.uuid4().hex}", traverse=False)


def _uncut_axes(x: DaskArray, layout: Layout) -> list[int]:
    """A chunk has to hold all features of its rows, for every member of the batch."""
    return [*range(layout.batch_dims), layout.axis(x.ndim)]


def _with_whole_rows(x: DaskArray, layout: Layout) -> DaskArray:
    uncut = _uncut_axes(x, layout)
    if all(x.numblocks[axis] == 1 for axis in uncut):
        return x
    return x.rechunk({axis: -1 if axis in uncut else "auto" for axis in range(x.ndim)})


def _cut_weights(weights: Any, batch: tuple[int, ...], lengths: tuple[Any, ...]) -> list[Delayed]:
    """The weights of each chunk of rows, where chunks have these `lengths` along each axis."""
    if not isinstance(weights, dask.array.Array):
        weights = dask.array.asarray(as_array(weights, "weights"))
    weights, samples = with_known_shape(weights), tuple(map(sum, lengths))
    weights = weights.reshape(weight_shape(weights.shape, batch, samples))
    weights = dask.array.broadcast_to(weights, (*batch, *samples))
    return list(weights.rechunk((*batch, *lengths)).to_delayed().flat)


def _on_chunk(
    task: Callable[[LocalRows], R],
    layout: Layout,
    names: Names,
    alone: bool,
    chunk: Array,
    weights: Array,
    first_row: tuple[int, ...],
) -> R:
    """Dask keeps the cores busy with other chunks, so only one that is `alone` gets workers."""
    part = open_local(chunk, layout, weights, Labels(names, first_row))
    with part.engine.working(), nullcontext() if alone else serial():
        return task(part)


def _combine(combine: Callable[[Engine, R, R], R], like: Array, *results: R) -> R:
    """An engine cannot be pickled, so the worker finds its own from the empty array `like`."""
    engine = engine_of(like)
    with engine.working():
        return reduce(partial(combine, engine), results)


def map_rows(
    function: Callable[[Array], Array], x: DaskArray, layout: Layout, width: int, like: Array
) -> DaskArray:
    """Lazily apply a function that turns each row into one of `width` values of `like`'s kind.

    The rows keep their chunks, whose lengths need not be known.
    """
    axis = layout.axis(x.ndim)
    x = x.rechunk(dict.fromkeys(_uncut_axes(x, layout), -1))
    chunks = (*x.chunks[:axis], (width,), *x.chunks[axis + 1 :])
    meta = library_of(like).zeros((0,) * x.ndim, like.dtype)
    return x.map_blocks(partial(_serially, function), chunks=chunks, meta=meta, token="anypca")


def _serially(function: Callable[[Array], Array], chunk: Array) -> Array:
    with serial(), engine_of(chunk).working():
        return function(chunk)
