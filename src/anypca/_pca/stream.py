"""The state of a stream. It never changes: each step gives a new one, or raises."""

import math
from typing import Any, NamedTuple

import numpy as np

from anypca._backend import HostArray, Rows
from anypca._inputs.checks import as_array, read_weights
from anypca._inputs.dispatch import FeatureAxis, unpack_batch
from anypca._linalg import HOST, engine_of
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_host
from anypca._pca.buffer import Buffer, buffer_bytes, capacity
from anypca._pca.gathered import Gathered, History
from anypca._pca.sketch import rows_between_cuts, sketch_with
from anypca._rows.dense import DenseRows
from anypca._rows.local import Labels, LocalRows
from anypca._rows.moments import Moments, merge
from anypca._rows.opening import open_rows
from anypca._rows.signature import Signature
from anypca._rows.weights import Weights
from anypca._solve.contract import MATRIX_RESOLUTION

# What is alive at once, at most. A fit has the moments, their scaled copy, and four matrices in
# `eigh`. An update has fewer matrices, but also the buffer, and blocks of its rows.
_MATRICES_IN_FIT, _COPIES_OF_COMPONENTS = 6, 3
_MATRICES_IN_UPDATE, _BUFFERS_ON_HOST, _BUFFERS_ON_DEVICE = 4, 3, 5
_ROWS_IN_SKETCH = 6  # times those between two cuts: the buffer, and the stack with its parts
# A batch that would fill more than this share of the buffer repays a product by itself.
_LARGE_BATCH = 0.5
_FADED = 1e-7  # of a row's first weight
# Of a mean, a deviation and the sum of the weights, so that later sums of them cannot overflow.
_LARGEST = 1e300


def bytes_for_stream(batch: LocalRows, n_components: int = 0) -> float:
    """The memory that it takes to gather batches like this one, and then to fit them."""
    row = 8 * math.prod(batch.signature.shape)
    matrix = row * batch.n_features
    buffers = _BUFFERS_ON_HOST if batch.engine.on_host else _BUFFERS_ON_DEVICE
    return max(
        _MATRICES_IN_FIT * matrix + _COPIES_OF_COMPONENTS * n_components * row,
        _MATRICES_IN_UPDATE * matrix + buffers * buffer_bytes(batch),
    )


