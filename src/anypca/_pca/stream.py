"""The state of a stream. It never changes: each step gives a new one, or raises."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from anypca._backend import is_sparse
from anypca._inputs.door import FeatureAxis, unpack_batch
from anypca._inputs.layout import Layout
from anypca._linalg import Engine, engine_of
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_host
from anypca._pca.buffer import DeviceBuffer, HostBuffer, buffer_bytes, capacity
from anypca._pca.summary import History, Summary, merge_if_any
from anypca._rows.block import Block, Preparation
from anypca._rows.dense import DenseRows
from anypca._rows.intake import Arithmetic, Intake, totals_on_host
from anypca._rows.local import Labels, LocalRows
from anypca._rows.moments import Moments
from anypca._rows.opening import open_rows
from anypca._rows.pieces import Piece, unchecked_weights
from anypca._rows.running import RunningScatter
from anypca._rows.signature import Signature
from anypca._rows.source import Sums
from anypca._solve.contract import MATRIX_RESOLUTION

# What is alive at once, at most. A fit has the moments, their scaled copy, and four matrices in
# `eigh`. An update has fewer matrices, but also the buffer, blocks of its rows, and on a device
# those rows joined.
_MATRICES_IN_FIT, _COPIES_OF_COMPONENTS = 6, 3
_MATRICES_IN_UPDATE, _BUFFERS_ON_HOST, _BUFFERS_ON_DEVICE = 4, 3, 5
# A batch that would fill this share of the buffer repays a product by itself.
_LARGE_BATCH = 0.5

# Raises the error for a bad batch, in terms of the batch as the user passed it.
_Check: TypeAlias = Callable[[], None]


def bytes_for_stream(batch: LocalRows, n_components: int = 0) -> float:
    """The memory that it takes to gather batches like this one, and then to fit them."""
    row = 8 * math.prod(batch.signature.shape)
    matrix, buffer = row * batch.n_features, buffer_bytes(batch, _bytes_per_value(batch))
    buffers = _BUFFERS_ON_HOST if batch.engine.on_host else _BUFFERS_ON_DEVICE
    return max(
        _MATRICES_IN_FIT * matrix + _COPIES_OF_COMPONENTS * n_components * row,
        _MATRICES_IN_UPDATE * matrix + buffers * buffer,
    )


def _bytes_per_value(batch: LocalRows) -> int:
    return 4 if batch.signature.single else 8


class Stream(NamedTuple):
    """Each row so far is in just one of `moments`, `scatter` and `buffer`."""

    exact: bool
    signature: Signature | None = None
    moments: Moments | None = None
    history: History = History()
    scatter: RunningScatter = RunningScatter()
    buffer: HostBuffer | DeviceBuffer = HostBuffer()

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
        batch, weights = opened.values, opened.aligned(weights, "weights")
        labels = Labels(part=name)
        if engine_of(batch).on_host:
            source = open_rows(opened, weights, None, batch_dims, labels)
            return self._admitting(source)._with_host_rows(source)

        def check() -> None:
            _refuse_non_finite(open_rows(opened, weights, None, batch_dims, labels))

        # A source waits for the device to check its weights. Here they are checked with the rows.
        source = open_rows(opened, None, None, batch_dims, labels)
        stream, layout = self._admitting(source), Layout(batch_dims, source.feature_axis)
        with source.engine.working():
            if is_sparse(batch):
                stream = stream._with_sparse_device_rows(source, weights, check)
            else:
                piece = Piece.read(source.engine, batch, layout, weights)
                share = source.column_length / capacity(source, getattr(piece.x, "itemsize", 8))
                stream = stream._with_device_rows(piece, share, check)
        own = source.signature._replace(n_rows=max(stream._n_rows - self._n_rows, 0))
        return stream._replace(signature=self._joined_signature(own, labels))

    def decayed(self, decay: float | None) -> "Stream":
        """With all weights so far multiplied by `decay`. It never waits for a device."""
        if decay is None or decay == 1 or self.signature is None:
            return self
        with self._engine.working():
            return self._replace(
                moments=self.moments and self.moments.decayed(decay),
                scatter=self.scatter.decayed(decay),
                buffer=self.buffer.decayed(decay),
            )

    def settled(self) -> "Stream":
        """The same rows, all in `moments`."""
        if not (self.buffer.n_rows or self.scatter.means):
            return self._replace(buffer=HostBuffer())
        engine = self._engine
        with engine.working():
            stream = self._flushed()
            moments = merge_if_any(engine, stream.moments, stream.scatter.moments(engine))
        return stream._replace(moments=moments, scatter=RunningScatter(), buffer=HostBuffer())

    def summary(self) -> Summary:
        stream = self.settled()
        return Summary(stream.signature, stream.moments, stream.history)

    def merged(self, other: Summary) -> "Stream":
        own = Summary(self.signature, self.moments, self.history)
        return self._replace(**own.merged(other, "the other accumulator")._asdict())

    @property
    def _engine(self) -> Engine:
        assert self.signature is not None
        return self.signature.engine

    @property
    def _arithmetic(self) -> Arithmetic:
        assert self.signature is not None
        return Arithmetic.choose(self._engine, self.signature.single, self.exact)

    @property
    def _n_rows(self) -> int:
        measured = (part.n_rows for part in (self.moments, self.scatter.weights) if part)
        return sum(measured) + self.buffer.n_rows

    def _joined_signature(self, own: Signature, labels: Labels) -> Signature:
        if self.signature is None:
            return own
        return self.signature.joined(own, labels.part or "this batch")

    def _admitting(self, source: LocalRows) -> "Stream":
        """With the signature that a batch leads to, if it fits in with the others and in memory."""
        if self.signature is None:
            require_memory(
                source.engine,
                bytes_for_stream(source),
                f"The covariance of a stream of {source.n_features} features",
                'Use fit_batches with solver="auto", which then reads the batches several times.',
            )
        return self._replace(signature=self._joined_signature(source.signature, source.labels))

    def _with_host_rows(self, source: LocalRows) -> "Stream":
        engine, stream, buffer = source.engine, self, self.buffer
        assert isinstance(buffer, HostBuffer)
        if not source.n_rows:
            return self
        most = capacity(source, _bytes_per_value(source))
        if not isinstance(source, DenseRows) or source.column_length >= _LARGE_BATCH * most:
            with engine.working():
                return self._with_moments_of(source, self._arithmetic)
        piece = Piece.of_source(source)
        if not buffer.takes(piece):
            stream, buffer = self._flushed(), HostBuffer()
        longer = buffer.added(engine, piece, source.n_rows, most)
        if not np.isfinite(longer.since(buffer)).all():
            _refuse_non_finite(source)
        stream = stream._replace(buffer=longer)
        return stream._flushed() if longer.length >= most else stream

    def _with_sparse_device_rows(self, rows: LocalRows, weights: Any, check: _Check) -> "Stream":
        """Block by block, as a device multiplies dense blocks faster than sparse ones."""
        engine, stream, start = rows.engine, self, 0
        weights = unchecked_weights(engine, weights, (), (rows.column_length,))

        def add(block: Block) -> Sums:
            nonlocal stream, start
            for part in block.dense():
                span = slice(start, start := start + part.values.shape[0])
                own = None if weights is None else weights[span]
                piece = Piece(engine.cast(part.values, rows.dtype), Layout(), own)
                stream = stream._with_pieces([piece], check)
            return ()

        if rows.column_length and rows.n_features:
            rows.reduce(add, Preparation(rows.dtype), square=True)
        return stream

    def _with_device_rows(self, piece: Piece, share: float, check: _Check) -> "Stream":
        """Each branch waits for the device once, unless the batch is bad or extreme."""
        engine = self._engine
        if 0 in piece.x.shape:
            return self
        if share >= _LARGE_BATCH:
            return self._with_pieces([piece], check)
        copy = piece.copied(engine)
        buffer = self.buffer if isinstance(self.buffer, DeviceBuffer) else DeviceBuffer()
        if (longer := buffer.added(copy, share, 0)).is_full:
            return self._replace(buffer=buffer.emptied())._with_pieces(longer.joined(engine), check)
        arrays = [engine.xp.sum(copy.x, dtype=engine.float_for(copy.x.dtype))]
        arrays += [] if copy.weights is None else [copy.weight_column(engine)]
        total, *weights = to_host(engine, *arrays)
        if not (np.isfinite(total) and all((np.isfinite(w) & (w >= 0)).all() for w in weights)):
            check()
        n_rows = totals_on_host(copy, *weights).n_rows
        return self._replace(buffer=buffer.added(copy, share, n_rows)) if n_rows else self

    def _flushed(self) -> "Stream":
        engine, buffer = self._engine, self.buffer
        with engine.working():
            return self._replace(buffer=buffer.emptied())._with_pieces(buffer.joined(engine))

    def _with_pieces(self, pieces: list[Piece], check: _Check = lambda: None) -> "Stream":
        stream, engine, arithmetic = self, self._engine, self._arithmetic
        if pieces and not engine.on_host:
            if scatter := Intake(engine, arithmetic).add(self.scatter, pieces):
                return self._replace(scatter=scatter, history=self._history_after(arithmetic))
            check()
            arithmetic = Arithmetic.WIDE
        for piece in pieces:
            stream = stream._with_moments_of(piece.source(engine), arithmetic)
        return stream

    def _with_moments_of(self, source: LocalRows, arithmetic: Arithmetic) -> "Stream":
        """The careful way, which looks at the rows as often as their mean and their units need."""
        if arithmetic is not Arithmetic.NARROW:
            arithmetic = Arithmetic.WIDE
        engine = source.engine
        own = source.moments(arithmetic.dtype(engine), cross=True, each_column=True)
        moments = merge_if_any(engine, self.moments, own if own.n_rows else None)
        return self._replace(moments=moments, history=self._history_after(arithmetic))

    def _history_after(self, arithmetic: Arithmetic) -> History:
        assert self.signature is not None
        engine = self._engine
        eps = engine.eps(engine.wide)
        if arithmetic is Arithmetic.NARROW:
            rounding = engine.products.gram_rounding(engine.xp.float32, self.signature.shape[-1])
            eps = rounding / MATRIX_RESOLUTION
        return self.history.joined(History(eps, rounded_rows=arithmetic is Arithmetic.SLICED))


def _refuse_non_finite(source: LocalRows) -> None:
    if fault := source.find_non_finite():
        raise ValueError(fault)