class Stream(NamedTuple):
    """Each row so far is either in `moments` or in `buffer`."""

    exact: bool
    signature: Signature | None = None
    moments: Moments | None = None
    history: History = History()
    buffer: Buffer = Buffer()
    largest: HostArray | None = None  # each column's largest deviation so far, once weights decay
    sketch: int | None = None  # if not None, `moments` are a `Sketch` of this size

    def added(
        self,
        batch: Any,
        weights: Any,
        feature_axis: FeatureAxis,
        batch_dims: int,
        name: str = "",
        feature_names: Any = None,
    ) -> "Stream":
        """With one more batch. `name` is what errors call it."""
        names = self.signature.names if self.signature else None
        opened = unpack_batch(batch, names, feature_axis, batch_dims, feature_names)
        weights, labels = opened.aligned(weights, "weights"), Labels(part=name)
        source = open_rows(opened, None, None, batch_dims, labels, or_complex=not self.sketch)
        most = (
            rows_between_cuts(self.sketch, source.n_features) if self.sketch else capacity(source)
        )
        if isinstance(source, DenseRows) and 0 < source.column_length <= _LARGE_BATCH * most:
            return self._with_small_batch(source, weights, most)
        if weights is not None:
            source = open_rows(opened, weights, None, batch_dims, labels, or_complex=True)
        return self._with_large_batch(source)

    def decayed(self, decay: float | None) -> "Stream":
        """With all weights so far multiplied by `decay`."""
        if decay is None or decay == 1:
            return self
        # Rows are measured before they have faded, so that `largest` knows of them.
        stream = self.settled() if self.buffer.faded < _FADED else self
        return stream._replace(
            moments=stream.moments and stream.moments.decayed(decay),
            buffer=stream.buffer.decayed(decay),
            largest=np.zeros(()) if stream.largest is None else stream.largest,
        )

    def settled(self) -> "Stream":
        """The same rows, all in `moments`."""
        return self._flushed()._replace(buffer=Buffer())

    def gathered(self) -> Gathered:
        stream = self.settled()
        return Gathered(stream.signature, stream.moments, stream.history)

    def merged(self, other: Gathered, names: Any = None) -> "Stream":
        own = Gathered(self.signature, self.moments, self.history)
        return self._replace(**own.merged(other, "the other accumulator", names)._asdict())

    def _admitting(self, source: LocalRows, n_rows: int | None = None) -> "Stream":
        """With the signature that a batch leads to, if it fits in with the others and in memory."""
        own = source.signature if n_rows is None else source.signature._replace(n_rows=n_rows)
        if self.signature is not None:
            own = self.signature.joined(own, source.labels.part or "this batch")
        elif self.sketch:
            rows = _ROWS_IN_SKETCH * rows_between_cuts(self.sketch, source.n_features)
            task = f"A sketch of {self.sketch} directions of {source.n_features} features"
            require_memory(source.engine, 8 * rows * math.prod(own.shape), task, "Keep fewer.")
        else:
            require_memory(
                source.engine,
                bytes_for_stream(source),
                f"The covariance of a stream of {source.dimension} features",
                'Use fit_batches with solver="auto", which then reads the batches several times, '
                "or keep only some directions with Accumulator(sketch=...).",
            )
        return self._replace(signature=own)

    def _with_large_batch(self, source: LocalRows) -> "Stream":
        return self._admitting(source)._with_moments_of(source)._checked()

    def _with_small_batch(self, source: DenseRows, given: Any, most: float) -> "Stream":
        engine, fills = source.engine, self.buffer.length + source.column_length >= most
        with engine.library.fitting():
            rows, weights = source.values(), None
            if given is not None or not fills:  # or else measuring the buffer will find any fault
                weights, can_wait = _screened(source, rows, given)
                if not can_wait:
                    return self._with_large_batch(source.reweighted(given))
            n_rows = source.n_rows if weights is None else weights.totals.n_rows
            stream = self._admitting(source, n_rows)
            if not n_rows:
                return stream
            if not stream.buffer.takes(rows):
                stream = stream._flushed()
            values = None if weights is None else weights.values.reshape(rows.shape[:-1])
            stream = stream._replace(buffer=stream.buffer.added(engine, rows, values, most))
        try:
            return stream._flushed()._checked() if fills else stream
        except ValueError as error:  # in terms of the batch as the user passed it
            raise ValueError(source.reweighted(given).find_non_finite() or error) from None

    def _checked(self) -> "Stream":
        sizes = (own.mean, own.deviation, own.weights.total) if (own := self.moments) else ()
        if not all(np.all(abs(size) < _LARGEST) for size in sizes):
            raise ValueError(
                "The batch has values or weights too near the largest float to be summed. Leave "
                "out any that stand for missing ones, or divide all of them by a constant."
            )
        return self

    def _flushed(self) -> "Stream":
        if self.signature is None or not self.buffer.length:
            return self
        source = self.buffer.source(self.signature.engine)
        stream = self._replace(buffer=self.buffer.emptied())._with_moments_of(source)
        if self.buffer.faded == 1 or stream.moments is None:
            return stream
        # Decayed weights are no counts, even where they happen to be whole numbers.
        return stream._replace(moments=stream.moments.decayed(1.0))

    def _with_moments_of(self, source: LocalRows) -> "Stream":
        """A stream cannot be read again, so unless it is told otherwise it starts in float64."""
        engine, is_single = source.engine, source.dtype != source.engine.wide
        if not source.n_rows or not math.prod(source.signature.shape):
            return self
        if self.sketch:
            with engine.working():
                sketch = sketch_with(self.moments, source, self.sketch)
            history = self.history.joined(History(engine.eps(engine.wide)))
            return self._replace(moments=sketch, history=history)
        if is_single and not self.exact and self.signature is not None and self.signature.single:
            level = engine.products.gram_rounding(source.dtype, source.n_features)
            dtype, history = source.dtype, History(level / MATRIX_RESOLUTION)
        else:
            is_rounded = is_single and engine.avoids_float64
            dtype, history = engine.wide, History(engine.eps(engine.wide), is_rounded)
        with engine.working():
            own = source.moments(dtype, cross=True, each_column=True)
            moments = merge(engine, self.moments, own) if self.moments else own
            stream = self._replace(moments=moments, history=self.history.joined(history))
            if self.largest is None:
                return stream
            # A column that has stopped varying would fade for ever, and standardising would blow up
            # what is left. It is constant once that is below the rounding of what it was.
            deviation, largest = moments.deviation, np.maximum(self.largest, moments.deviation)
            is_stuck = (own.variance == 0) & (deviation < engine.eps(source.dtype) * largest)
            if is_stuck.any():
                moments = moments.with_constants(engine, is_stuck, own)
            return stream._replace(moments=moments, largest=np.where(is_stuck, 0.0, largest))


def _screened(source: DenseRows, rows: Rows, given: Any) -> tuple[Weights | None, bool]:
    """A batch's weights on the host, and whether measuring it later cannot fail. It waits once."""
    engine, xp, arrays = source.engine, source.engine.xp, []
    with np.errstate(all="ignore"):  # only float64 can be too large, and then its squares overflow
        is_double = rows.dtype == engine.wide
        sums = xp.vecdot(rows, rows) if is_double else xp.sum(rows, axis=-1, dtype=source.dtype)
    if given is not None and not engine_of(given := as_array(given, "weights")).on_host:
        arrays.append(read_weights(given, engine, source.batch_shape, source.samples))
    sums, *fetched = to_host(engine, sums, *arrays)

    is_fine, weights = np.isfinite(sums), None
    if given is not None:
        on_host = fetched[0] if fetched else given
        weights = Weights.read(on_host, HOST, source.batch_shape, source.samples)
        is_fine |= weights.values.reshape(sums.shape) == 0
        is_fine &= weights.totals.total[..., 0] < _LARGEST**0.5
    return weights, bool(is_fine.all())
